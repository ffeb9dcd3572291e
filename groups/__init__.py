"""Groups, grids, and the action of one on fields over the other."""

from equirom.groups.base import Group
from equirom.groups.discrete.base import DiscreteSubgroup
from equirom.groups.fields.action import FieldAction, Lattice, Motion
from equirom.groups.grid import Grid
from equirom.groups.lie.affine import Affine
from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.cylinder import Cylinder, CylinderSteps
from equirom.groups.lie.dilation import Dilation, ScaleRotation
from equirom.groups.lie.o2 import O2
from equirom.groups.lie.product import Product
from equirom.groups.lie.se2 import SE2
from equirom.groups.lie.se3 import SE3
from equirom.groups.lie.semidirect import Semidirect
from equirom.groups.lie.sim2 import SIM2
from equirom.groups.lie.so2 import SO2
from equirom.groups.lie.so3 import SO3
from equirom.groups.lie.translation import Translation, Trivial
from equirom.groups.storage import Storable

__all__ = [
    "O2",
    "SE2",
    "SE3",
    "SIM2",
    "SO2",
    "SO3",
    "Affine",
    "Cylinder",
    "CylinderSteps",
    "Dilation",
    "DiscreteSubgroup",
    "FieldAction",
    "Grid",
    "Group",
    "Lattice",
    "LieGroup",
    "Motion",
    "Product",
    "ScaleRotation",
    "Semidirect",
    "Storable",
    "Translation",
    "Trivial",
]
