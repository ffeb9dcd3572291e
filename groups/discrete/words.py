"""Multiplying out generators, and telling which elements of a Lie group are the same."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from equirom.groups.lie.base import LieGroup
from equirom.groups.tensors import as_tensor, chunks

RESOLUTION = 1e-5  # Elements nearer than this are one. It admits tables typed in single precision.
LENGTH_SLACK = 1e-3
EXACT = 1e-12  # A table whose products are listed to this accuracy needs no polish.
MAX_ORDER = 1024  # Generators that make more elements than this are taken to make infinitely many.


def as_elements(group: LieGroup, value: Any, name: str) -> Tensor:
    """Return one element or a list of them as a table `(m, p)`."""
    if callable(value):
        raise TypeError(f"{name} must be an array, got a function; if it is a method, add @property")
    table = group.check(as_tensor(value, name), name)
    if table.ndim > 2 or not table.numel():
        raise ValueError(
            f"{name} must have shape (m, {table.shape[-1]}) with m ≥ 1, got {tuple(table.shape)}"
        )
    if table.is_complex() or not table.isfinite().all():
        raise ValueError(f"{name} must be real and finite, but holds complex values, NaN or infinity")
    table = table.reshape(-1, table.shape[-1])
    # A quaternion that is not of unit length fails this, as does a mirror flag other than ±1.
    excess = group.compose(table, group.inverse(table)) - group.identity().to(table)
    for i in (excess.norm(dim=-1) > RESOLUTION * (1 + table.norm(dim=-1))).nonzero()[:1, 0].tolist():
        raise ValueError(f"{name}[{i}] = {table[i].tolist()} is not an element of {group}: g g⁻¹ ≠ identity")
    return table


@dataclass(frozen=True)
class Words:
    """Arithmetic on tables `(m, p)` of elements, which count as equal if they differ by whole turns.

    Differences along the velocity axes in `continuous` are ignored too.
    """

    group: LieGroup
    continuous: tuple[int, ...] = ()
    resolution: float = RESOLUTION

    @cached_property
    def axes(self) -> list[int]:
        """The velocity axes along which elements are told apart."""
        return [axis for axis in range(self.group.dim) if axis not in self.continuous]

    def length(self, g: Tensor) -> Tensor:
        """Return the distance from the identity, `(...)`."""
        return self.group.distance(self.group.identity().to(g), g, self.axes)

    def find(self, rows: Tensor, table: Tensor) -> Tensor:
        """Return the first index in `table` of each of `rows`, or -1."""
        found = torch.full((len(rows),), -1, device=rows.device)
        lengths, others = self._height(rows)[:, None], self._height(table)
        # Equal elements have equal heights, which rules out most pairs without a log.
        slack = (1 + lengths) * (torch.inf if self.continuous else LENGTH_SLACK)
        for part in chunks(len(rows), table.numel()):
            apart = (lengths[part] - others).abs() > slack[part]
            i, j = (~apart).nonzero().unbind(-1)
            same = self.group.distance(table[j], rows[part][i], self.axes) < self.resolution
            found[part].scatter_reduce_(0, i[same], j[same], "amin", include_self=False)
        return found

    def _height(self, g: Tensor) -> Tensor:
        """Return the distance from the listed element of the same component, which is always finite."""
        return self.group.distance(self.group.components.to(g)[self.group.component(g)], g)

    def distinct(self, rows: Tensor) -> Tensor:
        """Return `rows` without repeats, in order."""
        first = self.find(rows, rows)
        return rows[(first < 0) | (first >= torch.arange(len(rows), device=rows.device))]

    def powers(self, g: Tensor) -> Tensor:
        """Return `e, g, g², ...`, until they repeat, overflow or number more than `MAX_ORDER`."""
        table = self.group.identity().to(g)[None]
        while len(table) <= MAX_ORDER:
            more = self.group.compose(table, self.group.compose(table[-1], g))
            if not (more.isfinite().all() and self.group.inverse(more).isfinite().all()):
                break
            if (returns := self.length(more) < self.resolution).any():
                return torch.cat([table, more[: int(returns.int().argmax())]])
            table = torch.cat([table, more])
        return table

    def is_cycle(self, powers: Tensor) -> bool:
        """Tell whether the powers `g, g², ...` are all that `g` has, apart from the identity."""
        return bool((self.length(self.group.compose(powers[-1:], powers[:1])) < self.resolution).all())

    def ball(self, generators: Tensor, radius: int) -> Tensor:
        """Return the products of up to `radius` generators or inverses, stopping once past `MAX_ORDER`."""
        letters = torch.cat([generators, self.group.inverse(generators)])
        table = rim = self.group.identity().to(generators)[None]
        for _ in range(radius):
            rim = self.group.compose(rim[:, None], letters).flatten(0, 1)
            rim = self.distinct(rim[self.find(rim, table) < 0])
            table = torch.cat([table, rim])
            if not len(rim) or len(table) > MAX_ORDER:
                break
        return table

    def closure(self, generators: Tensor) -> Tensor | None:
        """Return all that `generators` generate, or None if that is infinite."""
        if not all(self.is_cycle(self.powers(g)[1:]) for g in generators):
            return None
        table = self.ball(generators, MAX_ORDER)
        return table if len(table) <= MAX_ORDER else None

    def polished(self, elements: Tensor) -> Tensor:
        """Return a closed table that was rounded, to single precision say, with its products exact again."""
        group = self.group

        def defect(h: Tensor) -> Tensor:
            products = group.compose(elements, h)
            listed = elements[self.find(products, elements)]
            velocity = group.log(group.compose(listed, group.inverse(products)))
            velocity[:, list(self.continuous)] = 0
            return velocity

        # Moving each member by the mean defect of its products squares the error.
        for _ in range(2):
            if torch.cat([defect(elements), defect(elements.roll(1, 0))]).norm(dim=-1).max() > EXACT:
                mean = torch.stack([defect(h) for h in elements]).mean(0)
                elements = group.compose(group.exp(mean), elements)
        return elements

    def check_closed(self, elements: Tensor) -> None:
        """Make sure that `elements` lists a finite subgroup, and each member once."""
        group, index = self.group, torch.arange(len(elements))
        first = self.find(elements, elements)
        for i in index[(first >= 0) & (first < index)][:1].tolist():
            raise ValueError(f"elements[{i}] repeats elements[{int(first[i])}]; list each member once")
        reached = self.length(elements) < self.resolution
        if not reached.any():
            raise ValueError(f"elements is not a subgroup: it lacks the identity {group.identity().tolist()}")
        # The set is closed if it is closed under a few members that generate all the others.
        moves = []
        while not reached.all():
            j = int(index[~reached][0])
            products = group.compose(elements, elements[j])
            moves.append(self.find(products, elements))
            for i in index[moves[-1] < 0][:1].tolist():
                raise ValueError(
                    f"elements is not closed: the product of elements[{i}] and elements[{j}] is "
                    f"{products[i].tolist()}, which is not listed; add what is missing, or give generators"
                )
            while not reached[images := torch.stack(moves)[:, reached]].all():
                reached[images] = True
