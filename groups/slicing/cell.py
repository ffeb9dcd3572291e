"""The interface of a fundamental cell, and the part that all derived cells share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from equirom.groups.lie.base import LieGroup
from equirom.groups.slicing.algebra import chart, chart_density, commute, form_a_subgroup, other_axes, turns
from equirom.groups.slicing.quadrature import Rule, interval_rule, product_rule

WALL_ROUNDING = 128  # A point this many rounding errors from a wall lies on it.
SUPPORT_NODES = 3  # The support of psi is several times as wide as a cell, so it gets more nodes.


class Cell(ABC):
    """A set `C` in a Lie group whose copies `C h` tile the group, with right Haar measure on it.

    Attributes
    ----------
    group
        The group in which the cell lies.
    dim
        The dimension of the cell.
    unbounded
        The velocity axes along which the cell has no end.
    flat
        Whether the cell is a box in a commutative group, where slices of a point mass are splines.
    """

    group: LieGroup
    dim: int
    unbounded: Sequence[int] = ()
    flat: bool = False

    @abstractmethod
    def rule(self, order: int, g: Tensor, breakpoints: Tensor, support: Tensor) -> Rule:
        """Return the nodes `c g`, `(batch, n, p)`, and weights that broadcast to `(batch, n)`.

        `order` is the number of nodes along each axis, and `g` is `(batch, p)`. The integrand may have
        kinks at `breakpoints`, `(m, p)`, and vanishes outside `support`, `(len(unbounded), 2)`.
        """

    @abstractmethod
    def size(self, order: int) -> int:
        """Return the number of nodes in a rule of this order without breakpoints."""

    @abstractmethod
    def share(self, c: Tensor) -> Tensor:
        """Return 1 inside the cell and 0 outside, `(...)`. Copies share a wall equally."""

    @property
    def corners(self) -> Tensor:
        """Elements `(m, p)` that mark the walls, or none if the rule cannot use breakpoints."""
        return self.group.identity()[None][:0]

    @cached_property
    @torch.inference_mode(False)
    def seams(self) -> Tensor:
        """The half turns `(m, p)`, at which principal elements jump, if the rule can use breakpoints."""
        group, eye = self.group, torch.eye(self.group.dim, dtype=torch.float64)
        lengths = turns(group, list(range(group.dim))) if len(self.corners) else {}
        halves = [
            group.compose(group.exp(turn / 2 * eye[i]), group.components) for i, turn in lengths.items()
        ]
        return torch.cat([group.identity()[None][:0], *halves])


class FactoredCell(Cell):
    """The elements `n k b`: `n` anywhere in an unbounded subgroup, `k` a sheet and `b` in a bounded set.

    Subclasses describe the bounded set. Its velocity axes are those that are neither `unbounded` nor
    `continuous_axes`, along which the subgroup is continuous and the cell has no extent. `sheets` lists
    the rows of `group.components` that the cell meets.
    """

    def __init__(
        self, group: LieGroup, unbounded: Sequence[int], continuous_axes: Sequence[int], sheets: Sequence[int]
    ) -> None:
        self.group, self.unbounded, self.sheets = group, list(unbounded), list(sheets)
        self.bounded = other_axes(group, [*unbounded, *continuous_axes])
        self.dim = len(self.bounded) + len(unbounded)
        if not form_a_subgroup(group, self.unbounded):
            raise ValueError(
                f"the cell is unbounded along the velocity axes {self.unbounded} of {group}, which form no "
                "subgroup; give the subgroup a cell of its own"
            )
        self._eye = torch.eye(group.dim, dtype=torch.float64)
        self._directions = self._eye[self.unbounded]
        self._commuting = commute(group, self._directions)
        self._projector = self._directions.mT @ self._directions
        self._plain_rules: dict[int, Rule] = {}

    @abstractmethod
    def _bounded_rule(self, order: int, kinks: Tensor) -> Rule:
        """Return a rule on the bounded set, for an integrand with kinks at `(batch, m, p)`, if any."""

    @abstractmethod
    def _bounded_share(self, b: Tensor) -> Tensor:
        """Return `share` for the bounded set."""

    def rule(self, order: int, g: Tensor, breakpoints: Tensor, support: Tensor) -> Rule:
        group, g = self.group, g[:, None]
        if len(breakpoints) and len(self.corners):
            nodes, weights = self._bounded_rule(order, group.compose(breakpoints, group.inverse(g)))
        else:
            nodes, weights = (part.to(g) for part in self._plain_rule(order))
        if self.sheets != [0]:
            sheets = group.components[self.sheets].to(g)
            nodes = group.compose(sheets[:, None], nodes[..., None, :, :]).flatten(-3, -2)
            weights = weights.tile(len(sheets))
        nodes = group.compose(nodes, g)
        return self._sweep(order, nodes, weights, support) if self.unbounded else (nodes, weights)

    def size(self, order: int) -> int:
        return int(len(self.sheets) * order**self.dim * SUPPORT_NODES ** len(self.unbounded))

    def share(self, c: Tensor) -> Tensor:
        on_sheet = torch.isin(self.group.component(c), torch.tensor(self.sheets, device=c.device))
        return self._bounded_share(self._bounded_part(c)) * on_sheet

    @torch.inference_mode(False)  # What is kept must serve autograd later.
    def _plain_rule(self, order: int) -> Rule:
        if order not in self._plain_rules:
            self._plain_rules[order] = self._bounded_rule(order, self._eye[:0])
        return self._plain_rules[order]

    def _sweep(self, order: int, nodes: Tensor, weights: Tensor, support: Tensor) -> Rule:
        """Extend a rule along the unbounded axes, moving each node over the support of the integrand."""
        group, directions = self.group, self._directions.to(nodes)
        coordinates, widths = product_rule([interval_rule(s, SUPPORT_NODES * order) for s in support], nodes)
        if not self._commuting:
            widths = widths * chart_density(group, directions, coordinates, list(self.unbounded))
        # The unbounded subgroup's measure is right-invariant, so a node's own place in it may be removed.
        sweep = chart(group, directions, coordinates)
        back = group.inverse(self._unbounded_part(nodes, directions.mT @ directions))
        nodes = group.compose(sweep, group.compose(back, nodes)[..., None, :])
        weights = (weights * self._stretch(back))[..., None] * (widths * self._stretch(sweep))
        return nodes.flatten(-3, -2), weights.flatten(-2)

    def _stretch(self, n: Tensor) -> Tensor:
        """Return the factor by which multiplying by `n` on the left scales the bounded set's measure."""
        volume: Tensor = torch.linalg.det(self.group.adjoint(n)[..., self.bounded, :][..., self.bounded])
        return volume.abs()

    def _sheet(self, c: Tensor) -> Tensor:
        return self.group.components.to(c)[self.group.component(c)]

    def _unbounded_part(self, c: Tensor, projector: Tensor) -> Tensor:
        """Return `n` in `c = n k b`. This is exact if either it or the rest lies in a normal subgroup."""
        group = self.group
        c = group.compose(c, group.inverse(self._sheet(c)))
        velocity = group.log(c)
        return group.exp(group.log(group.step(c, velocity @ projector - velocity)) @ projector)

    def _bounded_part(self, c: Tensor) -> Tensor:
        """Return `b` in `c = n k b`."""
        if self.unbounded:
            c = self.group.between(self._unbounded_part(c, self._projector.to(c)), c)
        return self.group.between(self._sheet(c), c)
