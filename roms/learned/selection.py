"""The choice among affine, delayed and polynomial dynamics, by their error on held-out rows."""

import math
from typing import NamedTuple

import numpy as np

from equirom.roms.learned.coordinates import Operators
from equirom.roms.learned.linear.affine import REACH, AffineFit
from equirom.roms.learned.linear.delays import Recurrence, fit_delays
from equirom.roms.learned.linear.flow import Array, flow_and_integral
from equirom.roms.learned.nonlinear.regression import Regression
from equirom.roms.learned.nonlinear.search import (
    Options,
    finalists,
    safe_operators,
    structures,
)
from equirom.roms.learned.nonlinear.structure import Blueprint, Structure
from equirom.roms.learned.record import Record

GOOD = 1e-5  # No model is preferred for an error below this.
NOISY = 1.5  # Nor for one below this multiple of the noise.
FEWEST_FOR_DELAYS = 10  # Rows per trajectory.
# The factors by which errors count more. One row does not determine the state of a model with delays, and
# new initial states are the point of several trajectories.
FIELD_HANDICAP, DELAY_HANDICAP, SEVERAL_HANDICAP = 1.3, 3.0, 3.0
BLIND_HANDICAP = 4.0  # For ignoring parameters or inputs that vary.
LUCK = 4.0  # With this many held-out steps, others must be twice as good, for they may win by chance.
PROVEN = 0.02  # Dynamics with this share of the affine error may leave the range of the training data.


class Choice(NamedTuple):
    """Learned dynamics: the form of their operators, and their terms in words."""

    form: str
    operators: Operators
    terms: list[str]


def _affine_errors(record: Record, fit: AffineFit) -> Array:
    """Return the signals' errors on the marches, `(march, lead, signal)`, for the fit to the kept rows."""
    line, rows, n = record.line, record.line.marches.rows, len(fit.generator) - 1
    signals = record.smooth.values
    origins, targets = rows[:, :1].repeat(rows.shape[1] - 1, 1).ravel(), rows[:, 1:].ravel()
    start, shared = np.zeros((len(origins), n + 1)), min(n, len(record.spreads))
    start[:, :shared], start[:, -1] = signals[origins, :shared], 1
    leads = (line.times[targets] - line.times[origins]) * (line.span / float(fit.operators["span"]))
    y, areas = flow_and_integral(fit.generator, start, leads)
    errors = signals[origins] - signals[targets]
    errors[:, :shared] += (y - start)[:, :shared]
    errors[:, len(record.spreads) :] += areas @ fit.velocities
    return errors.reshape(len(rows), rows.shape[1] - 1, -1)


def _at_noise(record: Record, errors: Array) -> bool:
    """Return whether errors on the marches are round-off or noise, in the amplitudes and in every path."""
    n, marches = len(record.spreads), record.line.marches
    amplitudes = marches.score(np.linalg.norm(errors[..., :n] * record.spreads, axis=-1))
    paths = marches.score(abs(errors[..., n:]).transpose(2, 0, 1))
    # A path at rest is compared with the others, as its own extent is round-off.
    slack = max(1e-9, record.principal.precision) * (
        abs(record.path).max(0) + 1e-3 * abs(record.path).max(initial=0)
    )
    limit = max(GOOD, NOISY * float(np.linalg.norm(record.doubt[:n] * record.spreads)))
    return bool(amplitudes <= limit and (paths <= NOISY * record.doubt[n:] + slack).all())


def terms_of(regression: Regression) -> list[str]:
    """Name the terms of a vector field."""
    structure, given = regression.structure, regression.record.conditions[0]
    count = 0 if given.parameters is None else len(given.parameters)
    used = regression.field.op["condition_axes"].any(1)
    flags = {
        ("affine", "quadratic", "cubic")[structure.degree - 1]: True,
        "network": regression.field.layers,
        "delays": structure.memory,
        "coupling": structure.coupling,
        "parameters": used[:count].any(),
        "inputs": used[count:].any(),
    }
    return [name for name, flag in flags.items() if flag]


class Baseline(NamedTuple):
    """What other dynamics are measured against.

    Attributes
    ----------
    error, goal
        The affine fit's error, and that below which all models count as equal.
    worth
        The error that other dynamics must beat to be worth having.
    forced
        Whether the options exclude the affine fit, so that the best of the others is taken whatever its error.
    """

    error: float
    goal: float
    worth: float
    forced: bool

    @property
    def bar(self) -> float:
        """The error that other dynamics must beat to be taken."""
        return math.inf if self.forced else self.worth

    def proven(self, score: float) -> bool:
        """Return whether dynamics with this error may leave the range of the training data."""
        return self.forced or score <= PROVEN * self.error


def baseline_of(record: Record, affine: AffineFit, options: Options) -> Baseline | None:
    """Return the affine fit's standing, or None if nothing else can, or need, be learned."""
    if not (record.signals.size and len(record.line.pairs) and record.line.marches.held.any()):
        return None
    errors, conditioned = _affine_errors(record, affine), bool(record.varying.any())
    if options.plain and not conditioned and _at_noise(record, errors):
        return None
    error = float(record.line.marches.score(record.error(errors)))
    goal = max(GOOD, NOISY * float(np.linalg.norm(record.doubt[:, None] * record.metric)))
    worth = max(np.nan_to_num(error, nan=1e100, posinf=1e100), goal) * BLIND_HANDICAP**conditioned
    worth /= 1 + LUCK / len(record.line.held_steps)
    return Baseline(error, goal, worth, not options.plain)


def improve(record: Record, affine: AffineFit, options: Options) -> Choice | None:
    """Return dynamics among these options that forecast clearly better than `affine`, if there are any."""
    conditioned, several = bool(record.varying.any()), len(record.runs) > 1
    if options.plain and not conditioned and max(map(len, options[:3])) == 1:
        return None
    if (
        baseline := baseline_of(record, affine, options)
    ) is None or baseline.bar <= FIELD_HANDICAP * baseline.goal:
        return None
    best, bar, goal, marches = None, baseline.bar, baseline.goal, record.line.marches
    delayed = 1 in options.degrees and False in options.couplings and True in options.memories
    factor = DELAY_HANDICAP * SEVERAL_HANDICAP**several
    possible = not conditioned and min(map(len, record.runs)) >= FEWEST_FOR_DELAYS and factor * goal < bar
    if delayed and possible and (fit := fit_delays(record, goal, bar / factor)):
        score = float(marches.score(record.error(fit.errors)))
        cold = record.cold_error if score > 2 * goal or not fit.genuine else 0
        charge = factor * max(score, goal) + FIELD_HANDICAP * cold
        trusted = (fit.genuine or baseline.forced) and (score <= goal or baseline.proven(score))
        if charge < bar and (trusted or Recurrence(fit.operators).reach() <= REACH):
            best, bar = Choice("delays", fit.operators, ["affine", "delays"]), charge
            if trusted and False in options.memories and fit.genuine:
                # Only dynamics that need no history can still gain. One trajectory of a linear system obeys
                # many polynomial equations too, which need not hold anywhere else.
                degrees = options.degrees if several else [1]
                options = options._replace(degrees=degrees, memories=[False])
    return _best_field(Blueprint(record, affine), options, baseline, bar / FIELD_HANDICAP) or best


def _best_field(blueprint: Blueprint, options: Options, baseline: Baseline, bar: float) -> Choice | None:
    """Return the best polynomial field whose error, with its handicap, is below `bar`."""
    conditioned, goal = blueprint.record.varying.any(), baseline.goal
    wanted = structures(blueprint, min(bar, baseline.worth), options)
    regressions = (Regression(blueprint, s) for s in wanted if conditioned or s != Structure(s.rank))
    # The screening interpolates between rows, and so cannot see all the way down to a small error.
    for candidate in finalists(regressions, options.ridges, max(bar, PROVEN * baseline.error / 2), goal):
        if candidate.charge(goal) >= bar:
            break
        if (operators := safe_operators(candidate, baseline.proven(candidate.score))) is not None:
            return Choice("field", operators, terms_of(candidate.regression))
    return None
