"""Rotations of space."""

import math

import torch
from torch import Tensor

from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.calculus import cos_root, join, sinc_root

SMALL_SQUARE = 1e-4  # Below this sin²(θ/2), four terms of the arctangent's series are exact to rounding.


def cross(a: Tensor, b: Tensor) -> Tensor:
    """Return `a × b`. Unlike `torch.cross`, it broadcasts any batch axes and promotes types."""
    (a0, a1, a2), (b0, b1, b2) = a.unbind(-1), b.unbind(-1)
    return torch.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], -1)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Return `a · b`, `(..., 1)`."""
    return (a * b).sum(-1, keepdim=True)


class SO3(LieGroup):
    """Unit quaternions `(w, x, y, z)`; `q` and `-q` are one rotation. A velocity is axis times angle."""

    space_dim = 3

    def identity(self) -> Tensor:
        return torch.tensor([1, 0, 0, 0], dtype=torch.float64)

    @property
    def dim(self) -> int:
        return 3

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        (w0, x0, y0, z0), (w1, x1, y1, z1) = self.check(g, "g").unbind(-1), self.check(h, "h").unbind(-1)
        product = [
            w0 * w1 - x0 * x1 - y0 * y1 - z0 * z1,
            w0 * x1 + x0 * w1 + y0 * z1 - z0 * y1,
            w0 * y1 - x0 * z1 + y0 * w1 + z0 * x1,
            w0 * z1 + x0 * y1 - y0 * x1 + z0 * w1,
        ]
        return torch.stack(product, -1)

    def inverse(self, g: Tensor) -> Tensor:
        g = self.check(g, "g")
        return g * g.new_tensor([1, -1, -1, -1])

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        g, points = self.check(g, "g"), self.check_size(points, 3, "points")
        w, v = g.tensor_split([1], -1)
        # Dividing by |q|² keeps the map a rotation when a long product has drifted off the sphere.
        swing = cross(2 * v / dot(g, g), points)
        return points + w * swing + cross(v, swing)

    def exp(self, velocity: Tensor) -> Tensor:
        half = self.check_size(velocity, 3, "velocity") / 2
        square = dot(half, half)
        return join(cos_root(square), sinc_root(square) * half)

    def principal(self, g: Tensor) -> Tensor:
        g = self.check(g, "g")
        return torch.where(g[..., :1] < 0, -g, g)

    def log(self, g: Tensor) -> Tensor:
        w, v = self.principal(g).tensor_split([1], -1)
        square = dot(v, v)
        small = square < SMALL_SQUARE * w * w
        sine, cosine = torch.where(small, 1, square).sqrt(), torch.where(small, w, 1)
        x = square / (cosine * cosine)
        series = (1 - x * (1 / 3 - x * (1 / 5 - x / 7))) / cosine
        return 2 * v * torch.where(small, series, torch.atan2(sine, w) / sine)

    def haar_density(self, velocity: Tensor) -> Tensor:
        velocity = self.check_size(velocity, 3, "velocity")
        return sinc_root(velocity.square().sum(-1) / 4).square() / (8 * math.pi**2)
