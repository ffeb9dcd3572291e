"""Affine systems `x' = x M`: their exact flow, and their identification from pairs of states.

States are rows that end in a 1, so the last row of a generator `M` is the constant term and its last
column is zero. The matrices are small, so this module uses NumPy, whose calls cost less than torch's.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from equirom.groups.tensors import chunks

Array = NDArray[Any]

TAYLOR_REACH, TAYLOR_ORDER = 0.25, 12  # The series is exact to round-off within this norm.
ROUND_OFF = 1e-14
NOISELESS = 1e-9
NEWTON_STEPS = 12
LEAP = 0.2  # As a share of the longest trajectory.
GAP = 4.0  # Across more typical steps than this, whole turns of an oscillation may pass unseen.
OUTLIER = 5.0  # In units of the residual that most rows stay below.
MOST = 0.8
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)


def quantile(values: Array, share: float = MOST) -> Array:
    """Return the entry of the last axis that `share` of them stay below. It is cheaper than NumPy's."""
    index = int(share * values.shape[-1])
    return np.partition(values, index)[..., index]


def flow(generator: Array, states: Array, durations: Array) -> Array:
    """Return `x_i exp(t_i M)` for states `(row, n)` and durations `(row,)` of either sign.

    A Taylor series covers the fraction of a short step, and repeated squaring the binary digits of the
    number of steps. No eigenvectors are used, and no matrix is formed per row.
    """
    if (past := durations < 0).any():
        future = flow(generator, states, np.where(past, 0, durations))
        return flow(-generator, future, np.where(past, -durations, 0))
    norm = max(np.abs(generator).sum(1).max(), ROUND_OFF)
    short = generator * (TAYLOR_REACH / norm)
    fraction, count = np.modf(durations[:, None] * (norm / TAYLOR_REACH))
    if not np.isfinite(count).all():
        return np.full_like(states, np.nan)
    # Unit rows ride along to give exp(short) - I, which keeps more digits through squaring than exp(short).
    n = len(generator)
    rows, fraction = np.vstack([states, np.eye(n)]), np.vstack([fraction, np.ones((n, 1))])
    change = np.zeros_like(rows)
    for order in range(TAYLOR_ORDER, 0, -1):
        change = (rows + change) @ short * (fraction / order)
    moved: Array = states + change[:-n]
    jump = change[-n:]
    for _ in range(math.frexp(count.max(initial=0))[1]):
        count, digit = np.divmod(count, 2)
        moved += np.where(digit, moved @ jump, 0)
        jump = 2 * jump + jump @ jump
    return moved


def flow_and_integral(generator: Array, states: Array, durations: Array) -> tuple[Array, Array]:
    """Return what `flow` does, and the integral of the states over their durations."""
    both = flow(with_integral(generator), np.hstack([states, np.zeros_like(states)]), durations)
    return both[:, : len(generator)], both[:, len(generator) :]


def with_integral(generator: Array) -> Array:
    """Return the generator of states that are followed by their running integral."""
    n = len(generator)
    extended = np.eye(2 * n, k=n)
    extended[:n, :n] = generator
    return extended


def tensor_flow(generator: Array, states: Tensor, durations: Array) -> Tensor:
    """Return what `flow` does, for states that are a tensor and may need a gradient."""
    moved: Tensor = _Flow.apply(generator, states, durations)  # type: ignore[no-untyped-call]
    return moved


class _Flow(torch.autograd.Function):
    """The flow is linear in the states, so its adjoint is the flow of the transposed generator."""

    @staticmethod
    def forward(ctx: Any, generator: Array, states: Tensor, durations: Array) -> Tensor:
        ctx.system = generator, durations
        with np.errstate(all="ignore"):  # The caller reports an overflow, with its time.
            return torch.from_numpy(flow(generator, states.numpy(force=True), durations))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[None, Tensor, None]:
        generator, durations = ctx.system
        return None, tensor_flow(generator.T, gradients[0], durations), None


def identify(states: Array, times: Array, pairs: Array) -> Array:
    """Return the generator that fits `states`, `(row, n)`, from each row in `pairs` to the next."""
    before, after, steps = states[pairs], states[pairs + 1], times[pairs + 1] - times[pairs]
    typical = quantile(steps)
    generator = _midpoint_fit(before, after, steps, np.minimum(1, quantile(steps, 0.5) / steps) ** 4)
    # With weights 1/step the noise of each state cancels between the two pairs that share it.
    weights = np.minimum(1, GAP * typical / steps) ** 4 * typical / np.maximum(steps, 1e-3 * typical)
    generator, misfit = _refine(generator, before, after, steps, weights)
    # That leaves the noise of the first and last state. Leaps over many steps average it over many.
    stretch = np.cumsum(np.diff(pairs, prepend=0) > 1)
    lag = int(LEAP * np.bincount(stretch).max())
    if misfit < NOISELESS or lag < 2:
        return generator
    leaps = pairs[:-lag][stretch[:-lag] == stretch[lag:]]
    first, last = np.concatenate([pairs, leaps]), np.concatenate([pairs + 1, leaps + lag])
    weights = np.concatenate([np.minimum(weights, 1), np.ones(len(leaps))])
    return _refine(generator, states[first], states[last], times[last] - times[first], weights)[0]


def _refine(
    generator: Array, before: Array, after: Array, steps: Array, weights: Array
) -> tuple[Array, float]:
    """Take Gauss-Newton steps on the exact flow while they pay. Return the result and its mean residual."""
    residual = after - flow(generator, before, steps)
    for _ in range(NEWTON_STEPS):
        sizes = np.linalg.norm(residual, axis=1)
        if not ROUND_OFF < sizes.mean() < math.inf:
            break
        trusted = weights / np.maximum(1, sizes / (OUTLIER * quantile(sizes) + ROUND_OFF)) ** 4
        try:
            trial = generator + _newton_step(generator, before, after, steps, residual, trusted)
        except np.linalg.LinAlgError:
            break
        residual = after - flow(trial, before, steps)
        ratio = trusted @ np.linalg.norm(residual, axis=1) / (trusted @ sizes)
        if ratio < 1.05:  # The unbiased fit has a slightly larger forward residual than the biased one.
            generator = trial
        if not ratio < 0.7:
            break
    return generator, float(sizes.mean())


def _midpoint_fit(before: Array, after: Array, steps: Array, weights: Array) -> Array:
    """Fit the implicit midpoint rule and undo its error, which leaves none on even steps."""
    root = np.sqrt(weights / steps)[:, None]
    middle = steps[:, None] * (before + after) / 2
    slope = np.linalg.lstsq(root * middle, root * (after - before))[0]
    half = math.sqrt(np.average(steps**2, weights=weights * steps)) / 2
    # The rule finds K = tanh(half M) / half, so M = ∫₀¹ K / (1 - (s half K)²) ds, even if K is defective.
    nodes = (half * (_NODES[:, None, None] + 1) / 2) ** 2
    terms = np.linalg.solve(np.eye(len(slope)) - nodes * (slope @ slope), slope)
    return np.tensordot(_WEIGHTS / 2, terms, 1)


def _newton_step(
    generator: Array, before: Array, after: Array, steps: Array, residual: Array, weights: Array
) -> Array:
    """Return a Gauss-Newton update for total least squares, solved for each eigenmode on its own."""
    n = len(generator)
    rates, modes = np.zeros(n, complex), np.eye(n, dtype=complex)
    rates[:-1], modes[:-1, :-1] = np.linalg.eig(generator[:-1, :-1])
    gaps = rates[:-1, None] - rates
    j, k = (np.abs(gaps) * steps.max() < 1e-6).nonzero()
    gaps[j, k] = 1
    normal = np.zeros((n - 1, n, n + 1), complex)
    for rows in chunks(len(steps), 4 * n * n):
        gains = np.exp(steps[rows, None] * rates)
        spread = 1 + np.abs(gains) ** 2
        # This blend of both ends has noise uncorrelated with the residual's, which would act as damping.
        start = (before[rows] @ modes + gains.conj() * (after[rows] @ modes)) / spread
        system = np.empty((n - 1, len(gains), n + 1), complex)
        system[..., :n] = (gains.T[:-1, :, None] - gains) * start * (1 / gaps[:, None])
        system[j, :, k] = steps[rows] * (gains[:, j] * start[:, k]).T
        system[..., n] = (residual[rows] @ modes).T[:-1]
        normal += (system[..., :n].conj() * (weights[rows] / spread.T[:-1])[..., None]).mT @ system
    gram = normal[..., :n] * (1 + ROUND_OFF * np.eye(n))
    update = np.zeros((n, n), complex)
    update[:, :-1] = np.linalg.solve(gram, normal[..., n:])[..., 0].T
    return np.asarray((modes @ update @ np.linalg.inv(modes)).real)


def limit_growth(generator: Array, ceiling: float, slowest: float = 0.0) -> Array:
    """Lower the eigenvalues' real parts to `ceiling` at most, and until their moduli reach `slowest`."""
    rates, modes = np.linalg.eig(generator[:-1, :-1])
    limits = np.where(abs(rates.imag) < slowest, -np.sqrt(abs(slowest**2 - rates.imag**2)), ceiling)
    # Moving the diagonal of the Schur form is a small change even where eigenvectors nearly coincide.
    schur = np.linalg.qr(modes)[0]
    limited = generator.copy()
    limited[:-1, :-1] -= (schur * np.maximum(rates.real - limits, 0) @ schur.conj().T).real
    return limited
