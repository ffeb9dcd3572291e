"""Series and integrals that several groups share, accurate in value and in gradient at the identity."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

SERIES_RADIUS = 0.1  # Below this the closed forms lose digits, and above it the series do.
SERIES_TERMS = 10
HALVINGS = 10  # With six Gauss nodes, `mean_along` is exact to rounding for speeds up to 2¹⁰.


def near_zero(x: Tensor, series: Sequence[float], closed_form: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `closed_form(x)`, or its power series where `x` is small.

    Each branch sees only arguments that suit it, so the unused one cannot make a NaN gradient.
    """
    small = x.abs() < SERIES_RADIUS
    near, total = torch.where(small, x, 0), torch.zeros_like(x)
    for coefficient in reversed(series):
        total = total * near + coefficient
    return torch.where(small, total, closed_form(torch.where(small, 1, x)))


def factorial_series(start: int, stride: int) -> list[float]:
    """Return the coefficients `1 / (start + stride k)!`."""
    return [1 / math.factorial(start + stride * k) for k in range(SERIES_TERMS)]


def exprel(z: Tensor) -> Tensor:
    """Return `(eᶻ - 1) / z`, for real or complex `z`."""
    return near_zero(z, factorial_series(1, 1), lambda z: z.expm1() / z)


def cos_root(square: Tensor) -> Tensor:
    """Return `cos θ` from `θ²`."""
    return near_zero(-square, factorial_series(0, 2), lambda x: x.abs().sqrt().cos())


def sinc_root(square: Tensor) -> Tensor:
    """Return `sin θ / θ` from `θ²`."""
    return near_zero(-square, factorial_series(1, 2), lambda x: torch.sinc(x.abs().sqrt() / math.pi))


def wrap(x: Tensor, period: float = math.tau) -> Tensor:
    """Return `x` less its whole periods. Half a period keeps its sign."""
    return x - period * (x / period).round()


def join(*parts: Tensor) -> Tensor:
    """Concatenate along the last axis, broadcasting the others."""
    leading = torch.broadcast_tensors(*(part.new_empty(*part.shape[:-1], 0) for part in parts))[0].shape[:-1]
    return torch.cat([part.expand(*leading, part.shape[-1]) for part in parts], -1)


@functools.cache
def _legendre(count: int) -> tuple[list[float], list[float]]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return ((nodes + 1) / 2).tolist(), (weights / 2).tolist()


def gauss(count: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Gauss-Legendre nodes and weights of `[0, 1]`, typed and placed like `like`."""
    nodes, weights = _legendre(count)
    return like.new_tensor(nodes), like.new_tensor(weights)


def mean_along(represent: Callable[[Tensor], Tensor], velocity: Tensor) -> Tensor:
    """Return `V(ξ) = ∫₀¹ ρ(exp(sξ)) ds`, where `represent` maps velocities `ξ` to matrices `ρ(exp ξ)`.

    A short first stretch is integrated, then doubled by `V(2ξ) = (1 + ρ(exp ξ)) V(ξ) / 2`. This needs no
    derivative of the group's methods.
    """
    nodes, weights = gauss(6, velocity)
    times = torch.cat([nodes, 2 ** torch.arange(HALVINGS).to(nodes)]) / 2**HALVINGS
    inside, ends = represent(times[:, None] * velocity[..., None, :]).tensor_split([len(nodes)], -3)
    mean = (weights[:, None, None] * inside).sum(-3)
    for end in ends.unbind(-3):
        mean = (mean + end @ mean) / 2
    return mean
