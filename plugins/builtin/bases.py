"""The built-in bases."""

from collections.abc import Callable

from equirom.bases import POD, SteerableBasis, SteerablePOD
from equirom.plugins.hooks import hookimpl


@hookimpl
def equirom_bases() -> dict[str, Callable[..., SteerableBasis]]:
    return {"pod": POD, "steerable_pod": SteerablePOD}
