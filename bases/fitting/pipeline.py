"""From a record to frames: find them on a sketch, fit them to the samples, and fix their gauge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from equirom.bases.fitting.background import localised
from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish import joint
from equirom.bases.fitting.finish.canvases import from_samples
from equirom.bases.fitting.finish.exact import finished, fit_coefficients
from equirom.bases.fitting.finish.gauge import anchored, coasted
from equirom.bases.fitting.finish.joint import Placed, joined, placed
from equirom.bases.fitting.finish.reweighting import reweighted
from equirom.bases.fitting.problem import EXACT, Carrier, Fit, Frame, Problem, all_modes, in_order, with_modes
from equirom.bases.fitting.refine import ease, refine
from equirom.bases.fitting.search.growth import Plan
from equirom.bases.fitting.search.scenes import coefficients, own_action
from equirom.bases.fitting.search.scouting import Scouts, Team
from equirom.bases.progress import Progress
from equirom.groups.base import Group
from equirom.groups.canvas.action import CanvasAction
from equirom.groups.canvas.samples import Rendered
from equirom.groups.fields.components import Components
from equirom.groups.low_rank import leading_svd
from equirom.groups.tensors import energy

STAGES = 2
LEVELLED = 1e-9  # Below this error, fitting the level could not add anything.
OFFSET_FLOOR = 4e-3  # Tying a mode to amplitude 1 reshapes a frame, so its search need not be exact.
JUDGED = 1e-3  # Above this error, a fit that has improved judges the outliers again.
RESOLVED = 1e-6, 5e-5  # A spline is not worth refining below this error, for small and large records.


@dataclass(frozen=True)
class Request:
    """What to fit.

    Attributes
    ----------
    groups, paths
        One group for all frames or one per frame, and the known poses `(time, p)` of each frame, if any.
    moving
        Whether poses may change.
    components
        The ways in which the channels might mix, likeliest first.
    iterations
        The most steps of the last refinement.
    anchor
        Whether known poses are moved to start at the identity, as those that are found are.
    """

    groups: Sequence[Group]
    plan: Plan
    paths: Sequence[Tensor] | None
    moving: bool
    components: Sequence[Components]
    offset: bool
    iterations: int
    anchor: bool = False

    def group(self, k: int) -> Group:
        """Return the group of frame `k`."""
        return self.groups[k % len(self.groups)]

    def teams(self) -> list[Team]:
        """Return the frames by group, smallest group first. A search treats an offset as one more mode."""
        ranks = self.plan.ranks and [rank + self.offset for rank in self.plan.ranks]
        teams, count = [], len(ranks or self.paths or [])
        for group in sorted(dict.fromkeys(self.groups), key=lambda group: group.continuous.dim):
            ks = tuple(k for k in range(count) if self.group(k) is group)
            paths = torch.stack([self.paths[k] for k in ks], 1) if self.paths else None
            teams.append(
                Team(
                    group,
                    replace(self.plan, ranks=ranks and [ranks[k] for k in ks]),
                    ks,
                    paths,
                    OFFSET_FLOOR * self.offset,
                )
            )
        return teams


class Result(NamedTuple):
    """Frames in the record's units, the change of its level, the relative error, and the outliers found."""

    frames: list[Placed]
    level: Tensor
    error: float
    converged: bool
    outliers: Tensor | None


def fit_record(record: Record, request: Request, outliers: Tensor | None, progress: Progress) -> Result:
    """Fit frames to a record. `outliers` is a first guess at its samples that are wrong."""
    clean = record if outliers is None else record.hiding(outliers)
    group, plan, level = request.groups[0], request.plan, bool(record.level.any()) and not request.offset
    teams = request.teams()
    action = own_action(group, record, request.components[0]) if len(teams) == 1 else None
    enough = (
        10 * EXACT
        if action is not None or not any(g.continuous.dim for g in request.groups)
        else RESOLVED[record.is_large]
    )

    def refit(problem: Problem, frames: list[Frame]) -> Fit:
        start = joined(problem, list(zip(problem.carriers, frames, strict=True)))
        return joint.with_noise(refine(start, 2, joint.QUICK, enough=enough))

    if action is not None and clean.weights is None and not request.offset:
        problem = replace(coefficients(group, action, record), moving=request.moving, report=progress.report)
        frames, error, converged = fit_coefficients(
            problem, group, record.lengths, plan, teams[0].paths, request.iterations, progress
        )
        frames, rendered = (
            frames if request.paths else in_order(frames, plan.ranks),
            Rendered(action, record.fields.shape[1:]),
        )
        carrier = Carrier(problem.group, rendered, problem.widths, request.moving)
        if not level or error < LEVELLED:
            return Result([(carrier, frame) for frame in frames], 0 * record.level, error, converged, None)
        carrier = replace(carrier, widths=action.widths(all_modes(frames)))
        problem = replace(record.problem([], request.moving), report=progress.report)
        fit = joined(problem, [*((carrier, frame) for frame in frames), joint.level_frame(record)])
    else:
        progress.stage("finding frames")
        problem = replace(clean.problem([], request.moving), report=progress.report)
        scouts = Scouts(clean, problem, teams, request.components, level, enough)
        fit = scouts.fit()
        if outliers is not None:
            fit, outliers = reweighted(fit, record, outliers, refit)
            clean, judged = record.hiding(outliers), fit.error
        fit = scouts.again(fit, clean)
        progress.stage("refining")
    if request.offset:
        ranks = plan.ranks or [max(1, rank - 1) for rank in fit.ranks]
        fit = joined(
            fit.problem, [(c, joint.with_offset(f, r)) for (c, f), r in zip(placed(fit), ranks, strict=True)]
        )
    fit = (
        finished(fit, request.iterations, enough)
        if plan.ranks
        else joint.widest(fit, plan, request.iterations, enough)
    )
    converged = fit.converged
    if outliers is not None and JUDGED < fit.error < 0.7 * judged:
        fit, outliers = reweighted(fit, record, outliers, refit)
        clean = record.hiding(outliers)
    fit = _gauged(joint.with_noise(fit), request, record.lengths, len(fit.frames) - level)
    if request.paths is None and any(g.continuous.dim for g in request.groups):
        fit = _no_worse_than_pod(fit, clean, level)
    parts, change = placed(fit), 0 * record.level
    if level:
        carrier, frame = parts.pop()
        change = carrier.action.synthesise(frame.field()[0]).flatten(1)[:, 0].view_as(record.level)
    return Result(parts, change, fit.error, converged, outliers)


def _gauged(fit: Fit, request: Request, lengths: Sequence[int], count: int) -> Fit:
    """Return the fit with the smoothest of what the data leave open, and poses that start at the identity."""
    parts = placed(coasted(Fit(fit.problem, ease(fit)), lengths))
    for k, (carrier, frame) in enumerate(parts[:count]):
        group = request.group(k)
        if (request.paths is None or request.anchor) and group.continuous.dim:
            carrier, frame = anchored(carrier, frame, group, lengths)
        elif request.paths is not None:
            frame = replace(frame, poses=group.nearest(frame.poses) if request.moving else request.paths[k])
        parts[k] = replace(carrier, moving=carrier.moving and group is carrier.group), frame
    fit = joined(replace(fit.problem, moving=False), parts)
    if request.moving and any(group is not group.continuous for group in request.groups):
        fit = coasted(finished(fit, 5), lengths)
    for action, ks, _ in fit.mode_grams:
        if isinstance(action, Rendered) and len(ks) > 1:
            frames = [fit.frames[k] for k in ks]
            gram = action.mode_gram([fit.motions[k] for k in ks], [frame.amplitudes for frame in frames])
            shared = iter(with_modes(frames, localised(action.inner, gram, all_modes(frames), fit.error)))
            fit = Fit(
                fit.problem, [next(shared) if k in ks else f for k, f in enumerate(fit.frames)], fit.motions
            )
    return fit


def _no_worse_than_pod(fit: Fit, record: Record, level: bool) -> Fit:
    """Return standing frames with POD's modes, if they do better than the fit."""
    parts = placed(fit)[: len(fit.frames) - level]
    ranks, shift = [frame.rank for _, frame in parts], record.level / record.scales * level
    if any(frame.offset for _, frame in parts):
        return fit
    fields = record.values() + shift
    if (known := record.known()) is not None:
        fields = fields.where(known, joint.model(fit) + shift)
    sample = fields.flatten(1)[:: max(1, len(fields) // (3 * sum(ranks) + 8))]
    # POD errs on all snapshots at least as much as on some of them, which usually settles the matter.
    if energy(sample) - energy(leading_svd(sample, sum(ranks))[1]) > 2 * fit.loss + 1e-14 * energy(sample):
        return fit
    rest = [joint.level_frame(record, -shift)] if level else []
    still = joined(fit.problem, [joint.standing_frame(record, fields, sum(ranks)), *rest])
    still = still if record.weights is None and not level else finished(still, 10)
    if still.loss >= fit.loss:
        return fit
    standing: list[Placed] = []
    for (carrier, _), frame in zip(parts, still.frames[0].split(ranks), strict=True):
        action, shapes = carrier.action, still.problem.action.synthesise(frame.modes)
        if isinstance(action, CanvasAction):
            action, modes = from_samples(action.directions, shapes, action.components)
        else:
            modes = action.analyse(shapes)
        standing.append(
            (
                replace(carrier, action=action),
                Frame(carrier.home.repeat(len(fields), 1), frame.amplitudes, modes),
            )
        )
    return min(fit, joined(fit.problem, [*standing, *placed(still)[1:]]), key=lambda option: option.loss)
