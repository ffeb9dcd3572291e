"""Designing kernels by optimisation, and measuring any kernel."""

from equirom.lifting.design.designed import DesignedKernel, design_kernel
from equirom.lifting.design.measures import condition_number, fibre_spread, uncertainty_gap

__all__ = ["DesignedKernel", "condition_number", "design_kernel", "fibre_spread", "uncertainty_gap"]
