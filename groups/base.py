"""The group interfaces. An element is a tensor `(..., p)`, and every method broadcasts."""

from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor

from equirom.groups.action import FieldAction
from equirom.groups.grid import Grid
from equirom.groups.interpolation import InterpolatedAction
from equirom.groups.storage import Storable
from equirom.groups.tensors import as_tensor, energy


class Group(Storable, ABC):
    """A group that acts on points, and through them on fields: `L_g f(x) = f(g⁻¹x)`."""

    kind = "group"

    @abstractmethod
    def identity(self) -> Tensor:
        """Return the identity, `(p,)`."""

    @abstractmethod
    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        """Return `g h`, which acts by `h` first."""

    @abstractmethod
    def inverse(self, g: Tensor) -> Tensor:
        """Return `g⁻¹`."""

    @abstractmethod
    def act(self, g: Tensor, points: Tensor) -> Tensor:
        """Return `g x` for points `(..., d)`."""

    def for_grid(self, grid: Grid) -> Self:
        """Return this group with any settings that were left open taken from `grid`."""
        return self

    def action(self, grid: Grid, like: Tensor) -> FieldAction:
        """Return the action on fields shaped, typed and placed like `like`, `(channel, *space)`.

        The default interpolates. Override it where the group has a faster or an exact route.
        """
        return InterpolatedAction(self, grid, like)

    def transform(self, g: Any, fields: Any, grid: Grid) -> Tensor:
        """Return `L_g f` for fields `(..., *space)`, whose batch axes broadcast with those of `g`."""
        group, fields = self.for_grid(grid), as_tensor(fields, "fields")
        g = group.check(as_tensor(g, "g"), "g").to(fields.device)
        if fields.shape[-grid.ndim :] != grid.shape:
            raise ValueError(f"fields must end in the grid's shape {grid.shape}, got {tuple(fields.shape)}")
        action = group.action(grid, fields.new_empty(1, *grid.shape))
        moved = action.at(g).apply(action.analyse(fields.unsqueeze(-grid.ndim - 1)))
        return action.synthesise(moved).squeeze(-grid.ndim - 1)

    def check(self, g: Tensor, name: str) -> Tensor:
        """Return `g`, after making sure that its last axis has the size of an element."""
        size = self.identity().shape[-1]
        if g.shape[-1:] != (size,):
            raise ValueError(f"{name} must have shape (..., {size}) for {self}, got {tuple(g.shape)}")
        return g

    def between(self, g: Tensor, h: Tensor) -> Tensor:
        """Return `g⁻¹ h`, which is unchanged when both are moved by the same element."""
        return self.compose(self.inverse(g), h)

    @property
    def continuous(self) -> "LieGroup":
        """The Lie group in which paths through this group have velocities."""
        raise TypeError(f"{self} has no exp and log; derive it from LieGroup or DiscreteSubgroup")

    def nearest(self, g: Tensor) -> Tensor:
        """Return the element of this group that is nearest to `g`, an element of `continuous`."""
        return g

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.config().items() if value is not None)
        return f"{type(self).__name__}({settings})"


class LieGroup(Group):
    """A group with velocities: vectors `(..., dim)` of its Lie algebra."""

    @abstractmethod
    def exp(self, velocity: Tensor) -> Tensor:
        """Return the element reached from the identity in unit time."""

    @abstractmethod
    def log(self, g: Tensor) -> Tensor:
        """Return the velocity that reaches `g` in unit time."""

    @property
    def dim(self) -> int:
        """The dimension of the Lie algebra."""
        return self.log(self.identity()).shape[-1]

    @property
    def continuous(self) -> "LieGroup":
        return self

    def step(self, g: Tensor, velocity: Tensor) -> Tensor:
        """Return `g exp(ξ)`: `g` advanced by a velocity in its own frame."""
        return self.compose(g, self.exp(velocity))

    def develop(self, path: Tensor) -> Tensor:
        """Unroll a path `(time, ..., p)` into the Lie algebra: the running sum of its steps, from zero."""
        return self.log(self.between(torch.cat([path[:1], path[:-1]]), path)).cumsum(0)


class DiscreteSubgroup(Group):
    """A discrete subgroup of a Lie group, with elements written as the parent writes them."""

    @property
    @abstractmethod
    def parent(self) -> LieGroup:
        """The group that this one lies in."""

    @property
    @abstractmethod
    def elements(self) -> Tensor:
        """All elements, `(order, p)`."""

    def identity(self) -> Tensor:
        return self.parent.identity()

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        return self.parent.compose(g, h)

    def inverse(self, g: Tensor) -> Tensor:
        return self.parent.inverse(g)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        return self.parent.act(g, points)

    def action(self, grid: Grid, like: Tensor) -> FieldAction:
        return self.parent.action(grid, like)

    @property
    def continuous(self) -> LieGroup:
        return self.parent

    def nearest(self, g: Tensor) -> Tensor:
        elements = self.elements.to(g)
        return elements[energy(self.parent.log(self.between(elements, g[..., None, :])), -1).argmin(-1)]
