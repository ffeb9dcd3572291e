"""The fields of which a basis is a moved sum, recovered through its interface alone."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup
from equirom.roms.charts import as_complex, as_real
from equirom.roms.galerkin.projection import Decoder
from equirom.roms.solvers.equation import SpectralOperator


class Frame(NamedTuple):
    """One frame at a reference pose. Its field is `Σ_j z[slots_j] shapes_j`, where `z = [1, *real amplitudes]`.

    Attributes
    ----------
    slots, shapes
        `(atom,)` and `(atom, channel, *space)`. Slot 0 is the offset.
    slopes
        The derivatives of the shapes along each velocity, `(dim, atom, channel, *space)`.
    """

    slots: Tensor
    shapes: Tensor
    slopes: Tensor

    @property
    def tests(self) -> Tensor:
        """The fields `T` that span the frame's tangents: its modes, and then all slopes."""
        return torch.cat([self.shapes[self.slots > 0], self.slopes.flatten(0, 1)])


def mixing(frames: Sequence[Frame]) -> Tensor:
    """Return the matrix that takes `z` to the flattened `C(z)`, for which the tangents are `C(z) T`."""
    row = count = max(int(frame.slots.max()) for frame in frames)
    unknowns, blocks = count + sum(len(frame.slopes) for frame in frames), []
    for index, shapes, slopes in frames:
        modes = index[index > 0]
        block = shapes.real.new_zeros(count + 1, unknowns, len(modes) + len(slopes) * len(index))
        block[0, modes - 1, torch.arange(len(modes))] = 1
        for i in range(len(slopes)):
            block[index, row + i, len(modes) + i * len(index) + torch.arange(len(index))] = 1
        blocks.append(block)
        row += len(slopes)
    return torch.cat(blocks, 2).flatten(1)


def coordinates(amplitudes: Tensor) -> Tensor:
    """Return `z` for amplitudes `(row, mode)`."""
    return torch.nn.functional.pad(as_real(amplitudes), (1, 0), value=1.0)


def directions(group: LieGroup, ndim: int) -> Tensor | None:
    """Return the shift `(dim, ndim)` that each velocity makes in unit time, or None if the group does more."""
    points = torch.arange(3.0 * ndim, dtype=torch.float64).square().sin().view(3, ndim)
    moves = group.act(group.exp(torch.eye(group.dim).to(points))[:, None], points) - points
    return moves[:, 0] if len(group.components) == 1 and moves.allclose(moves[:, :1]) else None


def _probe(reference: State, row: int, size: float) -> State:
    """Return the reference with `z[row] = size`, and all other amplitudes 0."""
    real = torch.zeros_like(coordinates(reference.amplitudes))
    real[0, row] = size
    amplitudes = as_complex(real[:, 1:]) if reference.amplitudes.is_complex() else real[:, 1:]
    return State(amplitudes, reference.frame_poses, reference.times)


def _at_rest(basis: Decoder, reference: State, grid: Grid) -> tuple[Tensor, Tensor]:
    """Return the offsets' sum followed by the modes, and the offsets' slopes, each `(n, channel, *space)`."""
    rest, count = _probe(reference, 0, 0), as_real(reference.amplitudes).shape[1]
    fields = torch.cat([basis.decode(rest), basis.tangents(rest)[0]])
    fields = fields.to(torch.promote_types(fields.dtype, torch.float64)).reshape(len(fields), -1, *grid.shape)
    return fields[: count + 1], fields[count + 1 :]


def _frame(index: Tensor, shapes: Tensor, slopes: Tensor) -> Frame:
    first = int(not shapes[0].any())
    return Frame(index[first:], shapes[first:], slopes[:, first:])


def single_frame(basis: Decoder, reference: State, grid: Grid, size: float) -> Frame:
    """Return the only frame of a basis, on any group. `size` is that of its amplitudes."""
    shapes, still = _at_rest(basis, reference, grid)
    slopes = still.new_zeros(len(still), *shapes.shape)
    for j in range(len(shapes) if len(still) else 0):
        tangents = basis.tangents(_probe(reference, j, size))[0, len(shapes) - 1 :]
        slopes[:, j] = (tangents.reshape(still.shape) - still) / size if j else still
    return _frame(torch.arange(len(shapes), device=shapes.device), shapes, slopes)


class ShiftedFrames:
    """Frames that only shift, on a periodic grid. It decodes as the basis does, and can be made coarser.

    Parameters
    ----------
    spectra
        Of each frame's atoms at the `reference` pose, `(atom, channel, *wave)`.
    """

    def __init__(
        self,
        operator: SpectralOperator,
        groups: Sequence[LieGroup],
        reference: State,
        indices: Sequence[Tensor],
        spectra: Sequence[Tensor],
    ) -> None:
        self.operator, self.groups, self.reference = operator, groups, reference
        self.indices, self.spectra, self.real = indices, spectra, not reference.amplitudes.is_complex()
        ndim, like = operator.grid.ndim, spectra[0]
        gradient = [operator.symbol((axis,), self.real, like) for axis in "xyz"[:ndim]]
        self._gradient = torch.stack([part.expand(like.shape[2:]) for part in gradient])
        self.directions = [directions(group, ndim) for group in groups]
        self._generators = [
            -torch.tensordot(torch.as_tensor(d).to(like), self._gradient, 1) for d in self.directions
        ]
        self._order = torch.cat([index[index > 0] for index in indices]).argsort()

    @classmethod
    def of(
        cls,
        basis: Decoder,
        operator: SpectralOperator,
        groups: Sequence[LieGroup],
        ranks: Sequence[int],
        reference: State,
    ) -> "ShiftedFrames":
        """Return the frames of a basis whose groups all have `directions`."""
        parts = _at_rest(basis, reference, operator.grid)
        shapes, slopes = operator.transform(torch.cat(parts)).split([len(part) for part in parts])
        owners = torch.arange(len(ranks)).repeat_interleave(torch.tensor(ranks)).to(shapes.device)
        owners = owners.repeat((len(shapes) - 1) // len(owners))
        indices = [
            torch.nn.functional.pad(1 + (owners == k).nonzero()[:, 0], (1, 0)) for k in range(len(ranks))
        ]
        frames = cls(operator, groups, reference, indices, [shapes[index] for index in indices])
        # An offset is known from its slopes, except for a part that its frame cannot move.
        for spectrum, own, generators in zip(
            frames.spectra, slopes.split([group.dim for group in groups]), frames._generators, strict=True
        ):
            power = generators.abs().square().sum(0)
            spectrum[0] = (generators.conj()[:, None] * own).sum(0) / power.where(power > 0, 1)
        stillest = min(range(len(groups)), key=lambda k: groups[k].dim)
        frames.spectra[stillest][0] += shapes[0] - sum(spectrum[0] for spectrum in frames.spectra)
        return frames

    def band(self, tail: float) -> list[int]:
        """Return the highest wavenumber along each axis that leaves out no more than `tail` of any atom."""
        power, found = torch.cat(list(self.spectra)).abs().square(), []
        sizes = power.flatten(1).sum(1)
        power = power / sizes.clamp_min(1e-16 * sizes.max()).view(-1, *[1] * (power.ndim - 1))
        for axis, n in enumerate(self.operator.grid.shape):
            own = power.movedim(axis + 2, 1).flatten(2).sum(2).cpu()
            orders = torch.arange(own.shape[1]).minimum(n - torch.arange(own.shape[1]))
            tails = own.new_zeros(len(own), n // 2 + 1).index_add_(1, orders, own).flip(1).cumsum(1).amax(0)
            found.append(min(max(int((tails > tail**2).sum()) - 1, 1), (n - 1) // 2))
        return found

    def coarsened(self, band: Sequence[int]) -> "ShiftedFrames":
        """Return these frames within a band, on the least grid on which no product aliases."""
        fine, equation, spectra, axes = self.operator.grid, self.operator.equation, list(self.spectra), []
        for axis, (n, most) in enumerate(zip(fine.shape, band, strict=True)):
            size = min(n, next_fast_len((max(equation.degree, 1) + 1) * most + 1, real=True))
            axes.append(fine.axes[axis][0] + fine.spacing(axis) * n / size * torch.arange(size).double())
            half = self.real and axis == fine.ndim - 1
            orders = torch.arange(0 if half else -most, most + 1, device=spectra[0].device)
            for k, spectrum in enumerate(spectra):
                kept = spectrum.movedim(axis + 2, 0)[orders] * (size / n)
                padded = kept.new_zeros(size // 2 + 1 if half else size, *kept.shape[1:])
                spectra[k] = padded.index_put_((orders,), kept).movedim(0, axis + 2).contiguous()
        operator = equation.on(Grid(*axes, periodic=True))
        return ShiftedFrames(operator, self.groups, self.reference, self.indices, spectra)

    def frames(self) -> list[Frame]:
        """Return the atoms as fields."""
        return [
            _frame(index, *(self._inverse(part) for part in (spectrum, generators[:, None, None] * spectrum)))
            for index, spectrum, generators in zip(self.indices, self.spectra, self._generators, strict=True)
        ]

    def _inverse(self, spectra: Tensor) -> Tensor:
        if not spectra.numel():  # The transform refuses an empty batch.
            empty = spectra.real if self.real else spectra
            return empty.new_zeros(*spectra.shape[: -self.operator.grid.ndim], *self.operator.grid.shape)
        return self.operator.inverse(spectra, self.real)

    def shifts(self, poses: Sequence[Tensor]) -> list[Tensor]:
        """Return how far each frame is from its reference pose, `(row, ndim)`."""
        origin = poses[0].new_zeros(1, self.operator.grid.ndim)
        parts = zip(self.groups, self.reference.frame_poses, poses, strict=True)
        return [group.act(group.between(start.to(pose), pose), origin) for group, start, pose in parts]

    def _moved(self, state: State) -> tuple[list[Tensor], list[Tensor]]:
        """Return each frame's phases `(row, 1, *wave)` and spectrum `(row, channel, *wave)`."""
        z = coordinates(state.amplitudes).to(self._gradient)
        shifts = (
            self.shifts(state.frame_poses)
            if state.frame_poses
            else [z.real[:, :1].expand(-1, len(self._gradient)) * 0]
        )
        angles = [-torch.tensordot(shift.double(), self._gradient.imag, 1)[:, None] for shift in shifts]
        phases = [torch.complex(angle.cos(), angle.sin()) for angle in angles]
        parts = zip(phases, self.indices, self.spectra, strict=True)
        return phases, [phase * torch.tensordot(z[:, index], spectrum, 1) for phase, index, spectrum in parts]

    def decode(self, state: State) -> Tensor:
        """Return the fields `(row, channel, *space)`."""
        return self._inverse(torch.stack(self._moved(state)[1]).sum(0))

    def tangents(self, state: State) -> Tensor:
        """Return the tangents `(row, unknown, channel, *space)`."""
        phases, fields = self._moved(state)
        modes = torch.cat([p[:, None] * atoms[1:] for p, atoms in zip(phases, self.spectra, strict=True)], 1)
        slopes = [field[:, None] * own[:, None] for field, own in zip(fields, self._generators, strict=True)]
        return self._inverse(torch.cat([modes[:, self._order], *slopes], 1))
