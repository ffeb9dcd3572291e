"""The layers' compiled loops. This module is imported on first use, since numba is slow to load.

Planes are flat and padded, so a tap is a few shifts along one axis whatever the number of space axes. The
tables of dilation and erosion are those of `morphology.Reads`. Unsigned indices need no test for wrapping.
"""

from typing import Any

import numba
import numpy as np

RUN = 256  # Pixels worked at a time, so that all taps' samples stay in the first cache.
SUMMED = 2048  # Pixels summed at a time, which keeps them in cache and bounds the rounding.
TOGETHER = 3  # Taps compared for each store of the running best.

compiled: Any = numba.njit(nogil=True, cache=True, fastmath={"contract", "reassoc"})
index = np.uint64


@compiled  # type: ignore[untyped-decorator]
def _sample(
    samples: Any, padded: Any, start: Any, shifts: Any, weights: Any, counts: Any, needed: Any
) -> None:
    for t in range(index(len(counts))):
        if not needed[t]:
            continue
        if counts[t] == 1:
            at = index(start + shifts[t, 0])
            for p in range(index(RUN)):
                samples[t, p] = padded[at + p]
            continue
        for p in range(index(RUN)):
            samples[t, p] = 0
        for e in range(0, counts[t], 4):
            a, b = index(start + shifts[t, e]), index(start + shifts[t, e + 1])
            c, d = index(start + shifts[t, e + 2]), index(start + shifts[t, e + 3])
            wa, wb, wc, wd = weights[t, e], weights[t, e + 1], weights[t, e + 2], weights[t, e + 3]
            for p in range(index(RUN)):
                samples[t, p] += (
                    wa * padded[a + p] + wb * padded[b + p] + wc * padded[c + p] + wd * padded[d + p]
                )


@compiled  # type: ignore[untyped-decorator]
def _compare(best: Any, winner: Any, samples: Any, costs: Any, taps: Any, code: Any) -> None:
    last = len(taps) - 1
    for t in range(0, last + 1, TOGETHER):
        a, b, c = taps[t], taps[min(t + 1, last)], taps[min(t + 2, last)]
        cost_a, cost_b, cost_c = costs[a], costs[b], costs[c]
        code_a, code_b, code_c = np.int32(code + a), np.int32(code + b), np.int32(code + c)
        for p in range(index(RUN)):
            top, who = best[p], winner[p]
            value = samples[a, p] - cost_a
            who, top = code_a if value > top else who, value if value > top else top
            value = samples[b, p] - cost_b
            who, top = code_b if value > top else who, value if value > top else top
            value = samples[c, p] - cost_c
            who, top = code_c if value > top else who, value if value > top else top
            best[p], winner[p] = top, who


@compiled  # type: ignore[untyped-decorator]
def forward(
    score: Any,
    result: Any,
    winners: Any,
    costs: Any,
    useful: Any,
    sign: Any,
    sources: Any,
    spread: Any,
    inner: Any,
    shifts: Any,
    weights: Any,
    counts: Any,
) -> None:
    """Fill `result` and `winners`, both `(item, N, pixel)` like `score`, from the `useful` of `(item, R, T)` taps."""
    planes, neighbours, taps, length = score.shape[1], costs.shape[1], costs.shape[2], len(spread)
    targets = np.full((planes, neighbours), -1)
    for i in range(planes):
        for r in range(neighbours):
            if sources[i, r] >= 0:
                targets[sources[i, r], r] = i
    padded, samples = np.zeros(planes * length + RUN, score.dtype), np.empty((taps, RUN), score.dtype)
    best, winner = np.empty((planes, RUN), score.dtype), np.empty((planes, RUN), np.int32)
    live, lives = np.empty((neighbours, taps), np.uint32), np.empty(neighbours, np.int64)
    needed = np.empty(taps, np.bool_)
    for item in range(len(score)):
        for t in range(taps):
            needed[t] = False
        for r in range(neighbours):
            lives[r] = 0
            for t in range(taps):
                if useful[item, r, t]:
                    live[r, lives[r]], needed[t] = t, True
                    lives[r] += 1
        for j in range(planes):
            plane, room = score[item, j], padded[j * length :]
            for p in range(index(length)):
                room[p] = sign * plane[index(spread[p])]
        done = 0
        while done < len(inner):
            start = inner[done]
            for i in range(planes):
                at = index(i * length + start)
                for p in range(index(RUN)):
                    best[i, p], winner[i, p] = padded[at + p], 0
            for j in range(planes):
                _sample(samples, padded, start, shifts[j], weights[j], counts[j], needed)
                for r in range(neighbours):
                    target = targets[j, r]
                    if target >= 0:
                        _compare(
                            best[target],
                            winner[target],
                            samples,
                            costs[item, r],
                            live[r, : lives[r]],
                            r * taps,
                        )
            stop = done
            while stop < len(inner) and inner[stop] < start + RUN:
                stop += 1
            for i in range(planes):
                for p in range(index(done), index(stop)):
                    at = index(inner[p] - start)
                    result[item, i, p], winners[item, i, p] = sign * best[i, at], winner[i, at]
            done = stop


@compiled  # type: ignore[untyped-decorator]
def backward(
    slope: Any,
    winners: Any,
    score_slope: Any,
    totals: Any,
    origins: Any,
    spread: Any,
    inner: Any,
    shifts: Any,
    weights: Any,
    counts: Any,
) -> None:
    """Add `slope` to the pixels of `score_slope` that won, and to the `totals`, `(item, code)`, of their taps."""
    planes, length = slope.shape[1], len(spread)
    padded = np.empty(planes * length, slope.dtype)
    for item in range(len(slope)):
        padded[:] = 0
        for i in range(planes):
            for p in range(index(len(inner))):
                value, code = slope[item, i, p], index(winners[item, i, p])
                totals[item, code] += value
                tap, at = index(origins[i, code]), inner[p]
                for e in range(index(counts[tap])):
                    padded[index(at + shifts[tap, e])] += value * weights[tap, e]
        for j in range(planes):
            plane, room = score_slope[item, j], padded[j * length :]
            plane[:] = 0
            for p in range(index(length)):
                plane[index(spread[p])] += room[p]


@compiled  # type: ignore[untyped-decorator]
def _lay_out(plane: Any, starts: Any, room: Any) -> None:
    width = index(len(plane) // len(starts))
    for row in range(index(len(starts))):
        at = index(starts[row])
        for p in range(width):
            room[at + p] = plane[row * width + p]


@compiled  # type: ignore[untyped-decorator]
def lagged_products(
    values: Any, slope: Any, sums: Any, rows: Any, slope_rows: Any, lags: Any, length: Any
) -> None:
    """Fill `sums`, `(item, lag)`, with `Σ_p slope[p] values[p + lag]`, where `p` counts places of a padded plane."""
    padded, spaced = np.zeros(length, values.dtype), np.zeros(length, values.dtype)
    span, last, zero = length - lags[-1], len(lags) - 1, padded[0]
    for item in range(len(values)):
        _lay_out(values[item], rows, padded)
        _lay_out(slope[item], slope_rows, spaced)
        sums[item] = 0
        for start in range(0, span, SUMMED):
            for t in range(0, last + 1, 4):
                a, b = index(lags[t]), index(lags[min(t + 1, last)])
                c, d = index(lags[min(t + 2, last)]), index(lags[min(t + 3, last)])
                sum_a = sum_b = sum_c = sum_d = zero
                for p in range(index(start), index(min(start + SUMMED, span))):
                    sum_a += spaced[p] * padded[a + p]
                    sum_b += spaced[p] * padded[b + p]
                    sum_c += spaced[p] * padded[c + p]
                    sum_d += spaced[p] * padded[d + p]
                for k, total in enumerate((sum_a, sum_b, sum_c, sum_d)):
                    if t + k <= last:
                        sums[item, t + k] += total


@compiled  # type: ignore[untyped-decorator]
def lagged_sums(
    values: Any, kernels: Any, results: Any, rows: Any, result_rows: Any, lags: Any, length: Any
) -> None:
    """Fill `results` with `Σ_t kernels[t] values[p + lags[t]]`, where `p` counts places of a padded plane."""
    padded, spaced = np.zeros(length, values.dtype), np.empty(length, values.dtype)
    span, taps, width = length - lags[-1], len(lags), index(results.shape[1] // len(result_rows))
    for item in range(len(values)):
        _lay_out(values[item], rows, padded)
        for start in range(0, span, SUMMED):
            first, stop = index(start), index(min(start + SUMMED, span))
            for p in range(first, stop):
                spaced[p] = 0
            for t in range(0, taps - 3, 4):
                a, b, c, d = index(lags[t]), index(lags[t + 1]), index(lags[t + 2]), index(lags[t + 3])
                wa, wb, wc, wd = (
                    kernels[item, t],
                    kernels[item, t + 1],
                    kernels[item, t + 2],
                    kernels[item, t + 3],
                )
                for p in range(first, stop):
                    spaced[p] += (
                        wa * padded[a + p] + wb * padded[b + p] + wc * padded[c + p] + wd * padded[d + p]
                    )
            for t in range(taps - taps % 4, taps):
                lag, weight = index(lags[t]), kernels[item, t]
                for p in range(first, stop):
                    spaced[p] += weight * padded[lag + p]
        for row in range(index(len(result_rows))):
            at = index(result_rows[row])
            for p in range(width):
                results[item, row * width + p] = spaced[at + p]
