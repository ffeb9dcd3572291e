"""From snapshots to frames: search on a small sketch of the data, and finish on all of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.background import localised
from equirom.bases.fitting.encoding import locate
from equirom.bases.fitting.growth import LARGE, Plan, frame_along, grow, latent_size
from equirom.bases.fitting.moves import relocated, reranked
from equirom.bases.fitting.placement import filled
from equirom.bases.fitting.problem import (
    EXACT,
    Fit,
    Frame,
    Problem,
    all_modes,
    mode_solver,
    pieces,
    with_modes,
)
from equirom.bases.fitting.refine import SUPPLE, best_modes, ease, refine
from equirom.bases.fitting.search import converge, follow, repair, search, untangle
from equirom.bases.fitting.selection import choose, shrink
from equirom.bases.fitting.tracking import straighten
from equirom.bases.progress import Progress
from equirom.groups.base import Group
from equirom.groups.fields.action import Sketch
from equirom.groups.low_rank import leading_svd, tail_energies
from equirom.groups.tensors import energy

SEARCH_TOLERANCE = 3e-4  # The share of the data's norm that the search may ignore.
SEARCH_SIZE = 256  # Coefficients per snapshot along one axis. More are spent only to reach:
ROUGH_TOLERANCE = 0.03
FINE_TOLERANCE = 1e-6
FINE_ENTRIES = 1 << 20  # The most coefficients, over all snapshots, that are refined jointly.
SEARCH_SNAPSHOTS = 160  # A finely sampled record is thinned to about this length for the search.
FINAL_CAUTION = 0.02
STAGES = 2


def search_sketch(problem: Problem, fields: Tensor, tolerance: float) -> Sketch:
    """Return a sketch in which to place structures: accurate if that is cheap, and otherwise rough."""
    limit = min(SEARCH_SIZE * 8 ** (len(problem.widths) - 1), 16 * SEARCH_SIZE)
    small = problem.action.sketch(fields, tolerance, limit)
    rough = problem.action.sketch(fields, ROUGH_TOLERANCE, 4 * limit)
    return max(small, rough, key=lambda sketch: sketch.action.size)


def narrowed(problem: Problem, sketch: Sketch) -> Problem:
    """Return the problem within a sketch."""
    data = sketch.restrict(problem.data)
    return replace(problem, action=sketch.action, data=data, widths=sketch.action.widths(data))


def fit_frames(
    problem: Problem,
    group: Group,
    lengths: Sequence[int],
    plan: Plan,
    paths: Tensor | None,
    progress: Progress,
) -> list[Frame]:
    """Fit trajectories of these `lengths`, along `paths` `(time, frame, p)` if they are given."""
    progress.stage("finding frames")
    tolerance = min(SEARCH_TOLERANCE, plan.tolerance / 3) if plan.ranks is None else SEARCH_TOLERANCE
    sketch = search_sketch(problem, problem.data, tolerance)
    coarse = narrowed(problem, sketch)
    fit = _discover(coarse, lengths, plan) if paths is None else _along(coarse, paths, plan)

    progress.stage("refining")
    frames = with_modes(fit.frames, sketch.extend(all_modes(fit.frames)))
    limit = max(coarse.action.size, FINE_ENTRIES // len(problem.data))
    sketch = problem.action.sketch(problem.data, FINE_TOLERANCE, limit)
    fine = replace(narrowed(problem, sketch), caution=FINAL_CAUTION)
    fit = best_modes(fine, with_modes(frames, sketch.restrict(all_modes(frames))), FINAL_CAUTION * fit.ridge)
    if plan.ranks is None:
        fit = grow(fit, replace(plan, new_frames=False))
    fit = refine(fit, 30, 2e-3 if sum(fit.ranks) <= LARGE else 0.05, SUPPLE, enough=10 * EXACT)
    frames = ease(fit)
    if fine.moving:
        if paths is None:
            frames = [_anchored(fine, group, frame, lengths) for frame in frames]
        frames = [replace(frame, poses=group.nearest(frame.poses)) for frame in frames]
        if group is not problem.group:
            frames = refine(best_modes(replace(fine, moving=False), frames, fit.ridge), 10, 2e-3).frames
    frames = [frame.balanced() for frame in with_modes(frames, sketch.extend(all_modes(frames)))]
    frames = _complete(problem, frames, fit)
    return frames if paths is not None else _unless_pod_is_better(problem, frames, plan)


def _discover(problem: Problem, lengths: Sequence[int], plan: Plan) -> Fit:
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
    return (
        shrink(converge(grow(fit, plan)), plan) if plan.ranks is None else repair(fit, [relocated, reranked])
    )


def _thinned(problem: Problem) -> Tensor:
    """Return rows at the longest stride over which the field changes little."""
    data, count = problem.data, len(problem.data)
    stride, noise = count // SEARCH_SNAPSHOTS, 2 * problem.noise * data.numel()
    spread = float(energy(data - data.mean(0)))
    while stride > 1 and float(energy(data[stride:] - data[:-stride])) - noise > 0.3 * spread:
        stride = stride * 2 // 3
    return torch.linspace(0, count - 1, math.ceil(count / max(stride, 1)), device=data.device).round().long()


def _along(problem: Problem, paths: Tensor, plan: Plan) -> Fit:
    fit = Fit(problem, [])
    for k, path in enumerate(paths.unbind(1)):
        fit = Fit(
            problem,
            [*fit.frames, frame_along(problem, path, fit.residual, plan.ranks[k] if plan.ranks else 1)],
        )
    fit = follow(fit, plan)
    return shrink(fit, plan) if plan.ranks is None else fit


def _anchored(problem: Problem, group: Group, frame: Frame, lengths: Sequence[int]) -> Frame:
    """Return the same field with an unwrapped path that starts at the identity."""
    lie = problem.group
    poses = straighten(problem, frame.poses)
    # A discrete group needs its steps counted from a snapshot whose pose is certain.
    certain = poses[energy(frame.field(), 1).argmax()]
    anchor = lie.compose(certain, group.nearest(lie.between(certain, poses[0])))
    runs = []
    for run in lie.compose(poses, lie.inverse(anchor)).split(list(lengths)):
        runs.append(lie.step(run, problem.action.shortest(lie.log(run[0])) - lie.log(run[0])))
    return Frame(torch.cat(runs), frame.amplitudes, problem.action.at(anchor).apply(frame.modes))


def _complete(problem: Problem, frames: list[Frame], fit: Fit) -> list[Frame]:
    """Solve for the modes in all coefficients, a few snapshots at a time."""
    if not problem.action.decouples:
        return best_modes(problem, frames, fit.ridge).frames
    action, modes = problem.action, all_modes(frames)
    gram, gradient = modes.new_zeros(()), torch.zeros_like(modes)
    for piece in pieces(problem, frames):
        gram, gradient = gram + piece.mode_gram, gradient + piece.onto_modes(piece.pull(fit.ridge))
    modes = modes + mode_solver(action, gram, fit.ridge)(gradient)
    return with_modes(frames, localised(action, gram, modes, fit.error) if len(frames) > 1 else modes)


def _unless_pod_is_better(problem: Problem, frames: list[Frame], plan: Plan) -> list[Frame]:
    """Return `frames`, or standing frames with POD's modes if those describe the data better."""
    data, ranks = problem.data, [frame.rank for frame in frames]
    loss = sum(piece.loss for piece in pieces(problem, frames))
    total = (
        sum(ranks)
        if plan.ranks
        else min(latent_size(ranks, problem) - latent_size([0], problem), *data.shape)
    )
    goal = max(loss, plan.tolerance**2 * problem.energy)
    # POD errs on all snapshots at least as much as on some of them, which usually settles the matter.
    sample = data[:: max(1, len(data) // (3 * total + 8))]
    if float(energy(sample) - energy(leading_svd(sample, total)[1])) > goal + 1e-12 * problem.energy:
        return frames
    left, values, right = leading_svd(data, total)
    whole = Frame(problem.standing(), left, values[:, None] * right)
    too_large = tail_energies(data, left, values, right) > goal + EXACT**2 * problem.energy
    if too_large[-1]:
        return frames
    if plan.ranks is None:
        return [whole.terms(slice(max(1, int(too_large.sum()))))]
    return whole.split(ranks)
