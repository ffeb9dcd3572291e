"""Checks of `DiscreteSubgroup`."""

from typing import cast

import torch
from torch import Tensor

from equirom.groups import DiscreteSubgroup
from equirom.plugins.conformance.report import ROUND_OFF, Checklist, NotApplicableError, difference, worst
from equirom.plugins.conformance.samples import COUNT, Samples, noise

NUDGE = 1e-3  # As a share of the least distance between listed elements.
REACH = 2  # The powers of its generators that an infinite subgroup must list for tiling to be tried.

CHECKS = Checklist[Samples]()


def _subgroup(s: Samples) -> DiscreteSubgroup:
    return cast(DiscreteSubgroup, s.group)


def _gaps(s: Samples, g: Tensor) -> Tensor:
    """Return how far each of `(n, p)` elements is from each listed one, `(n, order)`."""
    group, listed = _subgroup(s), _subgroup(s).table.to(g)
    lie = group.cell.group if group.has_own_cell else group.continuous  # A cell may know of a period.
    steps = lie.between(listed, g[:, None])
    velocities = lie.log(steps).index_fill(-1, torch.tensor(group.continuous_axes, dtype=torch.long), 0)
    by_log = velocities.norm(dim=-1).masked_fill(lie.component(steps) != 0, torch.inf)
    by_action = (s.images(steps) - s.points).flatten(-2).norm(dim=-1) / s.points.norm()
    return torch.minimum(by_log, by_action)


def _spacings(s: Samples) -> Tensor:
    """Return the distance from each listed element to the nearest other one."""
    gaps = _gaps(s, _subgroup(s).table)
    return gaps.fill_diagonal_(torch.inf).amin(-1)


@CHECKS.add(ROUND_OFF)
def closure(s: Samples) -> float:
    """The identity, and the products and inverses of listed elements, are listed."""
    if not (group := _subgroup(s)).finite:
        raise NotApplicableError("an infinite subgroup is whatever its generators generate")
    listed = group.table.to(s.dtype)
    found = [s.identity[None], group.inverse(listed), *(group.compose(g, listed) for g in s.elements)]
    return worst(float(_gaps(s, g).amin(-1).max()) for g in found)


@CHECKS.add(0.0)
def distinct(s: Samples) -> float:
    """No element is listed twice, in any form. The error counts those that are."""
    return float((~(_spacings(s) > ROUND_OFF[torch.float64])).sum())


@CHECKS.add(ROUND_OFF)
def rounding(s: Samples) -> float:
    """nearest undoes a small step away from an element."""
    group, g = _subgroup(s), s.elements
    velocity = NUDGE * min(float(_spacings(s).min()), 1.0) * s.directions(8)[0].to(s.dtype)
    velocity[list(group.continuous_axes)] = 0
    return s.distance(group.nearest(s.lie.step(g, velocity)), g)


@CHECKS.add(ROUND_OFF)
def tiling(s: Samples) -> float:
    """The copies C h of the cell cover the parent once, which slicing relies on."""
    group, lie = _subgroup(s), s.lie
    try:
        cell = group.cell
    except ValueError as refusal:
        if group.has_own_cell:
            raise
        raise NotApplicableError(f"no cell can be derived, so it cannot be sliced over: {refusal}") from None
    velocities = s.directions(9)
    velocities[:, list(group.continuous_axes)] = 0
    if not group.finite:
        if group.window[0] > -REACH or group.window[1] < REACH:
            raise NotApplicableError(f"the window {group.window} lists too few neighbours of the identity")
        generators = group.letters
        velocities = noise(9, COUNT, len(generators)).tanh() @ lie.log(generators) / len(generators) ** 0.5
    g, listed = lie.exp(velocities).to(s.dtype), group.table.to(s.dtype)
    cover = cell.share(lie.compose(g[:, None], lie.inverse(listed))).sum(-1)
    return difference(cover, torch.ones_like(cover))
