"""Amplitudes and poses of each snapshot for fixed modes: local steps, and jumps out of local minima."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.problem import EXACT, Problem
from equirom.bases.fitting.search.peaks import find_peaks
from equirom.bases.fitting.tangents import Tangents, damping_scale
from equirom.groups.lie.base import LieGroup
from equirom.groups.tensors import chunks, energy

NUDGES = 10
CLEARLY_BETTER = 0.8  # A jump must cut a snapshot's loss to this fraction, or the path stays whole.


def best_amplitudes(problem: Problem, frames: Sequence[Frame], ridge: float = 0.0) -> list[Frame]:
    """Return the frames with the best amplitudes for their modes and poses."""
    tangents = Tangents(fit := Fit(replace(problem, moving=False), frames))
    gram = tangents.gram(ridge)
    step = torch.linalg.solve(gram + 1e-13 * damping_scale(gram), tangents.adjoint(fit.pull(ridge)))
    return tangents.advance(step)


def settle(problem: Problem, frames: Sequence[Frame], iterations: int) -> tuple[list[Frame], Tensor]:
    """Take damped Gauss-Newton steps for each snapshot alone. Return the frames and each snapshot's loss."""
    fit = Fit(problem, best_amplitudes(problem, frames, 1e-6))
    losses, sizes = energy(fit.residual, 1), energy(problem.data, 1).clamp_min(1e-300)
    damping = torch.full_like(losses, 0.1)
    for _ in range(iterations):
        tangents = Tangents(fit)
        gram, gradient = tangents.gram(0.0), tangents.adjoint(fit.pull(0.0))
        weight = (damping * (losses / sizes).clamp_max(1) + 1e-13)[:, None, None]
        step = torch.linalg.solve(gram + weight * damping_scale(gram), gradient)
        if ((step * gradient).sum(1) <= 1e-4 * losses + EXACT**2 * sizes).all():
            break
        trial = Fit(problem, tangents.advance(step))
        better = energy(trial.residual, 1) < losses
        fit = trial if better.all() else Fit(problem, choose(better, trial.frames, fit.frames))
        losses, damping = energy(fit.residual, 1), torch.where(better, damping / 4, damping * 10)
    return fit.frames, losses


def choose(condition: Tensor, these: Sequence[Frame], those: Sequence[Frame]) -> list[Frame]:
    """Return the rows of `these` where `condition` holds, and of `those` elsewhere."""
    rows = condition[:, None]
    return [
        Frame(a.poses.where(rows, b.poses), a.amplitudes.where(rows, b.amplitudes), b.modes, b.offset)
        for a, b in zip(these, those, strict=True)
    ]


def templates(frame: Frame) -> Tensor:
    """Return a balanced frame's modes, scaled so that all but the faint ones count alike."""
    strengths = energy(frame.modes, 1) * energy(frame.amplitudes, 0)
    weights = strengths / (strengths + 0.03 * strengths.max() + 1e-300) / (energy(frame.modes, 1) + 1e-300)
    return frame.modes * weights.sqrt()[:, None]


def relocate(
    fit: Fit, rows: Tensor, losses: Tensor, patterns: Sequence[Tensor], seed: int = 0
) -> list[Frame] | None:
    """Search the whole group for better poses at `rows`. Return None if there are none.

    `losses` holds the loss of every snapshot, and `patterns` the templates of every frame.
    Any `seed` but 0 also starts afresh, with the frames placed in random orders.
    """
    problem, frames, improved = fit.problem, fit.frames, False
    trust = 1 / (1 + (losses / (3 * losses.quantile(0.25) + 1e-300)).square())
    bridged = problem.smooth(fit.paths, 2.0, trust + 1e-4)
    for part in chunks(len(rows), (2 * len(frames) ** 2 + NUDGES) * problem.data.shape[1]):
        index = rows[part]
        local = Fit(problem.rows(index), [frame.rows(index) for frame in frames])
        proposals = torch.stack([bridged[index], *_proposals(local, patterns, seed)])
        repeated = index.repeat(len(proposals))
        starts = [
            replace(f.rows(repeated), poses=proposals[:, :, k].flatten(0, 1)) for k, f in enumerate(frames)
        ]
        starts, found = settle(problem.rows(repeated), starts, 4)
        # The bridge comes first, and wins ties: it keeps the path whole.
        found = found.view(len(proposals), -1)
        found[0] *= CLEARLY_BETTER
        winners = found.argmin(0) * len(index) + torch.arange(len(index), device=index.device)
        best, found = settle(local.problem, [frame.rows(winners) for frame in starts], 6)
        better = found < CLEARLY_BETTER * losses[index]
        improved |= bool(better.any())
        frames = [
            Frame(
                old.poses.index_copy(0, index[better], new.poses[better]),
                old.amplitudes.index_copy(0, index[better], new.amplitudes[better]),
                old.modes,
            )
            for old, new in zip(frames, best, strict=True)
        ]
    return frames if improved else None


def _proposals(fit: Fit, patterns: Sequence[Tensor], seed: int) -> Iterator[Tensor]:
    """Yield poses `(time, frame, p)` nudged, or with a frame or two moved to match what is left."""
    problem, count = fit.problem, len(fit.frames)
    poses = fit.paths
    parts = [fit.contribution(k) for k in range(count)]

    def placed(current: Tensor, k: int, fields: Tensor, choices: int) -> Iterator[Tensor]:
        for peak in find_peaks(problem, fields, patterns[k], choices).poses.unbind(1):
            moved = current.clone()
            moved[:, k] = problem.group.compose(poses[:, k], problem.toward(poses[:, k], peak))
            yield moved

    # Overlapping structures have minima that lie closer together than the peaks of a correlation.
    tries = NUDGES + 4 * NUDGES // len(poses)  # A few snapshots can afford more.
    generator = torch.Generator().manual_seed(seed)
    nudges = torch.randn(tries, len(poses), count, len(problem.widths), generator=generator)
    yield from problem.step(poses, nudges.to(poses))
    for _ in range(NUDGES if seed and count > 2 else 0):
        moved, rest, done = poses, problem.data, list[Frame]()
        for k in torch.randperm(count, generator=generator).tolist():
            *_, moved = placed(
                moved, k, rest, 1 + int(torch.randint(3, (), generator=generator)) // (1 + len(done))
            )
            done = best_amplitudes(problem, [*done, replace(fit.frames[k], poses=moved[:, k])], 1e-2)
            rest = Fit(problem, done).residual
        yield moved
    for k in range(count):
        yield from placed(poses, k, fit.residual + parts[k], 3)
    for k, other in itertools.permutations(range(count), 2):
        fields = fit.residual + parts[k] + parts[other]
        for moved in placed(poses, k, fields, 2):
            alone = replace(problem, data=fields)
            rest = Fit(alone, best_amplitudes(alone, [replace(fit.frames[k], poses=moved[:, k])])).residual
            yield from placed(moved, other, rest, 1)


def resampled(group: LieGroup, frames: Sequence[Frame], known: Tensor, times: Tensor) -> list[Frame]:
    """Return frames that are given at the `known` times at other `times`, moving on at constant speed."""
    rows = (torch.searchsorted(known, times, right=True) - 1).clamp_min(0)
    if len(known) == 1:
        return [frame.rows(rows) for frame in frames]
    before = rows.clamp_max(len(known) - 2)
    share = ((times - known[rows]) / known.diff()[before])[:, None].to(frames[0].poses)
    steps = (group.log(group.between(frame.poses[before], frame.poses[before + 1])) for frame in frames)
    return [
        replace(frame.rows(rows), poses=group.step(frame.poses[rows], share * step))
        for frame, step in zip(frames, steps, strict=True)
    ]


def filled(problem: Problem, frames: Sequence[Frame], rows: Tensor) -> Fit:
    """Extend frames that are known at increasing `rows` of a problem to all its times."""
    times = problem.timeline.times
    frames = resampled(problem.group, frames, times[rows], times)
    inside = (times >= times[rows[0]]) & (times <= times[rows[-1]])
    if not inside.all():  # Smoothing carries the acceleration on too.
        paths = problem.smooth(torch.stack([frame.poses for frame in frames], dim=1), 2.0, inside, passes=1)
        frames = [replace(frame, poses=path) for frame, path in zip(frames, paths.unbind(1), strict=True)]
    return Fit(problem, [frame.balanced() for frame in best_amplitudes(problem, frames, 1e-3)])
