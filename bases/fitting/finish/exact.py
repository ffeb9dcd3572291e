"""Complete snapshots in the coefficients of a group's own action: search on a sketch, and finish on all."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.background import localised, steadied
from equirom.bases.fitting.finish.gauge import anchored
from equirom.bases.fitting.fit import Fit, pieces
from equirom.bases.fitting.frame import Frame, all_modes, with_modes
from equirom.bases.fitting.problem import EXACT, Problem
from equirom.bases.fitting.refine import SUPPLE, best_modes, ease, refine
from equirom.bases.fitting.search.discovery import along, discover
from equirom.bases.fitting.search.growth import LARGE, Plan, grow, latent_size
from equirom.bases.fitting.search.restarts import stilled
from equirom.bases.fitting.search.sketching import narrowed, search_sketch
from equirom.bases.fitting.search.tracking import straighten
from equirom.bases.progress import Progress
from equirom.groups.base import Group
from equirom.groups.low_rank import leading_svd, tail_energies
from equirom.groups.tensors import energy

FINE_TOLERANCE = 1e-6
FINE_ENTRIES = 1 << 19  # The most coefficients, over all snapshots, that are refined jointly.
FINAL_CAUTION = 0.02


def fit_coefficients(
    problem: Problem,
    group: Group,
    lengths: Sequence[int],
    plan: Plan,
    paths: Tensor | None,
    iterations: int,
    progress: Progress,
) -> tuple[list[Frame], float, bool]:
    """Fit trajectories of these `lengths`, along `paths` `(time, frame, p)` if they are given.

    Return the frames, their relative error, and whether the refinement converged within `iterations`.
    """
    progress.stage("finding frames")
    sketch = search_sketch(problem, problem.data, plan.sketch_tolerance)
    coarse = narrowed(problem, sketch)
    fit = discover(coarse, lengths, plan) if paths is None else along(coarse, paths, plan)

    progress.stage("refining")
    frames = with_modes(fit.frames, sketch.extend(all_modes(fit.frames)))
    limit = max(coarse.action.size, FINE_ENTRIES // len(problem.data))
    sketch = problem.action.sketch(problem.data, FINE_TOLERANCE, limit)
    fine = replace(narrowed(problem, sketch), caution=FINAL_CAUTION)
    fit = best_modes(fine, with_modes(frames, sketch.restrict(all_modes(frames))), FINAL_CAUTION * fit.ridge)
    if plan.ranks is None:
        fit = grow(fit, replace(plan, new_frames=False))
    fit = finished(fit, iterations)
    frames = ease(steadied(fit))
    if fine.moving:
        if paths is None:
            frames = stilled(Fit(fine, frames)).frames
            frames = [anchored(fine, f, group, lengths, straighten(fine, f.poses))[1] for f in frames]
        frames = [replace(frame, poses=group.nearest(frame.poses)) for frame in frames]
        if group is not problem.group:
            frames = refine(best_modes(replace(fine, moving=False), frames, fit.ridge), 10, 2e-3).frames
    frames = [frame.balanced() for frame in with_modes(frames, sketch.extend(all_modes(frames)))]
    frames = _complete(problem, frames, fit)
    loss = _loss(problem, frames)
    if paths is None and (standing := _better_pod(problem, [frame.rank for frame in frames], loss, plan)):
        frames, loss = standing, _loss(problem, standing)
    return frames, (loss / problem.energy) ** 0.5, fit.converged


def finished(fit: Fit, iterations: int, enough: float = 10 * EXACT) -> Fit:
    """Refine a fit until it gains next to nothing, with paths that follow the data."""
    tolerance = (
        2e-3 if fit.problem.action.decouples else 0.02 if fit.residual.numel() > FINE_ENTRIES else 0.01
    )
    return refine(fit, iterations, tolerance if sum(fit.ranks) <= LARGE else 0.05, SUPPLE, enough)


def _loss(problem: Problem, frames: Sequence[Frame]) -> float:
    return sum(piece.loss for piece in pieces(problem, frames))


def _complete(problem: Problem, frames: list[Frame], fit: Fit) -> list[Frame]:
    """Solve for the modes in all coefficients, a few snapshots at a time."""
    if not problem.action.decouples:
        return best_modes(problem, frames, fit.ridge).frames
    action, modes = problem.action, all_modes(frames)
    gram, gradient = modes.new_zeros(()), torch.zeros_like(modes)
    for piece in pieces(problem, frames):
        gram, gradient = (
            gram + piece.mode_gram,
            gradient + piece.onto_modes(piece.pull(fit.ridge)).view_as(modes),
        )
    solve, change = action.mode_solver(gram, fit.ridge), torch.zeros_like(modes)
    for _ in range(3):  # The inverse of a nearly singular matrix is good to only five digits.
        change += solve(gradient - action.mode_product(gram, change) - fit.ridge * change)
    modes = modes + change
    return with_modes(frames, localised(action, gram, modes, fit.error) if len(frames) > 1 else modes)


def _better_pod(problem: Problem, ranks: list[int], loss: float, plan: Plan) -> list[Frame] | None:
    """Return standing frames with POD's modes, if they do no worse than frames of these ranks and this loss."""
    data = problem.data
    # Where ranks are free, one standing frame may spend on modes what the others spend on poses.
    spare = 0 if plan.ranks else latent_size([0] * (len(ranks) - 1), problem)
    total = min(sum(ranks) + spare, *data.shape)
    # POD errs on all snapshots at least as much as on some of them, which usually settles the matter.
    sample = data[:: max(1, len(data) // (3 * total + 8))]
    if float(energy(sample) - energy(leading_svd(sample, total)[1])) > loss + 1e-12 * problem.energy:
        return None
    left, values, right = leading_svd(data, total)
    whole = Frame(problem.standing(), left, values[:, None] * right)
    losses = tail_energies(data, left, values, right) - EXACT**2 * problem.energy
    if losses[-1] > loss:
        return None
    if plan.ranks is None:
        return [
            whole.terms(slice(max(1, int((losses > max(loss, plan.tolerance**2 * problem.energy)).sum()))))
        ]
    return whole.split(ranks)
