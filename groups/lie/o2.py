"""Rotations and reflections of the plane."""

import math

import torch
from torch import Tensor

from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.calculus import join, wrap
from equirom.groups.lie.so2 import rotate


class O2(LieGroup):
    """Elements `(θ, m)` with `m = ±1`, which multiply axis 1 by `m` and then turn by `θ`.

    No velocity reaches a reflection, so `log` returns that of the turn alone.
    """

    space_dim = 2

    def identity(self) -> Tensor:
        return torch.tensor([0, 1], dtype=torch.float64)

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        (angle, mirror), (other_angle, other_mirror) = self._split(g, "g"), self._split(h, "h")
        return join(angle + mirror * other_angle, mirror * other_mirror)

    def inverse(self, g: Tensor) -> Tensor:
        angle, mirror = self._split(g, "g")
        return join(-mirror * angle, mirror)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        angle, mirror = self._split(g, "g")
        x, y = self.check_size(points, 2, "points").chunk(2, -1)
        return rotate(angle, join(x, mirror * y))

    def exp(self, velocity: Tensor) -> Tensor:
        velocity = self.check_size(velocity, 1, "velocity")
        return join(velocity, torch.ones_like(velocity))

    def log(self, g: Tensor) -> Tensor:
        return wrap(self._split(g, "g")[0])

    @property
    def components(self) -> Tensor:
        return torch.tensor([[0, 1], [0, -1]], dtype=torch.float64)

    def component(self, g: Tensor) -> Tensor:
        return (self.check(g, "g")[..., 1] < 0).long()

    def haar_density(self, velocity: Tensor) -> Tensor:
        velocity = self.check_size(velocity, 1, "velocity")
        return velocity.new_full(velocity.shape[:-1], 1 / (2 * math.tau))

    def _split(self, g: Tensor, name: str) -> tuple[Tensor, ...]:
        return self.check(g, name).chunk(2, -1)
