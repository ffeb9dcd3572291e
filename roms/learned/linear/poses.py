"""Poses driven by a body velocity, `g' = g ξ`: fitting it to a path, and following it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from equirom.groups.lie.base import LieGroup
from equirom.roms.charts import brackets
from equirom.roms.learned.linear.flow import OUTLIER, ROUND_OFF, Array, quantile

REWEIGHTINGS = 5
STAIRS = 3  # This many jumps in one direction are motion in whole steps.
DETOUR = 10  # Rows within which a path may come back from wrong poses.
BLOCK = 1 << 14  # Steps composed at once, which bounds the memory of a long forecast.
MAX_STEPS = 1e8
SUBSTEPS = 8  # Per training step, on a group that does not commute.


def commutes(group: LieGroup) -> bool:
    """Return whether all velocities commute."""
    return brackets(group) is None


def jumps(moves: Array, steps: Array, detours: bool) -> Array:
    """Return the indices of the `moves` of one coordinate that are glitches rather than motion.

    With `detours`, glitches that soon cancel are left out, so that the path stays in one piece.
    """
    excess = moves - quantile(moves / steps, 0.5) * steps
    limit = OUTLIER * quantile(abs(excess)) + ROUND_OFF * abs(moves).sum()
    found = np.flatnonzero(abs(excess) > limit)
    cluster = np.cumsum(np.diff(found, prepend=0) > DETOUR)
    net = np.bincount(cluster, excess[found])
    lasting = abs(net) > limit
    if lasting.sum() >= STAIRS and abs(net.sum()) > 0.9 * abs(net).sum() and detours:
        return found[:0]
    return found[lasting[cluster]] if detours else found


def fit_path(design: Array, path: Array, pieces: Array, masks: Array) -> Array:
    """Fit `path ≈ design @ slopes` plus an offset per piece, giving outlying rows little weight.

    Parameters
    ----------
    design, path, pieces
        `(row, n)`, `(row,)` and a sorted label for each row.
    masks
        `(candidate, n)`: the columns that each candidate may use. The slopes have this shape too.
    """
    _, starts, piece = np.unique(pieces, return_index=True, return_inverse=True)
    table = np.column_stack([design, path])
    weights, slopes = np.ones((len(masks), len(path), 1)), np.zeros(masks.shape)
    for _ in range(REWEIGHTINGS):
        means = np.add.reduceat(weights * table, starts, 1) / np.add.reduceat(weights, starts, 1)
        centred = table - means[:, piece]
        columns, target = centred[..., :-1] * masks[:, None], centred[..., -1:]
        weighted = (weights * columns).mT
        gram = weighted @ columns
        gram += np.eye(masks.shape[1]) * (ROUND_OFF * gram + ROUND_OFF**2)
        # Solving for the change wins back the digits that the normal equations lose.
        slopes += np.linalg.solve(gram, weighted @ (target - columns @ slopes[..., None]))[..., 0]
        errors = abs(target - columns @ slopes[..., None])
        weights = 1 / (1 + (errors / (OUTLIER * quantile(errors.mT, 0.5)[..., None] + ROUND_OFF)) ** 4)
    return slopes


def stride(group: LieGroup, start: Tensor, middle: Tensor, end: Tensor) -> Tensor:
    """Return the motion over a short time, to fourth order, from `∫ξ dt` at its start, middle and end."""
    half, bend = (end - start) / 2, (end - 2 * middle + start) * (2 / 3)
    return group.step(group.exp(half - bend), half + bend)


def follow(group: LieGroup, integral: Callable[[Array], Tensor], durations: Array, step: float) -> Tensor:
    """Return the motions `(row, p)` from the identity, where `integral` maps times to `∫ξ dt`, `(row, dim)`.

    The knots lie `step` apart whatever the `durations`, so one row does not depend on the others.
    """

    def across(start: Array, end: Array) -> Tensor:
        return stride(group, *integral(np.concatenate([start, (start + end) / 2, end])).chunk(3))

    knot = np.trunc(durations / step)
    if abs(knot).max() > MAX_STEPS:
        raise ValueError(f"times lie more than {MAX_STEPS:g} steps on {group} away; ask for nearer times")
    identity = group.identity().double()[None]
    reached = identity.repeat(len(durations), 1)
    for sign in (1, -1):
        product, last = identity, int((sign * knot).max())
        for first in range(0, last, BLOCK):
            knots = sign * step * np.arange(first, min(first + BLOCK, last) + 1)
            product = group.accumulate(torch.cat([product[-1:], across(knots[:-1], knots[1:])]))
            rows = np.flatnonzero((sign * knot > first) & (sign * knot <= first + BLOCK))
            reached[rows] = product[(sign * knot[rows] - first).astype(int)]
    return group.compose(reached, across(knot * step, durations))
