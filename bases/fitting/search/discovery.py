"""First fits of whole records: found on a part and extended, or laid along given paths."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.bases.fitting.background import localised
from equirom.bases.fitting.placement import filled
from equirom.bases.fitting.problem import (
    Fit,
    Frame,
    Problem,
    all_modes,
    with_modes,
)
from equirom.bases.fitting.refine import best_modes
from equirom.bases.fitting.search.encoding import locate
from equirom.bases.fitting.search.growth import Plan, frame_along, grow
from equirom.bases.fitting.search.moves import relocated, reranked
from equirom.bases.fitting.search.restarts import converge, follow, repair, search, untangle
from equirom.bases.fitting.search.selection import choose, shrink
from equirom.bases.fitting.sketching import SEARCH_TOLERANCE
from equirom.groups.tensors import energy

SEARCH_SNAPSHOTS = 160  # A finely sampled record is thinned to about this length for the search.


def discover(problem: Problem, lengths: Sequence[int], plan: Plan) -> Fit:
    """Find frames on the longest trajectory, thinned out, and extend them to all snapshots."""
    longest = max(range(len(lengths)), key=lambda i: lengths[i])
    spans = [slice(sum(lengths[:i]), sum(lengths[: i + 1])) for i in range(len(lengths))]
    lead = problem.rows(spans[longest])
    if sum(plan.ranks or [4]) > len(lead.data):
        lead, spans, longest = problem, [slice(None)], 0
    rows = _thinned(lead)
    fit = choose(lead.rows(rows), plan) if plan.ranks is None else search(lead.rows(rows), plan.ranks)
    fit = untangle(fit)
    if len(rows) < len(lead.data):
        fit = repair(filled(lead, fit.frames, rows), [relocated])
    if len(spans) == 1:
        return fit
    error = max(fit.error, SEARCH_TOLERANCE)
    trained = with_modes(fit.frames, localised(problem.action, fit.mode_gram, all_modes(fit.frames), error))
    parts = [
        trained if i == longest else locate(problem.rows(span), trained, error, None)
        for i, span in enumerate(spans)
    ]
    frames = [
        Frame(torch.cat([p.poses for p in runs]), torch.cat([p.amplitudes for p in runs]), runs[0].modes)
        for runs in zip(*parts, strict=True)
    ]
    fit = converge(best_modes(problem, frames, fit.ridge))
    if plan.ranks is None:
        return shrink(converge(grow(fit, plan)), plan)
    return repair(fit, [relocated, reranked])


def _thinned(problem: Problem) -> Tensor:
    """Return rows at the longest stride over which the field changes little."""
    data, count = problem.data, len(problem.data)
    stride, noise = count // SEARCH_SNAPSHOTS, 2 * problem.noise * data.numel()
    spread = float(energy(data - data.mean(0)))
    while stride > 1 and float(energy(data[stride:] - data[:-stride])) - noise > 0.3 * spread:
        stride = stride * 2 // 3
    return torch.linspace(0, count - 1, math.ceil(count / max(stride, 1)), device=data.device).round().long()


def along(problem: Problem, paths: Tensor, plan: Plan) -> Fit:
    """Fit frames on given paths `(time, frame, p)`."""
    fit = Fit(problem, [])
    for k, path in enumerate(paths.unbind(1)):
        frame = frame_along(problem, path, fit.residual, plan.ranks[k] if plan.ranks else 1)
        fit = Fit(problem, [*fit.frames, frame])
    fit = follow(fit, plan)
    return shrink(fit, plan) if plan.ranks is None else fit
