"""Rectilinear grids."""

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
    """

    kind = "grid"

    def __init__(
        self, *axes: Any, periodic: bool | Sequence[bool] = False, names: Sequence[str] | None = None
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

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of points along each axis."""
        return tuple(len(axis) for axis in self.axes)

    def spacing(self, axis: int) -> float:
        """Return the signed step of an evenly spaced axis."""
        x = self.axes[axis]
        step = float(x[-1] - x[0]) / (len(x) - 1)
        deviation = float((x - x[0] - step * torch.arange(len(x), dtype=x.dtype)).abs().max())
        if deviation > CELL_TOLERANCE * abs(step):
            raise ValueError(
                f"grid axis {self.names[axis]!r} is unevenly spaced (by {deviation / abs(step):.2g} cells), "
                "and a group can only move fields along even axes; resample the field"
            )
        return step

    def period(self, axis: int) -> float:
        """Return the length after which an evenly spaced axis repeats."""
        return abs(self.spacing(axis)) * self.shape[axis]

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
        return {"axes": list(self.axes), "periodic": list(self.periodic), "names": list(self.names)}

    def __repr__(self) -> str:
        parts = (
            f"{name}: {len(x)} points from {x[0]:.6g} to {x[-1]:.6g}, {'periodic' if wraps else 'open'}"
            for name, x, wraps in zip(self.names, self.axes, self.periodic, strict=True)
        )
        return f"Grid({'; '.join(parts)})"
