"""Subgroups that are given by a list of elements, or by generators."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from torch import Tensor

from equirom.groups.discrete.base import DiscreteSubgroup, as_parent
from equirom.groups.lie.base import LieGroup
from equirom.groups.slicing.algebra import form_a_subgroup

Window = int | Sequence[int]


class Subgroup(DiscreteSubgroup):
    """A subgroup that is handed its parent and its table, which it trusts."""

    def __init__(
        self,
        parent: LieGroup,
        elements: Any = None,
        generators: Any = None,
        window: Window = 4,
        continuous_axes: Sequence[int] = (),
    ) -> None:
        self._parent, self.window = as_parent(parent), _as_window(window)
        self._elements = None if elements is None else self._as_table(elements, "elements")
        self._generators = None if generators is None else self._as_table(generators, "generators")
        self.continuous_axes = _as_axes(parent, continuous_axes)

    @property
    def parent(self) -> LieGroup:
        return self._parent

    @property
    def generators(self) -> Tensor | None:
        return self._generators

    @property
    def elements(self) -> Tensor:
        return (super().elements if self._elements is None else self._elements).clone()


class FiniteSubgroup(Subgroup):
    """The subgroup of `parent` with these `elements`, `(order, p)`. A set that is not closed is refused."""

    def __init__(self, parent: LieGroup, elements: Any, continuous_axes: Sequence[int] = ()) -> None:
        super().__init__(parent, elements=elements, continuous_axes=continuous_axes)
        _ = self.table  # Refuses a list that is not closed.

    def config(self) -> dict[str, Any]:
        return {"parent": self.parent, "elements": self.elements, "continuous_axes": self.continuous_axes}

    def __repr__(self) -> str:
        return f"FiniteSubgroup({len(self.elements)} elements of {self.parent})"


class GeneratedSubgroup(Subgroup):
    """The subgroup of `parent` that `generators`, `(k, p)`, generate. It may be finite or infinite."""

    def __init__(
        self, parent: LieGroup, generators: Any, window: Window = 4, continuous_axes: Sequence[int] = ()
    ) -> None:
        super().__init__(parent, generators=generators, window=window, continuous_axes=continuous_axes)

    def config(self) -> dict[str, Any]:
        settings = {"window": self.window, "continuous_axes": self.continuous_axes}
        return {"parent": self.parent, "generators": self.generators} | settings

    def __repr__(self) -> str:
        return f"GeneratedSubgroup({self.parent}, generators={self.letters.tolist()})"


def subgroup(
    parent: LieGroup,
    elements: Any = None,
    generators: Any = None,
    window: Window = 4,
    continuous_axes: Sequence[int] = (),
) -> FiniteSubgroup | GeneratedSubgroup:
    """Return a subgroup of any Lie group, from its elements or from generators.

    Parameters
    ----------
    parent
        The Lie group.
    elements
        All members of a finite subgroup, `(order, p)`.
    generators
        Generators `(k, p)`, in place of `elements`.
    window
        The powers of each generator of infinite order that `elements` lists: `n` for `-n` to `n`, or a pair.
    continuous_axes
        Velocity axes along which the subgroup holds every element. Given alone, they make a connected
        subgroup, such as SE(2) in SIM(2) from the axes `[0, 1, 2]`.
    """
    if elements is not None and generators is not None:
        raise ValueError("give elements or generators, not both")
    if generators is not None:
        return GeneratedSubgroup(parent, generators, window, continuous_axes)
    if elements is None and not continuous_axes:
        raise ValueError("a subgroup needs elements, generators or continuous_axes, got none of them")
    if elements is None and isinstance(parent, LieGroup):
        elements = parent.identity()
    return FiniteSubgroup(parent, elements, continuous_axes)


def _as_window(window: Any) -> tuple[int, int]:
    match [-int(window), window] if isinstance(window, Integral) else window:
        case [Integral() as low, Integral() as high] if int(low) <= int(high):
            return int(low), int(high)
    raise ValueError(f"window must be a whole number n ≥ 0 or a pair (low, high) of them, got {window!r}")


def _as_axes(parent: LieGroup, axes: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(axes, Sequence) or not all(type(i) is int and 0 <= i < parent.dim for i in axes):
        raise ValueError(f"continuous_axes must list velocity axes from 0 to {parent.dim - 1}, got {axes!r}")
    if axes and not form_a_subgroup(parent, list(axes)):
        raise ValueError(
            f"continuous_axes={axes} is not closed: brackets of these axes of {parent} leave them"
        )
    return tuple(sorted(set(axes)))
