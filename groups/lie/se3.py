"""Rigid motions of space."""

import torch
from torch import Tensor

from equirom.groups.lie.calculus import factorial_series, near_zero, sinc_root
from equirom.groups.lie.semidirect import NamedSemidirect
from equirom.groups.lie.so3 import SO3, cross, dot


class SE3(NamedSemidirect):
    """Elements `(t0, t1, t2, w, x, y, z)`: a shift and a unit quaternion, acting as `x ↦ R x + t`."""

    def __init__(self) -> None:
        super().__init__(SO3())

    def drift(self, xi: Tensor) -> Tensor:
        """Return `1 + (1 - cos θ)/θ² K + (θ - sin θ)/θ³ K²`, where `K x = ξ × x` and `θ = |ξ|`."""
        xi, eye = xi[..., None, :], torch.eye(3).to(xi)
        square, spin = dot(xi, xi), cross(eye, xi)
        first = sinc_root(square / 4).square() / 2
        second = near_zero(-square, factorial_series(3, 2), lambda x: (sinc_root(x.abs()) - 1) / x)
        return eye + first * spin + second * cross(spin, xi)
