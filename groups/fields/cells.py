"""A group's action on points, restated in the fractional array indices of one grid."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from equirom.groups.fields.lines import is_differentiated
from equirom.groups.grid import Grid

if TYPE_CHECKING:
    from equirom.groups.base import Group

ROUND_OFF = 1e-12  # Relative to the coordinates: what `act` may lose in double precision.
SINGLE_ROUND_OFF = 4 * torch.finfo(torch.float32).eps  # A full turn is known to about half of this.
PROBES = 12  # Scattered points at which a map is tested, beside those that define it.
ALGEBRA_STEP = 2.0**-10  # Fourth-order differences are then good to about 1e-12.
CELL_STEP = 2.0**-4


def slope(function: Callable[[float], Tensor], step: float) -> Tensor:
    """Return the derivative at 0, by differences: an outside group need not be differentiable there."""
    return (8 * (function(step) - function(-step)) - function(2 * step) + function(-2 * step)) / (12 * step)


class Cells:
    """Where elements `(element, p)` send the points of a grid, all in cells and in double precision."""

    def __init__(self, group: "Group", grid: Grid, device: torch.device) -> None:
        self.group, self.grid = group, grid
        ends = torch.stack([axis[[0, -1]] for axis in grid.axes], dim=1).to(device)
        self.counts = ends.new_tensor(grid.shape)
        self.periodic = torch.tensor(grid.periodic, device=device)
        self.steps = (ends[1] - ends[0]) / (self.counts - 1)
        origin, self.centre = -ends[0] / self.steps, (self.counts - 1) / 2
        # Coordinates that were stored in single precision should keep their symmetry about the origin.
        halves = (2 * origin).round() / 2
        self.origin = halves.where((halves - origin).abs() < SINGLE_ROUND_OFF * self.counts, origin)
        self.eye = torch.eye(grid.ndim).to(ends)
        self.reach = float((self.origin.abs() + self.counts).max())
        # An irrational lattice meets no symmetry of the grid, and needs no random state.
        rates = torch.arange(2, 2 + grid.ndim).to(ends).log()
        self.probes = (torch.arange(PROBES).to(ends)[:, None] * rates % 1) * (self.counts - 1)
        refusal = f"{group} cannot act on a grid of {grid.ndim} axes"
        if group.space_dim not in (None, grid.ndim):
            raise ValueError(f"{refusal}: it moves points of dimension {group.space_dim}")
        try:
            shape = group.act(group.identity().to(ends)[None, None], self.probes).shape
        except (ValueError, RuntimeError, IndexError) as error:
            raise ValueError(f"{refusal}: its act refuses points of that dimension ({error})") from error
        if shape != (1, *self.probes.shape):
            raise ValueError(
                f"{refusal}: for g (1, 1, p) and points {tuple(self.probes.shape)}, its act returns "
                f"{tuple(shape)} in place of {(1, *self.probes.shape)}"
            )

    def indices(self, part: slice = slice(None)) -> Tensor:
        """Return the indices `(point, axis)` of a run of the grid's points."""
        flat = torch.arange(*part.indices(int(self.counts.prod())), device=self.counts.device)
        counts = self.counts.long()
        strides = counts.flip(0).cumprod(0).flip(0) // counts
        return (flat[:, None] // strides % counts).double()

    def move(self, g: Tensor, indices: Tensor) -> Tensor:
        """Return the images `(element, point, axis)` of `(point, axis)`."""
        return self.group.act(g[:, None], (indices - self.origin) * self.steps) / self.steps + self.origin

    def affine(self, g: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the matrix and the offset of each element's map, and whether they describe it fully."""
        spokes = self.eye * self.centre
        images = self.move(g, torch.cat([self.centre + spokes, self.centre - spokes, self.probes]))
        if not images.isfinite().all():
            raise ValueError(
                f"g must be a finite element of {self.group}, but moves points to NaN or infinity"
            )
        ahead, behind, probed = images.split([len(spokes), len(spokes), PROBES], dim=1)
        matrix = (ahead - behind).mT / (2 * self.centre)
        offset = (ahead + behind).mean(1) / 2 - matrix @ self.centre
        misfit = (probed - self.probes @ matrix.mT - offset[:, None]).abs().amax((1, 2))
        straight = misfit <= ROUND_OFF * (self.reach + images.abs().amax((1, 2)))
        if is_differentiated(g):
            # The derivative needs the neighbours to be affine too, and a curved group's identity has none.
            nudge = ALGEBRA_STEP * torch.arange(2, 2 + g.shape[-1]).to(g).log()
            straight = straight & self.affine(g.detach() + nudge)[2]
        return matrix, offset, straight

    def keeps_periods(self, g: Tensor) -> Tensor:
        """Return whether a period along each axis goes to a period, `(element, axis)`."""
        periods = self.eye * self.counts
        images = self.move(g, torch.cat([self.probes, (self.probes + periods[:, None]).flatten(0, 1)]))
        images = images.detach().reshape(len(g), -1, *self.probes.shape)
        spans = (images[:, 1:] - images[:, :1]).abs()
        # A span of zero comes from an `act` that wraps its own results.
        allowed = torch.cat([periods[self.periodic], 0 * periods[:1]])
        misfit = (spans[..., None, :] - allowed).abs().amax(-1).amin(-1).amax(-1)
        return self.periodic & misfit.le(SINGLE_ROUND_OFF * self.counts.max())

    def jacobians(self, g: Tensor) -> Tensor:
        """Return the derivative of each map in the grid's coordinates, `(element, point, axis, axis)`.

        There is one point if all maps are affine.
        """
        matrix, _, straight = self.affine(g)
        if straight.all():
            return matrix[:, None] * self.steps[:, None] / self.steps
        around = self.indices()[:, None]
        rates = slope(lambda step: self.move(g, (around + step * self.eye).flatten(0, 1)), CELL_STEP)
        return rates.reshape(len(g), len(around), *self.eye.shape).mT * self.steps[:, None] / self.steps

    def rate(self, quantity: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `d/ds quantity(exp(s e_i))` at 0, for a function of `(dim, p)` elements."""
        lie = self.group.continuous
        directions = torch.eye(lie.dim).to(self.steps)
        return slope(lambda step: quantity(lie.exp(step * directions)), ALGEBRA_STEP)

    @cached_property
    def velocities(self) -> Tensor:
        """The velocity of every grid point along each Lie algebra direction, `(dim, point, axis)`."""
        indices = self.indices()
        velocities = self.rate(lambda g: self.move(g, indices))
        self.require_even(velocities.abs().flatten(0, 1).gt(ROUND_OFF / ALGEBRA_STEP * self.reach).any(0))
        return velocities

    def require_even(self, involved: Tensor) -> None:
        """Refuse uneven axes among those marked `(axis,)`. The others may be spaced in any way."""
        for axis in involved.nonzero()[:, 0].tolist():
            self.grid.spacing(axis)
