"""The interface of a discrete subgroup."""

from abc import abstractmethod

from torch import Tensor

from equirom.groups.base import Group
from equirom.groups.fields.action import FieldAction
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup
from equirom.groups.tensors import energy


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
