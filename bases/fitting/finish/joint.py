"""Frames that each move in their own way, fitted together to the weighted samples."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish.canvases import grown, swept
from equirom.bases.fitting.finish.exact import FINAL_CAUTION
from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.problem import Carrier, Problem
from equirom.bases.fitting.refine import best_modes, refine
from equirom.bases.fitting.search.growth import LARGE, Plan, noise_ceiling
from equirom.groups.canvas.action import CanvasAction
from equirom.groups.canvas.samples import Uniform
from equirom.groups.low_rank import leading_svd, rough_svd
from equirom.groups.tensors import energy

Placed = tuple[Carrier, Frame]

REHEARSAL = 1 << 18  # Samples on which a large fit is first refined,
SAMPLES_PER_NODE = 12  # unless that leaves fewer than this for each node of a canvas.
BACKDROP_STEPS = 20
GROWTHS = 6
QUICK = 0.15  # A step that gains less than this share of the loss ends a preliminary refinement.


def placed(fit: Fit) -> list[Placed]:
    """Return each frame with its carrier."""
    return list(zip(fit.problem.carriers, fit.frames, strict=True))


def joined(problem: Problem, parts: Sequence[Placed], enough: float = 0.0) -> Fit:
    """Return the fit of these frames on a problem that knows its noise.

    It has the best modes, unless its error is within `enough` already.
    """
    carriers, frames = zip(*parts, strict=True)
    start = Fit(
        replace(problem, carriers=carriers, caution=FINAL_CAUTION), [frame.balanced() for frame in frames]
    )
    if start.error < enough:
        return with_noise(start)
    return with_noise(best_modes(start.problem, start.frames, start.ridge, start.motions))


def with_noise(fit: Fit) -> Fit:
    """Return the fit with the part of its residual that differs between neighbours taken for noise."""
    problem = fit.problem
    steps = fit.residual.diff()
    if problem.roots is None:
        noise = float(energy(steps)) / (2 * steps.numel())
    else:
        known = problem.roots > 0
        pairs = (known[:, 1:] & known[:, :-1]).expand_as(steps)
        noise = float(energy(steps * pairs) / (2 * pairs.sum().clamp_min(1)) * known.double().mean())
    fit.problem = replace(problem, noise=noise)
    return fit


def is_noise(fit: Fit) -> bool:
    """Return whether little but white noise is left."""
    return fit.loss < 1.1 * fit.problem.noise * fit.residual.numel()


def level_frame(record: Record, level: Tensor | None = None) -> Placed:
    """Return the frame that adds a constant to each channel, which starts as `level` or else as 0."""
    carrier, count = record.standing(Uniform), len(record.fields)
    modes = carrier.action.analyse(
        (0 * record.level if level is None else level).expand(record.fields.shape[1:])
    )
    return carrier, Frame(carrier.home.repeat(count, 1), modes.new_ones(count, 1), modes[None], offset=True)


def standing_frame(record: Record, fields: Tensor, rank: int) -> Placed:
    """Return the frame that stands still and holds the leading modes of complete `fields`.

    It is the best one if each weight is a factor of the time times one of the point.
    """
    carrier, matrix = record.standing(), fields.flatten(1)
    rows = columns = record.scales.new_ones(1, 1)
    if record.weights is not None:
        weights = record.weights.expand(-1, *record.fields.shape[1:]).flatten(1)
        rows, columns = (weights.mean(axis, keepdim=True).clamp_min(1e-6).sqrt() for axis in (1, 0))
    left = leading_svd(matrix * rows * columns, rank)[0]
    return carrier, Frame(carrier.home.repeat(len(fields), 1), left / rows, (left * rows).mH @ matrix)


def backdrop(record: Record, fields: Tensor, rank: int) -> Placed:
    """Return the standing frame that most samples agree with, so that it is free of what passes in front."""
    kept, limit = fields, fields.abs().max()
    for _ in range(BACKDROP_STEPS):
        carrier, frame = standing_frame(record, kept, rank)
        rest = fields - frame.field().view_as(fields)
        limit = (0.6 * limit).minimum(rest.abs().max() / 2).maximum(rest.abs().median())
        kept = fields - rest + rest.sgn() * rest.abs().minimum(limit)
    return carrier, frame


def with_offset(frame: Frame, rank: int) -> Frame:
    """Return the frame's mean as its offset, followed by `rank` modes about it."""
    frame = frame.balanced()
    mean, norms = frame.amplitudes.mean(0, keepdim=True), energy(frame.modes, 1).sqrt() + 1e-300
    left, values, right = torch.linalg.svd((frame.amplitudes - mean) * norms, full_matrices=False)
    modes = (values[:rank, None] * right[:rank] / norms) @ frame.modes
    amplitudes = torch.cat([torch.ones_like(left[:, :1]), left[:, :rank]], dim=1)
    return Frame(frame.poses, amplitudes, torch.cat([mean @ frame.modes, modes]), offset=True)


def rehearsed(problem: Problem, parts: Sequence[Placed], enough: float) -> Sequence[Placed]:
    """Return frames on canvases refined on a scattered share of the points, if there are many."""
    actions = [carrier.action for carrier, _ in parts if isinstance(carrier.action, CanvasAction)]
    if problem.data.numel() < 2 * REHEARSAL or len(actions) < len(parts):
        return parts
    count, device = len(actions[0].points), problem.data.device
    share = max(REHEARSAL / problem.data.numel(), SAMPLES_PER_NODE / len(problem.data))
    if share > 0.5:
        return parts
    index = (
        torch.randperm(count, generator=torch.Generator().manual_seed(0))[: round(share * count)]
        .sort()
        .values.to(device)
    )

    def some(samples: Tensor) -> Tensor:
        return samples.reshape(len(samples), -1, count)[..., index].flatten(1)

    small = replace(
        problem, data=some(problem.data), roots=None if problem.roots is None else some(problem.roots)
    )
    pairs = list(zip(parts, actions, strict=True))
    fit = joined(
        small,
        [(replace(carrier, action=action.at_points(index)), frame) for (carrier, frame), action in pairs],
    )
    fit.problem = replace(fit.problem, noise=0.0)  # These points are no neighbours.
    return list(
        zip((carrier for carrier, _ in parts), refine(fit, 8, QUICK, enough=0.7 * enough).frames, strict=True)
    )


def settled(problem: Problem, parts: Sequence[Placed], enough: float) -> Fit:
    """Refine a fit roughly, on canvases that grow for as long as the residual reaches beyond them."""
    fit = joined(
        problem, rehearsed(problem, [swept(*part, problem.weights) for part in parts], enough), enough
    )
    for _ in range(GROWTHS):
        fit = with_noise(refine(fit, 6, QUICK, enough=enough))
        larger = [None if fit.error < enough else grown(fit, k) for k in range(len(fit.frames))]
        if not any(larger):
            break
        fit = joined(fit.problem, [new or old for new, old in zip(larger, placed(fit), strict=True)])
    return fit


def tidied(fit: Fit, enough: float) -> Fit:
    """Return the fit with the unseen parts of its canvases swept, unless that costs accuracy."""
    problem = fit.problem
    if not any(isinstance(carrier.action, CanvasAction) for carrier in problem.carriers):
        return fit
    trial = joined(problem, [swept(*part, problem.weights) for part in placed(fit)], enough)
    return trial if trial.error < max(1.02 * fit.error, min(3 * fit.error, fit.error + 100 * enough)) else fit


def model(fit: Fit, skipped: Sequence[int] = ()) -> Tensor:
    """Return the unweighted samples `(time, channel, *space)` of all frames but some."""
    total = torch.zeros_like(fit.residual)
    for k, (motion, frame) in enumerate(zip(fit.motions, fit.frames, strict=True)):
        total += 0 if k in skipped else motion.apply(frame.field())
    return fit.problem.action.render(total)


def widest(fit: Fit, plan: Plan, enough: float) -> Fit:
    """Add the mode that gains most, until the tolerance, the noise or the largest size is reached."""
    while fit.error > plan.tolerance:
        frames = [k for k, frame in enumerate(fit.frames) if frame.rank > frame.offset]
        modes = sum(frame.rank - frame.offset for frame in fit.frames)
        if modes + sum(frame.poses.shape[1] for frame in fit.frames) >= plan.max_size or sum(
            fit.ranks
        ) >= min(fit.residual.shape):
            break
        gain, k, frame = max((_extra_mode(fit, k) for k in frames), key=lambda option: option[0])
        if gain <= noise_ceiling(fit):
            break
        wider = best_modes(
            fit.problem, [*fit.frames[:k], frame, *fit.frames[k + 1 :]], fit.ridge, fit.motions
        )
        wider = with_noise(refine(wider, 2 if modes < LARGE else int(modes % 4 == 0), QUICK, enough=enough))
        if wider.loss > 0.98 * fit.loss:
            break
        fit = wider
    return fit


def _extra_mode(fit: Fit, k: int) -> tuple[float, int, Frame]:
    """Return what one more mode of frame `k` takes from the loss, and the frame with it."""
    problem, motion, frame = fit.problem, fit.motions[k], fit.frames[k]
    seen = motion.adjoint(problem.weighed(fit.residual))
    amplitudes = rough_svd(seen, 1)[0]
    mode = amplitudes.mH @ seen
    length = float(energy(mode) / (energy(problem.weighed(motion.apply(amplitudes @ mode))) + 1e-300))
    parts = torch.cat([frame.amplitudes, amplitudes], 1), torch.cat([frame.modes, length * mode])
    return length * float(energy(mode)), k, Frame(frame.poses, *parts, frame.offset)
