"""Snapshots as values at points, whether these lie on a grid or not, and unbiased subsets of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from equirom.bases.snapshots import Snapshots
from equirom.groups.tensors import chunks, energy


class Chance:
    """Seeded random numbers that are the same on every device, and leave torch's own state alone."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._generator, self._device = torch.Generator().manual_seed(seed), device

    def uniform(self, *shape: int) -> Tensor:
        """Return numbers in `(0, 1]`."""
        return 1 - torch.rand(shape, generator=self._generator, dtype=torch.float64).to(self._device)

    def normal(self, *shape: int) -> Tensor:
        """Return standard normal numbers."""
        return torch.randn(shape, generator=self._generator, dtype=torch.float64).to(self._device)

    def choice(self, masses: Tensor, count: int) -> Tensor:
        """Return `count` indices for each row of `masses`, `(..., option)`, in proportion to them."""
        sums = (masses + 1e-300).cumsum(-1)
        draws = self.uniform(*masses.shape[:-1], count) * sums[..., -1:]
        return torch.searchsorted(sums, draws).clamp_max(masses.shape[-1] - 1)


@dataclass(frozen=True)
class Samples:
    """The same number of samples from each snapshot, in double precision.

    Attributes
    ----------
    points
        `(row, point, axis)`.
    values, roots
        `(row, channel, point)`. The roots of the weights are 0 where a value is unknown.
    """

    points: Tensor
    values: Tensor
    roots: Tensor

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Samples":
        return Samples(self.points[rows], self.values[rows], self.roots[rows])

    @property
    def width(self) -> int:
        """The number of points in a row."""
        return self.values.shape[2]

    def pieces(self, columns: int) -> Iterator[slice]:
        """Split the rows such that `columns` numbers for each value make a small array."""
        return chunks(len(self), self.values[0].numel() * columns // 4)

    def energies(self) -> Tensor:
        """Return each row's weighted sum of squares."""
        return energy((self.values * self.roots).flatten(1), 1)

    def thinned(self, count: int, chance: Chance, *interests: Tensor) -> "Samples":
        """Return `count` samples of each row, weighted such that sums of squares keep their expected value.

        This is priority sampling (Duffield, Lund and Thorup). It favours large values, and the large
        entries of any `interests`, which are shaped like the values and weighted.
        """
        known = self.roots.amax(1) > 0
        if (count := min(count, max(1, int(known.sum(1).max())))) >= self.width:
            return self
        parts = [
            part.abs().sum(1) for part in (known[:, None].double(), self.values * self.roots, *interests)
        ]
        shares = torch.stack([part / (part.sum(1, keepdim=True) + 1e-300) for part in parts]).sum(0)
        keys, picks = (shares / chance.uniform(*shares.shape)).topk(count + 1)
        picks = picks[:, :count]
        gains = (keys[:, count:] / (shares.gather(1, picks) + 1e-300)).clamp_min(1).sqrt()
        return Samples(
            self.points.take_along_dim(picks[..., None], 1),
            self.values.take_along_dim(picks[:, None], 2),
            self.roots.take_along_dim(picks[:, None], 2) * gains[:, None],
        )


def all_samples(runs: Sequence[Snapshots], level: Tensor, scales: Tensor) -> Iterator[Samples]:
    """Yield the snapshots a few at a time, as `(fields - level) / scales` with one of each per channel."""
    heaviest = max(1.0 if run.weights is None else float(run.weights.max()) for run in runs)
    for run in runs:
        shared = run.grid.points().flatten(0, -2).to(scales.device) if run.points is None else None
        for rows in chunks(len(run), run.fields[0].numel()):
            part = run[rows]
            points, weights = part.points if shared is None else shared, part.sample_weights()
            assert points is not None
            values = (part.channel_fields.flatten(2).to(level) - level[:, None]) / scales[:, None]
            weights = scales.new_ones(()) if weights is None else weights.to(scales)
            roots = (weights / heaviest).sqrt().expand(part.fields.shape).reshape(values.shape)
            yield Samples(points.to(scales).expand(len(part), -1, -1), values.where(roots > 0, 0), roots)


def pooled(runs: Sequence[Snapshots], level: Tensor, scales: Tensor, count: int, chance: Chance) -> Samples:
    """Return at most `count` samples of each snapshot. Shorter rows are filled up with samples of weight 0."""
    parts = [part.thinned(count, chance) for part in all_samples(runs, level, scales)]
    width = max(part.width for part in parts)
    for i, part in enumerate(parts):
        columns = torch.arange(width, device=scales.device)
        picks, real = columns.clamp_max(part.width - 1), columns < part.width
        parts[i] = replace(
            part,
            points=part.points[:, picks],
            values=part.values[..., picks],
            roots=part.roots[..., picks] * real,
        )
    return Samples(*(torch.cat([getattr(p, name) for p in parts]) for name in ("points", "values", "roots")))
