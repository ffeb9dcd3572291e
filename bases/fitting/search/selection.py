"""Choosing the number of frames and their ranks."""

import math
from collections.abc import Iterator
from dataclasses import replace

from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.problem import Problem
from equirom.bases.fitting.search import moves
from equirom.bases.fitting.search.growth import (
    LARGE,
    Plan,
    gains_along,
    grow,
    latent_size,
    noise_ceiling,
    polish,
    widened,
)
from equirom.bases.fitting.search.marching import from_clearest
from equirom.bases.fitting.search.restarts import converge, repair, solved, transfer
from equirom.bases.fitting.search.tracking import jump
from equirom.groups.tensors import energy

ROUGH = 0.03  # Numbers of frames are compared at the size that reaches this error,
OUTLINE_SIZE = 20  # or at this size.
SHARES = (3e-2, 3e-3, 3e-4)  # Modes with less of the energy than one of these may only be patching a path.
PARALLEL = 3.0  # Frames whose paths stay within this many widths of parallel may be one.
FEW_FRAMES = 3  # Up to this many frames of one mode each are tried first, where that is quick.
HOPELESS = 0.3
QUICK_REPAIRS = (moves.relocated, moves.reseeded, moves.straightened, moves.marched, moves.freed)


def choose(problem: Problem, plan: Plan) -> Fit:
    """Return a small fit that meets the tolerance or the noise floor, or else the best within the budget."""
    for ranks in ([1] * count for count in range(1, FEW_FRAMES + 1)):
        if plan.admits(ranks, problem):
            for start in from_clearest(problem, ranks, starts=1):
                if solved(fit := repair(start, [moves.relocated])):
                    return fit
    rough = replace(plan, tolerance=max(plan.tolerance, ROUGH), max_size=min(plan.max_size, OUTLINE_SIZE))
    view = problem.whitened(0.1)
    best = repair(grow(Fit(view, []), rough), [moves.reseeded], 1)
    for rivals in (_more_frames, _fewer_frames, _jumping):
        while not (meets(best, plan) and max(best.ranks) == 1):
            same_size = replace(plan, max_size=_size(best), new_frames=False)
            grown = (
                converge(grow(start, same_size)) for start in rivals(best) if _size(start) <= plan.max_size
            )
            if (better := next((fit for fit in grown if _beats(fit, best, plan)), None)) is None:
                break
            best = better
    best = converge(transfer(best, problem))
    if not meets(best, plan):
        best = converge(grow(best, plan))
    return minimise(best, plan)


def minimise(fit: Fit, plan: Plan) -> Fit:
    """Return the smallest fit that meets the plan and can be reached from this one."""
    worth_trying = fit.problem.moving and plan.new_frames and sum(fit.ranks) <= 2 * LARGE
    return _shrink((worth_trying and _compact(fit, plan)) or fit, plan)


def _beats(fit: Fit, other: Fit, plan: Plan) -> bool:
    """Return whether `fit` is smaller and good enough, or else clearly more accurate for its size."""
    if meets(other, plan):
        return meets(fit, plan) and _size(fit) < _size(other)
    return fit.error < 0.8 * other.error * 0.2 ** max(0, _size(fit) - _size(other))


def _more_frames(fit: Fit) -> Iterator[Fit]:
    """Yield a lean fit with one more frame. A frame between two near speeds makes both look like modes."""
    if sum(fit.ranks) > len(fit.ranks):
        lean = polish(fit, [frame.terms(slice(1)) for frame in fit.frames], 0)
        yield repair(grow(lean, Plan([1] * (len(fit.frames) + 1))), [moves.reseeded], 1)


def _fewer_frames(fit: Fit) -> Iterator[Fit]:
    if len(fit.frames) > 1:
        yield polish(fit, sorted(fit.frames, key=lambda frame: float(energy(frame.modes)))[1:])


def _jumping(fit: Fit) -> Iterator[Fit]:
    """Yield a frame for snapshots in no particular order, if it explains much more than a smooth one."""
    start = converge(grow(Fit(fit.problem, []), Plan([1]), jump))
    if _size(fit) > 3 * _size(start) and start.error < 0.5:
        yield start


def meets(fit: Fit, plan: Plan) -> bool:
    """Return whether the error is within the tolerance, or no mode is left that stands out from the noise."""
    if fit.error <= plan.tolerance or not solved(fit):
        return fit.error <= plan.tolerance
    return float(gains_along(fit.problem, fit.paths, fit.residual, 1).max()) <= noise_ceiling(fit)


def _shrink(fit: Fit, plan: Plan) -> Fit:
    """Drop modes and frames for as long as the plan stays met."""
    while meets(fit, plan):
        smaller = next((trial for trial in _smaller(fit, plan) if meets(trial, plan)), None)
        if smaller is None:
            break
        fit = smaller
    return fit


def _compact(fit: Fit, plan: Plan) -> Fit | None:
    """Return a fit that meets the plan with the strong modes alone, after repairs, if there is one."""
    tried = [fit.ranks] if meets(fit, plan) else []
    for share in SHARES:
        kept = [(f, int((energy(f.modes, 1) > share * fit.problem.energy).sum())) for f in fit.frames]
        frames = [frame.terms(slice(rank)) for frame, rank in kept if rank]
        ranks = [frame.rank for frame in frames]
        if ranks in tried or not 0 < sum(ranks) <= LARGE:
            continue
        tried.append(ranks)
        trial = polish(fit, frames)
        if trial.error < HOPELESS and meets(trial := repair(trial, QUICK_REPAIRS, 2), plan):
            return trial
    return None


def _smaller(fit: Fit, plan: Plan) -> Iterator[Fit]:
    """Yield fits with two frames merged, without a faint frame, and without one of the weakest modes."""
    total, frames, small = fit.problem.energy, fit.frames, sum(fit.ranks) <= LARGE
    mend = [moves.straightened] if small and fit.problem.moving else []
    order = sorted(range(len(frames)), key=lambda k: float(energy(frames[k].modes[-1])))
    if plan.new_frames and len(frames) > 1 and small:
        distances = fit.problem.distances(fit.paths, fit.paths).fill_diagonal_(math.inf)
        for k in order:
            nearest, rest = int(distances[k].argmin()), fit.without(k)
            if distances[k, nearest] < PARALLEL and energy(frames[k].modes) <= energy(frames[nearest].modes):
                merged = widened(rest, nearest - (nearest > k), frames[k].rank)
                yield repair(polish(fit, merged.frames), mend, 1)
            if energy(frames[k].modes) < SHARES[1] * total:
                yield converge(polish(fit, rest.frames))
    # In a large fit the poses have nothing left to give, so a mode that matters stays.
    limit = SHARES[0] * total if small else plan.tolerance**2 * total - fit.loss
    for k in order[:2]:
        if frames[k].rank > 1 and energy(frames[k].modes[-1]) < limit:
            yield repair(polish(fit, [*frames[:k], frames[k].terms(slice(-1)), *frames[k + 1 :]]), mend, 1)


def _size(fit: Fit) -> int:
    return latent_size(fit.ranks, fit.problem)
