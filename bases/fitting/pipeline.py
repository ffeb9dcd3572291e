"""From a record to frames: find them on a sketch, fit them to the samples, and fix their gauge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from equirom.bases.fitting.background import localised
from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish import joint
from equirom.bases.fitting.finish.canvases import centroid
from equirom.bases.fitting.finish.exact import finished, fit_coefficients
from equirom.bases.fitting.finish.gauge import anchored, coasted
from equirom.bases.fitting.finish.joint import Placed, joined, placed
from equirom.bases.fitting.finish.reweighting import reweighted
from equirom.bases.fitting.finish.standing import no_worse_than_pod
from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame, all_modes, in_order, with_modes
from equirom.bases.fitting.problem import EXACT, Carrier, Problem
from equirom.bases.fitting.refine import ease, refine
from equirom.bases.fitting.search.growth import Plan
from equirom.bases.fitting.search.scenes import coefficients, own_action
from equirom.bases.fitting.search.scouting import Scouts, Team
from equirom.bases.progress import Progress
from equirom.groups.base import Group
from equirom.groups.canvas.action import CanvasAction
from equirom.groups.canvas.samples import Rendered
from equirom.groups.fields.action import FieldAction
from equirom.groups.fields.components import Components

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
    hasty
        Whether a search of complete, periodic snapshots leaves out its repairs and restarts.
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
    hasty: bool = False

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
    """Groups, frames in the record's units, the change of its level, the relative error, and the outliers found."""

    groups: list[Group]
    frames: list[Placed]
    level: Tensor
    error: float
    converged: bool
    outliers: Tensor | None
    only_noise: bool = False  # Whether the residual is known to be white noise.


def fit_record(record: Record, request: Request, outliers: Tensor | None, progress: Progress) -> Result:
    """Fit frames to a record. `outliers` is a first guess at its samples that are wrong."""
    if request.paths is None and any(group.enclosing for group in request.groups):
        request = _adjusted(record, request, outliers, progress)
    teams, level = request.teams(), bool(record.level.any()) and not request.offset
    action = own_action(teams[0].group, record, request.components[0]) if len(teams) == 1 else None
    enough = RESOLVED[record.is_large] if action is None else 10 * EXACT
    clean, judged = record.hiding(outliers), 0.0
    if action is not None and clean.weights is None and not request.offset:
        result = _in_coefficients(record, request, action, progress)
        if not level or result.error < LEVELLED:
            return result
        problem = replace(record.problem([], request.moving), report=progress.report)
        fit = joined(problem, [*result.frames, joint.level_frame(record)])
    else:
        progress.stage("finding frames")
        problem = replace(clean.problem([], request.moving), report=progress.report)
        scouts = Scouts(clean, problem, teams, request.components, level, enough)
        fit = scouts.fit()
        if outliers is not None:
            fit, outliers = reweighted(fit, record, outliers, partial(_refitted, enough))
            judged = fit.error
        fit = scouts.again(fit, record.hiding(outliers))
        progress.stage("refining")
    fit = _full_size(fit, request, enough)
    converged, count = fit.converged, len(fit.frames) - level
    if outliers is not None and JUDGED < fit.error < 0.7 * judged:
        fit, outliers = reweighted(fit, record, outliers, partial(_refitted, enough))
    fit = _gauged(joint.with_noise(joint.tidied(fit, enough)), request, record.lengths, count)
    if request.paths is None and not request.offset:
        fit = no_worse_than_pod(fit, record.hiding(outliers), level)
    change = joint.model(fit, range(count))[0].flatten(1)[:, 0].view_as(record.level)
    groups = [request.group(k) for k in range(count)]
    return Result(
        groups,
        placed(fit)[:count],
        change,
        fit.error,
        converged,
        outliers,
        joint.is_noise(joint.with_noise(fit)),
    )


def _in_coefficients(record: Record, request: Request, action: FieldAction, progress: Progress) -> Result:
    """Fit complete snapshots, whose samples count alike, in the coefficients of the group's own action."""
    (team,), plan = request.teams(), request.plan
    problem = replace(coefficients(team.group, action, record), moving=request.moving, report=progress.report)
    problem = replace(problem, effort=0) if request.hasty else problem
    frames, error, converged = fit_coefficients(
        problem, team.group, record.lengths, plan, team.paths, request.iterations, progress
    )
    frames = frames if request.paths else in_order(frames, plan.ranks)
    widths = action.widths(all_modes(frames)) if record.level.any() else problem.widths
    carrier = Carrier(problem.group, Rendered(action, record.fields.shape[1:]), widths, request.moving)
    parts = [(carrier, frame) for frame in frames]
    return Result([team.group] * len(parts), parts, 0 * record.level, error, converged, None)


def _adjusted(record: Record, request: Request, outliers: Tensor | None, progress: Progress) -> Request:
    """Fit in the enclosing groups, and return the request for the groups and poses that this suggests."""
    wider = {group: group.enclosing or group for group in request.groups}
    first = fit_record(
        record, replace(request, groups=[wider[g] for g in request.groups]), outliers, progress
    )
    groups, paths = [], []
    for k, (carrier, frame) in enumerate(first.frames):
        group, path = request.group(k), frame.poses
        if isinstance(carrier.action, CanvasAction):
            group, path = group.adjusted(path, centroid(carrier.action, frame))
        groups.append(group)
        paths.append(path)
    plan = replace(request.plan, ranks=[f.rank - f.offset for _, f in first.frames], new_frames=False)
    return replace(request, groups=groups, paths=paths, plan=plan, anchor=True)


def _refitted(enough: float, problem: Problem, frames: list[Frame]) -> Fit:
    start = joined(problem, list(zip(problem.carriers, frames, strict=True)))
    return joint.with_noise(refine(start, 2, joint.QUICK, enough=enough))


def _full_size(fit: Fit, request: Request, enough: float) -> Fit:
    """Return the fit refined to the end, with its offsets and with all the modes that the plan asks for."""
    if request.offset:
        ranks = request.plan.ranks or [max(1, rank - 1) for rank in fit.ranks]
        parts = [(c, joint.with_offset(f, rank)) for (c, f), rank in zip(placed(fit), ranks, strict=True)]
        fit = joined(fit.problem, parts)
    fit = fit if request.plan.ranks else joint.widest(fit, request.plan, enough)
    return finished(fit, request.iterations, enough)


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
