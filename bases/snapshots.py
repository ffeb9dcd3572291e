"""A field sampled on a grid at a series of times."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from equirom.groups.grid import Grid
from equirom.groups.tensors import as_tensor, as_vector


class Snapshots:
    """Samples of one trajectory.

    Parameters
    ----------
    fields
        `(time, *space)` or `(time, channel, *space)`, real or complex. NaN marks a missing value.
    grid
        The points at which the field is sampled.
    times
        Strictly increasing, evenly spaced or not. If left out, they are 0, 1, 2, ...
    notes
        What was assumed about the data's source, one sentence each.
    """

    def __init__(self, fields: Any, grid: Grid, times: Any = None, *, notes: Sequence[str] = ()) -> None:
        if not isinstance(grid, Grid):
            raise TypeError(f"grid must be a Grid, such as Grid(x, periodic=True), got {type(grid).__name__}")
        self.fields, self.grid, self.notes = as_tensor(fields, "fields").detach(), grid, tuple(notes)
        shape = tuple(self.fields.shape)
        if shape[-grid.ndim :] != grid.shape or len(shape) - grid.ndim not in (1, 2) or 0 in shape:
            space = ", ".join(map(str, grid.shape))
            raise ValueError(
                f"fields must have shape (time, {space}) or (time, channel, {space}) on this grid, "
                f"got {shape}; put time first, and the grid's axes last"
            )
        self.times = as_vector(torch.arange(shape[0]) if times is None else times, "times")
        if len(self.times) != shape[0]:
            raise ValueError(f"times has {len(self.times)} entries for {shape[0]} snapshots; give one each")
        if (backward := (self.times.diff() <= 0).nonzero()).numel():
            i = int(backward[0])
            raise ValueError(
                f"times must be strictly increasing, but times[{i + 1}] = {self.times[i + 1]:g} follows "
                f"{self.times[i]:g}; sort the snapshots by time and drop repeats"
            )

    @property
    def channel_fields(self) -> Tensor:
        """The fields with a channel axis, `(time, channel, *space)`."""
        return self.fields.reshape(len(self), -1, *self.grid.shape)

    def require_complete(self) -> None:
        """Raise an error if a value is missing or infinite."""
        if math.isfinite(abs(self.fields.sum().item())):
            return
        if missing := int(self.fields.isnan().sum()):
            raise ValueError(
                f"the snapshots have {missing} missing (NaN) values, which are not supported; "
                "fill them, or drop the snapshots that hold them"
            )
        if infinite := int(self.fields.isinf().sum()):
            raise ValueError(
                f"the snapshots have {infinite} infinite values; drop the snapshots that hold them"
            )

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: Any) -> "Snapshots":
        """Return some of the snapshots. An integer keeps the time axis."""
        rows = [int(index)] if isinstance(index, Integral) else index
        return Snapshots(self.fields[rows], self.grid, self.times[rows], notes=self.notes)

    def __repr__(self) -> str:
        return f"Snapshots({tuple(self.fields.shape)}, t from {self.times[0]:g} to {self.times[-1]:g}, {self.grid})"


def trajectories(data: Snapshots | Sequence[Snapshots]) -> list[Snapshots]:
    """Return `data` as a list of complete trajectories with the same grid, channels and dtype."""
    series = list(data) if isinstance(data, list | tuple) else [data]
    runs = [run for run in series if isinstance(run, Snapshots)]
    if not runs or len(runs) != len(series):
        raise TypeError(
            f"data must be Snapshots or a non-empty list of them, got {type(data).__name__}; "
            "wrap an array as Snapshots(u, grid, times), or open a file with read(path)"
        )
    for i, run in enumerate(runs):
        run.require_complete()
        same = run.fields.shape[1:] == runs[0].fields.shape[1:] and run.fields.dtype == runs[0].fields.dtype
        if not (same and run.grid.matches(runs[0].grid)):
            raise ValueError(f"trajectory {i} differs from trajectory 0 in grid, channels or dtype: {run}")
    return runs
