"""Smoothness in time: third differences on even or uneven times, and the banded systems they make."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

ORDER = 3  # Third differences leave constant accelerations free.
WIGGLES = 20  # A smooth path bends by one width over this fraction of the record, or more slowly.
BREAK = 1e4  # Trajectories lie this many times their total length apart, so nothing links them.


class Timeline:
    """The times of the snapshots, in units of their usual step.

    Attributes
    ----------
    least_roughness
        The mean squared third difference below which a series of unit scale counts as smooth.
    """

    def __init__(self, times: Tensor) -> None:
        self.times = times
        self.least_roughness = float(WIGGLES / min(max(len(times), 3 * WIGGLES), 1000)) ** (2 * ORDER)
        rows = max(0, len(times) - ORDER)
        windows = torch.stack([times[i : i + rows] for i in range(ORDER + 1)], dim=1)
        gaps = windows[:, :, None] - windows[:, None] + torch.eye(ORDER + 1).to(times)
        stencils = math.factorial(ORDER) / gaps.prod(-1)
        # Nearly equal times would magnify the scatter of poses without bound.
        even_norm = math.sqrt(math.comb(2 * ORDER, ORDER))
        self._stencils = stencils * (even_norm / stencils.norm(dim=1, keepdim=True)).clamp_max(1)
        band = times.new_zeros(ORDER + 1, len(times))
        for j in range(ORDER + 1):
            for i in range(j, ORDER + 1):
                band[i - j, j : j + rows] += self._stencils[:, i] * self._stencils[:, j]
        self._band = band.cpu().numpy()

    @classmethod
    def joining(cls, series: Sequence[Tensor], device: torch.device) -> "Timeline":
        """Return one timeline that holds several trajectories, far apart."""
        steps = [times.diff() for times in series]
        unit = torch.cat(steps).median() if any(len(step) for step in steps) else 1.0
        gap = torch.tensor([BREAK * sum(map(len, series))], dtype=torch.float64)
        joined = torch.cat([part for step in steps for part in (gap, step / unit)]).cumsum(0)
        return cls((joined - gap).to(device))

    def __len__(self) -> int:
        return len(self.times)

    def differences(self, series: Tensor) -> Tensor:
        """Return the third differences of `(time, column)` series."""
        if len(self) <= ORDER:
            return series[:0]
        return torch.sum(series.unfold(0, ORDER + 1, 1) * self._stencils[:, None], -1)

    def roughness(self, series: Tensor) -> Tensor:
        """Return the mean squared third difference of each column."""
        return self.differences(series).square().sum(0) / len(self)

    def roughness_gradient(self, series: Tensor) -> Tensor:
        """Return `DᵀD` times each column, where `D` takes third differences."""
        differences, gradient = self.differences(series), torch.zeros_like(series)
        for i in range(ORDER + 1):
            gradient[i : i + len(differences)] += self._stencils[:, i, None] * differences
        return gradient

    def solver(self, blocks: Tensor, stiffness: Tensor) -> Callable[[Tensor], Tensor]:
        """Factor `blocks + DᵀD stiffness`, and return the solver for right-hand sides `(time, column)`.

        `blocks` holds one positive matrix per time, and `stiffness` one weight per column.
        """
        count, width = blocks.shape[:2]
        weights = stiffness.cpu().numpy()
        band = np.zeros((count, width, ORDER * width + 1 if weights.any() else width))
        i, j = np.tril_indices(width)
        band[:, j, i - j] = blocks.cpu().numpy()[:, i, j]
        if weights.any():
            band[:, :, ::width] += self._band.T[:, None] * weights[:, None]
        band[:, :, 0] *= 1 + 1e-13  # Rounding must not cost a stiff system its positivity.
        factor, failed = lapack.dpbtrf(band.reshape(count * width, -1).T, lower=1, overwrite_ab=1)
        if failed:
            raise FloatingPointError("the fit broke down: its normal equations are not positive")

        def solve(right: Tensor) -> Tensor:
            solution, _ = lapack.dpbtrs(factor, right.cpu().numpy().ravel(), lower=1)
            return torch.from_numpy(solution).view(count, width).to(right.device)

        return solve

    def smooth(self, series: Tensor, weights: Tensor, spans: Tensor) -> Tensor:
        """Return each column, smoothed over about `spans` steps and interpolated where its weight is 0.

        `series` and `weights` are `(time, column)`, and `spans` is `(column,)`.
        """
        # Laid end to end, the columns make one banded system, since the band vanishes past the last time.
        band = (spans.cpu().numpy()[:, None, None] ** (2 * ORDER) * self._band.T).reshape(-1, ORDER + 1)
        band[:, 0] += weights.T.cpu().numpy().ravel() + 1e-6 + 1e-13 * band[:, 0]
        pull = (self.roughness_gradient(series) * spans ** (2 * ORDER)).T.cpu().numpy().ravel()
        _, change, _ = lapack.dpbsv(band.T, pull, lower=1)
        return series - torch.from_numpy(change).view(-1, len(self)).T.to(series.device)


class PolynomialTimeline(Timeline):
    """A timeline on which the stiff columns may only change by polynomials of one degree."""

    def __init__(self, times: Tensor, degree: int) -> None:
        super().__init__(times)
        angles = (2 * (times - times[0]) / (times[-1] - times[0]) - 1).clamp(-1, 1).acos()
        self.basis: Tensor = torch.linalg.qr((angles[:, None] * torch.arange(degree + 1).to(times)).cos()).Q
        self._stencils = 0 * self._stencils  # The degree takes the place of the penalty.

    def solver(self, blocks: Tensor, stiffness: Tensor) -> Callable[[Tensor], Tensor]:
        stiff, loose, basis = (stiffness > 0).nonzero()[:, 0], (stiffness == 0).nonzero()[:, 0], self.basis
        inverse = torch.linalg.inv(blocks[:, loose[:, None], loose])
        coupling = blocks[:, stiff[:, None], loose] @ inverse
        reduced = blocks[:, stiff[:, None], stiff] - coupling @ blocks[:, loose[:, None], stiff]
        normal = torch.einsum("tab,tij->aibj", basis[:, :, None] * basis[:, None], reduced)
        normal = torch.linalg.inv(normal.flatten(2).flatten(0, 1))

        def solve(right: Tensor) -> Tensor:
            solution, own = torch.empty_like(right), right[:, None, loose]
            projected = basis.T @ (right[:, stiff] - (coupling * own).sum(-1))
            change = basis @ (normal @ projected.flatten()).view_as(projected)
            solution[:, stiff] = change
            solution[:, loose] = (inverse * own).sum(-1) - (coupling * change[..., None]).sum(1)
            return solution

        return solve
