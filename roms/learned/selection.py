"""The choice among affine, delayed and polynomial dynamics, by their error on held-out rows."""

import math
from typing import NamedTuple

import numpy as np

from equirom.roms.learned.coordinates import Operators
from equirom.roms.learned.linear.affine import REACH, AffineFit
from equirom.roms.learned.linear.delays import Recurrence, fit_delays
from equirom.roms.learned.linear.flow import Array, flow_and_integral
from equirom.roms.learned.nonlinear.regression import Regression
from equirom.roms.learned.nonlinear.search import Options, finalists, handicap, safe_operators, structures
from equirom.roms.learned.nonlinear.structure import Blueprint
from equirom.roms.learned.record import Record

GOOD = 1e-5  # No model is preferred for an error below this.
NOISY = 1.5  # Nor for one below this multiple of the noise.
FEWEST_FOR_DELAYS = 10  # Rows per trajectory.
# The factors by which errors count more. One row does not determine the state of a model with delays, and
# new initial states are the point of several trajectories.
FIELD_HANDICAP, DELAY_HANDICAP, SEVERAL_HANDICAP = 1.5, 3.0, 3.0
BLIND_HANDICAP = 4.0  # For ignoring parameters or inputs that vary.
PROVEN = 0.02  # Dynamics with this share of the affine error may leave the range of the training data.


class Choice(NamedTuple):
    """Learned dynamics: the form of their operators, and their terms in words."""

    form: str
    operators: Operators
    terms: list[str]


def affine_errors(record: Record, fit: AffineFit) -> Array:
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


def at_noise(record: Record, errors: Array) -> bool:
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


def goal_of(record: Record) -> float:
    """Return the error below which all models count as equal."""
    return max(GOOD, NOISY * float(np.linalg.norm(record.doubt[:, None] * record.metric)))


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


def improve(record: Record, affine: AffineFit, options: Options) -> Choice | None:
    """Return dynamics among these options that forecast clearly better than `affine`, if there are any.

    Where the options exclude affine dynamics, the best of the others are returned.
    """
    optional, conditioned = options.plain, bool(record.varying.any())
    if (
        not record.signals.size
        or not len(record.line.pairs)
        or not (marches := record.line.marches).held.any()
    ):
        return None
    if optional and not conditioned and max(map(len, options[:3])) == 1:
        return None
    errors, linear = affine_errors(record, affine), 1 in options.degrees and False in options.couplings
    if optional and not conditioned and at_noise(record, errors):
        return None
    baseline, goal = float(marches.score(record.error(errors))), goal_of(record)
    best, bar = None, max(baseline, goal) * BLIND_HANDICAP**conditioned if optional else math.inf
    if bar <= FIELD_HANDICAP * goal:
        return None

    def limit(score: float) -> float:
        return math.inf if score <= max(PROVEN * baseline, goal) or not optional else REACH

    if (
        linear
        and True in options.memories
        and not conditioned
        and min(map(len, record.runs)) >= FEWEST_FOR_DELAYS
    ):
        operators, errors = fit = fit_delays(record, goal)
        score = float(marches.score(record.error(errors[marches.rows[:, 1:]])))
        merit = DELAY_HANDICAP * (SEVERAL_HANDICAP if len(record.runs) > 1 else 1) * max(score, goal)
        if merit < bar and Recurrence(operators).reach() <= limit(score):
            best, bar = Choice("delays", operators, ["affine", "delays"]), merit
            if score <= goal and optional:
                # Only dynamics that need no history can still gain. One trajectory of a linear system obeys
                # many polynomial equations too, which need not hold anywhere else.
                degrees = options.degrees if len(record.runs) > 1 or not fit.genuine else [1]
                options = options._replace(degrees=degrees, memories=[False])
    blueprint, worth = (
        Blueprint(record, affine),
        min(bar / FIELD_HANDICAP, max(baseline, goal) * BLIND_HANDICAP),
    )
    wanted = [s for s in structures(blueprint, worth, options) if conditioned or s[1:4] != (1, False, 0)]
    # The screening interpolates between rows, and so cannot see all the way down to a small error.
    screen = max(bar / FIELD_HANDICAP, PROVEN * baseline / 4)
    for candidate in finalists((Regression(blueprint, s) for s in wanted), options.ridges, screen, goal):
        if FIELD_HANDICAP * handicap(candidate.regression) * max(candidate.score, goal) >= bar:
            break
        if (operators := safe_operators(candidate, limit(candidate.score))) is not None:
            return Choice("field", operators, terms_of(candidate.regression))
    return best
