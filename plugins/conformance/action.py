"""Checks of a group's action on sampled fields, whether it is the default or the group's own."""

from collections.abc import Iterator

import torch
from torch import Tensor

from equirom.groups import FieldAction, Grid
from equirom.groups.fields.components import Tensors
from equirom.plugins.conformance.lie_group import STEP
from equirom.plugins.conformance.report import ROUND_OFF, Checklist, NotApplicableError, difference, worst
from equirom.plugins.conformance.samples import Samples, noise

SAMPLING = 2e-3  # The pulse is two cells wide in 3-D, which limits any action and any derivative.

CHECKS = Checklist[Samples]()


def _actions(s: Samples) -> Iterator[tuple[FieldAction, Tensor]]:
    """Yield actions with two rough fields each: real on the first grid, and complex on the last."""
    for fine, dtype, channels in [(s.grids[0], s.dtype, 2), (s.grids[-1], s.dtype.to_complex(), 1)]:
        grid = s.grid((16, 13, 12)[: fine.ndim], fine.periodic[0])  # Exact laws need no resolution.
        fields = noise(6, 2, channels, *grid.shape, dtype=dtype)
        yield s.group.for_grid(grid).action(grid, fields[0]), fields


@CHECKS.add(SAMPLING)
def transform(s: Samples) -> float:
    """L_g f(x) = f(g⁻¹x) on a smooth pulse."""
    return worst(
        difference(s.group.transform(s.gentle, s.pulse(grid), grid), s.pulse(grid, s.gentle))
        for grid in s.grids
    )


@CHECKS.add(SAMPLING)
def vectors(s: Samples) -> float:
    """A field of displacements moves as a scalar does, and is multiplied by the Jacobian of the action."""
    grid, g = s.grids[0], s.gentle[0]
    group, arrow = s.group.for_grid(grid), noise(7, grid.ndim)
    source = group.act(group.inverse(g.double()), grid.points())
    ahead, behind = (group.act(g.double(), source + sign * STEP * arrow) for sign in (1, -1))
    expected = ((ahead - behind) / (2 * STEP)).movedim(-1, 0).to(s.dtype) * s.pulse(grid, g[None])
    field = (s.pulse(grid)[..., None] * arrow.to(s.dtype)).movedim(-1, 0)
    return difference(s.group.transform(g, field, grid, Tensors(1, weight=1)), expected)


@CHECKS.add(ROUND_OFF)
def coefficients(s: Samples) -> float:
    """analyse keeps the L2 norm, and synthesise undoes it."""
    errors = []
    for action, fields in _actions(s):
        found = action.analyse(fields)
        if found.shape != (len(fields), action.size):
            raise ValueError(f"analyse must return (..., size = {action.size}), got {tuple(found.shape)}")
        errors += [difference(action.synthesise(found), fields), difference(found.norm(), fields.norm())]
    return worst(errors)


@CHECKS.add(ROUND_OFF)
def adjoint(s: Samples) -> float:
    """⟨L_g f, h⟩ = ⟨f, L_g* h⟩ for any f and h."""
    errors = []
    for action, fields in _actions(s):
        motion, (f, other) = action.at(torch.stack([s.gentle[0], s.elements[-1]])), action.analyse(fields)
        moved = motion.apply(f)
        h = moved + other  # Unrelated fields are nearly orthogonal, which would hide an error.
        left, right = torch.linalg.vecdot(moved, h), torch.linalg.vecdot(f, motion.adjoint(h))
        errors.append(difference(right, left))
    return worst(errors)


@CHECKS.add(ROUND_OFF)
def rows(s: Samples) -> float:
    """at(g).rows(index) acts as at(g[index])."""
    (action, fields), g = next(_actions(s)), s.gentle[[0, -1]]
    f, motion = action.analyse(fields[0]), action.at(g)
    indices: list[slice | Tensor] = [slice(1, None), torch.tensor([1])]
    expected = action.at(g[1:]).apply(f)
    return worst(difference(motion.rows(index).apply(f), expected) for index in indices)


@CHECKS.add(SAMPLING)
def generators(s: Samples) -> float:
    """Generator i is d/ds L_exp(s e_i) f at s = 0."""
    if not s.lie.dim:
        raise NotApplicableError("the Lie algebra has no directions")
    exact, nudges = Samples(s.group, torch.float64), STEP * torch.eye(s.lie.dim, dtype=torch.float64)

    def error(grid: Grid) -> float:
        ahead, behind = (exact.pulse(grid, s.lie.exp(sign * nudges)) for sign in (1, -1))
        field = s.pulse(grid)[None]
        action = s.group.for_grid(grid).action(grid, field)
        found = action.synthesise(action.generators(action.analyse(field)))
        return difference(found, ((ahead - behind)[:, None] / (2 * STEP)).to(s.dtype))

    return worst(map(error, s.grids))
