"""Direct products with discrete factors."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from equirom.groups.base import Group
from equirom.groups.discrete.base import DiscreteSubgroup
from equirom.groups.discrete.subgroups import Subgroup
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.product import Product, check_factors, combinations
from equirom.groups.slicing.cell import Cell
from equirom.groups.slicing.product import ProductCell


class ProductSubgroup(DiscreteSubgroup):
    """A direct product of discrete subgroups and Lie groups, in the product of their parents."""

    def __init__(self, factors: Sequence[Group]) -> None:
        check_factors(factors)
        self.factors, self._parent = list(factors), Product([factor.continuous for factor in factors])
        self._subgroups = [f if isinstance(f, DiscreteSubgroup) else _whole(f.continuous) for f in factors]
        flags = [i in part.continuous_axes for part in self._subgroups for i in range(part.parent.dim)]
        self.continuous_axes = tuple(axis for axis, flag in enumerate(flags) if flag)

    @property
    def parent(self) -> Product:
        return self._parent

    @property
    def elements(self) -> Tensor:
        return combinations([part.table for part in self._subgroups])

    @property
    def finite(self) -> bool:
        return all(part.finite for part in self._subgroups)

    @property
    def generators(self) -> Tensor | None:
        if self.finite:
            return None
        tables = [part.table if part.generators is None else part.letters for part in self._subgroups]
        units = [part.identity()[None] for part in self._subgroups]
        return torch.cat(
            [combinations([*units[:i], table, *units[i + 1 :]]) for i, table in enumerate(tables)]
        )

    @property
    def cell(self) -> Cell:
        return ProductCell([part.cell for part in self._subgroups])

    def nearest(self, g: Tensor) -> Tensor:
        parts = self.check(g, "g").split(self.parent.sizes, -1)
        return torch.cat([factor.nearest(a) for factor, a in zip(self.factors, parts, strict=True)], -1)

    def for_grid(self, grid: Grid) -> Self:
        parts = zip(self.factors, self.parent.grids(grid), strict=True)
        group = type(self)([factor.for_grid(part) for factor, part in parts])
        group.origin = self.origin
        return group

    def config(self) -> dict[str, Any]:
        return {"factors": self.factors}


def product(factors: Sequence[Group]) -> Product | ProductSubgroup:
    """Return the direct product of a list of groups, which acts on their points' coordinates in turn."""
    check_factors(factors)
    lie = [factor for factor in factors if isinstance(factor, LieGroup)]
    return Product(lie) if len(lie) == len(factors) else ProductSubgroup(factors)


def _whole(group: LieGroup) -> Subgroup:
    return Subgroup(group, group.components, continuous_axes=range(group.dim))
