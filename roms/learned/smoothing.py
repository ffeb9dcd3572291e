"""Noise, wrong rows, values and slopes of signals `(row, signal)`, on even or uneven times.

`runs` lists the rows of each trajectory, and no window reaches across two of them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from equirom.roms.learned.linear.flow import OUTLIER, Array, quantile

STENCIL, WINDOW = 7, 12  # Rows over which noise is told from a polynomial, and from a few oscillations.
WIDTHS, DEGREE = (9, 15, 25, 41), 4  # The local polynomials that average noise.
FAITHFUL = 1.25  # A local polynomial may miss the signal by this multiple of its noise.


class Smooth(NamedTuple):
    """Smoothed signals, the width used for each, or 0 for none, and the noise that is left in each."""

    values: Array
    widths: Array
    noise: Array


def _roughness(signals: Array, times: Array, runs: Sequence[Array]) -> tuple[Array, Array]:
    """Return windows of rows, and the highest divided differences on them, scaled to keep white noise's size."""
    rows = _windows(runs, STENCIL)
    gaps = times[rows][:, :, None] - times[rows][:, None]
    weights = 1 / (gaps / gaps[:, -1:, :1] + np.eye(STENCIL)).prod(2)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return rows, np.einsum("rw,rwc->rc", weights, signals[rows])


def noise_level(signals: Array, times: Array, runs: Sequence[Array]) -> Array:
    """Return for each signal the lesser of what a local polynomial, and a few oscillations, cannot explain.

    It is 0 where there are too few rows to tell.
    """
    rows, excess = _roughness(signals, times, runs)
    width = min(WINDOW, len(rows) // 3 + 1)
    if width < 3 or len(rows := _windows(runs, width)) < 2 * width:
        return np.zeros(signals.shape[1])
    table = (signals[rows] - signals[rows].mean(0)).transpose(2, 0, 1)
    least = np.linalg.svd(table, compute_uv=False)[:, -1] / (math.sqrt(len(rows)) - math.sqrt(width))
    return np.asarray(np.minimum(1.5 * quantile(abs(excess.T), 0.5), least))


def trust_in(signals: Array, times: Array, runs: Sequence[Array]) -> Array:
    """Return a weight for each row, which is small where it jumps out of line with the rows around it."""
    rows, excess = _roughness(signals, times, runs)
    if len(rows) < 2 * STENCIL:
        return np.ones(len(signals))
    sizes, own = np.linalg.norm(excess, axis=1), np.zeros(len(signals))
    own[rows[:, STENCIL // 2]] = sizes
    # A row that lies in any smooth window is right. At a window's end it shows 20 times more weakly.
    np.minimum.at(own, rows, 20 * sizes[:, None])
    # A fast transient is rough too, but not against the change per step.
    moves = quantile(np.linalg.norm(signals[rows[:, 1]] - signals[rows[:, 0]], axis=1), 0.9)
    return np.asarray(1 / (1 + (own / (OUTLIER * quantile(sizes, 0.5) + 0.02 * moves + 1e-300)) ** 4))


def mended(signals: Array, times: Array, runs: Sequence[Array], trust: Array) -> Array:
    """Return the signals with a spline through the others in place of the rows that are not trusted."""
    values = signals.copy()
    for rows in runs:
        good, bad = rows[trust[rows] > 0.1], rows[trust[rows] <= 0.1]
        if len(bad) and len(good) > STENCIL:
            from scipy.interpolate import make_interp_spline

            values[bad] = make_interp_spline(times[good], signals[good], 5)(times[bad])
    return values


def around(runs: Sequence[Array], width: int, before: int) -> Array:
    """Return for each row the `width` rows from `before` it, as far as its trajectory allows."""
    starts = [np.clip(rows - before, rows[0], rows[-1] + 1 - width) for rows in runs]
    return np.asarray(np.concatenate(starts)[:, None] + np.arange(width))


def local_weights(leads: Array, degree: int) -> tuple[Array, Array]:
    """Return the weights `(..., row)` that give the value and the slope at lead 0 of a least-squares polynomial."""
    unit = abs(leads).max(-1, keepdims=True)
    q, r = np.linalg.qr((leads / unit)[..., None] ** np.arange(degree + 1))
    weights = np.linalg.solve(r, q.mT)
    return weights[..., 0, :], weights[..., 1, :] / unit


def smoothed(signals: Array, times: Array, runs: Sequence[Array], noise: Array) -> Smooth:
    """Return the signals under the widest local polynomial that each one follows."""
    values, widths, left = signals.copy(), np.zeros(len(noise), int), noise.copy()
    following = noise > 1e-7 * np.ptp(signals, axis=0)
    for width in WIDTHS:
        if width > min(map(len, runs)) or not following.any():
            break
        rows = around(runs, width, width // 2)
        weights = local_weights(times[rows] - times[:, None], DEGREE)[0]
        fitted, share = (
            np.einsum("rw,rwc->rc", weights, signals[rows]),
            float(np.square(weights).sum(1).mean()),
        )
        misfit = quantile(abs(signals - fitted).T, 0.9) / (1.645 * math.sqrt(1 - share))
        following &= misfit <= FAITHFUL * noise
        values[:, following], widths[following] = fitted[:, following], width
        left[following] = noise[following] * math.sqrt(share)
    return Smooth(values, widths, left)


def despiked(rates: Array) -> Array:
    """Replace the entries that stand far out of both their neighbours and the whole, as Hampel's filter does."""
    if len(rates) < STENCIL:
        return rates
    near = sliding_window_view(np.pad(rates, ((3, 3), (0, 0)), "reflect"), STENCIL, axis=0)
    usual = quantile(near, 0.5)
    scatter = np.maximum(quantile(abs(near - usual[..., None]), 0.6), quantile(abs(np.diff(rates.T))))
    return np.where(abs(rates - usual) > 2 * OUTLIER * scatter, usual, rates)


def _windows(runs: Sequence[Array], width: int) -> Array:
    parts = [sliding_window_view(rows, width) for rows in runs if len(rows) >= width]
    return np.vstack([np.zeros((0, width), int), *parts])
