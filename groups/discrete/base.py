"""The interface of a discrete subgroup."""

from abc import abstractmethod
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from equirom.groups.base import Group
from equirom.groups.discrete.words import RESOLUTION, Words, as_elements
from equirom.groups.fields.action import FieldAction
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup
from equirom.groups.slicing.cell import Cell
from equirom.groups.slicing.derivation import finite_cell, generated_cell
from equirom.groups.tensors import chunks, energy

STRIDES = 10  # `nearest` walks by generators raised to powers of two, up to 2⁹.


class DiscreteSubgroup(Group):
    """A discrete subgroup of a Lie group, with elements written as the parent writes them.

    A subclass supplies `parent` and either `elements` or `generators`. The rest is derived.

    Attributes
    ----------
    window
        The least and the greatest power of each generator of infinite order that `elements` lists.
    continuous_axes
        Velocity axes of the parent along which the subgroup holds every element, as `R² ⋊ C_N` holds every
        shift. `elements` and `generators` then stand for the rest.
    """

    window: tuple[int, int] = (-4, 4)
    continuous_axes: tuple[int, ...] = ()

    @property
    @abstractmethod
    def parent(self) -> LieGroup:
        """The group that this one lies in."""

    @property
    def generators(self) -> Tensor | None:
        """Elements `(k, p)` that generate the subgroup, or None if `elements` lists all of it."""
        return None

    @property
    def elements(self) -> Tensor:
        """All elements, `(order, p)`. Of an infinite subgroup, the products `g₁ⁿ¹ g₂ⁿ² ⋯` in the window."""
        return self._windowed if self._closure is None else self._closure

    @property
    def finite(self) -> bool:
        """Whether `elements` lists the whole subgroup."""
        return self.generators is None or self._closure is not None

    @property
    def cell(self) -> Cell:
        """A set whose copies `C h` tile the parent. A subgroup that knows one overrides this."""
        return self._derived_cell

    @property
    def space_dim(self) -> int | None:  # type: ignore[override]
        return self.parent.space_dim

    def identity(self) -> Tensor:
        return self.parent.identity()

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        return self.parent.compose(g, h)

    def inverse(self, g: Tensor) -> Tensor:
        return self.parent.inverse(g)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        return self.parent.act(g, points)

    def for_grid(self, grid: Grid) -> Self:
        parent = self.parent.for_grid(grid)
        if parent.space_dim not in (None, grid.ndim) or parent.identity().shape != self.identity().shape:
            raise ValueError(
                f"{self} cannot act on a grid of {grid.ndim} axes; use a subgroup that moves as many"
            )
        return self

    def action(self, grid: Grid, like: Tensor) -> FieldAction:
        return self.parent.for_grid(grid).action(grid, like)

    @property
    def continuous(self) -> LieGroup:
        return self.parent

    def nearest(self, g: Tensor) -> Tensor:
        """Return the nearest element, in or beyond the window, with as many whole turns as `g` has."""
        parent, g = self.parent, self.check(g, "g").detach()
        rows, moves = g.reshape(-1, g.shape[-1]), self._moves.to(g)
        parts = [self._descend(rows[part], moves) for part in chunks(len(rows), moves.numel())]
        member = torch.cat([rows[:0], *parts]).reshape(g.shape)
        gap = parent.between(member, g)
        velocity = parent.log(gap)
        velocity[..., list(self.continuous_axes)] = 0
        unwrapped = parent.step(g, -velocity)
        listed = (unwrapped - member).abs() < torch.finfo(g.dtype).eps ** 0.5
        return torch.where(listed | (parent.component(gap) != 0)[..., None], member, unwrapped)

    def _descend(self, g: Tensor, moves: Tensor) -> Tensor:
        """Walk from the identity toward each of `g`, `(batch, p)`, for as long as a move brings it nearer."""
        parent = self.parent
        # Measuring along axes that no member moves would let a far shift sway the choice of a scale.
        moved = parent.log(moves).nan_to_num().abs().amax(0) > 0
        moved[list(self.continuous_axes)] = False
        member, least = moves[:1].expand_as(g), torch.full_like(g[:, 0], torch.inf)
        while True:
            gaps = parent.between(moves, parent.between(member, g)[:, None])
            costs = energy(parent.log(gaps)[..., moved], -1)
            cost, best = costs.masked_fill(costs.isnan() | (parent.component(gaps) != 0), torch.inf).min(-1)
            member = torch.where((cost < least)[:, None], parent.compose(member, moves[best]), member)
            if self.finite or not (cost < least).any():
                return member
            least = least.minimum(cost)

    @property
    def _moves(self) -> Tensor:
        moves = [self.identity()[None], self.elements]
        if not self.finite:
            stride = torch.cat([self._letters, self.inverse(self._letters)])
            for _ in range(STRIDES):
                moves.append(stride)
                stride = self.compose(stride, stride)
        return torch.cat(moves)

    @property
    def _letters(self) -> Tensor:
        if self.generators is None:
            raise TypeError(f"{type(self).__name__} must define elements or generators")
        return as_elements(self.parent, self.generators, "generators").detach().to("cpu", torch.float64)

    @property
    def _words(self) -> Words:
        words = Words(self.parent, tuple(self.continuous_axes))
        if self.generators is None:
            return words
        # A lattice may be finer than the usual resolution, in a user's units.
        lengths = [length for length in words.length(self._letters).tolist() if length > RESOLUTION**2.5]
        return Words(self.parent, words.continuous, RESOLUTION * min([1, *lengths]))

    # What is kept must serve autograd later, even if it was first asked for in inference mode.
    @cached_property
    @torch.inference_mode(False)
    def _closure(self) -> Tensor | None:
        return self._words.closure(self._letters)

    @cached_property
    @torch.inference_mode(False)
    def _windowed(self) -> Tensor:
        words, (low, high), table = self._words, self.window, self.identity()[None]
        for g in self._letters:
            powers = words.powers(g)
            if not words.is_cycle(powers[1:]):
                powers = torch.cat([words.powers(self.inverse(g))[1:].flip(0), powers])
                exponents = torch.arange(low, high + 1) + int(words.length(powers).nan_to_num(1).argmin())
                if exponents[0] < 0 or exponents[-1] >= len(powers):
                    raise ValueError(f"window={self.window} reaches powers too high to list; narrow it")
                powers = powers[exponents]
            table = self.compose(table[:, None], powers).flatten(0, 1)
        return words.distinct(table)

    @cached_property
    @torch.inference_mode(False)
    def _derived_cell(self) -> Cell:
        if not self.finite:
            return generated_cell(self._words, self._letters)
        elements = as_elements(self.parent, self.elements, "elements")
        return finite_cell(self._words, elements.detach().to("cpu", torch.float64))
