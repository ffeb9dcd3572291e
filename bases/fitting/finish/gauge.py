"""Deciding what the data leave open: where poses start, and what a frame does while it is out of sight."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.finish.canvases import carried_by
from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.placement import choose
from equirom.bases.fitting.problem import EXACT, Carrier
from equirom.bases.fitting.search.tracking import unwrap
from equirom.bases.fitting.tangents import as_real, from_real
from equirom.groups.base import Group
from equirom.groups.canvas.action import CanvasAction
from equirom.groups.canvas.samples import Rendered
from equirom.groups.tensors import energy

GLIMPSES = (0.3, 0.03, 1e-3, 1e-5, 1e-12)  # Shares of a frame's energy in view that are tried as too little.
RECENT = 4  # A frame leaves at its mean velocity over the last of this many parts of its time in view.


def anchored(
    carrier: Carrier, frame: Frame, group: Group, lengths: Sequence[int], path: Tensor | None = None
) -> tuple[Carrier, Frame]:
    """Return the same field with poses in `group` that start at the identity.

    `path` is the frame's own, unwrapped. By default it takes the shortest steps.
    """
    lie, action = carrier.group, carrier.action
    poses = unwrap(carrier, frame.poses) if path is None else path
    if isinstance(action, CanvasAction):
        # Of a periodic grid's copies, the path starts in the one that is given.
        directions, centre = action.directions, action.point_at(action.cells.centre)
        start = directions.nearest_copy(directions.shift(directions.middle - centre), poses[0], centre)
        poses = lie.compose(lie.compose(start, lie.inverse(poses[0])), poses)
    # A discrete group needs its steps counted from a snapshot whose pose is certain.
    certain = poses[energy(frame.amplitudes * energy(frame.modes, 1).sqrt(), 1).argmax()]
    undo = lie.inverse(certain)
    anchor = lie.compose(group.nearest(lie.compose(poses[0], undo)), certain)
    if isinstance(action, CanvasAction):
        action, modes = carried_by(action, frame.modes, anchor)
    else:
        modes = (action.inner if isinstance(action, Rendered) else action).at(anchor).apply(frame.modes)
    carrier, runs = replace(carrier, action=action), []
    for run in lie.compose(poses, lie.inverse(anchor)).split(list(lengths)):
        laps = lie.compose(carrier.toward(lie.identity().to(run), run[0]), lie.inverse(run[0]))
        runs.append(lie.compose(laps, run))
    return carrier, replace(frame, poses=group.nearest(torch.cat(runs)), modes=modes)


def coasted(fit: Fit, lengths: Sequence[int]) -> Fit:
    """Return the fit with each frame carried on steadily wherever the data do not show it.

    That is beyond an open boundary, behind a mask, and in missing snapshots.
    """
    problem = fit.problem
    for k in (k for k, frame in enumerate(fit.frames) if frame.rank > frame.offset):
        frame = fit.frames[k]
        usual = (energy(frame.amplitudes, 0).sqrt() * frame.modes.T).T
        shown = torch.stack([energy(problem.weighed(fit.motions[k].apply(mode)), 1) for mode in usual]).sum(0)
        shown = shown / (shown.quantile(0.9) + 1e-300)
        if frame.poses.shape[
            1
        ]:  # A fit may also leave a frame that is out of sight anywhere, with no amplitude.
            own = energy(fit.contribution(k), 1)
            shown = shown.minimum(own / (own.quantile(0.9) + 1e-300))
        done = tried = torch.zeros_like(shown, dtype=torch.bool)
        for glimpse in GLIMPSES:
            before, tried = tried, (shown < glimpse) & ~done
            if not tried.any() or tried.equal(before):
                continue
            bridge = _bridged(fit, k, tried, lengths)
            added = energy(Fit(problem, _swapped(fit, k, bridge)).residual, 1) - energy(fit.residual, 1)
            stretch = tried.diff(prepend=tried[:1]).cumsum(0)
            # Each snapshot may give back the noise that its own unknowns had fitted.
            noise = min(problem.noise, fit.loss / fit.residual.numel())
            added -= 2 * noise * (frame.rank + frame.poses.shape[1])
            added -= (0.05 * fit.loss + (1e4 * EXACT) ** 2 * problem.energy) / len(added)
            accepted = tried & (stretch.bincount(added * tried)[stretch] <= 0)
            if accepted.any():
                fit = Fit(problem, _swapped(fit, k, choose(accepted, [bridge], [fit.frames[k]])[0]))
                done = done | accepted
    return fit


def _swapped(fit: Fit, k: int, frame: Frame) -> list[Frame]:
    return [*fit.frames[:k], frame, *fit.frames[k + 1 :]]


def _bridged(fit: Fit, k: int, hidden: Tensor, lengths: Sequence[int]) -> Frame:
    """Interpolate frame `k` across its hidden rows, and keep its velocity and amplitudes before and after."""
    problem, frame = fit.problem, fit.frames[k]
    carrier, times = problem.carrier(k), problem.timeline.times
    lie, poses = carrier.group, frame.poses.clone()
    moves = problem.moving and carrier.moving
    series = as_real(frame.amplitudes)
    weights = (~hidden).to(series)[:, None]
    series = problem.timeline.smooth(
        series, 1e6 * weights.expand_as(series), series.new_full(series.shape[1:], 3)
    )
    amplitudes = from_real(series, frame.amplitudes).where(hidden[:, None], frame.amplitudes)
    for rows in torch.arange(len(hidden), device=hidden.device).split(list(lengths)):
        if not len(seen := rows[~hidden[rows]]):
            continue
        reach = min(len(seen) - 1, max(2, len(seen) // RECENT))
        for outside, end, inner in (
            (rows[rows < seen[0]], seen[0], seen[reach]),
            (rows[rows > seen[-1]], seen[-1], seen[-1 - reach]),
        ):
            amplitudes[outside] = amplitudes[end].clone()
            if moves and len(outside):
                poses[outside] = _extrapolated(carrier, poses, times, int(inner), int(end), outside)
    if moves:
        path = carrier.develop(poses)
        trust = 1e6 * weights.expand_as(path)
        change = problem.timeline.smooth(path, trust, path.new_full(path.shape[1:], 3)) - path
        inside = torch.cat(
            [
                (part.cumsum(0) > 0) & (part.flip(0).cumsum(0).flip(0) > 0)
                for part in (~hidden).split(list(lengths))
            ]
        )
        poses = lie.step(poses, change * carrier.widths * (hidden & inside)[:, None])
    return replace(frame, poses=poses, amplitudes=amplitudes)


def _extrapolated(
    carrier: Carrier, poses: Tensor, times: Tensor, inner: int, end: int, rows: Tensor
) -> Tensor:
    """Return the poses at `rows` of a frame that goes on as it did from row `inner` to row `end`.

    Its centre keeps to a straight line even if it spins, so that it does not come back.
    """
    lie, action = carrier.group, carrier.action
    shares = ((times[rows] - times[end]) / (times[end] - times[inner] + (inner == end)))[:, None]
    low, high = sorted((inner, end))
    travelled = lie.develop(poses[low : high + 1])[-1] * (1 if inner < end else -1)
    onward = lie.step(poses[end], shares * travelled)
    if not isinstance(action, CanvasAction):
        return onward
    start, stop, reached = (
        lie.act(g, action.point_at(action.cells.centre)) for g in (poses[inner], poses[end], onward)
    )
    return lie.compose(action.directions.shift(stop + shares * (stop - start) - reached), onward)
