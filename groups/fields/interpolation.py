"""The action of any group on sampled fields, by local interpolation at `g⁻¹x`."""

from typing import TYPE_CHECKING

from torch import Tensor

from equirom.groups.fields.action import FieldAction, Motion
from equirom.groups.grid import Grid

if TYPE_CHECKING:
    pass

TAPS = 8  # Lagrange interpolation of degree 7 along each axis.
MAX_LATTICE = 2048


class Resampling(Motion):
    """Interpolation at fractional indices `(..., point, axis)`."""

    def __init__(self, grid: Grid, indices: Tensor) -> None:
        self._grid, self._indices = grid, indices

    def _taps(self) -> list[tuple[Tensor, Tensor]]:
        raise NotImplementedError


class InterpolatedAction(FieldAction):
    pass
