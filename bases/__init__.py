"""Snapshots, their latent states, and the bases that map between the two."""

from equirom.bases.base import SteerableBasis
from equirom.bases.neural.comparisons.autoencoder import Autoencoder
from equirom.bases.neural.comparisons.fourier import LatentFourier
from equirom.bases.neural.comparisons.nif import NIF, LastLayerNIF, nif
from equirom.bases.neural.field import NeuralField
from equirom.bases.pod import POD
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.bases.steerable_pod import SteerablePOD

__all__ = [
    "NIF",
    "POD",
    "Autoencoder",
    "LastLayerNIF",
    "LatentFourier",
    "NeuralField",
    "Snapshots",
    "State",
    "SteerableBasis",
    "SteerablePOD",
    "nif",
]
