"""Reduced models, data and model files, reports and example problems."""

from equirom.roms.base import ReducedModel

__all__ = ["ReducedModel"]
