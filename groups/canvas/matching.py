"""Correlation over any Lie group: a Fourier transform over its shifts, for each of a lattice of the rest."""

import copy
import math
from collections.abc import Callable
from functools import cached_property

import torch
from scipy import fft
from torch import Tensor

from equirom.groups.canvas.action import CanvasAction
from equirom.groups.canvas.directions import Directions
from equirom.groups.canvas.segments import centre_of, clarity, clusters, outlines
from equirom.groups.fields.action import FieldAction, Lattice
from equirom.groups.fields.components import Components
from equirom.groups.grid import Grid
from equirom.groups.tensors import chunks, energy

REACH = {1: 3.0, 2: 0.7}  # Half the canvas along an open, shifted axis, in lengths of the window.
MAX_SCORES = 1 << 19  # Lattice points per snapshot,
MAX_ELEMENTS = 2048  # and elements that are no shifts, each of which costs one resampling per template.
TAPS = 4  # Beyond one axis, a cubic spline places structures as well as a quintic, in half the time.
STRIDE = 0.5  # In widths: the step between those elements.
HALF_SEEN = 0.3  # A template counts as if at least this share of it lay in the window.


class Matcher(CanvasAction):
    """The isometric action on a canvas about the origin, on which a structure can be looked for anywhere.

    Along the axes that the group shifts, a pose says where in the window the structure is.

    Parameters
    ----------
    directions
        The group and the window, which must be evenly spaced and increasing.
    fields
        Snapshots `(time, channel, *window.shape)`, whose structures set the spacing of the lattice.
    components
        How the channels mix.
    """

    searchable = True

    def __init__(self, directions: Directions, fields: Tensor, components: Components) -> None:
        window, shifted, axes = directions.window, directions.shifted.tolist(), []
        for axis, x in enumerate(window.axes):
            wraps = window.periodic[axis] and not len(directions.others)
            reach = REACH.get(window.ndim, 0.6) if shifted[axis] and not window.periodic[axis] else 0.7
            half = math.ceil((0.5 if wraps else reach) * len(x)) + 4
            middle = 0 if shifted[axis] else x[len(x) // 2]
            axes.append(middle + window.spacing(axis) * torch.arange(-half, half + 1).double())
        super().__init__(
            directions,
            Grid(*axes),
            fields[0],
            components,
            isometric=True,
            taps=TAPS if window.ndim > 1 else None,
        )
        self.home = directions.shift(directions.middle)
        self._axes = [axis - window.ndim for axis in range(window.ndim) if shifted[axis]]
        self._sizes = [
            fft.next_fast_len(len(x) * 4 // 3, True) if moves and not wraps else len(x)
            for x, moves, wraps in zip(window.axes, shifted, window.periodic, strict=True)
        ]
        rows = [
            part[energy(part.flatten(1), 1).argmax()] for part in fields.tensor_split(min(3, len(fields)))
        ]
        self._typical = torch.cat(self.excerpts(torch.stack(rows).flatten(1))[::2])
        self._others = directions.others

    @cached_property
    def typical_widths(self) -> Tensor:
        """The widths of the structures in the snapshots that it was built for."""
        return self.widths(self._typical)

    def views(self) -> list[FieldAction]:
        """Also look with shifts alone, since a round structure says nothing of its angle."""
        return [self, self._shifts_only] if self._axes and len(self._others) else [self]

    @cached_property
    def _shifts_only(self) -> "Matcher":
        view = copy.copy(self)
        view._others = self._others[:0]
        for name in ("lattice", "_ladder"):
            vars(view).pop(name, None)
        return view

    @cached_property
    def _ladder(self) -> tuple[Tensor, Tensor]:
        """The number of steps along each direction that is no shift, and their length."""
        turns, widths = self.directions.turns[self._others], self.typical_widths[self._others]
        crossing = self.width_range(self._typical)[1][self._others]
        shifts = math.prod(self._sizes[axis] for axis in self._axes)
        most = max(8, min(MAX_ELEMENTS, MAX_SCORES // shifts) // len(self.directions.group.components))
        roomy = most ** (1 / max(len(turns), 1)) > 40
        spans = turns.where(turns.isfinite(), crossing * (3 if roomy else 1))
        counts = (spans / (STRIDE / (1 + roomy) * widths)).ceil().clamp(7, most)
        while counts.prod() > most and counts.max() > 3:
            counts[counts.argmax()] = (0.93 * counts.max()).floor()
        return counts.long(), spans / counts

    def _unshifted(self, cells: Tensor) -> Tensor:
        """Return the elements at indices `(..., 1 + other)` of a connected component and of each ladder."""
        group, (counts, steps) = self.directions.group, self._ladder
        velocity = cells.new_zeros(*cells.shape[:-1], group.dim)
        velocity[..., self._others] = (cells[..., 1:] - counts // 2) * steps
        return group.compose(group.exp(velocity), group.components.to(cells)[cells[..., 0].round().long()])

    @cached_property
    def lattice(self) -> Lattice:
        directions, window, (counts, steps) = self.directions, self.directions.window, self._ladder
        inner = (len(directions.group.components) if len(counts) else 1, *counts.tolist())
        sizes, spacing = self.points.new_tensor(self._sizes), self.cells.steps
        corner = self.points.new_tensor([x[0] for x in window.axes])
        corner = corner - (sizes - sizes.new_tensor(window.shape)) // 2 * spacing

        def poses(cells: Tensor) -> Tensor:
            places = cells.new_zeros(*cells.shape[:-1], window.ndim)
            places[..., self._axes] = cells[..., len(inner) :]
            shift = directions.shift(corner + places * spacing)
            return directions.group.compose(shift, self._unshifted(cells[..., : len(inner)]))

        spans = self.typical_widths.index_copy(0, self._others, counts * steps)
        spans = spans.maximum((sizes * spacing) @ directions.shifts.abs())
        shape = (*inner, *(self._sizes[axis] for axis in self._axes))
        wraps = (
            False,
            *directions.turns[self._others].isfinite().tolist(),
            *(window.periodic[a] for a in self._axes),
        )
        return Lattice(shape, wraps, spans, poses, len(inner) if self._axes else 0)

    @cached_property
    def _stencils(self) -> CanvasAction:
        """The action onto the padded window, with its shifted axes centred on 0 and in Fourier order."""
        axes, steps = list(self.directions.window.axes), self.cells.steps.cpu()
        for axis in self._axes:
            axes[axis] = steps[axis] * (torch.arange(self._sizes[axis]) - self._sizes[axis] // 2)
        directions = Directions(self.directions.group, Grid(*axes), self.points.device)
        like = self.points.new_empty(self.shape[0])
        return CanvasAction(directions, self.canvas, like, self.components, isometric=True, taps=self.taps)

    def correlator(self, templates: Tensor) -> Callable[[Tensor], Tensor]:
        shape, window, axes = self.lattice.shape, self.directions.window, self._axes
        inner = shape[: len(shape) - len(axes)]
        cells = torch.cartesian_prod(*map(torch.arange, inner)).view(-1, len(inner)).to(self.points)
        single = torch.complex64 if templates.is_complex() else torch.float32
        motion, sizes = (
            self._stencils.at(self._unshifted(cells)[:, None]),
            [self._sizes[axis] for axis in axes],
        )
        parts = chunks(len(cells), templates.numel())
        moved = torch.cat([motion.rows(part).apply(templates).to(single) for part in parts])
        moved = moved.unflatten(-1, (-1, *self._sizes))
        if not axes:
            norms = energy(moved.flatten(1), 1)
            bank = moved.flatten(2) * (norms + HALF_SEEN * norms.max() + 1e-30).rsqrt()[:, None, None]
            return lambda fields: energy(torch.einsum("tp,ljp->tlj", fields.to(single), bank.conj()), 2).view(
                -1, *shape
            )

        last, whole = list(range(-len(axes), 0)), templates.is_complex()
        forward, back = (torch.fft.fftn, torch.fft.ifftn) if whole else (torch.fft.rfftn, torch.fft.irfftn)
        margins = [(size - n) for size, n in zip(self._sizes[::-1], window.shape[::-1], strict=True)]
        padding = [side for margin in margins for side in (margin // 2, margin - margin // 2)]

        def spectra(values: Tensor) -> Tensor:
            """Return `(n, layer, *wave)` for `(n, channel, *padded)`."""
            result: Tensor = forward(values.movedim(axes, last).reshape(len(values), -1, *sizes), dim=last)
            return result

        def products(fields: Tensor, bank: Tensor) -> Tensor:
            spectrum = spectra(torch.nn.functional.pad(fields, padding))[:, None]
            total = spectrum[:, :, 0] * bank[:, 0]
            for layer in range(1, bank.shape[1]):
                total.addcmul_(spectrum[:, :, layer], bank[:, layer])
            result: Tensor = back(total, sizes, dim=last)
            return result

        moved = torch.fft.ifftshift(moved, axes)
        banks = [spectra(template).conj_physical() for template in moved.unbind(1)]
        mass = energy(moved.flatten(1, 2), 1)[:, None]
        norms = products(moved.new_ones(1, 1, *window.shape), spectra(mass).conj_physical()).real
        gains = 1 / norms.clamp_min(HALF_SEEN * float(norms.max()) + 1e-30)

        def scores(fields: Tensor) -> Tensor:
            fields = fields.to(single).unflatten(1, (-1, *window.shape))
            responses = (products(fields, bank) for bank in banks)
            powers = (x.abs().square_() if whole else x.square_() for x in responses)
            return sum(powers, start=next(powers)).mul_(gains).view(-1, *shape)

        return scores

    def detectors(self, coefficients: Tensor) -> list[Tensor]:
        """Return one narrow bump per channel, if there are only shifts to find and they cover all axes."""
        if len(self._others) or len(self._axes) < self.canvas.ndim:
            return []
        bump = (self.cells.indices() == self.cells.centre).all(1).to(coefficients)
        return [(torch.eye(self.shape[0]).to(bump)[:, :, None] * bump).flatten(1)]

    def clarity(self, coefficients: Tensor) -> Tensor:
        return clarity(self.render(coefficients), self.directions.window)

    def pieces(self, coefficients: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
        field = self.render(coefficients)
        return [self._centred(field * mask) for mask in clusters(field, self.directions.window, count)]

    def excerpts(self, coefficients: Tensor) -> list[Tensor]:
        """Return each snapshot's strongest connected structure, and the surroundings of its peak."""
        window = self.directions.window
        return [
            self._centred(f * mask)[1][None]
            for f in self.render(coefficients)
            for mask in outlines(f, window)
        ]

    def _centred(self, part: Tensor) -> tuple[Tensor, Tensor]:
        """Return the shift to the middle of a structure, and about the coefficients that show it there."""
        window = self.directions.window
        corner = self.points.new_tensor([x[0] for x in window.axes])
        place = self.directions.shift(corner + centre_of(energy(part, 0), window) * self.cells.steps)
        return place, self.at(place).adjoint(part.flatten())
