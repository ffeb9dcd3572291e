"""A field sampled at a series of times, on a grid or at scattered points."""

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
    points
        In place of a grid: coordinates `(point, dim)`, or `(time, point, dim)` if they change. The
        fields then have one space axis, of points.
    weights
        The weight of each sample's squared error, which broadcasts with `fields`: quadrature weights,
        or a mask. A weight of 0 or False hides a sample, whatever its value.
    parameters
        Numbers `(parameter,)` that are constant along this trajectory, such as a viscosity.
    inputs
        The controls at each time, `(time, input)` or `(time,)`.
    notes
        What was assumed about the data's source, one sentence each.
    """

    def __init__(
        self,
        fields: Any,
        grid: Grid | None = None,
        times: Any = None,
        *,
        points: Any = None,
        weights: Any = None,
        parameters: Any = None,
        inputs: Any = None,
        notes: Sequence[str] = (),
    ) -> None:
        if points is None and not isinstance(grid, Grid):
            raise TypeError(f"grid must be a Grid, such as Grid(x, periodic=True), got {type(grid).__name__}")
        if points is not None and grid is not None:
            raise ValueError("give either a grid or points, not both")
        self.fields, self._grid, self.notes = as_tensor(fields, "fields").detach(), grid, tuple(notes)
        shape = tuple(self.fields.shape)
        self.points = None if points is None else _as_points(points, self.fields)
        space = self.space
        if shape[-len(space) :] != space or len(shape) - len(space) not in (1, 2) or 0 in shape:
            listed, where = (
                ", ".join(map(str, space)),
                "on this grid" if points is None else "at these points",
            )
            raise ValueError(
                f"fields must have shape (time, {listed}) or (time, channel, {listed}) {where}, "
                f"got {shape}; put time first, and the space axes last"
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
        self.weights = None if weights is None else _as_weights(weights, self.fields)
        self.parameters = None if parameters is None else as_vector(parameters, "parameters")
        self.inputs = None if inputs is None else _as_inputs(inputs, shape[0])

    @property
    def grid(self) -> Grid:
        """The grid. Scattered snapshots have `points` instead."""
        if self._grid is None:
            raise ValueError("these snapshots lie at scattered points, not on a grid; use the basis 'neural'")
        return self._grid

    @property
    def space(self) -> tuple[int, ...]:
        """The space axes of `fields`: the grid's shape, or the number of points."""
        return self.grid.shape if self.points is None else (self.points.shape[-2],)

    @property
    def channel_fields(self) -> Tensor:
        """The fields with a channel axis, `(time, channel, *space)`."""
        return self.fields.reshape(len(self), -1, *self.space)

    def sample_weights(self) -> Tensor | None:
        """Return the weights, with 0 where a value is missing, or None if all samples count alike.

        The result has as many axes as `fields`, and broadcasts with them.
        """
        if math.isfinite(abs(self.fields.sum().item())):
            return self.weights
        weights = self.fields.real.new_ones((), dtype=torch.float64) if self.weights is None else self.weights
        weights = weights * ~self.fields.isnan()
        if infinite := int((self.fields.isinf() & (weights > 0)).sum()):
            raise ValueError(
                f"the snapshots have {infinite} infinite values; set them to NaN to have them taken as missing"
            )
        return weights

    def known_fields(self) -> Tensor:
        """Return the fields, with 0 in place of the values that are missing or hidden."""
        weights = self.sample_weights()
        return self.fields if weights is None else self.fields.where(weights > 0, 0)

    def require_values(self) -> None:
        """Raise an error if a value is infinite, or if none is known."""
        if (weights := self.sample_weights()) is not None and not weights.any():
            cause = "NaN" if self.fields.isnan().all() else "NaN and values of weight 0"
            raise ValueError(f"the snapshots hold nothing but {cause}; give at least some values")

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: Any) -> "Snapshots":
        """Return some of the snapshots. An integer keeps the time axis."""
        rows = [int(index)] if isinstance(index, Integral) else index
        points, weights = self.points, self.weights
        return Snapshots(
            self.fields[rows],
            self._grid,
            self.times[rows],
            points=points if points is None or points.ndim == 2 else points[rows],
            weights=weights if weights is None or len(weights) == 1 else weights[rows],
            parameters=self.parameters,
            inputs=None if self.inputs is None else self.inputs[rows],
            notes=self.notes,
        )

    def __repr__(self) -> str:
        where = self._grid or "scattered points"
        return (
            f"Snapshots({tuple(self.fields.shape)}, t from {self.times[0]:g} to {self.times[-1]:g}, {where})"
        )


def _as_finite(value: Any, name: str) -> Tensor:
    tensor = as_tensor(value, name).detach()
    if tensor.is_complex() or not tensor.isfinite().all():
        raise ValueError(f"{name} must be real and finite, but holds complex values, NaN or infinity")
    return tensor.double()


def _as_points(value: Any, fields: Tensor) -> Tensor:
    points = _as_finite(value, "points").to(fields.device)
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 and points.shape[:-2] != fields.shape[:1]:
        raise ValueError(
            f"points must have shape (point, dim) or (time, point, dim) for fields {tuple(fields.shape)}, "
            f"got {tuple(points.shape)}"
        )
    return points


def _as_weights(value: Any, fields: Tensor) -> Tensor:
    weights = _as_finite(value, "weights").to(fields.device)
    if negative := int((weights < 0).sum()):
        raise ValueError(f"weights must not be negative, but {negative} are; use 0 to hide a sample")
    pairs = zip(weights.shape[::-1], fields.shape[::-1], strict=False)
    if weights.ndim > fields.ndim or any(own not in (1, full) for own, full in pairs):
        raise ValueError(
            f"weights must broadcast to the fields' shape {tuple(fields.shape)}, got {tuple(weights.shape)}; "
            "line them up with the last axes, adding axes of length 1"
        )
    return weights[(None,) * (fields.ndim - weights.ndim)]


def _as_inputs(value: Any, count: int) -> Tensor:
    inputs = _as_finite(value, "inputs").cpu()
    if inputs.ndim not in (1, 2) or len(inputs) != count:
        raise ValueError(
            f"inputs must have shape ({count}, input), one row per time, got {tuple(inputs.shape)}"
        )
    return inputs.reshape(count, -1)


def trajectories(data: Snapshots | Sequence[Snapshots]) -> list[Snapshots]:
    """Return `data` as a list of trajectories with the same channels and dtype, on one grid or all scattered."""
    series = list(data) if isinstance(data, list | tuple) else [data]
    runs = [run for run in series if isinstance(run, Snapshots)]
    if not runs or len(runs) != len(series):
        raise TypeError(
            f"data must be Snapshots or a non-empty list of them, got {type(data).__name__}; "
            "wrap an array as Snapshots(u, grid, times), or open a file with read(path)"
        )
    first = runs[0]
    for i, run in enumerate(runs):
        run.require_values()
        if run.points is None or first.points is None:
            placed = run.points is first.points and run.grid.matches(first.grid)
        else:
            placed = run.points.shape[-1] == first.points.shape[-1]
        channels = [x.fields.shape[1 : -len(x.space)] for x in (run, first)]
        if not (placed and channels[0] == channels[1] and run.fields.dtype == first.fields.dtype):
            raise ValueError(f"trajectory {i} differs from trajectory 0 in grid, channels or dtype: {run}")
    return runs
