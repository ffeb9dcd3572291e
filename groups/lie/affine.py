"""Shifts and dilations of the line."""

from torch import Tensor

from equirom.groups.lie.calculus import exprel
from equirom.groups.lie.dilation import Dilation
from equirom.groups.lie.semidirect import NamedSemidirect


class Affine(NamedSemidirect):
    """Elements `(t, log s)`, acting as `x ↦ s x + t`."""

    def __init__(self) -> None:
        super().__init__(Dilation(1))

    def drift(self, xi: Tensor) -> Tensor:
        return exprel(xi)[..., None]
