"""Uniform B-splines: their values at mapped points, the adjoint of that, and filters on their coefficients."""

import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.polynomial import Polynomial
from numpy.typing import NDArray
from torch import Tensor

from equirom.groups.fields.lines import is_plain
from equirom.groups.tensors import chunks

LOOP_AXES = 3  # The compiled loop serves up to this many space axes.
WORTH_THREADS = 1 << 17  # Points per call.


@cache
def table(taps: int) -> NDArray[np.float64]:
    """Return the weights of the spline of degree `taps - 1`, as polynomials in the fraction, `(power, tap)`."""
    degree = taps - 1
    pieces = [
        sum((-1) ** k * math.comb(taps, k) * Polynomial([knot - k, 1]) ** degree for k in range(knot + 1))
        for knot in reversed(range(taps))
    ]
    return np.asarray(np.stack([piece.coef for piece in pieces], axis=1) / math.factorial(degree))  # type: ignore[union-attr]


def stencil(positions: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    """Return the first coefficient `(...)` and the weights `(..., taps)` at fractional indices."""
    whole, powers = positions.detach().floor(), positions.new_tensor(table(taps))
    fraction, weights = (positions - whole)[..., None], powers[-1]
    for row in powers[:-1].flip(0):
        weights = weights * fraction + row
    return whole.long() - (taps // 2 - 1), weights


def gains(shape: Sequence[int], taps: int, device: torch.device, slope_axis: int | None = None) -> Tensor:
    """Return the Fourier factors from coefficients to values at the nodes, or to their slope along an axis."""
    total = torch.ones((), dtype=torch.complex128, device=device)
    for axis, count in enumerate(shape):
        waves = math.tau * torch.fft.fftfreq(count, dtype=torch.float64, device=device)
        phases = (1j * waves[:, None] * torch.arange(1 - taps // 2, taps // 2 + 1, device=device)).exp()
        total = total[..., None] * (phases @ phases.new_tensor(table(taps)[int(axis == slope_axis)]))
    return total


def filtered(values: Tensor, factors: Tensor) -> Tensor:
    """Apply a real periodic filter, given by its Fourier factors, to the last axes."""
    axes, factors = list(range(-factors.ndim, 0)), factors.to(values.dtype.to_complex())
    if values.is_complex():
        result: Tensor = torch.fft.ifftn(torch.fft.fftn(values, dim=axes) * factors, dim=axes)
    else:
        half = factors[..., : factors.shape[-1] // 2 + 1]
        result = torch.fft.irfftn(torch.fft.rfftn(values, dim=axes) * half, factors.shape, dim=axes)
    return result


class Probes(NamedTuple):
    """Where each of a batch of maps reads a spline: at the indices `matrix x + offset`.

    Attributes
    ----------
    points
        `(map or 1, point, axis)`.
    matrix, offset
        `(map, axis, axis)` and `(map, axis)`.
    anchors, periods
        Along an axis whose period is not 0, `x` is the copy of a point that is nearest to the map's anchor.
    """

    points: Tensor
    matrix: Tensor
    offset: Tensor
    anchors: Tensor
    periods: Tensor

    def copies(self, maps: Tensor | slice) -> Tensor:
        """Return `x`, `(map, point, axis)`."""
        points = self.points if len(self.points) == 1 else self.points[maps]
        laps = (points - self.anchors[maps, None]).detach() / self.periods.where(self.periods > 0, math.inf)
        return points - laps.round() * self.periods


def evaluate(
    source: Tensor, rows: Tensor, probes: Probes, maps: Tensor, shape: Sequence[int], taps: int, adjoint: bool
) -> Tensor:
    """Return `(item, channel, point)` from coefficients `(row, channel, node)`, or else the adjoint.

    Item `i` takes `source[rows[i]]` through map `maps[i]`. Coefficients beyond `shape` are zero.
    """
    channels, padded = source.shape[1], [count + 2 * taps for count in shape]
    if not adjoint:
        source = torch.nn.functional.pad(source.unflatten(2, shape), [taps] * (2 * len(shape))).flatten(2)
    size = math.prod(padded) if adjoint else probes.points.shape[1]
    plain = len(shape) <= LOOP_AXES and all(map(is_plain, (source, *probes)))
    result = (_compiled if plain else _gathered)(source, rows, probes, maps, padded, taps, size, adjoint)
    if not adjoint:
        return result
    return torch.nn.functional.pad(result.view(-1, channels, *padded), [-taps] * (2 * len(shape))).flatten(2)


def _gathered(
    source: Tensor,
    rows: Tensor,
    probes: Probes,
    maps: Tensor,
    shape: list[int],
    taps: int,
    size: int,
    adjoint: bool,
) -> Tensor:
    """The route for any device, which autograd can follow."""
    channels, parts = source.shape[1], [source.new_zeros(0, source.shape[1], size)]
    counts = torch.tensor(shape, device=source.device)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for part in chunks(len(rows), channels * probes.points.shape[1] * taps // 8):
        own, values = maps[part], source[rows[part]]
        first, weights = stencil(probes.copies(own) @ probes.matrix[own].mT + probes.offset[own, None], taps)
        first, weights = (first + taps).clamp(0 * counts, counts - taps), weights.to(source.real.dtype)
        start = (first * first.new_tensor(strides)).sum(-1, keepdim=True) + torch.arange(taps).to(first)
        total = source.new_zeros(len(own), channels, size)
        for outer in itertools.product(range(taps), repeat=len(shape) - 1):
            factor = math.prod(
                (weights[:, :, a, t, None] for a, t in enumerate(outer)), start=weights[:, :, -1]
            )
            index = (start + sum(t * s for t, s in zip(outer, strides, strict=False))).flatten(1)
            index = index[:, None].expand(-1, channels, -1)
            if adjoint:
                total = total.scatter_add(2, index, (values[..., None] * factor[:, None]).flatten(2))
            else:
                total = total + (values.gather(2, index).unflatten(2, (-1, taps)) * factor[:, None]).sum(-1)
        parts.append(total)
    return torch.cat(parts)


def _compiled(
    source: Tensor,
    rows: Tensor,
    probes: Probes,
    maps: Tensor,
    shape: list[int],
    taps: int,
    size: int,
    adjoint: bool,
) -> Tensor:
    """The route on the processor. It skips the points that miss the spline, and is twenty times as fast."""
    result, loop = source.new_zeros(len(rows), source.shape[1], size), _loop(len(shape), taps, adjoint)
    shared = [x.resolve_conj().contiguous().numpy(force=True) for x in (source, *probes, torch.tensor(shape))]
    workers = torch.get_num_threads() if len(rows) * probes.points.shape[1] > WORTH_THREADS else 1

    def run(*own: Tensor) -> None:
        loop(*(x.contiguous().numpy() for x in own), *shared)

    if workers == 1:
        run(result, rows, maps)
    else:
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(run, *(x.tensor_split(workers) for x in (result, rows, maps))))
    return result


@cache
def _loop(axes: int, taps: int, adjoint: bool) -> Callable[..., None]:
    import numba

    powers, index = table(taps), np.uint64
    slabs, lines = (taps if axes > 2 else 1), (taps if axes > 1 else 1)

    def loop(
        target: Any,
        rows: Any,
        maps: Any,
        source: Any,
        points: Any,
        matrix: Any,
        offset: Any,
        anchors: Any,
        periods: Any,
        shape: Any,
    ) -> None:
        x, y, weights = np.empty(axes), np.empty(axes), np.ones((LOOP_AXES, taps))
        line = shape[axes - 1]
        slab = line * shape[max(axes - 2, 0)]
        for item in range(len(rows)):
            m, row = maps[item], rows[item]
            own = m if len(points) > 1 else 0
            for p in range(points.shape[1]):
                for a in range(axes):
                    x[a] = points[own, p, a]
                    if periods[a] > 0:
                        x[a] -= periods[a] * np.rint((x[a] - anchors[m, a]) / periods[a])
                inside = True
                for a in range(axes):
                    y[a] = offset[m, a] + (taps // 2 + 1)
                    for b in range(axes):
                        y[a] += matrix[m, a, b] * x[b]
                    inside &= (y[a] >= 0) & (y[a] < shape[a] - taps)
                if not inside:
                    continue
                start = 0
                for a in range(axes):
                    first = int(y[a])
                    start, fraction = start * shape[a] + first, y[a] - first
                    for tap in range(taps):
                        weight = powers[taps - 1, tap]
                        for power in range(taps - 2, -1, -1):
                            weight = weight * fraction + powers[power, tap]
                        weights[LOOP_AXES - axes + a, tap] = weight
                for c in range(source.shape[1]):
                    total = source[row, c, p] if adjoint else target[item, c, p]
                    for i in range(slabs):
                        for j in range(lines):
                            # Unsigned indices need no test for wrapping.
                            at, outer = index(start + i * slab + j * line), weights[0, i] * weights[1, j]
                            if adjoint:
                                for tap in range(taps):
                                    target[item, c, at + index(tap)] += total * outer * weights[2, tap]
                            else:
                                inner = source[row, c, at] * weights[2, 0]
                                for tap in range(1, taps):
                                    inner += source[row, c, at + index(tap)] * weights[2, tap]
                                total += inner * outer
                    if not adjoint:
                        target[item, c, p] = total

    compiled: Callable[..., None] = numba.njit(nogil=True, cache=True, fastmath={"contract", "reassoc"})(loop)
    return compiled
