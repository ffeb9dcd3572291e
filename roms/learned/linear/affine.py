"""Affine dynamics: `a' = c + A a`, and for each frame the body velocity `ξ = b + B a`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.roms.conditions import Start
from equirom.roms.learned.coordinates import (
    STILL,
    Operators,
    Principal,
    as_operators,
    finish,
    frame_columns,
    whitened,
)
from equirom.roms.learned.linear.flow import (
    ROUND_OFF,
    Array,
    flow,
    flow_and_integral,
    identify,
    limit_growth,
    tensor_flow,
    with_integral,
)
from equirom.roms.learned.linear.poses import SUBSTEPS, commutes, fit_path, follow, jumps, stride
from equirom.roms.learned.timeline import HELD_TRIALS, MARGIN, Timeline, trimmed_mean

QUIET, QUIET_HANDICAP = 0.05, 3.0  # Below this share, the handicap of anything but constants.
REACH = 4.0  # How far a bounded forecast may stray, in units of the training data's range.
NEUTRAL = 1e-4  # The growth rate, per training span, that round-off can give a polynomial drift.
# Growth ceiling, slowest rate and handicap of dynamics that stay bounded, may drift, and may grow.
REGIMES = ((0.0, 1.0, 1.0), (NEUTRAL, 0.0, 1.5), (math.inf, 0.0, 6.0))
CORRECTIONS = 3


class AffineFit(NamedTuple):
    """The operators, and the generator and velocities that the kept rows alone give."""

    operators: Operators
    generator: Array
    velocities: Array


def fit_affine(
    states: Sequence[State], groups: Sequence[Group], principal: Principal, line: Timeline, choose: bool
) -> AffineFit:
    """Fit all the directions of `principal`, or `choose` among them and limit their growth.

    With `y` the whitened amplitudes followed by a 1, and time in units of `span`, the operators give
    `y' = y @ generator`, and `y @ velocities` holds the `ξ` of all frames.
    """
    y, spreads = principal.y, principal.spreads
    if choose:
        cores = _choose_generator(y, spreads, line)
        n = max(len(cores[0]) - 1, int((spreads > STILL).sum()))
    else:
        core = identify(_affine(y), line.times, line.pairs) if len(line.pairs) else np.zeros((1, 1))
        cores, n = (core, core), len(spreads)
    generators, used = np.zeros((2, n + 1, n + 1)), [*range(len(cores[0]) - 1), n]
    generators[np.ix_([0, 1], used, used)] = cores
    velocities = [np.zeros((2, n + 1, 0))]
    if groups and len(line.pairs):
        fitter = _VelocityFitter(_affine(y[:, :n]), spreads[:n], generators[0], line, choose)
    for k, group in enumerate(groups):
        poses = torch.cat([state.frame_poses[k].detach().to("cpu", torch.float64) for state in states])
        idle = not len(line.pairs) or not group.continuous.dim
        velocities.append(np.zeros((2, n + 1, group.continuous.dim)) if idle else fitter.frame(group, poses))
    final, trial = np.concatenate(velocities, 2)
    learned = {"generator": generators[0], "velocities": final, "span": line.span}
    operators = principal.operators(n) | as_operators(learned | {"step": line.typical / SUBSTEPS})
    return AffineFit(operators, generators[1], trial)


def advance_affine(
    op: Operators, groups: Sequence[Group], starts: Sequence[Start], times: Tensor
) -> list[State]:
    """Return the forecasts, by the matrix exponential."""
    generator, velocities = with_integral(op["generator"].numpy()), op["velocities"]
    y = torch.cat([whitened(op, start.state) for start in starts])
    y = torch.cat([y, y.new_ones(len(y), 1), y.new_zeros(len(y), len(velocities))], 1)
    durations = np.stack([((times - start.state.times) / op["span"]).numpy() for start in starts])

    def distance(start: Tensor, velocity: Tensor, durations: Array) -> Tensor:
        both = tensor_flow(generator, start.expand(len(durations), -1), durations)
        return both[:, len(velocity) :] @ velocity

    both = tensor_flow(generator, y.repeat_interleave(len(times), 0), durations.ravel())
    changes, areas = (both.view(len(y), len(times), -1) - y[:, None]).chunk(2, 2)
    motions = []
    for group, columns in zip(groups, frame_columns(groups), strict=True):
        lie, velocity = group.continuous, velocities[:, columns]
        if velocity[:-1].any() and not commutes(lie):
            paths = zip(y, durations, strict=True)
            motions.append(
                [follow(lie, partial(distance, row, velocity), own, float(op["step"])) for row, own in paths]
            )
        else:
            motions.append(list(lie.exp(areas @ velocity)))
    return [
        finish(op, groups, start.state, change[:, :-1], moved, times, row)
        for row, (start, change, *moved) in enumerate(zip(starts, changes, *motions, strict=True))
    ]


class _VelocityFitter:
    """Fits developed paths to the integral of `y`, `(row, n + 1)`, which follows `generator`."""

    def __init__(self, y: Array, spreads: Array, generator: Array, line: Timeline, choose: bool) -> None:
        self.y, self.spreads, self.generator, self.line = y, spreads, generator, line
        # The flow gives the integral over a step, and the trapezoid rule adds what the flow missed.
        ends, areas = flow_and_integral(generator, y[line.pairs], line.steps)
        self.design = line.accumulate(areas + line.steps[:, None] / 2 * (y[line.pairs + 1] - ends))
        ranks = ranks_to_try(spreads, line.kept_pairs.size - 1) if choose else [len(spreads)]
        self.masks = _affine(np.arange(len(spreads)) < np.array(ranks)[:, None])
        self.trials = flow_and_integral(generator, y[line.origins], line.leads)[1] if len(ranks) > 1 else None

    def frame(self, group: Group, poses: Tensor) -> Array:
        """Return `(2, n + 1, dim)`: one frame's velocities from all rows, and from the kept ones."""
        lie, line = group.continuous, self.line
        moves = lie.log(lie.between(poses[line.pairs], poses[line.pairs + 1])).numpy()
        abelian = commutes(lie)
        fit = partial(self._coordinate, abelian=abelian, discrete=lie is not group)
        velocities = np.stack([fit(column) for column in moves.T], -1)
        if not abelian and velocities[0, :-1].any():
            # The logarithm of a move is ∫ξ dt plus commutators, which the fit so far can estimate.
            fractions, y = np.linspace(0, 1, 2 * SUBSTEPS + 1), self.y[line.pairs]
            sums = np.stack([flow_and_integral(self.generator, y, f * line.steps)[1] for f in fractions])
            for _ in range(CORRECTIONS):
                totals = torch.from_numpy(sums @ velocities[0])
                product, *rest = stride(lie, totals[:-1:2], totals[1::2], totals[2::2])
                for part in rest:
                    product = lie.compose(product, part)
                commutators = (lie.log(product) - totals[-1]).numpy()
                velocities = np.stack([fit(column) for column in (moves - commutators).T], -1)
        return velocities

    def _coordinate(self, moves: Array, abelian: bool, discrete: bool) -> Array:
        line, unit = self.line, abs(moves).sum() or 1.0
        path, breaks = line.accumulate(moves / unit), line.starts.copy()
        if not discrete:
            breaks[line.pairs[jumps(moves / unit, line.steps, abelian)] + 1] = True
        pieces, best, slopes = breaks.cumsum(), 0, None
        whole = pieces[line.origins] == pieces[line.targets]
        if self.trials is not None and whole.any():
            slopes = fit_path(self.design[line.kept], path[line.kept], pieces[line.kept], self.masks)
            errors = abs(slopes @ self.trials.T - (path[line.targets] - path[line.origins]))[:, whole]
            best = _simplest(trimmed_mean(errors), self.spreads, ROUND_OFF)
        final = fit_path(self.design, path, pieces, self.masks[[best]])[0]
        return np.asarray(unit * np.stack([final, final if slopes is None else slopes[best]]))


def _choose_generator(y: Array, spreads: Array, line: Timeline) -> tuple[Array, Array]:
    """Return the generator for as many columns of `y` as the trials call for: from all rows, and the kept."""
    still = np.zeros((1, 1))
    ranks = ranks_to_try(spreads, len(line.kept_pairs) - 1)[1:]
    if not ranks or np.linalg.norm((y - y[line.first]) * spreads, axis=1).max() < STILL:
        return still, still

    def score(generator: Array) -> float:
        forecast, rank = y[line.origins], len(generator) - 1
        forecast[:, :rank] = flow(generator, _affine(forecast[:, :rank]), line.leads)[:, :-1]
        return float(np.linalg.norm((forecast - y[line.targets]) * spreads, axis=1).mean())

    candidates, scores = [(still, 0.0, 0.0)], [score(still)]
    for rank in ranks:
        fitted = identify(_affine(y[:, :rank]), line.times, line.kept_pairs)
        for ceiling, slowest, handicap in REGIMES:
            limited = limit_growth(fitted, ceiling, slowest)
            candidates.append((limited, ceiling, slowest))
            scores.append(handicap * score(limited))
    slack, probes = min(STILL, 100 * min(scores)), np.linspace(0, 2, HELD_TRIALS) ** 2
    while best := _simplest(np.array(scores), spreads, slack):
        generator, ceiling, slowest = candidates[best]
        # The final fit faces no trials, so it may not grow much faster than the one that did.
        ceiling = min(ceiling, 2 * max(np.linalg.eigvals(generator).real.max(), NEUTRAL))
        rank = len(generator) - 1
        final = limit_growth(identify(_affine(y[:, :rank]), line.times, line.pairs), ceiling, slowest)
        # Stable eigenvalues still allow a large transient.
        future = flow(final, _affine(y[[-1] * len(probes), :rank]), probes)[:, :-1]
        if ceiling or abs(future * spreads[:rank]).max() <= REACH * abs(y * spreads).max():
            return final, generator
        # Losing a bounded candidate is no evidence for growth.
        bar, scores[best] = MARGIN * scores[best] + slack, math.inf
        scores = [math.inf if c[1] and s > bar else s for c, s in zip(candidates, scores, strict=True)]
    return still, still


def ranks_to_try(spreads: Array, most: int) -> list[int]:
    """Return the ranks worth trying: all small ones, then ever sparser, and those before a steep drop."""
    most = max(0, min(most, len(spreads)))
    drops = np.argsort(spreads[1:] / spreads[:-1])[:2] + 1
    ladder = [*range(5), *(m << k for k in range(1, most.bit_length()) for m in (3, 4)), *drops.tolist()]
    return sorted({min(rank, most) for rank in [*ladder, most]})


def _simplest(scores: Array, spreads: Array, slack: float) -> int:
    """Return the index of the first score that is not clearly worse than the least."""
    if spreads[0] < QUIET:  # Coefficients learned from so little variation carry over badly to other states.
        scores = np.concatenate([scores[:1], QUIET_HANDICAP * scores[1:]])
    return int(np.argmax(scores <= MARGIN * np.nanmin(scores) + slack))


def _affine(y: Array) -> Array:
    return np.column_stack([y, np.ones(len(y))])
