"""Gross outliers: single samples far from their neighbours, which no moving structure explains."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.problem import Problem
from equirom.bases.fitting.search.growth import Plan, grow
from equirom.groups.fields.fourier import FourierAction
from equirom.groups.grid import Grid
from equirom.groups.lie.translation import Translation
from equirom.groups.tensors import chunks, energy

GROSS = 0.1  # A spike is gross beyond this share of its channel's range,
SIGMAS = 7.0  # and this many standard deviations of the noise.
CALM = 0.25  # Its neighbours differ from theirs by less than this share of it, unlike those of a narrow peak.
WILD = 3.0  # A value this many ranges of the medians from their middle is in doubt from the start.
MOSTLY = 0.6
SHORTEST = 9  # Points along an axis.
COHERENT = 0.3  # Spikes are structure if one moving mode holds this share of their energy,
PERSISTENT = 0.3  # spread over this share of the snapshots.


def _real(values: Tensor) -> Tensor:
    """Return `(time, channel, *space)` with any imaginary parts as further channels."""
    return torch.cat([values.real, values.imag], 1) if values.is_complex() else values


def _masked(values: Tensor, known: Tensor | None) -> Tensor:
    return _real(
        values if known is None else values.where(known, math.nan * (1 + 1j if values.is_complex() else 1))
    )


def _per_channel(values: Tensor, share: float) -> Tensor:
    """Return a quantile of each channel's known values, shaped to broadcast."""
    flat = values.transpose(0, 1).flatten(1)
    sample = flat[:, :: 2 * (flat.shape[1] >> 16) + 1]
    return sample.nanquantile(share, dim=1).nan_to_num().view(-1, *[1] * (values.ndim - 2))


def has_spikes(record: Record) -> bool:
    """Return whether any sample stands alone far above or below its neighbours. This is quick."""
    axes = [2 + axis for axis, count in enumerate(record.grid.shape) if count >= SHORTEST]
    return bool(axes) and all(_has_spikes_along(record, axis) for axis in reversed(axes))


def _has_spikes_along(record: Record, axis: int) -> bool:
    count = record.fields.shape[axis]
    known = record.known()
    # Across a few gaps, the nearest known samples serve as neighbours. Across many, any peak would stand alone.
    closing = known is not None and known.sum() > MOSTLY * known.numel()
    # Mirrored ends let the first and the last sample stand alone too.
    mirror = torch.tensor([2, 1, *range(count), count - 2, count - 3], device=record.fields.device)

    def lines(rows: slice) -> Tensor:
        values = _masked(record.fields[rows], record.known(rows))
        if not closing:
            return values
        order = values.isnan().byte().argsort(dim=axis, stable=True)
        return values.gather(axis, order)

    axes, pieces, ranges, steps = [0, *range(2, record.fields.ndim)], record.pieces(), [], []
    for values in map(lines, pieces):
        filled = values if known is None else values.nan_to_num(float(values.nanmedian().nan_to_num()))
        ranges.append(filled.amax(axes) - filled.amin(axes))
        steps.append(values.diff(dim=axis).abs_().nan_to_num_().amax(axes))
    gross = GROSS * torch.stack(ranges).amax(0)
    for rows in (rows for rows, step in zip(pieces, steps, strict=True) if (step > gross).any()):
        slopes = lines(rows).index_select(axis, mirror).diff(dim=axis)
        outer, up, down, further = (slopes.narrow(axis, i, count) for i in range(4))
        spike = up.abs().minimum(down.abs()) * (up.sign() != down.sign())
        # The lower quartile of |N(0, 6)| is 0.78.
        noise = _per_channel((up - down).abs(), 0.25) / 0.78
        calm = outer.abs().fmax(further.abs()).nan_to_num() < CALM * spike
        lone = calm & (spike > (SIGMAS * noise).maximum(gross.view_as(noise)))
        # A spike that stays for another snapshot is a narrow source.
        lasting = lone[1:] & (spike[:-1] > spike[1:] / 3), lone[:-1] & (spike[1:] > spike[:-1] / 3)
        lone[1:] &= ~lasting[0]
        lone[:-1] &= ~lasting[1]
        if lone.any():
            return True
    return False


def _medians(values: Tensor, in_time: bool = False) -> Tensor:
    """Return the median of each sample's known neighbours: 9 on a line, and otherwise 3 along each axis."""
    space = values.ndim - 2
    reach, parts = 4 if space == 1 else 1, []
    padded = torch.nn.functional.pad(
        values, [*[reach] * (2 * space), 0, 0, *[int(in_time)] * 2], value=math.nan
    )
    windows = padded.unfold(0, 1 + 2 * in_time, 1)
    for axis in range(space):
        windows = windows.unfold(2 + axis, 2 * reach + 1, 1)
    for rows in chunks(len(values), windows[0].numel()):
        parts.append(windows[rows].flatten(2 + space).nanmedian(-1).values)
    return torch.cat(parts)


def strays(values: Tensor, known: Tensor | None) -> Tensor:
    """Return which known samples lie far from the median of their neighbours."""
    parts = _masked(values, known)
    medians = _medians(parts, in_time=True)
    calm = _medians(medians, in_time=True)
    low, high = _per_channel(calm, 0.0), _per_channel(calm, 1.0)
    least, wild = 1.5 * GROSS * (high - low), (parts - (low + high) / 2).abs() > WILD * (high - low)
    # Earlier and later snapshots outvote a cluster of outliers. They outvote a fast pulse too, but it is smooth.
    steps = torch.nn.functional.pad(parts.diff().abs().nan_to_num(), (1, 1))
    deviations = (parts - medians).abs()
    jumps = steps[..., 1:].maximum(steps[..., :-1])
    first = far = wild | ((deviations > least) & (jumps > deviations / 2))
    for _ in range(2):
        deviations = (parts - _medians(parts.masked_fill(far, math.nan))).abs()
        noise = _per_channel(deviations.masked_fill(far, math.nan), 0.5) / 0.675
        unjudged = far & deviations.isnan() & ~parts.isnan()
        far = (deviations > (0.7 * SIGMAS * noise).maximum(least)) & (
            first | (jumps > deviations / 2)
        ) | unjudged
    return torch.unflatten(far, 1, (-1, values.shape[1])).any(1)


def usual_size(residual: Tensor, known: Tensor | None, doubted: Tensor, sigmas: float) -> Tensor:
    """Return the modulus that the residual seldom exceeds at samples that are not in doubt, per channel."""
    sizes = _masked(residual.abs(), known)
    trusted = sizes.masked_fill(doubted, math.nan)
    usual = (sigmas / 0.675 * _per_channel(trusted, 0.5)).maximum(_per_channel(trusted, 0.97))
    return usual + 1e-100


def misfits(residual: Tensor, known: Tensor | None, doubted: Tensor, usual: Tensor) -> Tensor:
    """Return which known samples a fit misses by far more than `usual`, and than their undoubted neighbours."""
    sizes = _masked(residual.abs(), known)
    # Where the model is poor, the residual is large for many neighbours, and is no outlier.
    local = _medians(sizes.masked_fill(doubted, math.nan), in_time=True).nan_to_num()
    return sizes > (SIGMAS * local).maximum(3 * usual)


def are_structure(record: Record, suspects: Tensor) -> bool:
    """Return whether the suspects travel together, as a structure narrower than a cell does."""
    grid = Grid(*map(torch.arange, record.grid.shape), periodic=True)
    rows = slice(max(8, (1 << 19) // suspects[0].numel()))
    marks = ((record.values(rows) - record.backgrounds.view_as(record.level)).abs() * suspects[rows]).amax(
        1, keepdim=True
    )
    marks = (marks - marks.mean()) / (marks.max() + 1e-300)
    action, group = FourierAction(grid, range(grid.ndim), marks[0]), Translation(grid.ndim)
    data = action.analyse(marks)
    if len(data) < 4 or not data.any():
        return False
    problem = Problem(group, action, data.new_ones(grid.ndim), True, data, record.timeline, 0.0).rows(
        slice(len(data))
    )
    fit = grow(Fit(replace(problem, widths=action.widths(data)), []), Plan([1]))
    shares = energy(fit.frames[0].amplitudes, 1)
    return fit.problem.energy - fit.loss > COHERENT * problem.energy and bool(
        shares.sum() ** 2 / energy(shares) > max(3, PERSISTENT * len(data))
    )
