"""The local interpolation kernel that all resampling shares.

Everett's formula writes the value at `s` between two samples as `E(1 - s) f₀ + E(s) f₁`, where `E` is a
polynomial in the second difference `λ`. A wave `k` has `λ = -4 sin²(k/2)`, and is reproduced if
`E = sin(ks) / sin k`. Lagrange interpolation spends every degree of `E` on `k = 0`. This kernel spends
four there and the rest on shorter waves, where a resolved field has most of its error.
"""

from functools import cache

import numpy as np
import torch
from numpy.polynomial import polynomial
from numpy.typing import NDArray
from torch import Tensor

from equirom.groups.tensors import chunks

FLAT_DEGREES = 4  # Polynomials of degree below twice this are reproduced exactly.
DESIGN_WIDTH = 2.4  # In cells: the σ of the Gaussian on which the error is least.
SERIES_TERMS = 80  # Everett's series has converged to round-off at the reproduced waves.
ODD_POWERS = 11  # So has its Taylor series in s.


@cache
def _table(taps: int) -> NDArray[np.float64]:
    """Return the weights of `E(s) f₁` as coefficients of s, s³, ..., `(power, tap)`."""
    # The best waves are the nodes of Gauss-Laguerre quadrature for the spectrum of the error.
    order, alpha = np.arange(taps // 2 - FLAT_DEGREES), 2 * FLAT_DEGREES - 0.5
    jacobi = np.diag(2 * order + alpha + 1) + np.diag(np.sqrt(order * (order + alpha))[1:], -1)
    waves = np.sqrt(np.linalg.eigvalsh(jacobi)) / DESIGN_WIDTH
    modulus = polynomial.polyfromroots([0.0] * FLAT_DEGREES + list(-4 * np.sin(waves / 2) ** 2))
    series = np.zeros((ODD_POWERS, taps // 2))
    binomial, power = np.eye(ODD_POWERS)[0], np.eye(taps // 2)[0]
    for m in range(1, SERIES_TERMS):
        series += np.outer(binomial, power)
        binomial = (np.append(0, binomial[:-1]) - m * m * binomial) / (2 * m * (2 * m + 1))
        power = np.append(0, power[:-1]) - power[-1] * modulus[:-1]
    differences = [np.eye(taps)[taps // 2]]
    while len(differences) < taps // 2:
        differences.append(np.convolve(differences[-1], [1, -2, 1], "same"))
    table: NDArray[np.float64] = series @ np.array(differences)
    return table


def stencil(positions: Tensor, taps: int) -> tuple[Tensor, Tensor]:
    """Return the first index `(...)` and the weights `(..., taps)` that interpolate at fractional indices."""
    if taps == 1:
        return positions.round().long(), torch.ones_like(positions)[..., None]
    whole, table = positions.detach().floor(), positions.new_tensor(_table(taps))
    fractions, table = (positions - whole).flatten(), torch.stack([table, table.flip(1)], dim=1).flatten(0, 1)
    weights = fractions.new_empty(len(fractions), taps)
    for part in chunks(len(fractions), 4 * len(table)):
        powers = [torch.stack([fractions[part], 1 - fractions[part]])]
        for square in [powers[0].square()] * (ODD_POWERS - 1):
            powers.append(powers[-1] * square)
        weights[part] = torch.cat(powers).T @ table
    return whole.long() - (taps // 2 - 1), weights.view(*positions.shape, taps)


def derivative(values: Tensor, axis: int, taps: int, wraps: bool) -> Tensor:
    """Return the interpolant's slope per cell along `axis`, as the mean of its two sides at each sample."""
    table = _table(taps)
    right = table[0] - (np.arange(1, 2 * ODD_POWERS, 2) @ table)[::-1]
    weights = (np.append(0, right) - np.append(right[::-1], 0)) / 2
    count = values.shape[axis]
    index = torch.arange(-taps // 2, count + taps // 2, device=values.device)
    padded = values.movedim(axis, -1)[..., index % count]
    if not wraps:
        padded = padded * (index == index % count)
    slope = torch.zeros_like(padded[..., :count])
    for tap, weight in enumerate(weights):
        slope.add_(padded[..., tap : tap + count], alpha=weight)
    return slope.movedim(-1, axis)
