"""The coarsest even grid that still shows the structures of complete snapshots."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft, interpolate, signal
from torch import Tensor

from equirom.groups.grid import Grid

TAILS = {1: 1e-3}  # The share of the norm that an axis may lose. In more dimensions it is:
TAIL = 1e-2
MOST_POINTS = {1: 384, 2: 3000}  # In more dimensions:
MOST = 6000
LEAST_POINTS = 12
FINEST = 4  # An uneven axis is resampled to at most this many times its points.
BLUR = 0.7  # In coarse cells, where those are too large for the structures.
Array = NDArray[Any]


class Coarse(NamedTuple):
    """Snapshots on a coarse grid.

    Attributes
    ----------
    needed
        The spacing along each axis that resolves the structures, which the grid's may exceed.
    finest
        The spacing along each axis that resolves all that the original grid does.
    blur
        The standard deviation of the Gaussian filter that was applied, along each axis.
    floor
        The relative error that the right frames leave on this grid.
    """

    grid: Grid
    fields: Tensor
    needed: Tensor
    finest: Tensor
    blur: Tensor
    floor: float


def evened(values: Array, grid: Grid) -> tuple[Array, Grid]:
    """Return `(..., *space)` on an evenly spaced, increasing grid."""
    axes = []
    for axis, coordinates in enumerate(grid.axes):
        x, at, wraps = coordinates.numpy(), axis - grid.ndim, grid.periodic[axis]
        if x[0] > x[-1]:
            x, values = x[::-1], np.flip(values, at)
        count = len(x)
        if not grid.is_even(axis):
            if wraps:
                x, values = (
                    np.append(x, x[0] + grid.period(axis)),
                    np.concatenate([values, values.take([0], at)], at),
                )
            count = min(FINEST * count, max(count, round((x[-1] - x[0]) / np.quantile(np.diff(x), 0.2))))
            spline = interpolate.CubicSpline(x, values, at, "periodic" if wraps else "not-a-knot")
            x = np.linspace(x[0], x[-1], count, endpoint=not wraps)
            values = spline(x)
        axes.append(np.linspace(x[0], x[-1], count))
    return values, Grid(*axes, periodic=grid.periodic)


def _spectrum(values: Array, axis: int, wraps: bool) -> Array:
    """Return the mean energy of each wave along an axis, in the order in which more points resolve them."""
    waves = fft.fft(values, axis=axis, norm="ortho") if wraps else fft.dct(values, axis=axis, norm="ortho")
    power: Array = np.square(abs(np.moveaxis(waves, axis, 0))).reshape(values.shape[axis], -1).mean(1)
    return power[np.argsort(abs(fft.fftfreq(len(power))), kind="stable")] if wraps else power


def coarsened(fields: Tensor, grid: Grid, isotropic: bool) -> Coarse:
    """Return `(time, channel, *space)` with as few points as resolve it, or as a search can afford."""
    values, even = evened(fields.numpy(force=True), grid)
    sample, tail = values[:: math.ceil(len(values) / 24)], TAILS.get(grid.ndim, TAIL)
    spectra = [_spectrum(sample, axis + 2, wraps) for axis, wraps in enumerate(grid.periodic)]
    noise = min(np.quantile(power[len(power) // 2 :], 0.3) for power in spectra)
    shape, lengths = np.array(even.shape), np.array([even.period(axis) for axis in range(grid.ndim)])
    tails = []
    for power in spectra:
        excess = (power - 1.3 * noise).clip(0)
        tails.append(np.append(excess[::-1].cumsum()[::-1], 0) / (excess.sum() or 1))
    least = np.minimum(shape, LEAST_POINTS)
    wanted = np.maximum([(part > tail**2).sum() for part in tails], least)
    if isotropic:
        wanted = np.ceil(lengths / (lengths / wanted).min() - 1e-9).clip(least, shape)
    excess = max(1, wanted.prod() / MOST_POINTS.get(grid.ndim, MOST)) ** (1 / grid.ndim)
    counts = np.maximum(wanted / excess, least).astype(int)
    lost = math.sqrt(sum(part[count] for part, count in zip(tails, counts, strict=True)))
    blur, axes, kept = BLUR * (lost > 5 * tail), [], noise
    for axis, (count, wraps) in enumerate(zip(counts.tolist(), grid.periodic, strict=True)):
        start, step, at, before = float(even.axes[axis][0]), lengths[axis] / count, axis + 2, shape[axis]
        orders = 2 * before * fft.fftfreq(before) if wraps else np.arange(count)
        gains = np.exp(-((math.pi * blur * orders / count) ** 2) / 2)
        if count < before and wraps:
            values = signal.resample(values, count, axis=at, window=gains)
        elif count < before:
            waves = fft.dct(values, axis=at, norm="forward").take(orders, at)
            values = fft.idct(
                waves * gains.reshape(-1, *[1] * (values.ndim - at - 1)), axis=at, norm="forward"
            )
            start += (step - lengths[axis] / before) / 2
        axes.append(start + step * np.arange(count))
        kept *= count / before * np.square(gains[abs(orders) < count]).mean()
    noisy = math.sqrt(kept / (np.square(abs(values)).mean() or 1))
    floor = math.hypot(1.15 * noisy, 2 * (min(lost, 2 * tail) if blur else lost) + tail)
    sizes = torch.from_numpy(np.stack([lengths / wanted, lengths / shape, blur * lengths / counts])).to(
        fields.device
    )
    coarse = torch.from_numpy(np.ascontiguousarray(values)).to(fields)
    return Coarse(Grid(*axes, periodic=grid.periodic), coarse, sizes[0], sizes[1], sizes[2], floor)
