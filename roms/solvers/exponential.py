"""A pseudo-spectral solver: fourth-order exponential time differencing, after Cox and Matthews."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from equirom.bases.snapshots import Snapshots
from equirom.groups.grid import Grid
from equirom.groups.lie.calculus import exprel, factorial_series, near_zero
from equirom.groups.tensors import as_tensor, as_vector
from equirom.roms.solvers.equation import Equation
from equirom.roms.solvers.terms import Factor

MAX_STEPS = 1e8


@torch.inference_mode()
def _march(
    equation: Equation, u: Tensor, grid: Grid, times: Tensor, step: float, scalars: Tensor
) -> list[Tensor]:
    operator, real, count = equation.on(grid), not u.is_complex(), len(equation.rates)
    v = operator.transform(u.reshape(count, *grid.shape))
    # What a channel does to itself linearly is solved exactly. All other terms are explicit.
    own = [(i, t) for i, t in equation.terms if [f._replace(multiplier=()) for f in t.factors] == [Factor(i)]]
    rest = [term for term in equation.terms if term not in own]
    linear = torch.stack(operator.rates(torch.ones_like(v).unbind(), real, scalars, own))
    orders = torch.meshgrid(*(torch.fft.fftfreq(n).abs() for n in grid.shape), indexing="ij")
    kept = (torch.stack(orders).amax(0) < (1 / 3 if equation.degree > 1 else 1))[..., : v.shape[-1]].to(v)

    def explicit(v: Tensor) -> Tensor:
        return torch.stack(operator.rates(v.unbind(), real, scalars, rest))

    @lru_cache(4)
    def coefficients(h: float) -> tuple[Tensor, ...]:
        z = h * linear.to(torch.complex128)
        second = near_zero(z, factorial_series(2, 1), lambda z: (z.expm1() - z) / z**2)
        third = near_zero(z, factorial_series(3, 1), lambda z: (z.expm1() - z - z**2 / 2) / z**3)
        gains = (
            exprel(z / 2) / 2,
            exprel(z) - 3 * second + 4 * third,
            2 * second - 4 * third,
            4 * third - second,
        )
        return z.exp().to(v), (z / 2).exp().to(v), *(h * gain.to(v) * kept for gain in gains)

    fields = [u]
    for end, gap in zip(times[1:].tolist(), times.diff().tolist(), strict=True):
        steps = math.ceil(gap / step * (1 - 1e-9))
        whole, half, lead, first, middle, last = coefficients(float(f"{gap / steps:.12e}"))
        for _ in range(steps):
            rate, drifted = explicit(v), half * v
            early = drifted.addcmul(lead, rate)
            late = explicit(drifted.addcmul(lead, between := explicit(early)))
            final = explicit((half * early).addcmul_(lead, 2 * late - rate))
            v = (whole * v).addcmul_(first, rate).addcmul_(middle, between + late).addcmul_(last, final)
        fields.append(operator.inverse(v, real).reshape(u.shape))
        if not fields[-1].isfinite().all():
            raise ValueError(
                f"the solution overflows before time {end:g}; lower step={step:g}, or refine the grid"
            )
    return fields


def solve(
    equation: Equation, initial: Any, grid: Grid, times: Any, *, step: float, parameters: Any = None
) -> Snapshots:
    """Return the solution of an equation at increasing `times`. Products are dealiased by the 2/3 rule.

    Parameters
    ----------
    equation
        One that names no inputs.
    initial
        The field at `times[0]`, `(*space)` or `(channel, *space)`. The result has its dtype and device.
    grid
        Periodic and evenly spaced.
    step
        The longest time step.
    parameters
        The values of those that the equation names.
    """
    if not isinstance(equation, Equation):
        raise TypeError(f"equation must be an Equation, such as Equation('-u_x'), got {equation!r}")
    if equation.inputs:
        raise ValueError(
            f"solve takes no inputs, but the equation has {equation.inputs}; make them parameters"
        )
    u, times, count = as_tensor(initial, "initial"), as_vector(times, "times"), len(equation.rates)
    shape = (count, *equation.on(grid).grid.shape)
    if u.shape not in (shape, shape[count == 1 :]) or not u.isfinite().all():
        raise ValueError(
            f"initial must be finite and of shape {shape[count == 1 :]}, got shape {tuple(u.shape)}"
        )
    if (times.diff() <= 0).any():
        raise ValueError("times must be strictly increasing; sort them and drop repeats")
    if not (times[-1] - times[0]) / MAX_STEPS < step < math.inf:
        raise ValueError(
            f"step must be positive, finite and span the times in {MAX_STEPS:g} steps, got {step}"
        )
    scalars = equation.scalars(None if parameters is None else as_vector(parameters, "parameters"), None)
    fields = _march(equation, u, grid, times, step, scalars.to(u.real))
    return Snapshots(torch.stack(fields), grid, times, parameters=parameters)
