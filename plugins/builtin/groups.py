"""The built-in groups."""

from collections.abc import Callable

from equirom.groups import (
    O2,
    SE2,
    SE3,
    SIM2,
    SO3,
    Affine,
    Cyclic,
    Dihedral,
    Dilation,
    Group,
    Icosahedral,
    Octahedral,
    Orientations,
    ScaleLadder,
    ScaleOrientations,
    ScaleRotation,
    Semidirect,
    Tetrahedral,
    Translation,
    Trivial,
    subgroup,
)
from equirom.groups.discrete.product import product
from equirom.groups.lie.cylinder import cylinder
from equirom.groups.lie.pivot import so2
from equirom.plugins.hooks import hookimpl


@hookimpl
def equirom_groups() -> dict[str, Callable[..., Group]]:
    return {
        "trivial": Trivial,
        "translation": Translation,
        "dilation": Dilation,
        "affine": Affine,
        "so2": so2,
        "o2": O2,
        "scale_rotation": ScaleRotation,
        "se2": SE2,
        "sim2": SIM2,
        "so3": SO3,
        "se3": SE3,
        "semidirect": Semidirect,
        "cyclic": Cyclic,
        "dihedral": Dihedral,
        "tetrahedral": Tetrahedral,
        "octahedral": Octahedral,
        "icosahedral": Icosahedral,
        "scale_ladder": ScaleLadder,
        "orientations": Orientations,
        "scale_orientations": ScaleOrientations,
        "subgroup": subgroup,
        "cylinder": cylinder,
        "product": product,
    }
