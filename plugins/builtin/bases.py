"""The built-in bases."""

from collections.abc import Callable

from equirom.bases import POD, Autoencoder, LatentFourier, NeuralField, SteerableBasis, SteerablePOD, nif
from equirom.plugins.hooks import hookimpl


@hookimpl
def equirom_bases() -> dict[str, Callable[..., SteerableBasis]]:
    return {
        "pod": POD,
        "steerable_pod": SteerablePOD,
        "neural": NeuralField,
        "nif": nif,
        "autoencoder": Autoencoder,
        "latent_fourier": LatentFourier,
    }
