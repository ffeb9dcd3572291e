"""Rotations of the plane."""

import math

import torch
from torch import Tensor

from equirom.groups.lie.calculus import wrap
from equirom.groups.lie.translation import VectorGroup


def rotate(angle: Tensor, points: Tensor) -> Tensor:
    """Turn points `(..., 2)` by angles `(..., 1)`, from axis 0 toward axis 1."""
    return angle.cos() * points + angle.sin() * torch.stack([-points[..., 1], points[..., 0]], -1)


class SO2(VectorGroup):
    """Rotations `(θ)` of the plane. Angles add without wrapping; only `log` drops whole turns."""

    space_dim = 2

    def identity(self) -> Tensor:
        return torch.zeros(1, dtype=torch.float64)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        return rotate(self.check(g, "g"), self.check_size(points, 2, "points"))

    def log(self, g: Tensor) -> Tensor:
        return wrap(self.check(g, "g"))

    def haar_density(self, velocity: Tensor) -> Tensor:
        return super().haar_density(velocity) / math.tau
