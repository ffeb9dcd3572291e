"""Reduced models, data and model files, reports and example problems."""

from equirom.roms.base import ReducedModel
from equirom.roms.opinf import OperatorInference

__all__ = ["OperatorInference", "ReducedModel"]
