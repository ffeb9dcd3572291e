"""Lifting images to functions on a group."""

from equirom.lifting.design import (
    DesignedKernel,
    condition_number,
    design_kernel,
    fibre_spread,
    uncertainty_gap,
)
from equirom.lifting.kernel import LiftingKernel, WindowKernel
from equirom.lifting.kernels.cake3d import Cake3D
from equirom.lifting.kernels.cylinder import CylinderWindows
from equirom.lifting.kernels.monogenic import Monogenic
from equirom.lifting.kernels.multiscale import Cauchy, MultiscaleCake
from equirom.lifting.kernels.planar import Cake, Delta, Gabor, VonMises
from equirom.lifting.lift import FrameBounds, Lift
from equirom.lifting.transform.memory import TooLargeError

__all__ = [
    "Cake",
    "Cake3D",
    "Cauchy",
    "CylinderWindows",
    "Delta",
    "DesignedKernel",
    "FrameBounds",
    "Gabor",
    "Lift",
    "LiftingKernel",
    "Monogenic",
    "MultiscaleCake",
    "TooLargeError",
    "VonMises",
    "WindowKernel",
    "condition_number",
    "design_kernel",
    "fibre_spread",
    "uncertainty_gap",
]
