"""What equirom itself provides. It arrives through an entry point, like any other plugin."""

from collections.abc import Callable

from equirom.bases import POD, SteerableBasis, SteerablePOD
from equirom.groups import Group, Translation
from equirom.groups.lie.cylinder import cylinder
from equirom.plugins.hooks import hookimpl
from equirom.roms import OperatorInference, ReducedModel


@hookimpl
def equirom_groups() -> dict[str, Callable[..., Group]]:
    return {"translation": Translation, "cylinder": cylinder}


@hookimpl
def equirom_bases() -> dict[str, Callable[..., SteerableBasis]]:
    return {"pod": POD, "steerable_pod": SteerablePOD}


@hookimpl
def equirom_models() -> dict[str, Callable[..., ReducedModel]]:
    return {"opinf": OperatorInference}
