"""Reduced dynamics from a known equation, by projection."""

from equirom.roms.galerkin.model import Galerkin

__all__ = ["Galerkin"]
