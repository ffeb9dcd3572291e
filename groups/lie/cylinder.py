"""Azimuthal shifts, on an azimuth × axis grid or a polar grid."""

import copy
import math
from typing import Any, Self

import torch
from torch import Tensor

from equirom.groups.discrete.base import DiscreteSubgroup
from equirom.groups.fields.action import FieldAction
from equirom.groups.fields.fourier import FourierAction
from equirom.groups.grid import Grid
from equirom.groups.lie.calculus import wrap
from equirom.groups.lie.translation import VectorGroup
from equirom.groups.slicing.box import BoxCell
from equirom.groups.slicing.cell import Cell
from equirom.groups.tensors import as_count


class Cylinder(VectorGroup):
    """Shifts along one periodic axis. Elements are unwrapped: they count whole turns too."""

    def __init__(self, axis: int | None = None) -> None:
        if axis is not None and (isinstance(axis, bool) or not isinstance(axis, int)):
            raise TypeError(f"axis must be the index of the azimuthal grid axis, got {axis!r}")
        self.axis = axis

    def identity(self) -> Tensor:
        return torch.zeros(1, dtype=torch.float64)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        points = self.check_size(points, None, "points")
        direction = points.new_zeros(points.shape[-1])
        direction[self.axis or 0] = 1
        return points + self.check(g, "g") * direction

    def azimuth(self, grid: Grid) -> int:
        """Return the index of the axis of `grid` that this group shifts."""
        if self.axis is None:
            return grid.periodic.index(True) if any(grid.periodic) else 0
        if not -grid.ndim <= self.axis < grid.ndim:
            raise ValueError(f"axis={self.axis} is not an axis of {grid}")
        return self.axis % grid.ndim

    def for_grid(self, grid: Grid) -> Self:
        group = copy.copy(self)
        group.axis = self.azimuth(grid)
        return group

    def action(self, grid: Grid, like: Tensor) -> FieldAction:
        axis = self.azimuth(grid)
        return FourierAction(grid, [axis], like) if grid.is_circle(axis) else super().action(grid, like)

    def config(self) -> dict[str, Any]:
        return {"axis": self.axis}


class _Circle(Cylinder):
    """The azimuthal shifts once their period is known, so that `log` can drop whole turns."""

    def __init__(self, period: float) -> None:
        super().__init__()
        self.period = period

    def log(self, g: Tensor) -> Tensor:
        return wrap(self.check(g, "g"), self.period)


class CylinderSteps(DiscreteSubgroup):
    """Azimuthal shifts by whole multiples of `period / steps`."""

    def __init__(self, steps: int, axis: int | None = None, period: float | None = None) -> None:
        if period is not None and not 0 < period < math.inf:
            raise ValueError(f"period must be positive and finite, got {period}")
        self.steps, self.period = as_count(steps, "steps"), period
        self._parent = Cylinder(axis)

    @property
    def parent(self) -> Cylinder:
        return self._parent

    @property
    def _step(self) -> float:
        return (self.period or math.tau) / self.steps

    @property
    def elements(self) -> Tensor:
        return self._step * torch.arange(self.steps, dtype=torch.float64)[:, None]

    @property
    def cell(self) -> Cell:
        """One step of a turn of mass 1. The parent counts whole turns, so it could not derive this."""
        return BoxCell(
            _Circle(self._step * self.steps), [[self._step]], density=1 / (self._step * self.steps)
        )

    def nearest(self, g: Tensor) -> Tensor:
        return (self.check(g, "g") / self._step).round() * self._step

    def for_grid(self, grid: Grid) -> Self:
        group = copy.copy(self)
        group._parent = self.parent.for_grid(grid)
        group.period = grid.period(self.parent.azimuth(grid))
        if self.period is not None and not math.isclose(self.period, group.period, rel_tol=1e-5):
            raise ValueError(f"period={self.period} is not the grid's period {group.period}; leave it out")
        return group

    def config(self) -> dict[str, Any]:
        return {"steps": self.steps, "axis": self.parent.axis, "period": self.period}


def cylinder(
    steps: int | None = None, axis: int | None = None, period: float | None = None
) -> Cylinder | CylinderSteps:
    """Return the azimuthal shifts, continuous or in whole steps.

    Parameters
    ----------
    steps
        The number of equal steps in one turn. If left out, shifts are continuous.
    axis
        The azimuthal axis. If left out, it is the first periodic axis of the grid, or else 0.
    period
        The length of one turn, with `steps`. If left out, it is that of the grid, or else 2π.
    """
    if steps is not None:
        return CylinderSteps(steps, axis, period)
    if period is not None:
        raise ValueError("period only sets the size of a whole step; give steps too, or leave it out")
    return Cylinder(axis)
