"""The projected equations `(J*J) q' = J* F(u)`: forming them on the grid, and solving them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.lie.base import LieGroup
from equirom.groups.tensors import chunks, energy
from equirom.roms.charts import as_real
from equirom.roms.galerkin.rhs import Extras

# Maps amplitudes `(row, mode)` and poses `(row, p_k)` to a matrix `(row, n, n)` and a vector `(row, n)`.
Projection = Callable[[Tensor, Sequence[Tensor], Extras], tuple[Tensor, Tensor]]

LEAST_DAMPING, MOST_DAMPING = 1e-8, 1e-3  # Less would let round-off drive what is undetermined.
SWEEPS = 3  # Each multiplies the bias of the damping by its ratio to the curvature.
FAINT = 1e-2  # A pose is damped as if its frame kept this share of its usual energy.


class Decoder(Protocol):
    """What a projection needs of a basis."""

    def decode(self, state: State) -> Tensor: ...

    def tangents(self, state: State) -> Tensor: ...


@dataclass
class GridProjection:
    """Decodes, applies the right-hand side and takes inner products, all on a grid.

    Its methods return real vectors of samples, whose plain inner product is the weighted one.

    Attributes
    ----------
    like
        A state with the dtypes that the basis is to be given.
    weights
        Those of the inner product, which broadcast with one field.
    template
        For the method of slices: amplitudes `(1, mode)` whose tangents test the equations of the pose.
    """

    basis: Decoder
    rhs: Callable[[Tensor, Extras], Tensor]
    like: State
    weights: Tensor | None
    template: Tensor | None

    def __post_init__(self) -> None:
        self.samples = self.basis.decode(self.like[0]).numel()

    def _state(self, amplitudes: Tensor, poses: Sequence[Tensor], extras: Extras) -> State:
        poses = [pose.to(like.dtype) for pose, like in zip(poses, self.like.frame_poses, strict=True)]
        return State(amplitudes.to(self.like.amplitudes.dtype), poses, extras.times)

    def _vectors(self, fields: Tensor, kept: int = 1) -> Tensor:
        fields = fields if self.weights is None else fields * self.weights.sqrt().to(fields.device)
        return (
            (torch.view_as_real(fields.resolve_conj()) if fields.is_complex() else fields)
            .flatten(kept)
            .double()
        )

    def fields(self, amplitudes: Tensor, poses: Sequence[Tensor], extras: Extras) -> Tensor:
        """Return `u`, `(row, sample)`."""
        return self._vectors(self.basis.decode(self._state(amplitudes, poses, extras)))

    def tangents(self, amplitudes: Tensor, poses: Sequence[Tensor], extras: Extras) -> Tensor:
        """Return the columns of `J`, `(row, n, sample)`."""
        return self._vectors(self.basis.tangents(self._state(amplitudes, poses, extras)), 2)

    def rates(self, amplitudes: Tensor, poses: Sequence[Tensor], extras: Extras) -> Tensor:
        """Return `F(u)`, `(row, sample)`."""
        return self._vectors(self.rhs(self.basis.decode(self._state(amplitudes, poses, extras)), extras))

    def products(
        self, amplitudes: Tensor, poses: Sequence[Tensor], extras: Extras, template: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return `J*J`, `J* F` and `‖F‖²`, with the pose rows of `J*` taken at any `template`."""
        parts = []
        for rows in chunks(len(amplitudes), self.samples * self.like.size // 4):
            own, rest = amplitudes[rows], ([pose[rows] for pose in poses], extras.rows(rows))
            tests, rates = (tangents := self.tangents(own, *rest)), self.rates(own, *rest)
            if template is not None:
                count, fixed = (
                    as_real(template).shape[1],
                    self.tangents(template.to(own).expand_as(own), *rest),
                )
                tests = torch.cat([tangents[:, :count], fixed[:, count:]], 1)
            parts.append((tests @ tangents.mT, (tests @ rates[..., None])[..., 0], energy(rates, 1)))
        matrix, vector, total = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        return matrix, vector, total

    def __call__(self, amplitudes: Tensor, poses: Sequence[Tensor], extras: Extras) -> tuple[Tensor, Tensor]:
        return self.products(amplitudes, poses, extras, self.template)[:2]


class Scales(NamedTuple):
    """What is usual in the training data, so that no tolerance depends on units.

    Attributes
    ----------
    amplitude
        The largest amplitude.
    energies
        The squared norm of each tangent, `(n,)`.
    widths
        For each velocity, the move that changes the field as much as the largest amplitude does.
    damping
        Relative to the curvature of each unknown.
    """

    amplitude: float
    energies: Tensor
    widths: Tensor
    damping: float

    def solve(self, matrix: Tensor, vector: Tensor, amplitudes: Tensor) -> Tensor:
        """Return the rates `(row, n)`. Those that the equations leave undetermined are 0."""
        real = as_real(amplitudes)
        strength = (real / self.amplitude).square().sum(1, keepdim=True) + FAINT**2
        floor = torch.cat([torch.ones_like(real), strength.expand(-1, len(self.widths))], 1) * self.energies
        ridge = self.damping * torch.add(matrix.diagonal(0, 1, 2).abs(), floor, alpha=FAINT)
        factors, pivots, _ = torch.linalg.lu_factor_ex(matrix + ridge.diag_embed())
        rates: Tensor = torch.linalg.lu_solve(factors, pivots, vector[..., None])
        for _ in range(SWEEPS - 1):
            rates = torch.linalg.lu_solve(factors, pivots, vector[..., None].addcmul(ridge[..., None], rates))
        return rates[..., 0]


def measure(
    projection: GridProjection, samples: State, extras: Extras, amplitude: float, reaches: Tensor
) -> Scales:
    """Return the scales of some training states. `reaches` bounds the widths."""
    grams, vectors, totals = projection.products(samples.amplitudes, samples.frame_poses, extras)
    energies, count = grams.diagonal(0, 1, 2).amax(0), grams.shape[1] - len(reaches)
    mode = float(energies[:count].max()) or 1.0
    least = torch.cat(
        [energies.new_full((count,), FAINT * mode), mode * (amplitude / reaches.to(energies)) ** 2]
    )
    energies = energies.maximum(least)
    scales = Scales(amplitude, energies, amplitude * (mode / energies[count:]).sqrt(), LEAST_DAMPING)
    if not len(reaches):
        return scales
    # The part of the rate that the basis cannot follow would drive nearly dependent tangents without bound.
    # Damping by its share keeps them to the speeds of the rest, and vanishes where the basis is exact.
    rates = scales.solve(grams, vectors, samples.amplitudes)
    missed = 1 - float((rates * vectors).sum() / totals.sum().clamp_min(1e-300))
    return scales._replace(damping=min(max(missed, LEAST_DAMPING), MOST_DAMPING))


def reaches(groups: Sequence[LieGroup], points: Tensor | None) -> Tensor:
    """Return, for each velocity, the move that carries `points` about as far as they spread."""
    found = [torch.zeros(0, dtype=torch.float64)]
    for group in groups:
        if points is None or not group.dim:
            found.append(torch.full((group.dim,), 1e12, dtype=torch.float64))
            continue
        nudged = group.act(group.exp(1e-3 * torch.eye(group.dim).to(points))[:, None], points)
        speeds = 1e3 * (nudged - points).flatten(1).norm(dim=1)
        found.append(((points - points.mean(0)).norm() / speeds).clamp_max(1e100).cpu())
    return torch.cat(found)


def most_precise(basis: Decoder, state: State) -> tuple[State, Tensor]:
    """Return `state` in double precision if the basis takes that, and its fields."""
    amplitudes = state.amplitudes.detach().to(torch.promote_types(state.amplitudes.dtype, torch.float64))
    double = State(amplitudes, [pose.detach().double() for pose in state.frame_poses], state.times)
    try:
        return double, basis.decode(double)
    except (RuntimeError, TypeError):  # Such as a product of matrices of different dtypes.
        return state, basis.decode(state)


def steady_weights(data: Snapshots) -> Tensor | None:
    """Return each sample's mean weight over the times at which it is known, or None if all are equal."""
    if (weights := data.sample_weights()) is None:
        return None
    mean = weights.sum(0) / (weights > 0).sum(0).clamp_min(1)
    return None if mean.min() >= (1 - 1e-12) * mean.max() else mean
