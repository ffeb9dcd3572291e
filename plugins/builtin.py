"""What equirom itself provides. It arrives through an entry point, like any other plugin."""

from collections.abc import Callable

from equirom.bases import POD, SteerableBasis, SteerablePOD
from equirom.groups import (
    O2,
    SE2,
    SE3,
    SIM2,
    SO2,
    SO3,
    Affine,
    Dilation,
    Group,
    Product,
    ScaleRotation,
    Semidirect,
    Translation,
)
from equirom.groups.lie.cylinder import cylinder
from equirom.plugins.hooks import hookimpl
from equirom.roms import OperatorInference, ReducedModel


@hookimpl
def equirom_groups() -> dict[str, Callable[..., Group]]:
    return {
        "translation": Translation,
        "cylinder": cylinder,
        "dilation": Dilation,
        "affine": Affine,
        "so2": SO2,
        "o2": O2,
        "scale_rotation": ScaleRotation,
        "se2": SE2,
        "sim2": SIM2,
        "so3": SO3,
        "se3": SE3,
        "product": Product,
        "semidirect": Semidirect,
    }


@hookimpl
def equirom_bases() -> dict[str, Callable[..., SteerableBasis]]:
    return {"pod": POD, "steerable_pod": SteerablePOD}


@hookimpl
def equirom_models() -> dict[str, Callable[..., ReducedModel]]:
    return {"opinf": OperatorInference}
