"""Similarities of the plane."""

import torch
from torch import Tensor

from equirom.groups.lie.dilation import ScaleRotation
from equirom.groups.lie.se2 import planar_drift
from equirom.groups.lie.semidirect import NamedSemidirect


class SIM2(NamedSemidirect):
    """Elements `(t0, t1, θ, log s)`, acting as `x ↦ s R x + t`."""

    def __init__(self) -> None:
        super().__init__(ScaleRotation())

    def drift(self, xi: Tensor) -> Tensor:
        return planar_drift(torch.complex(xi[..., 1], xi[..., 0]))
