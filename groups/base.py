"""The group interface. An element is a tensor `(..., p)`, and every method broadcasts."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor

from equirom.groups.fields.action import FieldAction
from equirom.groups.fields.interpolation import InterpolatedAction
from equirom.groups.grid import Grid
from equirom.groups.storage import Storable
from equirom.groups.tensors import as_tensor

if TYPE_CHECKING:
    from equirom.groups.lie.base import LieGroup


class Group(Storable, ABC):
    """A group that acts on points, and through them on fields: `L_g f(x) = f(g⁻¹x)`."""

    kind = "group"
    space_dim: int | None = None  # The dimension of the points it acts on, where that is fixed.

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
