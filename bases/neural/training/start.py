"""The first poses and amplitudes, from pose discovery on a grid."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from equirom.bases.neural.frame import Frame, Geometry
from equirom.bases.neural.gabor import GaborNetwork
from equirom.bases.neural.layout import Layout, lattice, spacing_of
from equirom.bases.neural.training.scene import Scene
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.bases.steerable_pod import SteerablePOD
from equirom.groups.base import Group
from equirom.groups.canvas.directions import Directions
from equirom.groups.grid import Grid

RESOLVED = 0.1  # Points resolve a field if they predict a held-out tenth of themselves to this error.
BINS = 4  # Otherwise they go into bins that are this much finer than their spacing,
MOST_CELLS = 1 << 21  # as far as this many cells in all snapshots allow.
DOUBT = 1.5  # Held-out points miss the widest gaps, so the true error may be this many times theirs.
OVERHANG = 0.05  # A window holds the points that lie within this share of its length from it.
GOOD = 1e-2  # A start with this error needs no rival.


class Start(NamedTuple):
    """A scene for `(fields - level) / scales`, whether each frame's poses may change, and the error to expect."""

    scene: Scene
    level: Tensor
    scales: Tensor
    moving: list[bool]
    error: float


def empty_frame(geometry: Geometry, rank: int, offset: bool, centre: Tensor, level: Tensor) -> Frame:
    """Return a frame whose network has no units yet, for channels like those of `level`."""
    dim, weights = len(centre), level.new_zeros(rank + offset, len(level), 0)
    hidden = centre.new_zeros(0, dim), centre.new_zeros(0, dim, dim), centre.new_zeros(0, dim)
    return Frame(geometry, GaborNetwork(*hidden, weights, geometry.periods), centre, offset)


def gridded(runs: Sequence[Snapshots], layout: Layout) -> tuple[list[Snapshots], float]:
    """Return scattered snapshots on a grid: interpolated if that is accurate, and otherwise with gaps.

    With them comes a cautious estimate of the relative error that this adds, or 0 if the points never change.
    """
    if runs[0].points is None:
        return list(runs), 0.0
    window, count = layout.window, runs[0].space[0]
    low, high = _corners(runs, window)
    error = 0.0 if runs[0].points.ndim == 2 else _interpolation_error(runs[0], window)
    resolved = error < RESOLVED
    steps = spacing_of(high - low, count) / (1 + (window.ndim == 1) if resolved else BINS)
    steps = steps.maximum(spacing_of(high - low, MOST_CELLS / sum(map(len, runs)))).maximum(layout.cell.cpu())
    grid, found = lattice(low, high, steps, window.periodic), []
    for run in runs:
        fields = _interpolated(run, grid.points().flatten(0, -2), window) if resolved else _binned(run, grid)
        found.append(
            Snapshots(fields.reshape(len(run), *layout.like.shape[1:], *grid.shape), grid, run.times)
        )
    return found, min(DOUBT * error / (1 if resolved else BINS), RESOLVED)


def _corners(runs: Sequence[Snapshots], window: Grid) -> tuple[Tensor, Tensor]:
    """Return the box of a window, or that of the points along open axes on which it leaves some out."""
    low, high = (torch.stack([pick(x) for x in window.axes]) for pick in (torch.min, torch.max))
    wraps, margin = torch.tensor(window.periodic), OVERHANG * (high - low)
    points = torch.cat([run.points.flatten(0, -2) for run in runs if run.points is not None])
    least, most = points.to(low).aminmax(dim=0)
    beyond = ~wraps & ((least < low - margin) | (most > high + margin))
    high = torch.where(wraps, low + low.new_tensor(_periods(window)), high)
    return least.where(beyond, low), most.where(beyond, high)


def _periods(grid: Grid) -> list[float]:
    return [grid.period(axis) * wraps for axis, wraps in enumerate(grid.periodic)]


def _known(run: Snapshots) -> Tensor:
    """Return which points have all their channels, `(time, point)`."""
    weights = run.sample_weights()
    known = torch.ones_like(run.fields.real, dtype=torch.bool) if weights is None else weights > 0
    return known.expand(run.fields.shape).reshape(run.channel_fields.shape).all(1)


def _interpolated(run: Snapshots, targets: Tensor, window: Grid) -> Tensor:
    """Return `(time, channel, target)`, linear between the known points and constant beyond them."""
    from scipy.interpolate import griddata
    from scipy.spatial import QhullError

    assert run.points is not None
    known, fields, low = _known(run).cpu(), run.channel_fields.cpu(), [float(x.min()) for x in window.axes]
    shared = run.points.ndim == 2 and bool((known == known[0]).all())
    result = fields.new_full((*fields.shape[:2], len(targets)), torch.nan)
    for rows in [slice(None)] if shared else [slice(i, i + 1) for i in range(len(run))]:
        kept = known[rows][0]
        points = run.points.cpu().expand(len(run), -1, -1)[rows][0, kept].numpy().copy()
        values = fields[rows][..., kept].flatten(0, 1).T.numpy()
        for axis, period in enumerate(_periods(window)):
            if period:
                points[:, axis] = (points[:, axis] - low[axis]) % period + low[axis]
                lap = period * np.eye(window.ndim)[axis] * np.sign(low[axis] + period / 2 - points[:, [axis]])
                points, values = np.concatenate([points, points + lap]), np.concatenate([values, values])
        if len(points) <= window.ndim:
            continue
        nearest = griddata(points, values, targets.numpy(), "nearest", rescale=True)
        try:
            linear = griddata(points, values, targets.numpy(), "linear", rescale=True)
        except QhullError:  # The points lie in a plane.
            linear = nearest
        both = np.where(np.isnan(linear), nearest, linear).reshape(len(targets), -1)
        result[rows] = torch.from_numpy(both.T).reshape(result[rows].shape)
    return result.to(run.fields.device)


def _interpolation_error(run: Snapshots, window: Grid) -> float:
    """Return the relative error at a tenth of the points of a few snapshots, when they are left out."""
    held, misses, totals = torch.arange(run.space[0], device=run.fields.device) % 10 == 0, 0.0, 0.0
    for row in range(0, len(run), max(1, len(run) // 8)):
        part = run[row]
        assert part.points is not None
        known, values = _known(part)[0], part.channel_fields
        rest = Snapshots(values, points=part.points, weights=known & ~held)
        if (known & held).any():
            found = _interpolated(rest, part.points[0, known & held].cpu(), window)
            misses += float((found - values[..., known & held]).norm()) ** 2
            totals += (
                float((values[..., known & held] - values[..., known].mean(-1, keepdim=True)).norm()) ** 2
            )
    return float((misses / totals) ** 0.5) if totals else np.inf


def _binned(run: Snapshots, grid: Grid) -> Tensor:
    """Return the mean in each cell, `(time, channel, cell)`, with NaN in the empty ones."""
    assert run.points is not None
    known, cells = _known(run)[:, None], run.points.new_zeros((), dtype=torch.long)
    for axis, x in enumerate(grid.axes):
        index = ((run.points[..., axis] - float(x[0])) / grid.spacing(axis)).round().long()
        cells = cells * len(x) + (index % len(x) if grid.periodic[axis] else index.clamp(0, len(x) - 1))
    values = run.channel_fields.where(known, 0)
    cells = cells[..., None, :].expand(values.shape)
    zeros = values.new_zeros(*values.shape[:2], math.prod(grid.shape))
    counts = zeros.scatter_add(2, cells, known.expand(values.shape).to(values))
    return zeros.scatter_add(2, cells, values) / counts


def discovered(
    runs: Sequence[Snapshots], groups: Sequence[Group], make: Callable[[], SteerablePOD]
) -> tuple[SteerablePOD, list[State]]:
    """Return a fit to gridded snapshots, and their states.

    Where the groups only shift, open axes are first taken to wrap. Fourier series then find the poses, which
    is quicker, and resolves waves of two or three samples that a spline on a canvas does not.
    """
    grid, trials = runs[0].grid, []
    lies = [group.for_grid(grid).continuous for group in groups]
    found = [Directions(lie, grid, runs[0].fields.device) for lie in lies if lie.dim]
    wraps = [flag or any(bool(own.shifted[i]) for own in found) for i, flag in enumerate(grid.periodic)]
    if tuple(wraps) != grid.periodic and not any(len(own.others) for own in found):
        circle = Grid(*grid.axes, periodic=wraps)
        if all(map(circle.is_even, range(grid.ndim))):
            basis = make()
            wrapped = [Snapshots(run.fields, circle, run.times, weights=run.weights) for run in runs]
            trials.append((basis, basis.fit_encode(wrapped)))
    if not trials or trials[0][0].error > GOOD:
        basis = make()
        trials.append((basis, basis.fit_encode(runs)))
    return min(trials, key=lambda trial: trial[0].error * sum(trial[0].ranks) ** 2)
