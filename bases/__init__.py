"""Snapshots, their latent states, and the bases that map between the two."""

from equirom.bases.base import SteerableBasis
from equirom.bases.pod import POD
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.bases.steerable_pod import SteerablePOD

__all__ = ["POD", "Snapshots", "State", "SteerableBasis", "SteerablePOD"]
