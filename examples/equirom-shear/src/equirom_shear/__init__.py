"""Shears of the plane, and shears by whole steps, as a plugin for equirom."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from equirom.groups import DiscreteSubgroup, Group
from equirom.groups.lie.translation import VectorGroup
from equirom.plugins import hookimpl


class Shear(VectorGroup):
    """Elements `(s,)`, acting as `(x0, x1) ↦ (x0 + s x1, x1)`. They add, which gives the other methods."""

    space_dim = 2

    def identity(self) -> Tensor:
        return torch.zeros(1, dtype=torch.float64)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        return points + g * points[..., 1:] * points.new_tensor([1, 0])


class ShearSteps(DiscreteSubgroup):
    """The shears by whole multiples of `step`. With a step of 1 they map a square lattice to itself."""

    def __init__(self, step: float = 1.0) -> None:
        if not 0 < step < math.inf:
            raise ValueError(f"step must be positive and finite, got {step}")
        self.step = float(step)

    @property
    def parent(self) -> Shear:
        return Shear()

    @property
    def generators(self) -> Tensor:
        return torch.tensor([[self.step]], dtype=torch.float64)

    def config(self) -> dict[str, Any]:
        return {"step": self.step}


@hookimpl
def equirom_groups() -> dict[str, Callable[..., Group]]:
    return {"shear": Shear, "shear_steps": ShearSteps}
