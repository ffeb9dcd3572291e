"""Finite groups of rotations and reflections of the plane."""

import math
from typing import Any

import torch
from torch import Tensor

from equirom.groups.discrete.subgroups import Subgroup
from equirom.groups.lie.calculus import join
from equirom.groups.lie.o2 import O2
from equirom.groups.lie.se2 import SE2
from equirom.groups.lie.so2 import SO2
from equirom.groups.tensors import as_count


def angles(order: int) -> Tensor:
    """Return the angles `2πj / order`, `(order, 1)`."""
    return math.tau / order * torch.arange(order, dtype=torch.float64)[:, None]


class Cyclic(Subgroup):
    """The `order` rotations by `2πj / order`, in SO(2)."""

    def __init__(self, order: int) -> None:
        self.order = as_count(order, "order")
        super().__init__(SO2(), angles(self.order))

    def config(self) -> dict[str, Any]:
        return {"order": self.order}


class Dihedral(Subgroup):
    """The symmetries of a regular polygon, in O(2): `order` rotations, then as many reflections."""

    def __init__(self, order: int) -> None:
        self.order, parent = as_count(order, "order"), O2()
        elements = parent.compose(parent.exp(angles(self.order)), parent.components[:, None])
        super().__init__(parent, elements.flatten(0, 1))

    def config(self) -> dict[str, Any]:
        return {"order": self.order}


class Orientations(Subgroup):
    """SE(2) with its angle cut to `order` orientations. `elements` lists the rotations `(0, 0, 2πj / order)`.

    Parameters
    ----------
    order
        The number of orientations.
    shifts
        Whether every shift belongs too, which makes the group `R² ⋊ C_N` and its cell an arc. Without them
        the cell is that arc times the plane.
    """

    def __init__(self, order: int, shifts: bool = True) -> None:
        self.order, self.shifts = as_count(order, "order"), bool(shifts)
        turns = angles(self.order)
        super().__init__(SE2(), join(turns.new_zeros(2), turns), continuous_axes=(0, 1) if shifts else ())

    def config(self) -> dict[str, Any]:
        return {"order": self.order, "shifts": self.shifts}
