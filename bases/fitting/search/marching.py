"""Fits that start where they are certain, and take in a few more snapshots at a time."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from equirom.bases.fitting.placement import filled, settle
from equirom.bases.fitting.problem import Fit, Frame, Problem
from equirom.bases.fitting.refine import best_modes, refine

STRIDES = 16  # A record is crossed in about this many strides.
LOST = 4.0  # A march from one snapshot is given up once it errs by this many times the floor.
APART = 0.25  # The second start lies at least this share of the record from the first.


def extended(problem: Problem, part: Fit, start: int, limit: float = math.inf) -> Fit | None:
    """Extend a fit of the rows from `start` on to the whole problem, unless its error passes `limit`."""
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
        if (part := refine(part, 3, 0.1, enough=max(1e-3, problem.floor / 3))).error > limit:
            return None
    return Fit(problem, part.frames)


def from_clearest(problem: Problem, count: int) -> Iterator[Fit]:
    """Yield fits of `count` frames of one mode, cut out of snapshots in which they lie far apart."""
    action = problem.action
    clarity = action.clarity(problem.data)
    for _ in range(2):
        row = int(clarity.argmax())
        if not (parts := action.pieces(problem.data[row], count)):
            return
        one = problem.rows(slice(row, row + 1))
        frames = [Frame(pose[None], one.data.new_ones(1, 1), mode[None]) for pose, mode in parts]
        start = best_modes(replace(one, moving=False), frames, 1e-4)
        if fit := extended(problem, Fit(one, start.frames), row, LOST * problem.floor):
            yield fit
        reach = math.ceil(APART * len(clarity))
        clarity[max(0, row - reach) : row + reach] = 0
