"""Translations of Rᵈ."""

import copy
from typing import Any, Self

import torch
from torch import Tensor

from equirom.groups.fields.action import FieldAction
from equirom.groups.fields.fourier import FourierAction
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup
from equirom.groups.tensors import as_count


class VectorGroup(LieGroup):
    """A group whose elements are vectors under addition, so that `exp` changes nothing."""

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        return self.check(g, "g") + self.check(h, "h")

    def inverse(self, g: Tensor) -> Tensor:
        return -self.check(g, "g")

    def exp(self, velocity: Tensor) -> Tensor:
        return self.check(velocity, "velocity")

    def log(self, g: Tensor) -> Tensor:
        return self.check(g, "g")

    def between(self, g: Tensor, h: Tensor) -> Tensor:
        return self.check(h, "h") - self.check(g, "g")

    def principal(self, g: Tensor) -> Tensor:
        return self.log(g)

    def haar_density(self, velocity: Tensor) -> Tensor:
        velocity = self.check(velocity, "velocity")
        return velocity.new_ones(velocity.shape[:-1])


class Trivial(VectorGroup):
    """The group of one element, written with no coordinates. Nothing moves."""

    def identity(self) -> Tensor:
        return torch.zeros(0, dtype=torch.float64)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        return self.check_size(points, None, "points") + self.check(g, "g").sum(-1, keepdim=True)


class Translation(VectorGroup):
    """Shifts `x ↦ x + g`, in the units of the grid's coordinates.

    Parameters
    ----------
    dim
        The number of axes. If left out, it is that of the grid that the group is used on, or else 1.
    """

    def __init__(self, dim: int | None = None) -> None:
        self.space_dim = None if dim is None else as_count(dim, "dim")

    def identity(self) -> Tensor:
        return torch.zeros(self.space_dim or 1, dtype=torch.float64)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        return self.check(points, "points") + self.check(g, "g")

    def for_grid(self, grid: Grid) -> Self:
        if self.space_dim not in (None, grid.ndim):
            raise ValueError(f"{self} cannot act on a grid of {grid.ndim} axes; use dim={grid.ndim}")
        group = copy.copy(self)
        group.space_dim = grid.ndim
        return group

    def action(self, grid: Grid, like: Tensor) -> FieldAction:
        axes = range(self.for_grid(grid).dim)
        return (
            FourierAction(grid, axes, like) if all(map(grid.is_circle, axes)) else super().action(grid, like)
        )

    def config(self) -> dict[str, Any]:
        return {"dim": self.space_dim}
