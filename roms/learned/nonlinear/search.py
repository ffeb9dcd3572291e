"""The search among polynomial vector fields: a cheap screening of many, and forecasts with the few best."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from equirom.roms.learned.coordinates import Operators
from equirom.roms.learned.linear.affine import ranks_to_try
from equirom.roms.learned.nonlinear.regression import LAGS, RIDGES, Regression
from equirom.roms.learned.nonlinear.structure import Blueprint, Structure

MOST_CUBIC = 4  # Variables, for cubic terms.
MOST_WITH_MEMORY = 6  # Directions, for rates in the state.
MOST_FEATURES = 600
RANKS = 4
NEGLECT = 0.5  # A rank must leave less than this share of the error to beat.
FINALISTS, BUDGET = 4, 20  # The budget is in marches of a small field with one step per row.
FINAL_SLACK = 1.5  # The fit to all rows may have this multiple of the error of the fit to the kept ones.
SCREEN_LAG = 6
CLOCK_HANDICAP = 1.6  # On a single trajectory, a relative pose may only be telling the time.
MEMORY_HANDICAP, COUPLING_HANDICAP = 2.0, 1.3


class Options(NamedTuple):
    """What the search may choose from."""

    degrees: Sequence[int]
    memories: Sequence[bool]
    couplings: Sequence[bool]
    ridges: Sequence[float] = RIDGES

    @property
    def plain(self) -> bool:
        """Whether affine dynamics without memory or coupling are among the options."""
        return 1 in self.degrees and False in self.memories and False in self.couplings


class Candidate(NamedTuple):
    """A structure with its window and ridge, and the forecast error of its fit to the kept rows."""

    regression: Regression
    lag: int
    ridge: float
    score: float
    coefficients: Tensor

    def charge(self, goal: float) -> float:
        """Return the error by which this candidate is compared with others, where `goal` is good enough."""
        return handicap(self.regression) * max(self.score, goal) + self.regression.cold_error

    def final(self) -> Tensor:
        """Return the coefficients from all rows."""
        regression, rows = self.regression, self.regression.line.unbroken
        areas = regression.areas(regression.settle(rows, self.lag, self.ridge))
        return regression.solve(areas, self.lag, rows, [self.ridge])[0]


def handicap(regression: Regression) -> float:
    """Return the factor by which a structure's error counts more, for its size and its kind."""
    structure = regression.structure
    kind = MEMORY_HANDICAP**structure.memory * COUPLING_HANDICAP**structure.coupling
    if structure.coupling and len(regression.record.runs) == 1:
        kind *= CLOCK_HANDICAP
    return float(kind * (max(2, len(regression.priors)) / 2) ** 0.17)


def structures(blueprint: Blueprint, bar: float, options: Options) -> Iterator[Structure]:
    """Yield the structures that could have an error below `bar`, among the options given."""
    record, conditioned = blueprint.record, bool(blueprint.record.varying.any())
    spreads, (degrees, memories, couplings, _) = record.spreads, options
    noise = 3 * record.noise[: len(spreads)]
    live = int(np.flatnonzero(np.append(True, noise < 1))[-1])  # Later directions hold noise alone.
    tails = np.sqrt(np.cumsum(np.append(spreads[:live] ** 2, 0)[::-1])[::-1])
    most = int((tails > 1e-3 * bar).sum())
    ranks = [r for r in ranks_to_try(spreads, most) if tails[r] < NEGLECT * bar or r == most]
    ranks = ranks if len(options.ridges) > 1 else [len(spreads)]
    ranks = sorted({ranks[round(i * (len(ranks) - 1) / (RANKS - 1))] for i in range(RANKS)})
    if blueprint.affine_rank > ranks[-1] and blueprint.affine_rank <= len(spreads):
        ranks.append(blueprint.affine_rank)
    kinds = [kind for on in couplings for kind in ((1, 2) if on else (0,)) if not kind or record.pairs]
    for memory, kind, degree, rank in itertools.product(memories, kinds, degrees, ranks):
        if memory and (rank > MOST_WITH_MEMORY or blueprint.stencil[1] < 3) and len(memories) > 1:
            continue
        if (kind == 2 and degree > degrees[0]) or (degree > degrees[0] and not (rank or memory or kind)):
            continue
        if degree > max(2, degrees[0]) and (kind or rank * (1 + memory) > MOST_CUBIC):
            continue
        for mixing in range(3 if conditioned else 1):
            yield Structure(rank, degree, memory, kind, mixing)


def screened(
    regressions: Iterator[Regression], ridges: Sequence[float], goal: float
) -> list[tuple[float, float, Regression]]:
    """Return each regression after its error over a few held-out steps and its best ridge, most promising first."""
    found = []
    for regression in regressions:
        kept, held = regression.line.kept_steps, regression.line.held_steps
        if len(regression.priors) > MOST_FEATURES or not len(kept) or not len(held):
            continue
        areas = regression.areas(regression.first_nodes)
        errors = regression.misfit(areas, regression.solve(areas, 2, kept, ridges), SCREEN_LAG, held)
        found.append((float(errors.min()), ridges[int(errors.argmin())], regression))
    found.sort(key=lambda entry: max(entry[0], goal) * handicap(entry[2]) ** 2)
    # Known rates hide the error of interpolating between rows, which flatters a memory. One without goes first.
    plain = [entry for entry in found if not entry[2].structure.memory][:1]
    return plain + [entry for entry in found if entry not in plain]


def tuned(regression: Regression, ridge: float, ridges: Sequence[float]) -> Candidate:
    """Return the window and the ridge that forecast best. `ridge` serves to settle the arcs between rows."""
    kept = regression.line.kept_steps
    options = list(itertools.product(LAGS, ridges))
    found: list[Candidate] = []
    while len(found) < 2:
        areas = regression.areas(regression.settle(kept, 1, ridge))
        coefficients = torch.cat([regression.solve(areas, lag, kept, ridges) for lag in LAGS])
        scores = regression.scores(coefficients)
        # Among equals the firmest ridge is safest away from the data.
        best = max(np.flatnonzero(scores <= 1.1 * scores.min()), key=lambda i: options[i][1])
        found.append(Candidate(regression, *options[best], float(scores[best]), coefficients[best]))
        if regression.substeps < 3 or options[best][1] <= 10 * ridge:
            break
        ridge = options[best][1]  # On coarse rows the arcs matter, and those of an unstable model mislead.
    return min(found, key=lambda candidate: candidate.score)


def finalists(
    regressions: Iterator[Regression], ridges: Sequence[float], bar: float, goal: float
) -> list[Candidate]:
    """Return the most promising candidates, best first. Those whose screening is above `bar` are dropped."""
    found: list[Candidate] = []
    spent = 0.0
    for error, ridge, regression in screened(regressions, ridges, goal):
        least, factor = min((other.charge(goal) for other in found), default=math.inf), handicap(regression)
        if len(found) == FINALISTS or spent > BUDGET:
            break
        if factor * (error - goal) < bar and factor * max(error / 3, goal) + regression.cold_error < least:
            found.append(tuned(regression, ridge, ridges))
            spent += regression.substeps * (1 + len(regression.priors) / 100 + len(regression.field.pairs))
    return sorted(found, key=lambda candidate: candidate.charge(goal))


def safe_operators(candidate: Candidate, proven: bool) -> Operators | None:
    """Return the fit to all rows, or else to the kept ones, if it `stays`."""
    regression, final = candidate.regression, candidate.final()
    score = float(regression.scores(final[None])[0])
    for coefficients in [final] * (score <= FINAL_SLACK * candidate.score) + [candidate.coefficients]:
        if regression.stays(coefficients, proven):
            return regression.operators(coefficients)
    return None
