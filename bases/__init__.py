"""Snapshots, their latent states, and the bases that map between the two."""

from equirom.bases.base import SteerableBasis
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State

__all__ = ["Snapshots", "State", "SteerableBasis"]
