"""Example problems: an equation, and a solution of it by the reference solver."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from equirom.bases.snapshots import Snapshots
from equirom.groups.grid import Grid
from equirom.groups.tensors import as_count
from equirom.roms.solvers.equation import Equation, SpectralOperator
from equirom.roms.solvers.exponential import solve


class Solved(NamedTuple):
    """Snapshots, and the equation that they solve."""

    data: Snapshots
    equation: Equation

    @property
    def rhs(self) -> SpectralOperator:
        """The equation as a plain function of fields."""
        return self.equation.on(self.data.grid)


def _torus(size: int, length: float, start: float = 0.0, ndim: int = 1) -> tuple[Any, Grid]:
    x = start + length * np.arange(as_count(size, "size")) / size
    return x, Grid(*[x] * ndim, periodic=True)


def _solved(equation: Equation, u: Any, grid: Grid, times: Any, span: float, step: float) -> Solved:
    times = np.linspace(0, span, 101) if times is None else times
    return Solved(solve(equation, u, grid, times, step=step), equation)


def advection(size: int = 256, times: Any = None) -> Solved:
    """Return a pulse that crosses the unit circle at speed 0.83, by default until time 1."""
    x, grid = _torus(size, 1)
    return _solved(Equation("-c*u_x", c=0.83), np.exp(-(((x - 0.3) / 0.04) ** 2)), grid, times, 1, 1)


def acoustics(size: int = 256, times: Any = None) -> Solved:
    """Return two pulses of pressure and velocity that pass through each other, by default until time 0.5."""
    x, grid = _torus(size, 1)
    right, left = np.exp(-(((x - 0.25) / 0.03) ** 2)), 0.6 * np.exp(-(((x - 0.7) / 0.04) ** 2))
    equation = Equation({"p": "-v_x", "v": "-p_x"})
    return _solved(equation, np.stack([right + left, right - left]), grid, times, 0.5, min(5e-4, 0.5 / size))


def burgers(size: int = 256, times: Any = None, viscosity: float = 0.1) -> Solved:
    """Return a pulse on `[-8, 8)` that steepens, slows and spreads, by default until time 10."""
    x, grid = _torus(size, 16, -8)
    equation = Equation("-dx(u**2)/2 + nu*u_xx", nu=viscosity)
    return _solved(equation, np.exp(-((x + 2) ** 2)), grid, times, 10, min(0.02, 8 / size))


def kdv(size: int = 256, times: Any = None, speeds: tuple[float, float] = (2.0, 0.6)) -> Solved:
    """Return a soliton that overtakes a slower one on `[-32, 32)`, by default until they are as far apart again."""
    if not speeds[0] > speeds[1] > 0:
        raise ValueError(f"speeds must be positive, with the faster one first, got {speeds}")
    x, grid = _torus(size, 64, -32)
    u = sum(
        c / 2 / np.cosh(math.sqrt(c) / 2 * ((x - x0 + 32) % 64 - 32)) ** 2
        for c, x0 in zip(speeds, (-20, -6), strict=True)
    )
    span = 24 / (speeds[0] - speeds[1])
    return _solved(Equation("-3*dx(u**2) - u_xxx"), u, grid, times, span, 0.02 / speeds[0] ** 1.5)


def kuramoto_sivashinsky(size: int = 256, times: Any = None, burn_in: float = 120.0) -> Solved:
    """Return the beating travelling wave of Shuai and Rowley, by default for 10 time units after `burn_in`."""
    if not 0 <= burn_in < math.inf:
        raise ValueError(f"burn_in must be a finite time of at least 0, got {burn_in}")
    equation, u = _beating_wave(size, burn_in)
    return _solved(equation, u, _torus(size, math.tau)[1], times, 10, 0.0025)


@lru_cache(8)
def _beating_wave(size: int, burn_in: float) -> tuple[Equation, Any]:
    x, grid = _torus(size, math.tau)
    equation = Equation("-dx(u**2)/2 - u_xx - nu*u_xxxx", nu=4 / 87)
    u = -np.sin(x) + 2 * np.cos(2 * x) + 3 * np.cos(3 * x) - 4 * np.sin(4 * x)
    # Longer steps serve to reach the attractor.
    return equation, solve(equation, u, grid, [0, burn_in], step=0.01).fields[-1] if burn_in else u


def vortex_pair(size: int = 256, times: Any = None, radius: float = 0.1, step: float | None = None) -> Solved:
    """Return the vorticity of two vortices that circle each other in `[-π, π)²`, by default for one turn.

    They begin as Gaussians, 7.5 times their `radius` apart, at a circulation Reynolds number of 10,000, and
    have had a quarter of a turn to adapt to each other. A turn takes about one time unit.
    `size * radius` should be 25 or more.
    """
    if not 0 < radius <= 0.4:
        raise ValueError(
            f"radius must be positive and at most 0.4, for the pair to fit in the box, got {radius}"
        )
    x, grid = _torus(size, math.tau, -math.pi, ndim=2)
    distance = 7.5 * radius
    circulation = 2 * (math.pi * distance) ** 2
    cores = (np.exp(-((x[:, None] - side * distance / 2) ** 2 + x**2) / radius**2) for side in (-1, 1))
    equation = Equation({"w": "psi_x*w_y - psi_y*w_x + nu*lap(w)"}, psi="-inv_lap(w)", nu=circulation / 1e4)
    step = step or min(0.005, 0.05 / (size * radius))
    w = solve(equation, sum(cores) * circulation / (math.pi * radius**2), grid, [0, 0.25], step=step).fields[
        -1
    ]
    return _solved(equation, w, grid, times, 1, step)
