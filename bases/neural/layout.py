"""Where a basis of coordinate networks was trained, and the points at which it is asked for fields."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from equirom.bases.modal import magnitude
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.grid import Grid
from equirom.groups.tensors import as_tensor

ALIKE = 10.0  # Axes whose lengths differ by less than this factor are taken to have the same unit.
FINEST = 8  # Scattered points that change resolve at most this much finer than those of one snapshot.


@dataclass(frozen=True)
class Layout:
    """The training data's place and kind.

    Attributes
    ----------
    window
        The grid of the data, or the domain of scattered points.
    cell
        The finest length that the samples resolve along each axis.
    like
        An empty tensor `(0, *channel)` of the fields' dtype.
    points
        Those of each trajectory, if they are scattered and no domain was given.
    """

    window: Grid
    cell: Tensor
    like: Tensor
    points: Sequence[Tensor]

    @classmethod
    def of(cls, runs: Sequence[Snapshots], domain: Grid | None) -> "Layout":
        """Describe trajectories. `domain` is the box of scattered points, and says which axes wrap."""
        first = runs[0]
        like = first.fields.new_empty(0, *first.fields.shape[1 : -len(first.space)])
        if first.points is None:
            if domain is not None and not domain.matches(first.grid):
                raise ValueError(
                    f"domain is for scattered points, but the snapshots lie on {first.grid}; omit it"
                )
            cell = torch.stack([x.diff().abs().min() for x in first.grid.axes])
            return cls(first.grid, cell.to(like.device), like, [])
        points = [run.points for run in runs if run.points is not None]
        flat = torch.cat([part.flatten(0, -2) for part in points]).cpu()
        low, high = flat.aminmax(dim=0)
        if domain is not None and domain.ndim != len(low):
            raise ValueError(f"domain has {domain.ndim} axes, but the points have {len(low)} coordinates")
        if (low == high).any():
            axis = int((low == high).nonzero()[0])
            raise ValueError(f"all points have the same coordinate {axis}; leave that column of points out")
        spacing = spacing_of(high - low, first.space[0])
        # Points that were drawn from a lattice resolve no more than it does.
        gaps = torch.stack([column[: 1 << 16].unique().diff().median() for column in flat.T]).nan_to_num(0)
        cell = gaps.maximum(spacing / (FINEST if points[0].ndim == 3 else 2)).to(like.device)
        window = domain or lattice(low, high, spacing, [False] * len(low))
        return cls(window, cell, like, points if domain is None else [])

    def exported(self) -> list[Any]:
        """Return the arguments that build it again."""
        return [self.window, self.cell, self.like.new_zeros(1, *self.like.shape[1:]), list(self.points)]

    def units(self, runs: Sequence[Snapshots]) -> tuple[Tensor, Tensor]:
        """Return a level of 0, and the largest modulus, for each channel in double precision."""
        level = self.like.new_zeros(self.channels, dtype=torch.promote_types(self.like.dtype, torch.float64))
        return level, level.real + magnitude(runs)

    @property
    def channels(self) -> int:
        """The number of channels, which is 1 if the fields have no such axis."""
        return math.prod(self.like.shape[1:])

    def check(self, data: Snapshots) -> None:
        """Refuse snapshots that are of another kind than the training data. Their points may differ."""
        if not isinstance(data, Snapshots):
            raise TypeError(
                f"data must be Snapshots, got {type(data).__name__}; wrap an array as Snapshots(u, points=x)"
            )
        data.require_values()
        self._require_axes(data.grid.ndim if data.points is None else data.points.shape[-1])
        if (channels := data.channel_fields.shape[1]) != self.channels:
            raise ValueError(f"the snapshots have {channels} channels, but training had {self.channels}")
        if data.fields.is_complex() and not self.like.is_complex():
            raise TypeError(
                "the snapshots are complex, but the basis was fitted to real ones; pass the real part"
            )

    def _require_axes(self, count: int) -> None:
        if count != self.window.ndim:
            raise ValueError(
                f"points must have {self.window.ndim} coordinates, as in training, got {count}; "
                "put the coordinates on the last axis"
            )

    def place(self, state: State, points: Any, trained: Sequence[State]) -> tuple[Tensor, tuple[int, ...]]:
        """Return the points `(time, point, axis)` that `decode` is asked for, and the shape of its result."""
        if points is None:
            points = self._own_points(state, trained) if self.points else self.window
        if isinstance(points, Snapshots):
            points = points.grid if points.points is None else points.points
        if isinstance(points, Grid):
            space, points = points.shape, points.points().flatten(0, -2)
        else:
            points = as_tensor(points, "points")
            points = points[:, None] if points.ndim == 1 and self.window.ndim == 1 else points
            if points.ndim != 2 and points.shape[:-2] != (len(state),):
                raise ValueError(
                    f"points must be a Grid, or have shape (point, dim) or ({len(state)}, point, dim), "
                    f"got {tuple(points.shape)}"
                )
            if points.is_complex() or not points.isfinite().all():
                raise ValueError("points must be real and finite, but hold complex values, NaN or infinity")
            space = (points.shape[-2],)
        self._require_axes(points.shape[-1])
        points = points.to(state.amplitudes.device, torch.float64)
        return points.expand(len(state), -1, -1), (len(state), *self.like.shape[1:], *space)

    def _own_points(self, state: State, trained: Sequence[State]) -> Tensor:
        """Return the training points that are nearest in time, from the trajectory that `state` is part of."""
        rows = [(state.times[:, None] - run.times).abs().argmin(1) for run in trained[: len(self.points)]]
        amplitudes = state.amplitudes.detach().cpu()
        same = [
            torch.equal(run.amplitudes.cpu()[own], amplitudes)
            and all(
                torch.equal(g.cpu()[own], h.cpu())
                for g, h in zip(run.frame_poses, state.frame_poses, strict=True)
            )
            for run, own in zip(trained, rows, strict=True)
        ]
        i = same.index(True) if any(same) else 0
        return self.points[i] if self.points[i].ndim == 2 else self.points[i][rows[i]]


def spacing_of(lengths: Tensor, count: float) -> Tensor:
    """Return the steps of a lattice with `count` points in a box."""
    if lengths.max() > ALIKE * lengths.min():
        return lengths / math.pow(count, 1 / len(lengths))
    return (lengths.prod() / count).pow(1 / len(lengths)).expand(len(lengths))


def lattice(low: Tensor, high: Tensor, steps: Tensor, periodic: Sequence[bool]) -> Grid:
    """Return an even grid from `low` to `high`, which a periodic axis leaves out, with about these steps."""
    counts = ((high - low) / steps).round().clamp_min(4).long().tolist()
    ends = zip(low.tolist(), high.tolist(), counts, periodic, strict=True)
    axes = (torch.linspace(a, b, n + 1, dtype=torch.float64)[: n + 1 - wraps] for a, b, n, wraps in ends)
    return Grid(*axes, periodic=periodic)
