"""Rigid motions of the plane."""

import torch
from torch import Tensor

from equirom.groups.lie.calculus import exprel
from equirom.groups.lie.semidirect import NamedSemidirect
from equirom.groups.lie.so2 import SO2


def planar_drift(rate: Tensor) -> Tensor:
    """Return the drift `(..., 2, 2)` of the motion `x ↦ eᶻ x` of the complex plane, for rates `z`."""
    mean = exprel(rate)
    return torch.stack([mean.real, -mean.imag, mean.imag, mean.real], -1).reshape(*rate.shape, 2, 2)


class SE2(NamedSemidirect):
    """Elements `(t0, t1, θ)`, acting as `x ↦ R x + t`.

    No velocity that turns by 2π ends at a shift, so `log` reduces `θ` to `[-π, π]` first: `exp(log(g))`
    is the same motion as `g`, without its whole turns.
    """

    def __init__(self) -> None:
        super().__init__(SO2())

    def drift(self, xi: Tensor) -> Tensor:
        return planar_drift(1j * xi[..., 0])
