"""The rotation groups of the Platonic solids, in SO(3). Each has half turns about the coordinate axes."""

import math
from typing import ClassVar

from equirom.groups.discrete.subgroups import Subgroup
from equirom.groups.discrete.words import MAX_ORDER, Words
from equirom.groups.lie.so3 import SO3

GOLDEN = (1 + math.sqrt(5)) / 2
THIRD_TURN = (0.5, 0.5, 0.5, 0.5)  # About (1, 1, 1), which cycles the axes.


class Polyhedral(Subgroup):
    """The group that `THIRD_TURN` and one more rotation generate."""

    rotation: ClassVar[tuple[float, ...]]

    def __init__(self) -> None:
        parent = SO3()
        generators = parent.identity().new_tensor([THIRD_TURN, self.rotation])
        super().__init__(parent, Words(parent).ball(generators, MAX_ORDER))


class Tetrahedral(Polyhedral):
    """The 12 rotations of the tetrahedron with a vertex at `(1, 1, 1)`."""

    rotation = (0, 0, 0, 1)


class Octahedral(Polyhedral):
    """The 24 rotations of the cube, which map a cubic grid to itself."""

    rotation = (math.sqrt(0.5), 0, 0, math.sqrt(0.5))


class Icosahedral(Polyhedral):
    """The 60 rotations of the icosahedron with a vertex at `(0, 1, φ)`, where `φ` is the golden ratio."""

    rotation = (GOLDEN / 2, 0, 0.5 / GOLDEN, 0.5)
