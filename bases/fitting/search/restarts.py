"""The global search for frames: growth, repairs, and restarts on differently whitened data."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch

from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import all_modes, with_modes
from equirom.bases.fitting.problem import EXACT, Problem
from equirom.bases.fitting.refine import best_modes, refine
from equirom.bases.fitting.search import moves
from equirom.bases.fitting.search.growth import LARGE, Plan, frame_along, grow
from equirom.bases.fitting.search.marching import from_clearest
from equirom.groups.tensors import energy

Move = Callable[[Fit], Iterator[Fit]]

SOLVED = 1e-4  # Below this error no other local minimum is worth looking for.
EVEN = 1.5  # No snapshot of a solved fit errs by more than this many times the floor.
NEAR = 1.5
PROGRESS = 0.1  # A repair must lower the cost by this much.
ROUGHNESS_PRICE = 0.02
AGREEMENT = 0.3  # Restarts agree if their costs differ by this, over the square of the number of frames.
STILL = 1e-9  # In widths.
ROUNDS = 4
FLOORS = (0.1, None, 1e-3, 1e-2, 1e-4, 0.03)  # The whitening of each restart.
REPAIRS: Sequence[Move] = (
    moves.relocated,
    moves.reseeded,
    moves.reranked,
    moves.straightened,
    moves.marched,
    moves.swapped,
    moves.retracked,
    moves.freed,
)


# Where modes do not decouple, each move costs ten times as much, and only the likeliest repay that.
FEW_REPAIRS: Sequence[Move] = (moves.relocated, moves.marched, moves.retracked, moves.freed)
CHEAP = 100_000  # Up to this many samples times modes times directions, all of them are cheap enough.


def solved(fit: Fit) -> bool:
    """Return whether the residual is negligible, or is nothing but the data's white noise."""
    problem, residual, noise = fit.problem, fit.residual, fit.problem.noise
    # What simplifying the data has cost is spread evenly. A misplaced frame shows in a few snapshots.
    if fit.error < problem.floor and energy(residual, 1).max() < (EVEN * problem.floor) ** 2 * energy(
        problem.data, 1
    ).quantile(0.8):
        return True
    if problem.gains is not None:
        residual, noise = residual / problem.gains, noise / float(problem.gains.square().mean())
    level = float(residual.abs().square().mean())
    return fit.error < SOLVED or (level < 1.02 * noise and level < 1.15 * problem.action.noise(residual))


def nearly(fit: Fit) -> bool:
    """Return whether the error is close to what simplifying the data has cost."""
    return fit.error < NEAR * fit.problem.floor


def cost(fit: Fit) -> float:
    """Return the measure by which fits compete: the log of the loss, plus a price on rough paths."""
    roughness = float(fit.problem.roughness(fit.paths).log1p().sum()) if fit.problem.moving else 0.0
    return math.log(fit.loss + 1e-300) + ROUGHNESS_PRICE * roughness


def converge(fit: Fit) -> Fit:
    """Refine a fit to its local minimum, as far as comparing it needs."""
    return refine(
        fit, 30, 0.02 if sum(fit.ranks) <= LARGE else 0.1, enough=max(SOLVED / 100, fit.problem.floor / 3)
    )


def transfer(fit: Fit, problem: Problem) -> Fit:
    """Return the fit of another view of the same snapshots, with the same amplitudes and poses."""
    blank = problem.data.new_zeros(len(all_modes(fit.frames)), problem.action.size)
    return best_modes(problem, with_modes(fit.frames, blank), 1e-3 * fit.ridge)


def repair(fit: Fit, repairs: Sequence[Move] = REPAIRS, rounds: int = ROUNDS) -> Fit:
    """Try each repair in turn, until the fit is solved or none of them helps."""
    fit, failures = converge(fit), 0
    problem = fit.problem
    if not problem.action.decouples:
        work = fit.residual.numel() * sum(fit.ranks) * len(problem.widths)
        allowed = REPAIRS if work < CHEAP else FEW_REPAIRS if sum(fit.ranks) <= LARGE // 2 else ()
        repairs = [move for move in allowed if move in repairs]
    for move in itertools.islice(itertools.cycle(repairs), min(rounds, problem.effort) * len(repairs)):
        if failures == len(repairs) or solved(fit):
            break
        failures += 1
        # Near the floor, only a few misplaced snapshots could still be told from it.
        for trial in move(fit) if move is moves.relocated or not nearly(fit) else ():
            if cost(trial) < cost(fit) + 0.5 and cost(trial := converge(trial)) < cost(fit) - PROGRESS:
                fit, failures = trial, 0
                break
    return fit


def search(problem: Problem, ranks: Sequence[int]) -> Fit:
    """Return the best fit found with frames of these ranks, in any order."""
    found: list[Fit] = []
    for start in from_clearest(problem, ranks):
        found.append(repair(start, [moves.relocated]))
        if solved(found[-1]):
            break
    if found and nearly(best := min(found, key=cost)):
        return best
    for attempt, floor in enumerate(FLOORS[: 1 + problem.effort]):
        view = problem if floor is None else problem.whitened(floor)
        fit = converge(grow(Fit(view, []), Plan(ranks), attempt=attempt))
        if view is problem:
            # Where nothing travels, POD is the better start.
            still = _standing(problem, ranks)
            fit = min(fit, converge(still), key=cost) if still.error < 2 * fit.error else fit
        if found and problem.action.decouples and not solved(fit):
            # A fit that is stuck in one view often comes loose in another.
            best = min(found, key=cost)
            carried = converge(transfer(best, view))
            if cost(converge(transfer(carried, problem))) < cost(best) - PROGRESS:
                fit = min(fit, carried, key=cost)
        fit = repair(fit)
        found.append(fit if view is problem else converge(transfer(fit, problem)))
        costs = sorted(map(cost, found))
        if solved(found[-1]) or nearly(found[-1]):
            return found[-1]
        if len(costs) > 1 and costs[1] - costs[0] < AGREEMENT / len(ranks) ** 2:
            break
    return min(found, key=cost)


def untangle(fit: Fit) -> Fit:
    """Let equal structures pass through each other where the fit, no better for it, has them bounce."""
    for _ in range(ROUNDS * len(fit.frames)):
        trials = map(converge, moves.swapped(fit, most_bending=0.5))
        better = next((trial for trial in trials if solved(trial) or trial.loss < 1.05 * fit.loss), None)
        if better is None:
            break
        fit = better
    return fit


def stilled(fit: Fit) -> Fit:
    """Stop each motion that the data do not ask for: along a plane front, or of a background."""
    problem, held = fit.problem, replace(fit.problem, moving=False)
    for k, axis in itertools.product(range(len(fit.frames)), range(len(problem.widths))):
        frame, fields = fit.frames[k], fit.residual + fit.contribution(k)
        developed = problem.develop(frame.poses)
        if developed[:, axis].abs().max() < STILL:
            continue
        back = -developed * (torch.arange(developed.shape[1], device=developed.device) == axis)
        still = frame_along(problem, problem.step(frame.poses, back), fields, frame.rank)
        seeds = [still] if energy(still.modes) > 0.9 * energy(fields) else []
        if frame.rank == 1:  # A pure wave can hide part of another frame in its own amplitude and pose.
            seeds.append(replace(still, amplitudes=torch.ones_like(still.amplitudes)))
        trials = [
            best_modes(held, [*fit.frames[:k], seed, *fit.frames[k + 1 :]], fit.ridge) for seed in seeds
        ]
        trial = min(trials, key=lambda option: option.loss, default=None)
        if trial is None or trial.error > 1.5 * fit.error + 0.01:
            continue
        # A pose that is free to fit noise takes one value's worth of it from each snapshot.
        noise = min(problem.noise, fit.loss / fields.numel()) * len(fields)
        allowed = 1.01 * fit.loss + 2 * noise + (1e4 * EXACT) ** 2 * problem.energy
        if (trial := refine(trial, 5, 0.3, enough=1e3 * EXACT)).loss <= allowed:
            fit = Fit(problem, trial.frames, trial.motions)
    return fit


def _standing(problem: Problem, ranks: Sequence[int]) -> Fit:
    return Fit(problem, frame_along(problem, problem.standing(), problem.data, sum(ranks)).split(ranks))
