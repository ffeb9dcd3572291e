"""Fits that start where they are certain, and take in a few more snapshots at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.placement import filled, settle
from equirom.bases.fitting.problem import Problem
from equirom.bases.fitting.refine import best_modes, refine
from equirom.bases.fitting.search.growth import Plan, grow

STRIDES = 16  # A record is crossed in about this many strides.
LOST = 4.0  # A march from one snapshot is given up once it errs by this many times the floor.
BEHIND = 1.2
APART = 0.25  # The second start lies at least this share of the record from the first.


def extended(problem: Problem, part: Fit, start: int, plan: Plan | None = None) -> Fit | None:
    """Extend a fit of the rows from `start` on to the whole problem.

    With a `plan` it gains a mode whenever it falls behind, and is given up once that no longer helps.
    """
    count = len(problem.data)
    while (known := len(part.residual)) < count:
        stride = max(1, min(count // STRIDES, known // 3))
        first = max(0, start - stride)
        wider = problem.rows(slice(first, start + known + stride))
        part, start = (
            filled(wider, part.frames, torch.arange(known, device=problem.data.device) + start - first),
            first,
        )
        if not problem.action.decouples:  # Placing the new snapshots alone is much cheaper than a joint step.
            part = Fit(wider, [frame.balanced() for frame in settle(wider, part.frames, 3)[0]])
        part = refine(part, 3, 0.1, enough=max(1e-3, problem.floor / 3))
        if (
            plan
            and part.error > BEHIND * problem.floor
            and sum(part.ranks) < min(sum(plan.ranks or ()), known)
        ):
            part = grow(part, plan, most=1)
        if plan and part.error > LOST * problem.floor + 1e-2:
            return None
    return Fit(problem, part.frames)


def from_clearest(problem: Problem, ranks: Sequence[int], starts: int = 2) -> Iterator[Fit]:
    """Yield fits with frames of these ranks, cut out of snapshots in which they lie far apart."""
    action = problem.action
    clarity = action.clarity(problem.data)
    for _ in range(starts):
        row = int(clarity.argmax())
        if not (parts := action.pieces(problem.data[row], len(ranks))):
            return
        one = problem.rows(slice(row, row + 1))
        frames = [Frame(pose[None], one.data.new_ones(1, 1), mode[None]) for pose, mode in parts]
        start = best_modes(replace(one, moving=False), frames, 1e-4)
        if fit := extended(problem, Fit(one, start.frames), row, Plan(ranks)):
            yield grow(fit, Plan(ranks))
        reach = math.ceil(APART * len(clarity))
        clarity[max(0, row - reach) : row + reach] = 0
