"""Ways out of the local minima that greedy growth ends in. Each yields fits with the same ranks."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.placement import relocate, templates
from equirom.bases.fitting.problem import Problem
from equirom.bases.fitting.refine import best_modes, refine
from equirom.bases.fitting.search.growth import (
    Plan,
    candidate_paths,
    frame_along,
    gains_along,
    grow,
    merits,
    polish,
    widened,
)
from equirom.bases.fitting.search.marching import extended
from equirom.bases.fitting.search.peaks import find_peaks
from equirom.bases.fitting.search.tracking import DISTINCT, jump, track, unwrap
from equirom.bases.fitting.timeline import PolynomialTimeline
from equirom.groups.tensors import energy

DEGREES = (2, 4, 6, 9)
STRAIGHT = 1e-8  # Bending, in widths squared, that counts as none.
SEEDS = 8
MIN_RECORD = 24  # Fewer snapshots say too little about the shape of a path.
MAX_VALLEY_RANK = 6  # With more modes than this, a frame is no longer sensitive to wobbles of its path.
MEETING = 4.0  # Structures that come this many widths near each other may have been confused.


def relocated(fit: Fit) -> Iterator[Fit]:
    """Search the group for better poses at the worst snapshots."""
    losses = energy(fit.residual, 1)
    worst = losses.topk(max(1, len(losses) // 3))
    rows = worst.indices[worst.values > 2 * losses.median()]
    if len(rows) and (frames := relocate(fit, rows, losses, [templates(frame) for frame in fit.frames])):
        yield polish(fit, frames)


def reseeded(fit: Fit) -> Iterator[Fit]:
    """Put one frame on a path tracked in the data itself, and let the others give up what it explains.

    A frame can carry a structure of nearly its own speed along, and leave only the difference to another.
    """
    problem = fit.problem
    if len(fit.frames) == 1:
        return
    pool = candidate_paths(problem, problem.data, track, attempt=1)
    pool = pool[:, problem.distances(pool, fit.paths).amin(1) > DISTINCT]
    if not pool.numel():
        return
    order = merits(problem, pool, gains_along(problem, pool, problem.data, 1)).argsort(descending=True)
    seeds = [frame_along(problem, pool[:, i], problem.data, max(fit.ranks)) for i in order[:SEEDS]]
    trials = (
        best_modes(problem, [*fit.frames[:k], seed.terms(slice(rank)), *fit.frames[k + 1 :]], fit.ridge)
        for k, rank in enumerate(fit.ranks)
        for seed in seeds
    )
    for trial in heapq.nsmallest(2, trials, key=lambda trial: trial.loss):
        yield refine(trial, 4, 0.1)


def reranked(fit: Fit) -> Iterator[Fit]:
    """Fit with modes to spare, and then hand the ranks out again."""
    yield polish(fit, _trimmed(_generous(fit), fit.ranks))


def straightened(fit: Fit) -> Iterator[Fit]:
    """Free each frame's path of wobbles that stand in for a mode.

    A small shift looks like a derivative mode, so a path can trade places with an amplitude. A spare
    mode and a polynomial path undo that.
    """
    if not 1 < max(fit.ranks) <= MAX_VALLEY_RANK or len(fit.residual) < MIN_RECORD:
        return
    wide, ranks, table = _generous(fit), sorted(set(fit.ranks)), []
    for k, frame in enumerate(wide.frames):
        own = replace(fit.problem, data=wide.residual + wide.contribution(k))
        paths, developed = [frame.poses], own.develop(frame.poses)
        for degree in DEGREES:
            timeline = PolynomialTimeline(own.timeline.times, degree)
            path = own.step(frame.poses, timeline.basis @ (timeline.basis.T @ developed) - developed)
            paths.append(
                _alone(replace(own, timeline=timeline), path, max(2, fit.ranks[k]) + 1, 4).frames[0].poses
            )
        fits = {r: [_alone(own, path, r, 3) for path in (paths if r > 1 else paths[:1])] for r in ranks}
        best = {r: min(options, key=lambda option: option.loss) for r, options in fits.items()}
        table.append([best[rank] for rank in fit.ranks])
    _, choice = linear_sum_assignment([[option.loss for option in row] for row in table])
    yield polish(fit, [row[j].frames[0] for row, j in zip(table, choice, strict=True)])


def marched(fit: Fit) -> Iterator[Fit]:
    """Fit half the record alone, and extend it a few snapshots at a time, with modes that are already right."""
    problem, count = fit.problem, len(fit.residual)
    if count < MIN_RECORD:
        return
    halves = []
    for start in (0, count // 2, count // 4):
        rows = slice(start, start + count // 2)
        part = best_modes(problem.rows(rows), [frame.rows(rows) for frame in fit.frames], fit.ridge)
        halves.append((refine(part, 5, 0.05, enough=1e-4), start))
    for part, start in sorted(halves, key=lambda half: half[0].error)[:2]:
        if part.error > 1e-4:
            part = min(part, *reranked(part), key=lambda option: option.loss)
        if part.error > 0.8 * fit.error:
            return
        if whole := extended(problem, part, start):
            yield whole


def swapped(fit: Fit, most_bending: float = 5.0) -> Iterator[Fit]:
    """Exchange two frames' paths from a time at which they meet, unless that bends them this much more."""
    problem, count = fit.problem, len(fit.residual)
    if (
        count < MIN_RECORD // 2
        or len(fit.frames) == 1
        or not (detectors := problem.action.detectors(problem.data))
    ):
        return
    modes = torch.stack([frame.modes[0] for frame in fit.frames])
    peaks = find_peaks(problem, problem.action.at(problem.home).apply(modes), detectors[-1], 1).poses[:, 0]
    places = problem.group.compose(fit.paths, problem.group.between(problem.home, peaks))
    options = [
        (bending, pair, paths)
        for pair in itertools.combinations(range(len(modes)), 2)
        for bending, paths in _exchanges(problem, places[:, pair])
        if bending < most_bending
    ]
    for _, pair, paths in sorted(options, key=lambda option: option[0])[:3]:
        fields, frames = fit.without(*pair).residual, list(fit.frames)
        for k, path in zip(pair, paths.unbind(1), strict=True):
            frames[k] = frame_along(problem, path, fields, max(fit.ranks[j] for j in pair))
        yield polish(fit, _trimmed(polish(fit, frames, 4), fit.ranks))


def retracked(fit: Fit) -> Iterator[Fit]:
    """Track each frame again, with the other frames taken out of the data."""
    problem = fit.problem
    for k, frame in enumerate(fit.frames):
        fields, own = fit.without(k).residual, templates(frame)
        paths = track(problem, fields, [own, own[:1], *problem.action.detectors(fields)])
        paths = paths[:, problem.distances(paths, frame.poses[:, None])[:, 0] > DISTINCT]
        if paths.numel():
            best = merits(problem, paths, gains_along(problem, paths, fields, frame.rank)).argmax()
            new = frame_along(problem, paths[:, best], fields, frame.rank)
            yield polish(fit, [*fit.frames[:k], new, *fit.frames[k + 1 :]])


def freed(fit: Fit) -> Iterator[Fit]:
    """Let paths jitter, or jump from snapshot to snapshot, if that at least halves the error."""
    jumping = grow(Fit(fit.problem, []), Plan(fit.ranks), jump)
    for start in (fit, jumping):
        trial = refine(start, 4, 0.1, freedom=None)
        for _ in range(3 if trial.error < 0.8 * fit.error else 0):
            trial = next(relocated(trial), trial)
        if trial.error < 0.5 * fit.error:
            yield trial


def _generous(fit: Fit) -> Fit:
    """Return the refined fit in which every frame has a mode to spare."""
    wide, most = fit, min(max(fit.ranks), max(min(fit.ranks), MAX_VALLEY_RANK))
    for k, rank in enumerate(fit.ranks):
        wide = widened(wide, k, max(most - rank, 0) + 1 if fit.problem.moving else 1)
    held = refine(best_modes(replace(fit.problem, moving=False), wide.frames, fit.ridge), 2, 0.05)
    return refine(Fit(fit.problem, held.frames, held.motions), 5, 0.05)


def _trimmed(fit: Fit, ranks: Sequence[int]) -> list[Frame]:
    """Cut the frames down to `ranks`, handed out so as to lose least, unless given poses fix the order."""
    frames = [frame.balanced() for frame in fit.frames]
    if fit.problem.moving:
        # A frame cannot take a rank above the one that it has.
        losses = [[float(energy(f.modes[r:])) if r <= f.rank else torch.inf for r in ranks] for f in frames]
        ranks = [ranks[int(j)] for j in linear_sum_assignment(losses)[1]]
    return [frame.terms(slice(rank)) for frame, rank in zip(frames, ranks, strict=True)]


def _alone(problem: Problem, path: Tensor, rank: int, iterations: int) -> Fit:
    return refine(
        best_modes(problem, [frame_along(problem, path, problem.data, rank)], 0.0), iterations, 0.03
    )


def _exchanges(problem: Problem, pair: Tensor) -> Iterator[tuple[float, Tensor]]:
    """Yield paths `(time, 2, p)` exchanged at each meeting, and how much more they bend there."""
    count = len(pair)
    distance = problem.offsets(pair[:, 0], pair[:, 1]).norm(dim=1)
    inner = distance[3:-3]
    meetings = ((inner < distance[2:-4]) & (inner <= distance[4:-2]) & (inner < MEETING)).nonzero()[:, 0] + 3
    reach = min(count // 10, 30)
    for t in meetings[distance[meetings].argsort()][:12].tolist():
        near = slice(max(0, t - reach), t + reach)
        apart = torch.ones_like(distance)
        apart[near] = distance[near] > distance[t] + 1.5
        exchanged = unwrap(problem, torch.cat([pair[:t], pair[t:].flip(1)]))
        old, new = (problem.smooth(paths, reach / 4, apart) for paths in (pair, exchanged))
        before, after = (float(energy(problem.develop(paths[near]).diff(n=2, dim=0))) for paths in (old, new))
        yield (after + STRAIGHT) / (before + STRAIGHT), new
