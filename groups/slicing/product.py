"""The cell of a direct product of subgroups."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.groups.lie.product import Product, combinations
from equirom.groups.slicing.cell import Cell
from equirom.groups.slicing.quadrature import Rule, product_rule


class ProductCell(Cell):
    """The product of one cell in each factor."""

    group: Product

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.cells, self.group = cells, Product([cell.group for cell in cells])
        self.dim, self.flat = sum(cell.dim for cell in cells), all(cell.flat for cell in cells)
        starts = itertools.accumulate(self.group.dims, initial=0)
        self.unbounded = [i + axis for cell, i in zip(cells, starts, strict=False) for axis in cell.unbounded]

    def rule(self, order: int, g: Tensor, breakpoints: Tensor, support: Tensor) -> Rule:
        supports = support.split([len(cell.unbounded) for cell in self.cells])
        parts = zip(self.cells, self._split(g), self._split(breakpoints), supports, strict=True)
        return product_rule([cell.rule(order, *rest) for cell, *rest in parts], g)

    def size(self, order: int) -> int:
        return math.prod(cell.size(order) for cell in self.cells)

    def share(self, c: Tensor) -> Tensor:
        return torch.stack([cell.share(x) for cell, x in zip(self.cells, self._split(c), strict=True)]).prod(
            0
        )

    @property
    def corners(self) -> Tensor:
        return combinations([cell.corners for cell in self.cells])

    def _split(self, g: Tensor) -> tuple[Tensor, ...]:
        return torch.split(g, self.group.sizes, -1)
