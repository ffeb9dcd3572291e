"""The lift of a field on a cylinder to the whole steps of its azimuth."""

from typing import Any

from torch import Tensor

from equirom.groups import CylinderSteps
from equirom.lifting.kernel import WindowKernel
from equirom.lifting.kernels.planar import MAX_DEGREE, MAX_ORIENTATIONS, ORIENTATIONS
from equirom.lifting.kernels.profile import spline
from equirom.lifting.options import as_whole


class CylinderWindows(WindowKernel):
    """B-spline windows around the azimuth, made by slicing. Plane `j` is the field near azimuth `2πj / N`.

    The planes sum to the field. Where `N` divides the azimuth's samples, turning the field by one step
    turns the planes and moves each to the next.

    Parameters
    ----------
    steps
        The number `N` of windows, 8 by default.
    axis
        The space axis that is the azimuth. Its samples cover one turn.
    dim
        The number of space axes.
    degree, overlap
        As for `Cake`.
    orientations
        Another name for `steps`, under which the other kernels take their number of planes.
    """

    sums_to_one = True

    def __init__(
        self,
        steps: int | None = None,
        *,
        axis: int = 0,
        dim: int = 2,
        degree: int = 3,
        overlap: int = 1,
        orientations: int | None = None,
    ) -> None:
        if steps is not None and orientations is not None:
            raise ValueError("give steps or orientations, not both: they are the same number")
        name, count = ("steps", steps) if orientations is None else ("orientations", orientations)
        self.steps = as_whole(ORIENTATIONS if count is None else count, name, 1, MAX_ORIENTATIONS)
        self._dim = as_whole(dim, "dim", 1)
        self.axis = as_whole(axis, "axis", -dim, dim - 1) % dim
        self.degree = as_whole(degree, "degree", 0, MAX_DEGREE)
        self.overlap = as_whole(overlap, "overlap", 1, self.steps)
        self.min_size = tuple(self.steps if i == self.axis else 1 for i in range(dim))
        self._window = spline(self.steps, self.degree, self.overlap)

    @property
    def subgroup(self) -> CylinderSteps:
        return CylinderSteps(self.steps, self.axis)

    @property
    def dim(self) -> int:
        return self._dim

    def windows(self, points: Tensor) -> Tensor:
        azimuths, places = points[..., self.axis].unique(return_inverse=True)
        return self._window.translates(azimuths)[:, places]

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("steps", "axis", "dim", "degree", "overlap")}
