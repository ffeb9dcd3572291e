"""Which of a Lie group's directions shift the axes of a grid, and which come full circle."""

import math
from functools import cached_property

import torch
from torch import Tensor

from equirom.groups.fields.cells import Cells
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup

CLOSURE = 1e-5  # In cells: a flow has come full circle when it returns points this closely.
STILL = 1e-6  # The share of a speed that counts as none.


class Directions:
    """What a group does to a window, found from its action on a few points.

    Attributes
    ----------
    shifts
        Row `i` is the velocity that shifts axis `i` by one unit, or zero if there is none, `(axis, dim)`.
    shifted
        Whether each axis has such a velocity.
    others
        The indices of the Lie algebra directions that are no shifts.
    periods
        The period of each axis that is shifted and wraps around, and otherwise 0.
    middle
        The point of the window that is nearest to its middle.
    """

    def __init__(self, group: LieGroup, window: Grid, device: torch.device) -> None:
        self.group, self.window = group, window
        self._cells = cells = Cells(group, window, device)
        flows = cells.rate(lambda g: cells.move(g, cells.probes))
        means, tiny = flows.mean(1), STILL * flows.abs().amax((1, 2))[:, None]
        along = means.abs() > tiny
        pure = ((flows - means[:, None]).abs().amax(1) <= tiny).all(1) & (along.sum(1) == 1)
        along &= pure[:, None]
        along &= along.cumsum(0) == 1
        self.shifts = torch.where(along, 1 / (means * cells.steps), 0).T
        self.shifted, self.others = along.any(0), (~along.any(1)).nonzero()[:, 0]
        periods = [window.period(axis) if wraps else 0.0 for axis, wraps in enumerate(window.periodic)]
        self.middle = cells.steps.new_tensor([float(x[len(x) // 2]) for x in window.axes])
        self.periods = cells.steps.new_tensor(periods) * self.shifted

    def shift(self, distance: Tensor) -> Tensor:
        """Return the element that shifts by `distance`, `(..., axis)`, along the axes that can be shifted."""
        return self.group.exp(distance @ self.shifts)

    @cached_property
    def turns(self) -> Tensor:
        """The length of one turn along each direction, which is infinite where the flow does not close."""
        cells = self._cells
        frequency = torch.linalg.eigvals(cells.rate(lambda g: cells.affine(g)[0])).imag.abs().amax(1)
        lengths = torch.where(frequency > STILL, math.tau / frequency, 0)
        return lengths.where(self._closes(lengths, 0 * lengths), math.inf)

    @cached_property
    def _central(self) -> Tensor:
        """Whether any velocity may drop whole turns along each direction."""
        cells, lengths = self._cells, self.turns.nan_to_num(posinf=0)
        speeds = cells.rate(lambda g: cells.move(g, cells.probes)).abs().amax((1, 2))
        return self._closes(lengths, cells.counts.min() / 7 / speeds.clamp_min(1))

    def _closes(self, lengths: Tensor, velocity: Tensor) -> Tensor:
        cells, exp = self._cells, self.group.exp
        gap = cells.move(exp(velocity + lengths.diag()), cells.probes) - cells.move(
            exp(velocity)[None], cells.probes
        )
        return (gap.abs().amax((1, 2)) < CLOSURE) & (lengths > 0)

    def shortest(self, velocity: Tensor) -> Tensor:
        """Return a velocity without the whole turns that change nothing."""
        return velocity - (velocity / self.turns).round() * self.turns.where(self._central, 0)

    def nearest_copy(self, g: Tensor, h: Tensor, centre: Tensor) -> Tensor:
        """Return `h`, shifted by the whole periods that bring its image of `centre` nearest to that of `g`."""
        if not self.periods.any():
            return h
        gap = self.group.act(g, centre) - self.group.act(h, centre)
        laps = (gap / self.periods.where(self.periods > 0, math.inf)).round()
        return self.group.compose(self.shift(laps * self.periods), h)
