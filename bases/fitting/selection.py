"""Choosing the number of frames and their ranks."""

from collections.abc import Iterator
from dataclasses import replace

from equirom.bases.fitting import moves
from equirom.bases.fitting.growth import Plan, gains_along, grow, latent_size, noise_ceiling, polish
from equirom.bases.fitting.problem import Fit, Problem
from equirom.bases.fitting.search import SOLVED, converge, repair, solved, transfer
from equirom.bases.fitting.tracking import jump
from equirom.groups.tensors import energy

GUESSES = (
    3e-2,
    3e-3,
    3e-4,
)  # A mode with this share of the energy may be real; weaker ones may patch a path.
MAX_GUESS = 12  # Larger fits are left as they grew: they approximate, and repairs gain little.
HOPELESS = 0.3


def choose(problem: Problem, plan: Plan) -> Fit:
    """Return a small fit that meets the tolerance or the noise floor, or else fills the budget."""
    rough = replace(plan, tolerance=max(plan.tolerance, 0.03))
    start = transfer(grow(Fit(problem.whitened(0.1), []), rough), problem)
    fit = converge(grow(converge(start), plan))
    jumping = converge(grow(Fit(problem, []), Plan([1]), jump))
    if jumping.error < 0.5 and len(fit.frames) + sum(fit.ranks) > 4:
        # Snapshots in no particular order have no smooth path.
        jumping = repair(grow(jumping, replace(plan, new_frames=False)), [moves.relocated, moves.freed], 1)
        if meets(jumping, plan) and 2 * _size(jumping) < _size(fit):
            fit = jumping
    tried = [fit.ranks]
    for share in GUESSES:
        kept = [(f, int((energy(f.modes, 1) > share * problem.energy).sum())) for f in fit.frames]
        frames = [frame.terms(slice(rank)) for frame, rank in kept if rank]
        ranks = [frame.rank for frame in frames]
        if ranks in tried or not 0 < sum(ranks) <= MAX_GUESS:
            continue
        tried.append(ranks)
        trial = polish(fit, frames)
        if trial.error < HOPELESS and meets(trial := repair(trial, rounds=1), plan):
            return shrink(trial, plan)
    return shrink(fit, plan)


def meets(fit: Fit, plan: Plan) -> bool:
    """Return whether the error is within the tolerance, or no mode is left that stands out from the noise."""
    if fit.error <= plan.tolerance or (fit.error >= SOLVED and solved(fit)):
        return float(gains_along(fit.problem, fit.paths, fit.residual, 1).max()) <= max(
            noise_ceiling(fit), plan.tolerance**2 * fit.problem.energy
        )
    return False


def shrink(fit: Fit, plan: Plan) -> Fit:
    """Drop modes and frames for as long as the plan stays met."""
    while meets(fit, plan):
        smaller = next((trial for trial in _smaller(fit, plan) if meets(trial, plan)), None)
        if smaller is None:
            break
        fit = smaller
    return fit


def _smaller(fit: Fit, plan: Plan) -> Iterator[Fit]:
    """Yield fits without the weakest modes, and with two frames merged."""
    order = sorted(range(len(fit.frames)), key=lambda k: float(energy(fit.frames[k].modes[-1])))
    for k in order[:2]:
        if fit.ranks[k] > 1 and energy(fit.frames[k].modes[-1]) < GUESSES[0] * fit.problem.energy:
            frames = [*fit.frames[:k], fit.frames[k].terms(slice(-1)), *fit.frames[k + 1 :]]
            yield converge(polish(fit, frames))
    for k in order if plan.new_frames and len(order) > 1 else []:
        rest = fit.without(k)
        # The other frames can take this one over only if it is faint, or stands still in one of them.
        taken = float(gains_along(fit.problem, rest.paths, rest.residual, fit.ranks[k]).sum(1).max())
        if taken > 0.8 * (rest.loss - fit.loss) or rest.loss < GUESSES[1] * fit.problem.energy:
            yield converge(
                grow(polish(fit, rest.frames), replace(plan, max_size=_size(fit) - 1, new_frames=False))
            )


def _size(fit: Fit) -> int:
    return latent_size(fit.ranks, fit.problem)
