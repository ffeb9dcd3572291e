"""Latent Fourier analysis (Page, Brenner and Kerswell): the wavenumbers of an autoencoder's latents."""

import math
from typing import Any

import torch
from torch import Tensor

from equirom.bases.neural.base import require_latents
from equirom.bases.neural.comparisons.autoencoder import Autoencoder
from equirom.bases.neural.layout import Layout
from equirom.bases.neural.samples import Chance
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.grid import Grid
from equirom.groups.lie.cylinder import Cylinder
from equirom.groups.tensors import as_tensor

LEAST_FIELDS = 256  # Training sees at least this many shifted copies.
LEAST_STEPS = 16  # The operator shifts by at most the period over this.


class LatentFourier(Autoencoder):
    """An autoencoder of shifted snapshots, whose amplitudes are the eigenvectors of a shift of its latents.

    A matrix is fitted that takes the latents of a field to those of the field shifted by `period / n` along
    the first periodic axis. Its eigenvalues lie near `exp(2πi l / n)`, where `l` is the latent wavenumber.
    The options are those of `Autoencoder`.

    Attributes
    ----------
    wavenumbers
        `l` for each amplitude, in rising order. Those above 0 come in pairs, which a shift turns.
    shift_error
        The share of the latents' spread that the matrix misses. It is 0 only if the encoder is equivariant.
    """

    wavenumbers: Tensor
    shift_error: float
    _spectrum: list[Tensor] | None = None  # The mean, the eigenvectors, and the partner of each amplitude.

    def _augmented(self, fields: Tensor, layout: Layout, chance: Chance) -> Tensor:
        grid = layout.window
        if not grid.is_circle(axis := Cylinder().azimuth(grid)):
            raise ValueError(
                f"latent Fourier analysis needs an evenly spaced periodic axis, got {grid}; "
                "pass periodic=True to Grid, or use the basis 'autoencoder'"
            )
        copies = -(-LEAST_FIELDS // len(fields))
        shares = (torch.arange(copies).to(fields)[:, None] + chance.uniform(1, len(fields))) / copies
        return _shifted(
            fields.repeat(copies, *[1] * (fields.ndim - 1)), shares.flatten() * grid.period(axis), grid
        )

    def _analyse(self, fields: Tensor) -> None:
        steps, grid = max(LEAST_STEPS, 2 * self.size + 1), self.layout.window
        before, after = map(
            self._embedded, (fields, _shifted(fields, fields.new_tensor([self._period / steps]), grid))
        )
        mean = before.mean(0)
        before, after = before - mean, after - mean
        operator = torch.linalg.pinv(before, rtol=1e-8) @ after
        self.shift_error = float((before @ operator - after).norm() / (after.norm() + 1e-300))
        values, vectors = torch.linalg.eig(operator)
        numbers = (values.angle() * steps / math.tau).round().long()
        columns, found, partners = list[Tensor](), list[int](), list[int]()
        for i in (i for i in numbers.argsort(stable=True).tolist() if values[i].imag >= 0):
            parts = [vectors[:, i].real, vectors[:, i].imag] if values[i].imag else [vectors[:, i].real]
            partners += reversed(range(len(columns), len(columns) + len(parts)))
            columns, found = columns + parts, found + [abs(int(numbers[i]))] * len(parts)
        self.wavenumbers, self._spectrum = (
            torch.tensor(found),
            [mean, torch.stack(columns, 1), torch.tensor(partners)],
        )

    @property
    def _period(self) -> float:
        return self.layout.window.period(Cylinder().azimuth(self.layout.window))

    def _parts(self, state: State) -> list[Tensor]:
        if self._spectrum is None:
            raise ValueError("the basis is not fitted; call fit(data) first")
        require_latents(state, self.size)
        return [part.to(state.amplitudes.device) for part in self._spectrum]

    def encode(self, data: Snapshots) -> State:
        state = super().encode(data)
        mean, vectors, _ = self._parts(state)
        return State(((state.amplitudes - mean) @ vectors).to(state.amplitudes), (), state.times)

    def decode(self, state: State) -> Tensor:
        mean, vectors, _ = self._parts(state)
        latents = state.amplitudes.double() @ torch.linalg.pinv(vectors) + mean
        return super().decode(State(latents.to(state.amplitudes), (), state.times))

    def shifted(self, state: State, distance: Any) -> State:
        """Return the state whose field is about that of `state`, shifted by one `distance` or one per row."""
        partners, amplitudes = self._parts(state)[2], state.amplitudes
        if (distance := as_tensor(distance, "distance")).shape not in ((), (1,), (len(state),)):
            raise ValueError(f"distance must be one number or one per row, got shape {tuple(distance.shape)}")
        angles = (
            distance.to(amplitudes).view(-1, 1) * self.wavenumbers.to(amplitudes) * (math.tau / self._period)
        )
        signs = (torch.arange(self.size).to(partners) - partners).to(amplitudes)
        return State(
            amplitudes * angles.cos() + signs * amplitudes[:, partners] * angles.sin(), (), state.times
        )

    def filtered(self, state: State, wavenumbers: Any) -> State:
        """Return the state with only the amplitudes of some latent wavenumbers. Decode it to see their pattern."""
        self._parts(state)
        kept = torch.isin(self.wavenumbers, as_tensor(wavenumbers, "wavenumbers"))
        return State(state.amplitudes * kept.to(state.amplitudes.device), (), state.times)

    def export(self) -> dict[str, Any]:
        names = ("wavenumbers", "shift_error", "_spectrum") if self._spectrum else ()
        return super().export() | {name: getattr(self, name) for name in names}


def _shifted(fields: Tensor, distances: Tensor, grid: Grid) -> Tensor:
    return Cylinder().for_grid(grid).transform(distances[:, None, None], fields, grid)
