"""The interface of a discrete subgroup."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from equirom.groups.base import Group
from equirom.groups.discrete.turns import dropping_turns, refuse_kept_turns
from equirom.groups.discrete.words import RESOLUTION, Words, as_elements
from equirom.groups.fields.action import FieldAction
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup
from equirom.groups.slicing.cell import Cell
from equirom.groups.slicing.derivation import finite_cell, generated_cell
from equirom.groups.tensors import chunks, energy

STRIDES = 10  # `nearest` walks by generators raised to powers of two, up to 2⁹.

if TYPE_CHECKING:
    fallback = property
else:

    class fallback:
        """A property that gives way to an instance's attribute, and is no default for a dataclass field."""

        def __init__(self, getter: Callable[[Any], Any]) -> None:
            self.getter, self.__doc__ = getter, getter.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                raise AttributeError(self.getter.__name__)
            return self.getter(instance)


def as_parent(parent: Any) -> LieGroup:
    """Return `parent`, after making sure that it is a Lie group."""
    if isinstance(parent, LieGroup):
        return parent
    if isinstance(parent, str):
        fix = f"that is a name, so write equirom.group({parent!r})"
    elif isinstance(parent, DiscreteSubgroup):
        fix = "that is a subgroup, so give its parent"
    elif isinstance(parent, Group):
        fix = "derive it from LieGroup, with exp and log"
    elif callable(parent):
        fix = "call a class, and add @property to a method"
    else:
        fix = "give one such as equirom.group('so2')"
    # The repr of a method would show its subgroup, which may ask for the parent again.
    raise TypeError(f"parent must be a LieGroup, got a {type(parent).__name__}; {fix}")


class DiscreteSubgroup(Group):
    """A discrete subgroup of a Lie group, with elements written as the parent writes them.

    A subclass supplies `parent` and either `elements` or `generators`, as attributes or properties. The
    tables may be tensors, arrays or lists; `table` and `letters` give them as tensors. The rest is derived.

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

    @fallback
    def parent(self) -> LieGroup:
        """The group that this one lies in."""
        raise TypeError(f"{type(self).__name__} must define parent, the LieGroup that it lies in")

    @fallback
    def generators(self) -> Tensor | None:
        """Elements `(k, p)` that generate the subgroup, or None if `elements` lists all of it."""
        return None

    @fallback
    def elements(self) -> Tensor:
        """All elements, `(order, p)`. Of an infinite subgroup, the products `g₁ⁿ¹ g₂ⁿ² ⋯` in the window."""
        return self._windowed if self._closure is None else self._closure

    @property
    def table(self) -> Tensor:
        """`elements` in float64. Unless the subgroup states its cell, a finite list must be closed."""
        if self.finite and not self.has_own_cell:
            return self._closed_table.clone()
        return self._as_table(self.elements, "elements")

    @property
    def letters(self) -> Tensor:
        """`generators` in float64."""
        if self.generators is None:
            raise TypeError(f"{type(self).__name__} must define elements or generators")
        return self._as_table(self.generators, "generators")

    @property
    def has_own_cell(self) -> bool:
        """Whether `cell` is stated. It may then know of a period that the parent does not."""
        return type(self).cell is not DiscreteSubgroup.cell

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
        return self.continuous.space_dim

    def identity(self) -> Tensor:
        return self.continuous.identity()

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        return self.continuous.compose(g, h)

    def inverse(self, g: Tensor) -> Tensor:
        return self.continuous.inverse(g)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        return self.continuous.act(g, points)

    def for_grid(self, grid: Grid) -> Self:
        parent = self.continuous.for_grid(grid)
        if parent.space_dim not in (None, grid.ndim) or parent.identity().shape != self.identity().shape:
            raise ValueError(
                f"{self} cannot act on a grid of {grid.ndim} axes; use a subgroup that moves as many"
            )
        if self.finite:
            _ = self.table  # Refuses a list that is not closed.
        return self

    def action(self, grid: Grid, like: Tensor) -> FieldAction:
        return self.continuous.for_grid(grid).action(grid, like)

    @property
    def continuous(self) -> LieGroup:
        return as_parent(self.parent)

    def nearest(self, g: Tensor) -> Tensor:
        """Return the nearest element, in or beyond the window, with as many whole turns as `g` has."""
        parent, g = self._wrapped, self.check(g, "g").detach()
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
        parent = self._wrapped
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
        moves = [self.identity()[None], self.table]
        if not self.finite:
            stride = torch.cat([self.letters, self.inverse(self.letters)])
            for _ in range(STRIDES):
                moves.append(stride)
                stride = self.compose(stride, stride)
        return torch.cat(moves)

    def _as_table(self, value: Any, name: str) -> Tensor:
        return as_elements(self.continuous, value, name).detach().to("cpu", torch.float64, copy=True)

    @cached_property
    def _wrapped(self) -> LieGroup:
        """The parent, with a `log` that drops whole turns."""
        return dropping_turns(self.continuous)

    @property
    def _words(self) -> Words:
        words = Words(self._wrapped, tuple(self.continuous_axes))
        if self.generators is None:
            return words
        # A lattice may be finer than the usual resolution, in a user's units.
        lengths = [length for length in words.length(self.letters).tolist() if length > RESOLUTION**2.5]
        return Words(self._wrapped, words.continuous, RESOLUTION * min([1, *lengths]))

    # What is kept must serve autograd later, even if it was first asked for in inference mode.
    @cached_property
    @torch.inference_mode(False)
    def _closure(self) -> Tensor | None:
        if (closure := self._words.closure(self.letters)) is None and not self.has_own_cell:
            refuse_kept_turns(self._words, self.letters)
        return closure

    @cached_property
    @torch.inference_mode(False)
    def _closed_table(self) -> Tensor:
        words, table = self._words, self._as_table(self.elements, "elements")
        try:
            words.check_closed(table)
        except ValueError:
            refuse_kept_turns(words, table)
            raise
        return words.polished(table)

    @cached_property
    @torch.inference_mode(False)
    def _windowed(self) -> Tensor:
        words, (low, high), table = self._words, self.window, self.identity()[None]
        for g in self.letters:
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
            return generated_cell(self._words, self.letters)
        return finite_cell(self._words, self._closed_table)
