"""Elements, points and fields to try a group on, made with its required methods alone."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from equirom.groups import DiscreteSubgroup, Grid, Group, LieGroup
from equirom.groups.discrete.turns import trial_points
from equirom.groups.tensors import as_tensor
from equirom.plugins.conformance.report import NotApplicableError, difference

COUNT = 12  # Elements in a sample.
GRID_SHAPES = {1: (64,), 2: (45, 52), 3: (23, 26, 24)}
HALF_WIDTH, PULSE_WIDTH = 4.0, 0.7
# A gentle element keeps the pulse resolved, and clear of the edges of the grid.
MAX_SHIFT, MAX_STRETCH, MAX_HALVINGS = 0.7, 0.15, 40


def noise(seed: int, *shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
    """Return normal random numbers, from a generator of their own."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


class Samples:
    """What the checks of one group in one precision share. An error here fails the check that meets it."""

    def __init__(self, group: Group, dtype: torch.dtype, elements: Any = None) -> None:
        self.group, self.dtype, self._given = group, dtype, elements

    @property
    def lie(self) -> LieGroup:
        """The group, or the one it lies in."""
        try:
            return self.group.continuous
        except TypeError:
            raise NotApplicableError("the group has no exp and log") from None

    @cached_property
    def identity(self) -> Tensor:
        """The identity, in this precision."""
        return self.group.identity().to(self.dtype)

    @cached_property
    def points(self) -> Tensor:
        """Points `(point, d)`, of the least dimension that the group acts on."""
        return trial_points(self.group).to(self.dtype)

    def images(self, g: Tensor) -> Tensor:
        """Return where elements `(..., p)` send the points, `(..., point, d)`."""
        return self.group.act(g[..., None, :], self.points.to(g))

    def distance(self, found: Tensor, expected: Tensor) -> float:
        """Compare elements by what they do, since `q` and `-q`, or `θ` and `θ + 2π`, may be one element."""
        difference(found, expected)  # For the shape and the precision.
        return difference(self.images(found), self.images(expected))

    def directions(self, seed: int) -> Tensor:
        """Return `COUNT` arguments for `reach`, in float64."""
        try:
            return noise(seed, COUNT, self.lie.dim)
        except NotApplicableError:
            return noise(seed, COUNT, len(self.identity))

    def reach(self, directions: Tensor) -> Tensor:
        """Return elements near the identity: of the Lie group if there is one, and else of the group."""
        try:
            return self.lie.exp(directions)
        except NotApplicableError:
            return self.group.nearest(self.group.identity() + directions / 4)

    @cached_property
    def elements(self) -> Tensor:
        """`COUNT` elements or, if they were given, all of those."""
        if self._given is not None:
            found = self.group.check(as_tensor(self._given, "elements"), "elements")
            found = found.reshape(-1, found.shape[-1])
        elif isinstance(self.group, DiscreteSubgroup):
            listed = self.group.table
            found = listed[noise(1, COUNT * len(listed)).argsort()[:COUNT] % len(listed)]
        else:
            # Series near the identity are where formulas change, so two samples are small.
            sizes = torch.tensor([1e-3, 1e-7, *[1.0] * (COUNT - 2)], dtype=torch.float64)
            found = self.reach(sizes[:, None] * self.directions(1))
            if isinstance(self.group, LieGroup):
                starts = self.group.components
                found = self.group.compose(found, starts[torch.arange(COUNT) % len(starts)])
        return found.to(self.dtype)

    def is_gentle(self, g: Tensor) -> Tensor:
        """Return, for each of `(n, p)` elements, whether it leaves the pulse resolved and on the grid."""
        points = self.points.double()
        centre = self.group.act(g.double(), torch.zeros_like(points[:1]))
        ratios = (self.images(g.double()) - centre[:, None]).norm(dim=-1) / points.norm(dim=-1)
        gentle: Tensor = (centre.norm(dim=-1) < MAX_SHIFT) & (ratios.log().abs().amax(-1) < MAX_STRETCH)
        return gentle

    @cached_property
    def gentle_directions(self) -> Tensor:
        """Two directions, each halved until it reaches a gentle element."""
        directions = self.directions(2)[:2]
        for _ in range(MAX_HALVINGS):
            if (gentle := self.is_gentle(self.reach(directions))).all():
                return directions
            directions = torch.where(gentle[:, None], directions, directions / 2)
        raise ValueError("elements arbitrarily near the identity move points far, or to NaN")

    @cached_property
    def gentle(self) -> Tensor:
        """Elements to move fields by. Fitting passes those of a subgroup's parent too."""
        own = self.elements[self.is_gentle(self.elements)][-2:]
        if self._given is not None and not isinstance(self.group, LieGroup | DiscreteSubgroup):
            if not len(own):
                raise NotApplicableError("none of the given elements is near enough to the identity")
            return own
        return torch.cat([self.reach(self.gentle_directions).to(own), own])

    def grid(self, shape: tuple[int, ...], periodic: bool) -> Grid:
        """Return a grid of this shape that is centred on the origin, and `2 * HALF_WIDTH` wide."""
        axes = (HALF_WIDTH * (2 * torch.arange(n, dtype=torch.float64) + 1 - n) / n for n in shape)
        return Grid(*axes, periodic=periodic)

    @cached_property
    def grids(self) -> list[Grid]:
        """A periodic grid and an open one, or whichever of them the group accepts."""
        if (dim := self.points.shape[-1]) not in GRID_SHAPES:
            raise NotApplicableError(f"a grid in {dim} dimensions is too large to try")
        accepted, refusals = [], []
        for grid in (self.grid(GRID_SHAPES[dim], periodic) for periodic in (True, False)):
            try:
                self.group.for_grid(grid).action(grid, torch.zeros(1, *grid.shape, dtype=self.dtype))
                accepted.append(grid)
            except ValueError as refusal:
                refusals.append(str(refusal))
        if not accepted:
            raise ValueError(f"the group acts on neither a periodic nor an open grid: {refusals[0]}")
        return accepted

    def pulse(self, grid: Grid, g: Tensor | None = None) -> Tensor:
        """Return a lopsided pulse, or its moved copies `(n, *space)` from the formula `f(g⁻¹x)`."""
        x = grid.points()
        if g is not None:
            group = self.group.for_grid(grid)
            x = group.act(group.inverse(g.double()).view(len(g), *[1] * grid.ndim, -1), x)
        slopes = torch.arange(1, grid.ndim + 1, dtype=torch.float64) / grid.ndim
        shape = 1 + x @ slopes + x[..., 0] * x[..., -1]
        return (shape * torch.exp(-(x / PULSE_WIDTH).square().sum(-1) / 2)).to(self.dtype)
