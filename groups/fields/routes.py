"""The cheapest accurate way to resample by each element, chosen by what its map is."""

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from equirom.groups.fields.cells import ROUND_OFF, SINGLE_ROUND_OFF, Cells
from equirom.groups.fields.fourier import FourierAction
from equirom.groups.fields.lines import is_differentiated
from equirom.groups.fields.passes import Pass, Reorder, Sample, Wrap
from equirom.groups.fields.shears import orientations, shear_passes

MAX_ELONGATION = 16  # A stretch's matrix may be this many times as large as a field.
COPY, SHEARS, POINTWISE, CURVED = range(4)


class Route(NamedTuple):
    """Passes that were made for these `elements` of a batch, and that serve the `span` of them."""

    elements: Tensor
    span: range
    passes: list[Pass]


class Router:
    """Plans the resampling of fields typed like `like`, by a kernel of `taps` taps."""

    def __init__(self, cells: Cells, like: Tensor, taps: int) -> None:
        self.cells, self.taps, self._like = cells, taps, like.new_empty(1)

    @cached_property
    def _fourier(self) -> FourierAction:
        return FourierAction(self.cells.grid, self.cells.periodic.nonzero()[:, 0].tolist(), self._like)

    def plan(self, g: Tensor) -> list[Route]:
        """Return routes that between them take `f` to `f(g⁻¹x)`, for elements `(element, p)`."""
        cells, dtype, shape = self.cells, self._like.real.dtype, self.cells.grid.shape
        tolerance = SINGLE_ROUND_OFF if g.dtype == torch.float32 else ROUND_OFF
        # A shortcut that is right at this element need not be right in its derivative.
        varies = is_differentiated(g)
        inverse = cells.group.inverse(g.double())
        matrix, offset, straight = cells.affine(inverse)
        self._check(inverse, matrix.detach(), straight, tolerance)

        wraps = cells.keeps_periods(inverse) if cells.periodic.any() else cells.periodic.expand_as(offset)
        shifts = torch.zeros_like(offset)
        if cells.periodic.any():
            shifts = self._wrapped_shifts(g.double(), wraps) * straight[:, None]
            whole = self._lands_on_grid(matrix, offset, tolerance)[:, None]
            shifts = shifts + whole * (shifts.round() - shifts).detach()
            offset = offset + (matrix @ shifts[..., None])[..., 0]

        # Shears know nothing of wrapping, and so cannot slide the lines of a periodic axis past each other.
        slides = (wraps & (matrix.abs().gt(tolerance).sum(2) > 1)).any(1)
        if max(shape) ** 2 > MAX_ELONGATION * math.prod(shape):
            slides |= (matrix - cells.eye).abs().amax((1, 2)).gt(tolerance) | varies
        kinds = torch.where(slides, POINTWISE, SHEARS)
        if not varies:
            kinds[self._lands_on_grid(matrix, offset, tolerance)] = COPY
        kinds[~straight] = CURVED
        shifted = shifts.abs().amax(1).gt(ROUND_OFF) | (varies and any(cells.grid.periodic))
        turns = orientations(matrix.detach())
        # Maps of like orientation and size go side by side, so that they need work arrays of like size.
        labels = turns.unique(dim=0, return_inverse=True)[1]
        order = matrix.detach().abs().sum((1, 2)).argsort()
        order = order[labels[order].argsort(stable=True)]

        routes = []
        for kind, wrapped in sorted(set(zip(kinds.tolist(), shifted.tolist(), strict=True))):
            elements = order[((kinds == kind) & (shifted == wrapped))[order]]
            last = (
                [Wrap(self._fourier, (shifts[elements] * cells.steps)[:, cells.periodic])] if wrapped else []
            )
            if kind != SHEARS:
                sample = self._sample(kind, *(x[elements] for x in (inverse, matrix, offset, wraps)))
                routes.append(Route(elements, range(len(elements)), [sample, *last]))
                continue
            negligible = -1 if varies else ROUND_OFF
            passes = shear_passes(matrix[elements], offset[elements], shape, self.taps, negligible, dtype)
            stop = 0
            for codes, run in itertools.groupby(turns[elements].tolist()):
                span = range(stop, stop := stop + len(list(run)))
                routes.append(Route(elements, span, [Reorder(codes), *passes, *last]))
        return routes

    def _check(self, inverse: Tensor, matrix: Tensor, straight: Tensor, tolerance: float) -> None:
        cells = self.cells
        if (straight & (torch.linalg.det(matrix) == 0)).any():
            raise ValueError(f"g must be an element of {cells.group}, but collapses the grid")
        moved = (cells.move(inverse, cells.probes) - cells.probes).abs().amax(
            (0, 1)
        ) > tolerance * cells.reach
        cells.require_even(moved | (matrix - cells.eye).abs().amax((0, 1)).gt(tolerance))

    def _lands_on_grid(self, matrix: Tensor, offset: Tensor, tolerance: float) -> Tensor:
        """Return whether each map takes whole indices to whole indices."""
        origin, whole = self.cells.origin, matrix.round()
        # Elements are rounded relative to their own size, so the offset is judged at the origin.
        image = matrix @ origin + offset
        start = image - whole @ origin
        slack = tolerance * (image - origin).abs().amax(1) + ROUND_OFF * self.cells.reach
        return ((matrix - whole).abs().amax((1, 2)) <= tolerance) & (
            (start - start.round()).abs().amax(1) <= slack
        )

    def _wrapped_shifts(self, g: Tensor, keeps_periods: Tensor) -> Tensor:
        """Return the part of each motion that wraps around, in cells.

        On a grid about the origin it is the translation. Elsewhere it is as much of the translation as
        also moves the grid's centre, so that a turn about either point does not count as a shift.
        """
        anchors = torch.stack([self.cells.origin, self.cells.centre])
        translation, drift = (self.cells.move(g, anchors) - anchors).unbind(1)
        shared = drift.clamp(translation.clamp_max(0), translation.clamp_min(0))
        return torch.where(keeps_periods, drift, shared) * self.cells.periodic

    def _sample(self, kind: int, inverse: Tensor, matrix: Tensor, offset: Tensor, wraps: Tensor) -> Sample:
        def locate(rows: slice, indices: Tensor) -> Tensor:
            if kind == CURVED:
                return self.cells.move(inverse[rows], indices)
            return indices @ matrix[rows].mT + offset[rows, None]

        return Sample(self.cells, locate, wraps, 1 if kind == COPY else self.taps)
