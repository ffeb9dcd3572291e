"""The interface of a Lie group."""

from abc import abstractmethod

import torch
from torch import Tensor

from equirom.groups.base import Group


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
