"""Candidate paths: peaks linked through time by a batch of Kalman filters.

Each filter starts from one peak with one idea of how smooth the path is, runs forward and backward,
and coasts where no peak fits. Steps may be of any size, and the cost does not grow with the grid.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from equirom.bases.fitting.problem import Carrier, Problem
from equirom.bases.fitting.search.peaks import Peaks, find_peaks

PEAKS = 10
PATHS_PER_SOURCE = 4
SEED_TIMES = 5
SEED_PEAKS = 4
SPANS = (1.2, 3.0, 7.0, 18.0, 150.0)  # Steps over which a filter expects constant acceleration.
SCATTER = 0.4**2  # The variance of a peak about its structure's path, in widths.
MISS = -2.0  # The log-likelihood of finding no peak.
DISTINCT = 0.15  # Paths nearer than this, in widths and up to an offset, are the same.


class Seeds(NamedTuple):
    """Where filters start: one row each."""

    source: Tensor
    time: Tensor
    pose: Tensor
    velocity: Tensor
    score: Tensor


def track(problem: Problem, fields: Tensor, template_sets: Sequence[Tensor]) -> Tensor:
    """Return a few smooth paths per set of templates, `(time, path, p)`."""
    if len(fields) < 4:
        return jump(problem, fields, template_sets)
    views = (replace(problem, action=action) for action in problem.action.views())
    found = [find_peaks(view, fields, templates, PEAKS) for view in views for templates in template_sets]
    peaks = Peaks(*(torch.stack(column) for column in zip(*found, strict=True)))
    seeds = _seeds(problem, peaks)
    spans = problem.widths.new_tensor(SPANS).repeat_interleave(len(seeds.time))
    seeds = Seeds(*(torch.cat([column] * len(SPANS)) for column in seeds))
    paths, hits, likelihood = _filter(problem, peaks, seeds, spans)
    chosen = _distinct(problem, paths, likelihood, seeds.source)
    return problem.smooth(paths[:, chosen], spans[chosen].clamp_max(40), hits[:, chosen])


def jump(problem: Problem, fields: Tensor, template_sets: Sequence[Tensor]) -> Tensor:
    """Return the path through each snapshot's best peak, per set of templates, `(time, path, p)`."""
    best = [find_peaks(problem, fields, templates, 1).poses for templates in template_sets]
    return unwrap(problem, torch.cat(best, dim=1))


def unwrap(carrier: Carrier, paths: Tensor) -> Tensor:
    """Return paths `(time, ..., p)` that move fields alike, by the shortest steps."""
    return carrier.group.accumulate(torch.cat([paths[:1], carrier.toward(paths[:-1], paths[1:])]))


def straighten(problem: Problem, path: Tensor) -> Tensor:
    """Return a path `(time, p)` by its shortest steps, unless its own steps are clearly smoother."""
    short = unwrap(problem, path)
    own, other = problem.roughness(torch.stack([path, short], dim=1))
    return path if own < 0.1 * other else short


def _seeds(problem: Problem, peaks: Peaks) -> Seeds:
    """Pair strong peaks with the next snapshot's peak that the previous snapshot agrees with best."""
    sources, count = peaks.scores.shape[:2]
    times = problem.timeline.times
    # The strongest snapshot of each stretch, so that no seed starts where nothing is visible.
    stretches = torch.arange(1, count - 1, device=times.device).tensor_split(min(SEED_TIMES, count - 2))
    start = torch.stack([s[peaks.scores[:, s, 0].argmax(1)] for s in stretches], dim=1)
    source = torch.arange(sources, device=times.device)[:, None].expand_as(start)
    pose, score = (column[source, start, :SEED_PEAKS] for column in peaks)
    velocities, costs = [], []
    for side in (1, -1):
        others = Peaks(*(column[source, start + side][:, :, None] for column in peaks))
        step = (times[start + side] - times[start])[..., None, None, None]
        velocities.append(problem.offsets(pose[..., None, :], others.poses) / step)
        costs.append(((others.scores + 1e-30) / (score[..., None] + 1e-30)).log().square())
    ahead, behind = velocities
    cost = (ahead[..., None, :] - behind[..., None, :, :]).square().sum(-1) / (2 * SCATTER)
    cost += (costs[0] + ahead.square().sum(-1).log1p())[..., None] + costs[1][..., None, :]
    best = cost.amin(-1).argmin(-1)
    velocity = ahead.take_along_dim(best[..., None, None], dim=-2).squeeze(-2)
    strong = score > 0.02 * score[..., :1]
    strong[..., 0] = True
    source, start = (index[..., None].expand_as(score) for index in (source, start))
    return Seeds(*(column[strong] for column in (source, start, pose, velocity, score)))


def _filter(problem: Problem, peaks: Peaks, seeds: Seeds, spans: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each seed's path `(time, seed, p)`, where it met a peak, and its log-likelihood."""
    times, dim = problem.timeline.times, len(problem.widths)
    count, batch = len(times), len(spans)
    # A filter runs to the last time, and then jumps back to its seed and runs to the first.
    order = torch.arange(1, count, device=times.device)[:, None] + seeds.time
    visits = torch.where(order < count, order, seeds.time + count - 1 - order)
    turning = order == count
    previous = torch.where(turning, seeds.time, torch.cat([seeds.time[None], visits[:-1]]))
    steps, turns = times[visits] - times[previous], turning.any(1).tolist()
    rows = visits + seeds.source * count
    poses, strengths = peaks.poses.flatten(0, 1), 0.5 * (peaks.scores.flatten(0, 1) + 1e-300).log()
    level = 0.5 * (seeds.score[:, None] + 1e-300).log()
    volume = (problem.action.lattice.spans / problem.widths / 2.5).prod()
    clutter = float((PEAKS / volume).clamp(max=0.5).log())

    first_state = torch.stack([0 * seeds.velocity, seeds.velocity, 0 * seeds.velocity], dim=1)
    variances = [torch.ones_like(spans), (2 / spans).clamp_min(0.2), 100 / spans**4]
    first_covariance = SCATTER * torch.diag_embed(torch.stack(variances, dim=1))
    pose, state, covariance = seeds.pose, first_state, first_covariance
    jerk, transition = SCATTER / spans**6, torch.eye(3).to(times).repeat(batch, 1, 1)
    seen, gains = [], []
    for row, step, turn, any_turn in zip(rows, steps, turning, turns, strict=True):
        if any_turn:
            pose = torch.where(turn[:, None], seeds.pose, pose)
            state = torch.where(turn[:, None, None], first_state, state)
            covariance = torch.where(turn[:, None, None], first_covariance, covariance)
        transition[:, 0, 1] = transition[:, 1, 2] = step
        transition[:, 0, 2] = step.square() / 2
        covariance[:, 2, 2] += jerk * step.abs()
        state, covariance = transition @ state, transition @ covariance @ transition.mT
        pose = problem.step(pose, state[:, 0])
        spread = covariance[:, :1, 0] + SCATTER
        offsets = problem.offsets(pose[:, None], poses[row])
        fitness = (strengths[row] - level).clamp_max(0) - offsets.square().sum(-1) / (2 * spread)
        gain, nearest = fitness.max(1, keepdim=True)
        gain = (gain - dim / 2 * spread.log() - clutter).clamp_min(MISS)
        hit = gain > MISS
        offset = offsets.take_along_dim(nearest[..., None], dim=1) * hit[..., None]
        weights = covariance[:, :, :1] * (hit / spread)[..., None]
        state[:, 0] = 0
        state, covariance = state + weights * offset, covariance - weights * covariance[:, :1]
        seen.append(problem.step(pose, offset[:, 0]))
        gains.append(gain[:, 0])
    columns, likelihood = torch.arange(batch, device=times.device), torch.stack(gains)
    paths, hits = seeds.pose.repeat(count, 1, 1), times.new_ones(count, batch)
    paths[visits, columns], hits[visits, columns] = torch.stack(seen), (likelihood > MISS).double()
    return paths, hits, likelihood.sum(0)


def _distinct(problem: Problem, paths: Tensor, likelihood: Tensor, source: Tensor) -> list[int]:
    """Return the indices of each source's likeliest paths, leaving out repeats."""
    same = (problem.distances(paths, paths) < DISTINCT).cpu().numpy()
    sources, chosen = source.tolist(), list[int]()
    for index in likelihood.argsort(descending=True, stable=True).tolist():
        if (
            sum(sources[i] == sources[index] for i in chosen) < PATHS_PER_SOURCE
            and not same[index, chosen].any()
        ):
            chosen.append(index)
    return chosen
