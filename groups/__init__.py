"""Groups, grids, and the action of one on fields over the other."""

from equirom.groups.base import Group
from equirom.groups.discrete.base import DiscreteSubgroup
from equirom.groups.fields.action import FieldAction, Lattice, Motion
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.cylinder import Cylinder, CylinderSteps
from equirom.groups.lie.translation import Translation, Trivial
from equirom.groups.storage import Storable

__all__ = [
    "Cylinder",
    "CylinderSteps",
    "DiscreteSubgroup",
    "FieldAction",
    "Grid",
    "Group",
    "Lattice",
    "LieGroup",
    "Motion",
    "Storable",
    "Translation",
    "Trivial",
]
