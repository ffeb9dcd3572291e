"""Dilations about the origin, alone and with rotations of the plane."""

import math
from typing import Any

import torch
from torch import Tensor

from equirom.groups.lie.calculus import join, wrap
from equirom.groups.lie.so2 import rotate
from equirom.groups.lie.translation import VectorGroup
from equirom.groups.tensors import as_count


class Dilation(VectorGroup):
    """Elements `(log s)`, acting as `x ↦ s x`.

    Parameters
    ----------
    dim
        The number of axes. If left out, the group acts on any number.
    """

    def __init__(self, dim: int | None = None) -> None:
        self.space_dim = None if dim is None else as_count(dim, "dim")

    def identity(self) -> Tensor:
        return torch.zeros(1, dtype=torch.float64)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        return self.check(g, "g").exp() * self.check_size(points, self.space_dim, "points")

    def config(self) -> dict[str, Any]:
        return {"dim": self.space_dim}


class ScaleRotation(VectorGroup):
    """Elements `(θ, log s)`, acting on the plane as `x ↦ s R x`: the point group of SIM(2)."""

    space_dim = 2

    def identity(self) -> Tensor:
        return torch.zeros(2, dtype=torch.float64)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        angle, log_scale = self.check(g, "g").chunk(2, -1)
        return log_scale.exp() * rotate(angle, self.check_size(points, 2, "points"))

    def log(self, g: Tensor) -> Tensor:
        angle, log_scale = self.check(g, "g").chunk(2, -1)
        return join(wrap(angle), log_scale)

    def haar_density(self, velocity: Tensor) -> Tensor:
        return super().haar_density(velocity) / math.tau
