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
from equirom.lifting.layers.convolution import GroupConv, LiftingConv
from equirom.lifting.layers.equivariance import equivariance_error
from equirom.lifting.layers.pde import Convection, Diffusion, Dilation, Erosion, PDELayer
from equirom.lifting.layers.pooling import Pool, Project, ScoreNorm
from equirom.lifting.lift import FrameBounds, Lift
from equirom.lifting.transform.memory import TooLargeError

__all__ = [
    "Cake",
    "Cake3D",
    "Cauchy",
    "Convection",
    "CylinderWindows",
    "Delta",
    "DesignedKernel",
    "Diffusion",
    "Dilation",
    "Erosion",
    "FrameBounds",
    "Gabor",
    "GroupConv",
    "Lift",
    "LiftingConv",
    "LiftingKernel",
    "Monogenic",
    "MultiscaleCake",
    "PDELayer",
    "Pool",
    "Project",
    "ScoreNorm",
    "TooLargeError",
    "VonMises",
    "WindowKernel",
    "condition_number",
    "design_kernel",
    "equivariance_error",
    "fibre_spread",
    "uncertainty_gap",
]
