"""Amplitudes and poses of snapshots, for frames whose modes are known."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish.gauge import coasted
from equirom.bases.fitting.finish.joint import model, with_noise
from equirom.bases.fitting.finish.reweighting import reweighted
from equirom.bases.fitting.fit import Fit, pieces
from equirom.bases.fitting.frame import Frame, all_modes, with_modes
from equirom.bases.fitting.placement import choose, resampled, settle
from equirom.bases.fitting.problem import Carrier, Problem
from equirom.bases.fitting.refine import ease
from equirom.bases.fitting.search.locating import acceptable_losses, locate
from equirom.bases.fitting.search.scenes import coefficients, scene_of
from equirom.bases.fitting.search.scouting import ORDERS, completed
from equirom.bases.fitting.search.sketching import SEARCH_TOLERANCE, narrowed, search_sketch
from equirom.bases.fitting.search.tracking import unwrap
from equirom.groups.base import Group
from equirom.groups.canvas.action import CanvasAction
from equirom.groups.canvas.samples import Rendered
from equirom.groups.fields.components import SCALARS
from equirom.groups.tensors import energy

STEPS = 12
ABSENT = 1e-7


class Trained(NamedTuple):
    """Frames as they fitted the training data at these `times`, to this relative `error`."""

    groups: Sequence[Group]
    carriers: Sequence[Carrier]
    frames: Sequence[Frame]
    times: Tensor
    error: float


def encode(record: Record, times: Tensor, trained: Trained, outliers: Tensor | None) -> list[Frame]:
    """Return frames that describe a record of one trajectory at these `times`."""
    groups, carriers, frames, known, error = trained
    hint = [resampled(c.group, [frame], known, times)[0] for c, frame in zip(carriers, frames, strict=True)]
    action = carriers[0].action
    alike = all(carrier.action is action for carrier in carriers) and not frames[0].offset
    if isinstance(action, Rendered) and alike and record.hiding(outliers).weights is None:
        found = _in_coefficients(
            coefficients(groups[0], action.inner, record), groups[0], frames, hint, error
        )
    else:
        found = _in_samples(record, times, trained, outliers, hint)
    # Nothing says where a frame is that none of the snapshots shows, so training decides.
    sizes = [float(energy(f.amplitudes * energy(f.modes, 1).sqrt())) for f in found]
    least = (min(error, 1e-3) + ABSENT) ** 2 * sum(sizes)
    return [
        replace(frame, poses=group.nearest(guess.poses)) if size < least else frame
        for frame, guess, group, size in zip(found, hint, groups, sizes, strict=True)
    ]


def _in_samples(
    record: Record, times: Tensor, trained: Trained, outliers: Tensor | None, hint: Sequence[Frame]
) -> list[Frame]:
    """Place frames on weighted samples: from the hint, and then wherever a search of each group does better."""
    groups, carriers, _, _, error = trained
    clean = record.hiding(outliers)
    problem = clean.problem(carriers)
    found, losses = _settled(problem, hint, STEPS)
    teams = dict[Any, list[int]]()
    for k in (k for k, group in enumerate(groups) if group.continuous.dim):
        teams.setdefault(groups[k].signature, []).append(k)
    first, orders = found, list(itertools.islice(itertools.permutations(teams.values()), ORDERS))
    for order in orders:
        # The group that looks first may take another's structure, so each has its turn at being first.
        if (losses <= acceptable_losses(problem, error)).all():
            break
        trial = first
        for members in (*order, *order[:-1]):
            trial, reached = _settled(
                problem, _searched(clean, Fit(problem, trial), members, trained, times), STEPS
            )
        better = reached < 0.8 * losses
        if (
            better.double().mean() > 0.5
        ):  # A search that wins on most snapshots has the paths of the others too.
            better = reached < 1.25 * losses + 1e-12 * losses.mean()
        found, losses = choose(better, trial, found), reached.where(better, losses)
    if outliers is not None:
        fit = reweighted(
            Fit(problem, found), record, outliers, lambda own, start: Fit(own, _settled(own, start, 3)[0])
        )[0]
        problem, found = fit.problem, fit.frames
    found = [
        replace(f, poses=unwrap(c, f.poses)) if len(c.widths) else f
        for c, f in zip(carriers, found, strict=True)
    ]
    fit = with_noise(Fit(problem, found))
    found = coasted(Fit(fit.problem, ease(fit)), record.lengths).frames
    if all(group is group.continuous for group in groups):
        return found
    found = [
        replace(frame, poses=group.nearest(frame.poses)) for group, frame in zip(groups, found, strict=True)
    ]
    return _settled(replace(problem, moving=False), found, 1)[0]


def _settled(problem: Problem, frames: Sequence[Frame], steps: int) -> tuple[list[Frame], Tensor]:
    """Settle a few snapshots at a time."""
    done, losses = zip(
        *(settle(piece.problem, piece.frames, steps) for piece in pieces(problem, frames)), strict=True
    )
    joined = [
        replace(
            parts[0],
            poses=torch.cat([f.poses for f in parts]),
            amplitudes=torch.cat([f.amplitudes for f in parts]),
        )
        for parts in zip(*done, strict=True)
    ]
    return joined, torch.cat(losses)


def _searched(record: Record, fit: Fit, members: list[int], trained: Trained, times: Tensor) -> list[Frame]:
    """Return the fit's frames with those of one group placed afresh, in what the others leave."""
    group, action = trained.groups[members[0]], trained.carriers[members[0]].action
    components = action.components if isinstance(action, CanvasAction) else SCALARS
    fields, doubt = completed(record)
    scene = scene_of(group, record, fields - model(fit, members), components, SEARCH_TOLERANCE)
    small, anchors = zip(
        *(scene.reduced(trained.carriers[k], trained.frames[k]) for k in members), strict=True
    )
    problem, lie = scene.problem, group.continuous
    problem = replace(problem, widths=problem.action.widths(all_modes([frame.balanced() for frame in small])))
    hint = resampled(lie, small, trained.times, times)
    placed = locate(problem, small, trained.error + problem.floor + doubt, hint)
    frames = list(fit.frames)
    for k, frame, anchor in zip(members, placed, anchors, strict=True):
        frames[k] = replace(frames[k], poses=lie.compose(frame.poses, lie.inverse(anchor)))
    return frames


def _in_coefficients(
    problem: Problem, group: Group, trained: Sequence[Frame], hint: Sequence[Frame], error: float
) -> list[Frame]:
    """Place frames on complete snapshots, without leaving the coefficients of their group's own action."""
    modes = all_modes(trained)
    sizes = torch.cat([energy(frame.amplitudes, 0) for frame in trained]).sqrt()
    sketch = search_sketch(problem, modes * sizes[:, None], 1e-4)
    small = sketch.restrict(modes)
    coarse = replace(narrowed(problem, sketch), widths=sketch.action.widths(small))
    frames = with_modes(locate(coarse, with_modes(trained, small), error, with_modes(hint, small)), modes)
    # Whole steps must be counted before the amplitudes are final.
    frames = [replace(frame, poses=group.nearest(frame.poses)) for frame in frames]
    return _settled(replace(problem, widths=coarse.widths, moving=group is problem.group), frames, 4)[0]
