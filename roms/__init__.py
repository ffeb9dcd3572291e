"""Reduced models, data and model files, reports and example problems."""

from equirom.roms.base import ReducedModel
from equirom.roms.galerkin import Galerkin
from equirom.roms.learned import NeuralODE
from equirom.roms.opinf import OperatorInference
from equirom.roms.solvers import Equation
from equirom.roms.stepping import BlowUpError

__all__ = ["BlowUpError", "Equation", "Galerkin", "NeuralODE", "OperatorInference", "ReducedModel"]
