"""Groups, grids, and the action of one on fields over the other."""

from equirom.groups.action import FieldAction, Lattice, Motion
from equirom.groups.base import DiscreteSubgroup, Group, LieGroup
from equirom.groups.cylinder import Cylinder, CylinderSteps
from equirom.groups.grid import Grid
from equirom.groups.storage import Storable
from equirom.groups.translation import Translation, Trivial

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
