"""Equations stated as text, a reference solver for them, and the example problems that it makes."""

from equirom.roms.solvers.equation import Equation
from equirom.roms.solvers.exponential import solve
from equirom.roms.solvers.problems import (
    Solved,
    acoustics,
    advection,
    burgers,
    kdv,
    kuramoto_sivashinsky,
    vortex_pair,
)

__all__ = [
    "Equation",
    "Solved",
    "acoustics",
    "advection",
    "burgers",
    "kdv",
    "kuramoto_sivashinsky",
    "solve",
    "vortex_pair",
]
