"""Choosing a frame's canvas: how fine it is, and how far it reaches."""

import math
from dataclasses import replace

import torch
from scipy import ndimage
from torch import Tensor

from equirom.bases.fitting.data.coarsening import evened
from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.problem import Carrier
from equirom.groups.canvas.action import CanvasAction, taps_for
from equirom.groups.canvas.directions import Directions
from equirom.groups.fields.components import Components
from equirom.groups.grid import Grid
from equirom.groups.tensors import energy

OUTLINE = 0.03  # A frame's outline is where its modes fall to this share of their peak.
MARGIN = 2.0  # In widths beyond the outline.
MOST_ENTRIES = 1 << 25  # A canvas times the snapshots holds this many numbers, or this many times the data:
MOST_WINDOWS = 3
GLIMPSES = 4  # A node is well seen if it is in this many snapshots.
SURVEY = 3.0  # The cells of the canvas on which the residual is surveyed, in those of the frame's own.
SIGNIFICANT = 25.0  # A node of the survey matters if it could take this many samples' share of the loss,
WORTH_GROWING = 0.04  # and those beyond the canvas if together they could take this share of it.


def bounds(points: Tensor) -> Tensor:
    """Return the box `(2, axis)` about points `(..., axis)`."""
    return torch.stack(points.flatten(0, -2).aminmax(dim=0))


def _outline(box: Tensor) -> Tensor:
    """Return points `(point, axis)` that show where a box goes under a smooth map."""
    shares = torch.linspace(0, 1, 3).to(box)
    return box[0] + (box[1] - box[0]) * torch.cartesian_prod(*[shares] * box.shape[1]).view(-1, box.shape[1])


def _extent(grid: Grid, device: torch.device) -> Tensor:
    return torch.stack([torch.stack(x.aminmax()) for x in grid.axes], dim=1).to(device)


def seen_box(directions: Directions, poses: Tensor, centre: Tensor) -> Tensor:
    """Return the part of a frame's canvas that is ever in the window."""
    group, periods = directions.group, directions.periods
    points = _outline(_extent(directions.window, centre.device))
    about = group.act(poses, centre)[:, None] + _outline(torch.stack([-periods, periods]) / 2)
    return bounds(group.act(group.inverse(poses)[:, None], about.where(periods > 0, points)))


def _grid(box: Tensor, spacing: Tensor, node: Tensor, centre: Tensor, most: float) -> Grid:
    """Return a grid through `node` that covers `box`, or about `most` nodes of it near `centre`."""
    for _ in range(200):
        if ((box[1] - box[0]) / spacing).prod() <= most:
            break
        axis = ((box[1] - box[0]) / spacing).argmax()
        side = (box[:, axis] - centre[axis]).abs().argmax()
        box = box.clone()
        box[side, axis] += 0.1 * (box[1 - side, axis] - box[side, axis])
    spare = taps_for(len(spacing)) // 2 + 1
    low, high = ((box - node) / spacing).round().tolist()
    steps = [
        torch.arange(a - spare, max(a, b) + spare + 1, dtype=torch.float64)
        for a, b in zip(low, high, strict=True)
    ]
    return Grid(*(x + h * n for x, h, n in zip(node.tolist(), spacing.tolist(), steps, strict=True)))


def _most_nodes(directions: Directions, frame: Frame) -> float:
    return max(MOST_ENTRIES / len(frame.poses), MOST_WINDOWS * math.prod(directions.window.shape))


def _like(action: CanvasAction, directions: Directions, canvas: Grid, centre: Tensor) -> CanvasAction:
    return CanvasAction(directions, canvas, centre.new_empty(action.shape[0]), action.components, centre)


def _carried(action: CanvasAction, frame: Frame, moving: bool) -> tuple[Carrier, Frame]:
    weights = energy(frame.amplitudes, 0).sqrt()[:, None]
    return Carrier(action.directions.group, action, action.widths(frame.modes * weights), moving), frame


def mass(action: CanvasAction, frame: Frame) -> Tensor:
    """Return the energy that each node of the canvas puts into the window."""
    seen = action.at(frame.poses).coverage(None).T @ frame.amplitudes.abs().square()
    return (energy(action.synthesise(frame.modes).flatten(2), 1) * seen.T).sum(0) + 1e-300


def centroid(action: CanvasAction, frame: Frame) -> Tensor:
    """Return the point of the canvas about which the frame's energy lies."""
    weights = mass(action, frame)
    return action.point_at(weights @ action.cells.indices() / weights.sum())


def enlarged(
    source: CanvasAction,
    frame: Frame,
    anchor: Tensor,
    directions: Directions,
    spacing: Tensor,
    doubt: float,
    moving: bool,
) -> tuple[Carrier, Frame]:
    """Return a frame of a search with the poses `g anchor⁻¹`, on a canvas that fits it closely.

    The canvas resolves `spacing` in the window. Below `doubt` of their peak, the modes may be artefacts.
    """
    group = directions.group
    poses, centre = (
        group.compose(frame.poses, group.inverse(anchor)),
        group.act(anchor, source.point_at(source.centre)),
    )
    weights, nodes = mass(source, frame), source.point_at(source.cells.indices())
    strong = group.act(anchor, nodes[weights >= max(OUTLINE, min(doubt, 0.2)) ** 2 * weights.max()])
    reach = source.cells.steps * _breadth(source, frame) * MARGIN
    padded = group.act(anchor, _outline(torch.stack([-reach, reach]))) - group.act(anchor, 0 * reach)
    # Along a periodic axis the frame is cut opposite its centre, which should be far from both its tails.
    room = bounds(strong).diff(dim=0)[0] < 0.9 * directions.periods
    centre = bounds(strong).mean(0).where(room, centre)
    box = (bounds(strong) + bounds(padded)).clamp(*seen_box(directions, poses, centre))
    # One cell of the canvas should cover about one `spacing` when the frame is at its largest.
    middle, probes = strong.mean(0), torch.diag(spacing)
    stretches = (
        (group.act(poses[:, None], middle + probes) - group.act(poses, middle)[:, None]) / spacing
    ).norm(dim=-1)
    stretch = stretches.quantile(0.85, dim=0)
    spacing = spacing / stretch.where((stretch - 1).abs() > 0.02, 1)
    # Nodes on the first snapshot's points hold even a rough frame exactly, while it moves by whole cells.
    node = group.act(group.inverse(poses[0]), _extent(directions.window, centre.device)[0])
    action = _like(
        source, directions, _grid(box, spacing, node, middle, _most_nodes(directions, frame)), centre
    )
    gain = torch.linalg.det(source.cells.affine(frame.poses)[0]).abs().rsqrt()[:, None]
    return _carried(
        action, Frame(poses, frame.amplitudes * gain, source.redraw(frame.modes, anchor, action)), moving
    )


def _breadth(action: CanvasAction, frame: Frame) -> Tensor:
    """Return the length, in cells, over which the frame's field changes."""
    fields = action.synthesise(frame.balanced().modes)
    slopes = sum(energy(fields.diff(dim=axis)) for axis in range(2, fields.ndim))
    return (action.canvas.ndim * energy(fields) / (slopes + 1e-300)).sqrt().clamp(1, max(action.canvas.shape))


def grown(fit: Fit, k: int) -> tuple[Carrier, Frame] | None:
    """Return frame `k` on a larger canvas, if much of the residual moves with it beyond its own."""
    carrier, frame = fit.problem.carrier(k), fit.frames[k]
    if not isinstance(action := carrier.action, CanvasAction):
        return None
    directions, centre, own = (
        action.directions,
        action.point_at(action.centre),
        _extent(action.canvas, frame.modes.device),
    )
    seen, most = seen_box(directions, frame.poses, centre), _most_nodes(directions, frame)
    inner = own + (action.taps // 2) * action.cells.steps * own.new_tensor([[1], [-1]])
    if (seen[0] >= inner[0]).all() and (seen[1] <= inner[1]).all():
        return None
    survey = _like(
        action,
        directions,
        _grid(seen, SURVEY * action.cells.steps, centre, centre, most / SURVEY ** len(centre)),
        centre,
    )
    motion, problem = survey.at(frame.poses), fit.problem
    pulled = (frame.amplitudes.mH @ motion.adjoint(problem.weighed(fit.residual))).unflatten(
        1, (action.shape[0], -1)
    )
    covered = survey.mode_gram([motion], [frame.amplitudes], problem.weights)
    gains = (
        energy(pulled, 1) / (covered.diagonal(dim1=1, dim2=2).real.T + 1e-3 * covered.abs().max() + 1e-300)
    ).sum(0)
    nodes = survey.point_at(survey.cells.indices())
    beyond = ((nodes < inner[0]) | (nodes > inner[1])).any(1)
    gains = gains * (beyond & (gains > SIGNIFICANT * fit.loss / fit.residual.numel()))
    if gains.sum() <= WORTH_GROWING * fit.loss:
        return None
    wanted = bounds(nodes[gains > 0.01 * gains.max()]) + (own - own.mean(0)) / 4
    box = bounds(torch.cat([inner, wanted])).clamp(*seen)
    canvas = _grid(box, action.cells.steps, own[0], own.mean(0), most)
    if math.prod(canvas.shape) < 1.03 * math.prod(action.canvas.shape):
        return None
    larger = _like(action, directions, canvas, centre)
    return _carried(
        larger, replace(frame, modes=action.redraw(frame.modes, carrier.home, larger)), carrier.moving
    )


def swept(carrier: Carrier, frame: Frame, weights: Tensor | None) -> tuple[Carrier, Frame]:
    """Return the frame with the nodes that the data hardly see no larger than the well-seen ones nearby.

    A fit leaves anything there, and it would come into view at new poses.
    """
    if not isinstance(action := carrier.action, CanvasAction):
        return carrier, frame
    weights = None if weights is None else torch.unflatten(weights, 1, (action.shape[0], -1)).mean(1)
    seen = action.at(frame.poses).coverage(weights)
    total, modes = seen.sum(0), frame.modes.view(frame.rank, action.shape[0], -1)
    firm = total >= (GLIMPSES * seen.max()).minimum(0.3 * total.max())
    sizes = energy(modes, 1).sqrt()
    sure = (sizes * firm).view(-1, *action.canvas.shape).numpy(force=True)
    limit = 2 * ndimage.maximum_filter(sure, [1, *[action.taps + 1] * action.canvas.ndim], mode="constant")
    shares = (torch.from_numpy(limit).to(sizes).flatten(1) / (sizes + 1e-300)).clamp_max(1)
    return carrier, replace(frame, modes=(modes * shares[:, None]).flatten(1))


def carried_by(action: CanvasAction, modes: Tensor, anchor: Tensor) -> tuple[CanvasAction, Tensor]:
    """Return `L_anchor` of some modes on a canvas that has gone with them, for an anchor that is nearly a shift."""
    group, own = action.directions.group, _extent(action.canvas, modes.device)
    shift = (group.act(anchor, own.mean(0)) - own.mean(0)).tolist()
    canvas = Grid(*(x + distance for x, distance in zip(action.canvas.axes, shift, strict=True)))
    moved = _like(action, action.directions, canvas, group.act(anchor, action.point_at(action.centre)))
    return moved, action.redraw(modes, anchor, moved)


def from_samples(
    directions: Directions, fields: Tensor, components: Components
) -> tuple[CanvasAction, Tensor]:
    """Return a canvas through the window's own points, and the spline through fields `(n, channel, *space)`."""
    values, grid = evened(fields.numpy(force=True), directions.window)
    padded, spare, axes = torch.from_numpy(values.copy()).to(fields.device), taps_for(grid.ndim), []
    for axis, x in enumerate(grid.axes):
        index = torch.arange(-spare, len(x) + spare)
        axes.append(x[0] + grid.spacing(axis) * index.double())
        wraps = directions.periods[axis] > 0
        padded = padded.index_select(
            axis + 2, (index % len(x) if wraps else index.clamp(0, len(x) - 1)).to(fields.device)
        )
    action = CanvasAction(directions, Grid(*axes), fields[0], components)
    return action, action.analyse(padded)
