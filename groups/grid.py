"""Rectilinear grids."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from equirom.groups.storage import Storable
from equirom.groups.tensors import as_vector

CELL_TOLERANCE = 0.02  # In cells: coordinates are often stored in float32 or with a few decimals.


class Grid(Storable):
    """The product of one coordinate vector per array axis.

    Parameters
    ----------
    *axes
        Strictly monotonic coordinates. A periodic axis leaves out its repeated end point.
    periodic
        Whether the field wraps around: one flag for all axes, or one per axis.
    names
        Labels of the axes, for reports and files.
    periods
        One entry per axis: the period of an unevenly spaced periodic axis, or None.
    """

    kind = "grid"

    def __init__(
        self,
        *axes: Any,
        periodic: bool | Sequence[bool] = False,
        names: Sequence[str] | None = None,
        periods: Sequence[float | None] | None = None,
    ) -> None:
        if not axes:
            raise ValueError("Grid needs one coordinate vector per axis, got none")
        self.axes = tuple(as_vector(axis, f"grid axis {i}") for i, axis in enumerate(axes))
        for i, axis in enumerate(self.axes):
            steps = axis.diff()
            if len(axis) < 2 or not ((steps > 0).all() or (steps < 0).all()):
                raise ValueError(
                    f"grid axis {i} must hold at least 2 strictly increasing or decreasing coordinates; "
                    "sort it, and the field with it"
                )
        flags = np.asarray(periodic)
        if flags.dtype != bool or flags.shape not in ((), (self.ndim,)):
            raise ValueError(f"periodic must be True, False or {self.ndim} such flags, got {periodic!r}")
        self.periodic = tuple(bool(flag) for flag in np.broadcast_to(flags, self.ndim))
        default_names = ["x"] if self.ndim == 1 else [f"x{i}" for i in range(self.ndim)]
        self.names = tuple(default_names if names is None else map(str, names))
        if len(self.names) != self.ndim:
            raise ValueError(f"names must label each of the {self.ndim} axes, got {names!r}")
        self._periods = [None if p is None else float(p) for p in periods or [None] * self.ndim]
        if len(self._periods) != self.ndim or not all(
            p is None or abs(x[-1] - x[0]) < p < math.inf
            for p, x in zip(self._periods, self.axes, strict=True)
        ):
            raise ValueError(
                f"periods must hold None or a length above its span for each axis, got {periods!r}"
            )

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of points along each axis."""
        return tuple(len(axis) for axis in self.axes)

    def _unevenness(self, axis: int) -> float:
        """Return how many cells an axis strays from even spacing."""
        x = self.axes[axis]
        cells = (x - x[0]) / (x[-1] - x[0]) * (len(x) - 1)
        return float((cells - torch.arange(len(x))).abs().max())

    def is_even(self, axis: int) -> bool:
        """Return whether an axis is evenly spaced."""
        return self._unevenness(axis) <= CELL_TOLERANCE

    def is_circle(self, axis: int) -> bool:
        """Return whether an axis is periodic and evenly spaced, so that Fourier series serve it."""
        return self.periodic[axis] and self.is_even(axis)

    def spacing(self, axis: int) -> float:
        """Return the signed step of an evenly spaced axis."""
        if not self.is_even(axis):
            raise ValueError(
                f"grid axis {self.names[axis]!r} is unevenly spaced (by {self._unevenness(axis):.2g} cells), "
                "and a group can only move fields along even axes; resample the field"
            )
        return float(self.axes[axis][-1] - self.axes[axis][0]) / (self.shape[axis] - 1)

    def period(self, axis: int) -> float:
        """Return the length after which an axis repeats, if it does.

        On an uneven axis it is `periods`, if that was given. Otherwise the gap from the last point back to
        the first is the mean of the gaps beside it.
        """
        x = self.axes[axis]
        if self.is_even(axis):
            return abs(self.spacing(axis)) * len(x)
        return self._periods[axis] or abs(float(x[-1] - x[0] + x.diff()[[0, -1]].mean()))

    def weights(self) -> Tensor:
        """Return the volume of each point's cell, `shape`: the weights of the trapezoid rule."""
        total = torch.ones((), dtype=torch.float64)
        for axis, x in enumerate(self.axes):
            ends = x.new_tensor([self.period(axis) - abs(x[-1] - x[0]) if self.periodic[axis] else 0])
            gaps = torch.cat([ends, x.diff().abs(), ends])
            total = total[..., None] * (gaps[1:] + gaps[:-1]) / 2
        return total

    def points(self) -> Tensor:
        """Return the coordinates of all points, `(*shape, ndim)`."""
        return torch.stack(torch.meshgrid(*self.axes, indexing="ij"), dim=-1)

    def matches(self, other: "Grid") -> bool:
        """Return whether `other` has the same points and the same periodic axes."""
        return (self.shape, self.periodic) == (other.shape, other.periodic) and all(
            (x - y).abs().max() <= CELL_TOLERANCE * x.diff().abs().min()
            for x, y in zip(self.axes, other.axes, strict=True)
        )

    def config(self) -> dict[str, Any]:
        stated = {"periods": self._periods} if any(self._periods) else {}
        return {"axes": list(self.axes), "periodic": list(self.periodic), "names": list(self.names)} | stated

    def __repr__(self) -> str:
        parts = (
            f"{name}: {len(x)} points from {x[0]:.6g} to {x[-1]:.6g}, {'periodic' if wraps else 'open'}"
            for name, x, wraps in zip(self.names, self.axes, self.periodic, strict=True)
        )
        return f"Grid({'; '.join(parts)})"
