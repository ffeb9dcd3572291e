"""Groups, grids, and the action of one on fields over the other."""

from equirom.groups.base import Group
from equirom.groups.discrete.base import DiscreteSubgroup
from equirom.groups.discrete.planar import Cyclic, Dihedral, Orientations
from equirom.groups.discrete.polyhedral import Icosahedral, Octahedral, Tetrahedral
from equirom.groups.discrete.product import ProductSubgroup
from equirom.groups.discrete.scales import ScaleLadder, ScaleOrientations
from equirom.groups.discrete.subgroups import FiniteSubgroup, GeneratedSubgroup, subgroup
from equirom.groups.fields.action import FieldAction, Lattice, Motion
from equirom.groups.fields.components import Tensors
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
from equirom.groups.slicing.box import BoxCell
from equirom.groups.slicing.cell import Cell
from equirom.groups.slicing.slices import AccuracyWarning, PointMass, Slice, slice_over
from equirom.groups.storage import Storable

__all__ = [
    "O2",
    "SE2",
    "SE3",
    "SIM2",
    "SO2",
    "SO3",
    "AccuracyWarning",
    "Affine",
    "BoxCell",
    "Cell",
    "Cyclic",
    "Cylinder",
    "CylinderSteps",
    "Dihedral",
    "Dilation",
    "DiscreteSubgroup",
    "FieldAction",
    "FiniteSubgroup",
    "GeneratedSubgroup",
    "Grid",
    "Group",
    "Icosahedral",
    "Lattice",
    "LieGroup",
    "Motion",
    "Octahedral",
    "Orientations",
    "PointMass",
    "Product",
    "ProductSubgroup",
    "ScaleLadder",
    "ScaleOrientations",
    "ScaleRotation",
    "Semidirect",
    "Slice",
    "Storable",
    "Tensors",
    "Tetrahedral",
    "Translation",
    "Trivial",
    "slice_over",
    "subgroup",
]
