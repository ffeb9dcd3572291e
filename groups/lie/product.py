"""Direct products of Lie groups."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from equirom.groups.base import Group
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.calculus import join


def combinations(tables: Sequence[Tensor]) -> Tensor:
    """Return every concatenation of one row of each table. The last table varies fastest."""
    rows = tables[0]
    for table in tables[1:]:
        rows = join(rows[:, None], table).flatten(0, 1)
    return rows


def check_factors(factors: Sequence[Group]) -> None:
    """Make sure that `factors` is a list of groups."""
    if not isinstance(factors, list | tuple) or not all(isinstance(factor, Group) for factor in factors):
        raise TypeError(f"factors must be a list of groups, such as equirom.group('so2'), got {factors!r}")
    if not factors:
        raise ValueError("factors must hold at least one group, got none")


class Product(LieGroup):
    """A direct product. Elements, velocities and points are those of the factors, concatenated.

    Parameters
    ----------
    factors
        Lie groups. One that does not state its `space_dim` is given one axis.
    """

    space_dim: int

    def __init__(self, factors: Sequence[LieGroup]) -> None:
        check_factors(factors)
        if not all(isinstance(factor, LieGroup) for factor in factors):
            raise TypeError(
                f"factors must be Lie groups, got {factors!r}; equirom.group('product') takes any"
            )
        self.factors = list(factors)
        self.sizes = [len(factor.identity()) for factor in factors]
        self.dims = [factor.dim for factor in factors]
        self._axes = [factor.space_dim or 1 for factor in factors]
        self.space_dim = sum(self._axes)

    def identity(self) -> Tensor:
        return torch.cat([factor.identity() for factor in self.factors])

    @property
    def dim(self) -> int:
        return sum(self.dims)

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        others = self.check(h, "h").split(self.sizes, -1)
        return join(*(factor.compose(a, b) for (factor, a), b in zip(self._parts(g), others, strict=True)))

    def inverse(self, g: Tensor) -> Tensor:
        return join(*(factor.inverse(a) for factor, a in self._parts(g)))

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        blocks = self.check_size(points, self.space_dim, "points").split(self._axes, -1)
        return join(*(factor.act(a, x) for (factor, a), x in zip(self._parts(g), blocks, strict=True)))

    def exp(self, velocity: Tensor) -> Tensor:
        return join(*(factor.exp(xi) for factor, xi in self._velocities(velocity)))

    def log(self, g: Tensor) -> Tensor:
        return join(*(factor.log(a) for factor, a in self._parts(g)))

    def principal(self, g: Tensor) -> Tensor:
        return join(*(factor.principal(a) for factor, a in self._parts(g)))

    @property
    def components(self) -> Tensor:
        return combinations([factor.components for factor in self.factors])

    def component(self, g: Tensor) -> Tensor:
        index = super().component(g)
        for factor, a in self._parts(g):
            index = index * len(factor.components) + factor.component(a)
        return index

    def haar_density(self, velocity: Tensor) -> Tensor:
        return torch.stack([factor.haar_density(xi) for factor, xi in self._velocities(velocity)]).prod(0)

    def for_grid(self, grid: Grid) -> Self:
        group = copy.copy(super().for_grid(grid))
        group.factors = [f.for_grid(part) for f, part in zip(self.factors, self.grids(grid), strict=True)]
        return group

    def grids(self, grid: Grid) -> Iterator[Grid]:
        """Yield the part of `grid` that each factor acts on."""
        if grid.ndim != self.space_dim:
            raise ValueError(
                f"{self} acts on {self.space_dim} axes, so it cannot act on a grid of {grid.ndim}"
            )
        for block in torch.arange(grid.ndim).split(self._axes):
            yield Grid(*(grid.axes[i] for i in block), periodic=tuple(grid.periodic[i] for i in block))

    def config(self) -> dict[str, Any]:
        return {"factors": self.factors}

    def _parts(self, g: Tensor) -> Iterator[tuple[LieGroup, Tensor]]:
        return zip(self.factors, self.check(g, "g").split(self.sizes, -1), strict=True)

    def _velocities(self, velocity: Tensor) -> Iterator[tuple[LieGroup, Tensor]]:
        parts = self.check_size(velocity, self.dim, "velocity").split(self.dims, -1)
        return zip(self.factors, parts, strict=True)
