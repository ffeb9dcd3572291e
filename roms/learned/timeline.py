"""The rows of the training trajectories, and the forecasts by which candidate dynamics are judged."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from equirom.bases.state import State
from equirom.roms.learned.coordinates import require_finite
from equirom.roms.learned.linear.flow import GAP, MOST, Array, quantile

KEPT = 0.7  # The share of each trajectory that candidates are fitted to.
HELD_TRIALS, KEPT_TRIALS = 96, 32  # Forecasts that score an affine candidate, by where they end.
MARGIN = 1.3  # A simpler candidate wins if its error is within this factor of the least.
STAGES = 3
HORIZON = 30  # The most rows that a marching trial covers.
HELD_MARCHES, KEPT_MARCHES = 6, 4
KEPT_WEIGHT = 0.25  # Marches over the kept rows count less, because the candidates have seen them.
WORST_WEIGHT = 0.1


class Marches(NamedTuple):
    """Forecasts that go from row to row, as a nonlinear model must.

    Attributes
    ----------
    rows
        `(march, 1 + lead)`. A march that reaches the end of its trajectory, or a gap, stays there.
    held, kept
        `(march, lead)`: the leads that end in held-out rows, and in kept ones.
    """

    rows: Array
    held: Array
    kept: Array

    def score(self, errors: Array) -> Array:
        """Return one figure for errors `(..., march, lead)`. The worst count little: wrong states cause them."""
        held, kept = (
            (1 - WORST_WEIGHT) * trimmed_mean(part) + WORST_WEIGHT * part.sum(-1) / max(part.shape[-1], 1)
            for part in (errors[..., self.held], errors[..., self.kept])
        )
        score = (held + KEPT_WEIGHT * kept) / (1 + KEPT_WEIGHT)
        return np.where(np.isnan(score), np.inf, score)


class Timeline:
    """The rows of all trajectories end to end, split into those kept for fitting and those held out.

    The later part of each trajectory is held out, and all of trajectory `spare`.
    """

    def __init__(self, states: Sequence[State], spare: int | None = None) -> None:
        if not states:
            raise ValueError("states is empty; give the State of at least one trajectory")
        for state in states:
            require_finite(state, "states")
            if (state.times.diff() <= 0).any():
                raise ValueError(f"states must have increasing times, but {state} does not; sort its rows")
        times = np.concatenate([(state.times - state.times[0]).numpy() for state in states])
        self.span = times.max() or 1.0
        self.times, self.starts, rows = times / self.span, times == 0, np.arange(len(times))
        self.pairs = np.flatnonzero(~self.starts[1:])  # Each of these rows is followed by its successor.
        self.steps = np.diff(self.times)[self.pairs]
        self.first = np.maximum.accumulate(rows * self.starts)
        self.kept = np.concatenate([np.arange(len(state)) < KEPT * len(state) for state in states])
        if self.kept.all():  # The trajectories are too short to split, so hold out the last ones.
            self.kept = self.starts | (rows < KEPT * (len(rows) - 1))
        if spare is not None:
            self.kept &= self.starts | (self.starts.cumsum() != spare + 1)
        self.kept_pairs = self.pairs[self.kept[self.pairs + 1]]
        # Trials start from many rows, so that no one noisy row decides. A few cover the kept rows,
        # because a transient may be over before the held-out ones begin.
        held = _spread(np.flatnonzero(~self.kept), HELD_TRIALS)
        self.targets = np.concatenate([held, _spread(self.kept_pairs + 1, KEPT_TRIALS)])
        earliest = self.first[self.targets]
        earliest[: len(held)] = np.maximum.accumulate(rows * self.kept)[held]
        scatter = np.arange(len(earliest)) * (math.sqrt(5) - 1) / 2 % 1
        self.origins = earliest + (scatter**2 * (self.targets - earliest) / 2).astype(int)
        self.leads = self.times[self.targets] - self.times[self.origins]

    def accumulate(self, changes: Array) -> Array:
        """Return the running sum, on every row, of one change per step."""
        padded = np.zeros((len(self.times), *changes.shape[1:]))
        padded[self.pairs + 1] = changes
        return padded.cumsum(0)

    @property
    def typical(self) -> float:
        """The step that most steps stay below, in units of the span."""
        return float(quantile(self.steps)) if len(self.steps) else 1.0

    @cached_property
    def unbroken(self) -> Array:
        """The `pairs` that no gap divides."""
        return np.extract(self.steps <= GAP * self.typical, self.pairs)

    @cached_property
    def stages(self) -> Array:
        """0 for the kept rows, and then 1 to `STAGES` for equal parts of each trajectory's held-out rows."""
        held = np.cumsum(~self.kept)
        held = held - held[self.first]
        totals = np.maximum.reduceat(held, np.flatnonzero(self.starts))[self.starts.cumsum() - 1]
        return np.asarray(np.ceil(STAGES * held / np.maximum(totals, 1)), int)

    @cached_property
    def kept_steps(self) -> Array:
        """The `unbroken` pairs that end in a kept row."""
        return np.extract(self.kept[self.unbroken + 1], self.unbroken)

    @cached_property
    def held_steps(self) -> Array:
        """The `unbroken` pairs that end in a held-out row."""
        return np.extract(~self.kept[self.unbroken + 1], self.unbroken)

    @cached_property
    def marches(self) -> Marches:
        """The trials by which different kinds of dynamics are compared."""
        following = np.arange(len(self.times))
        following[self.unbroken] += 1
        many = min(3, 1 + int(self.starts.sum()) // 2)
        origins = [
            _spread(self.held_steps, many * HELD_MARCHES),
            _spread(self.kept_steps, many * KEPT_MARCHES),
        ]
        columns = [np.unique(np.concatenate(origins))]
        while len(columns) <= HORIZON and (following[columns[-1]] > columns[-1]).any():
            columns.append(following[columns[-1]])
        rows = np.stack(columns, 1)
        moving, seen = np.diff(rows) > 0, self.kept[rows[:, 1:]]
        return Marches(rows, moving & ~seen, moving & seen)


def trimmed_mean(errors: Array) -> Array:
    """Return the mean over the last axis, without the largest entries."""
    count = math.ceil(MOST * errors.shape[-1])
    return np.asarray(np.sort(errors)[..., :count].sum(-1) / max(count, 1))


def _spread(rows: Array, count: int) -> Array:
    return rows[np.arange(count) * len(rows) // count] if len(rows) else rows
