"""First fits of whole records: found on a part and extended, or laid along given paths."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.background import localised
from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame, all_modes, with_modes
from equirom.bases.fitting.placement import filled
from equirom.bases.fitting.problem import Problem
from equirom.bases.fitting.refine import best_modes
from equirom.bases.fitting.search.growth import LARGE, Plan, frame_along, grow
from equirom.bases.fitting.search.locating import locate
from equirom.bases.fitting.search.moves import relocated, reranked, retracked
from equirom.bases.fitting.search.restarts import converge, repair, search, untangle
from equirom.bases.fitting.search.selection import choose, minimise
from equirom.bases.fitting.search.sketching import SEARCH_TOLERANCE
from equirom.bases.fitting.search.tracking import straighten
from equirom.groups.tensors import energy

SEARCH_SNAPSHOTS = 160  # A finely sampled record is thinned to about this length for the search,
CANVAS_ENTRIES = 50_000  # or on a canvas to this many samples,
LEAST_SNAPSHOTS = 45  # but no further than this.


def discover(problem: Problem, lengths: Sequence[int], plan: Plan) -> Fit:
    """Find frames on the trajectory of most energy, thinned out, and extend them to all snapshots."""
    spans = [slice(sum(lengths[:i]), sum(lengths[: i + 1])) for i in range(len(lengths))]
    lead_index = max(range(len(spans)), key=lambda i: float(energy(problem.data[spans[i]])))
    lead = problem.rows(spans[lead_index])
    if sum(plan.ranks or [4]) > len(lead.data):
        lead, spans, lead_index = problem, [slice(None)], 0
    rows = _thinned(lead)
    fit = choose(lead.rows(rows), plan) if plan.ranks is None else search(lead.rows(rows), plan.ranks)
    fit = untangle(fit)
    if len(rows) < len(lead.data):
        fit = repair(filled(lead, fit.frames, rows), [relocated] if sum(fit.ranks) <= LARGE else [], 1)
    if len(spans) == 1:
        return fit
    error = max(fit.error, SEARCH_TOLERANCE)
    trained = with_modes(fit.frames, localised(problem.action, fit.mode_gram, all_modes(fit.frames), error))
    parts = [
        trained if i == lead_index else locate(problem.rows(span), trained, error, None)
        for i, span in enumerate(spans)
    ]
    frames = [
        Frame(torch.cat([p.poses for p in runs]), torch.cat([p.amplitudes for p in runs]), runs[0].modes)
        for runs in zip(*parts, strict=True)
    ]
    fit = converge(best_modes(problem, frames, fit.ridge))
    if plan.ranks is None:
        return minimise(converge(grow(fit, plan)), plan)
    return repair(fit, [relocated, reranked, retracked])


def _thinned(problem: Problem) -> Tensor:
    """Return rows at the longest stride over which the field changes little."""
    data, count = problem.data, len(problem.data)
    most = (
        SEARCH_SNAPSHOTS
        if problem.action.decouples
        else max(LEAST_SNAPSHOTS, min(SEARCH_SNAPSHOTS, CANVAS_ENTRIES // data.shape[1]))
    )
    stride, noise = count // most, 2 * problem.noise * data.numel()
    spread = float(energy(data - data.mean(0)))
    while stride > 1 and float(energy(data[stride:] - data[:-stride])) - noise > 0.3 * spread:
        stride = stride * 2 // 3
    return torch.linspace(0, count - 1, math.ceil(count / max(stride, 1)), device=data.device).round().long()


def along(problem: Problem, paths: Tensor, plan: Plan) -> Fit:
    """Fit frames on given paths `(time, frame, p)`, which move only if the problem lets them."""
    fit = Fit(replace(problem, moving=False), [])
    for k, path in enumerate(paths.unbind(1)):
        poses = straighten(problem, path) if problem.moving else path
        frame = frame_along(problem, poses, fit.residual, plan.ranks[k] if plan.ranks else 1)
        fit = Fit(fit.problem, [*fit.frames, frame])
    fit = repair(best_modes(fit.problem, fit.frames, fit.ridge), [reranked])
    if problem.moving:
        fit = repair(Fit(problem, fit.frames), [relocated])
    return fit if plan.ranks else minimise(converge(grow(fit, plan)), plan)
