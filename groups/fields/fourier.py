"""Shifts along periodic axes, which are exact phase factors on Fourier coefficients."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from equirom.groups.fields.action import FieldAction, Lattice, Motion, Sketch
from equirom.groups.grid import Grid
from equirom.groups.low_rank import leading_svd
from equirom.groups.tensors import chunks, energy

MIN_WAVES = 24  # A sketch keeps at least this many wavenumbers, however noisy the fields are.
ROUND_OFF = 1e-9  # Waves weaker than this share of the mean are not worth evening out.
NOISE_MARGIN = 30  # Whitening stops at this many times the power of the noise.
MAX_LAYERS = 8  # A sketch keeps at most this many mixtures of the channels and the unmoved points.


class Phases(Motion):
    """Multiplication by one factor `(..., 1, wave)` per wavenumber."""

    def __init__(self, action: "FourierAction", factors: Tensor) -> None:
        self._action, self.factors = action, factors

    @cached_property
    def conjugates(self) -> Tensor:
        """The factors of the adjoint."""
        return self.factors.conj_physical()

    def apply(self, coefficients: Tensor) -> Tensor:
        return self._action.flat(self._action.spectrum(coefficients) * self.factors)

    def adjoint(self, coefficients: Tensor) -> Tensor:
        return self._action.flat(self._action.spectrum(coefficients) * self.conjugates)

    def rows(self, index: slice | Tensor) -> "Phases":
        return Phases(self._action, self.factors[index])


class FourierAction(FieldAction):
    """Shifts along `axes` of a grid, which are taken to be periodic.

    Coefficients are a flattened spectrum `(layer, wave)`. A layer is one channel at one point of the
    unmoved axes. Real fields keep half the spectrum, with real and imaginary parts interleaved.
    A Nyquist bin stands for two wavenumbers, so it takes the mean of their factors, a cosine.
    """

    decouples = searchable = True

    def __init__(self, grid: Grid, axes: Iterable[int], like: Tensor) -> None:
        axes = list(axes)
        self._real = not like.is_complex()
        self._source = [axis - grid.ndim for axis in axes]
        self._last = list(range(-len(axes), 0))
        self._counts = [grid.shape[axis] for axis in axes]
        self._outer = [len(like), *(n for axis, n in enumerate(grid.shape) if axis not in axes)]
        self._layers = math.prod(self._outer)
        counts = torch.tensor(self._counts, device=like.device)
        steps = torch.tensor([grid.spacing(axis) for axis in axes], dtype=torch.float64, device=like.device)
        self._periods = counts * steps
        orders = [(torch.arange(n, device=like.device) + n // 2) % n - n // 2 for n in self._counts]
        if self._real:
            orders[-1] = orders[-1][: self._counts[-1] // 2 + 1].abs()
        self._orders = torch.stack(torch.meshgrid(*orders, indexing="ij"), dim=-1).flatten(0, -2)
        self._nyquist = 2 * self._orders.abs() == counts
        paired = (self._orders[:, -1] != 0) & ~self._nyquist[:, -1] & self._real
        self._weights = (1 + paired.to(like.real.dtype)).sqrt()
        self._describe()

    def _describe(self) -> None:
        """Derive what depends on which wavenumbers and layers are kept."""
        self.size = self._layers * len(self._orders) * (2 if self._real else 1)
        self._wavenumbers = (math.tau / self._periods * self._orders * ~self._nyquist).T.contiguous()
        self._edge = self._nyquist.any(-1).nonzero()[:, 0]
        self._slopes = (-1j * self._wavenumbers.to(self._weights))[:, None]

    def spectrum(self, coefficients: Tensor) -> Tensor:
        """View coefficients as a complex spectrum `(..., layer, wave)`."""
        batch = coefficients.shape[:-1]
        if self._real:
            return torch.view_as_complex(coefficients.contiguous().view(*batch, self._layers, -1, 2))
        return coefficients.reshape(*batch, self._layers, -1)

    def flat(self, spectrum: Tensor) -> Tensor:
        """View a spectrum as coefficients."""
        return torch.view_as_real(spectrum).flatten(-3) if self._real else spectrum.flatten(-2)

    def analyse(self, fields: Tensor) -> Tensor:
        transform = torch.fft.rfftn if self._real else torch.fft.fftn
        spectrum = transform(fields.movedim(self._source, self._last), dim=self._last, norm="ortho")
        batch = fields.shape[: -len(self._outer) - len(self._counts)]
        return self.flat(spectrum.reshape(*batch, self._layers, -1) * self._weights)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        spectrum = self.spectrum(coefficients) * (1 / self._weights)
        spectrum = spectrum.reshape(*coefficients.shape[:-1], *self._outer, *self._counts[:-1], -1)
        return self._inverse_transform(spectrum, self._counts).movedim(self._last, self._source)

    def _inverse_transform(self, spectrum: Tensor, shape: Sequence[int]) -> Tensor:
        transform = torch.fft.irfftn if self._real else torch.fft.ifftn
        values: Tensor = transform(spectrum, s=shape, dim=self._last, norm="ortho")
        return values

    def at(self, g: Tensor) -> Phases:
        # Angles stay in double precision: an unwrapped pose may be many periods long.
        angles = -g.double() @ self._wavenumbers
        factors = torch.complex(angles.cos().to(self._weights), angles.sin().to(self._weights))
        if len(self._edge):
            cells = g.double()[..., None, :] * g.new_tensor(self._counts) / self._periods
            factors[..., self._edge] *= (math.pi * cells * self._nyquist[self._edge]).cos().prod(-1)
        return Phases(self, factors.unsqueeze(-2))

    def generators(self, coefficients: Tensor) -> Tensor:
        return self.flat(self.spectrum(coefficients).unsqueeze(-3) * self._slopes)

    def shortest(self, velocity: Tensor) -> Tensor:
        return velocity - (velocity / self._periods).round() * self._periods

    @cached_property
    def lattice(self) -> Lattice:
        # A squared correlation has twice the bandwidth. Sampling all of it is too dear in 3-D.
        factor = 2 + 2 / len(self._counts) ** 1.5
        needed = (factor * self._orders.abs().amax(0) + 2).clamp_min(8).tolist()
        shape = tuple(min(m << max(0, math.ceil(math.log2(n / m))) for m in (4, 6, 10)) for n in needed)
        spacing = self._periods / self._periods.new_tensor(shape)
        return Lattice(shape, (True,) * len(shape), self._periods.abs(), spacing.mul)

    def correlator(self, templates: Tensor) -> Callable[[Tensor], Tensor]:
        shape = self.lattice.shape
        stored = (*shape[:-1], shape[-1] // 2 + 1) if self._real else shape
        # The mean does not move, so it would only bias the peaks.
        gains = self._orders.any(-1) / self._weights.square()
        filters = (self.spectrum(templates).conj() * gains).to(torch.complex64)

        def correlate(coefficients: Tensor) -> Tensor:
            spectrum = self.spectrum(coefficients).to(torch.complex64)
            padded = spectrum.new_zeros(len(spectrum), *stored)
            scores = spectrum.real.new_zeros(len(spectrum), *shape)
            for template in filters:
                padded[:, *self._orders.T] = (spectrum * template).sum(-2)
                response = self._inverse_transform(padded, shape)
                scores += response.square() if self._real else response.real.square() + response.imag.square()
            return scores

        return correlate

    def detectors(self, coefficients: Tensor) -> list[Tensor]:
        """Return the templates of the modulus, and of the envelope that its Riesz transform completes."""
        layers = torch.eye(self._layers, device=self._slopes.device).to(self._slopes)
        spikes = layers[:, :, None] * self._weights
        directions = self._slopes * (self._periods / self._periods.new_tensor(self._counts))[:, None, None]
        riesz = directions / energy(directions, 0).sqrt().clamp_min(1e-30)
        envelope = torch.cat([spikes, (spikes[:, None] * riesz).flatten(0, 1)])
        return [self.flat(spikes), self.flat(envelope)]

    def _power(self, coefficients: Tensor) -> Tensor:
        """Return the mean energy of one coefficient at each wavenumber."""
        columns = sum(
            (coefficients[rows] * coefficients[rows].conj()).real.sum(0)
            for rows in chunks(len(coefficients), self.size)
        )
        return torch.as_tensor(columns).view(self._layers, len(self._orders), -1).mean((0, 2)) / len(
            coefficients
        )

    def noise(self, coefficients: Tensor) -> float:
        # White noise is a plateau in the spectrum, and resolved structures leave a good part of it bare.
        spread = 1 / (9 * self._layers * len(coefficients))
        power = self._power(coefficients) * (2 / self._weights.square() if self._real else 1)
        # The lower quartile of a chi-square over its mean, after Wilson and Hilferty.
        quartile = math.pow(1 - spread - 0.674 * math.sqrt(spread), 3)
        plateau = float(power.kthvalue(1 + len(power) // 4).values) / quartile
        return plateau * float(self._weights.square().mean()) / 2 if self._real else plateau

    def sketch(self, coefficients: Tensor, tolerance: float, limit: int) -> Sketch:
        power = self._power(coefficients)
        scatter = 4 / math.sqrt(self._layers * len(coefficients))
        # Among wavenumbers of like power the long waves come first: they keep the lattice small.
        height = (self._orders.abs() / self._orders.new_tensor(self._counts)).amax(-1)
        order = (power * (1 - height)).argsort(descending=True, stable=True)
        signal = (power * (power > (1 + scatter) * self.noise(coefficients)))[order]
        tail = signal.flip(0).cumsum(0).flip(0)
        moving = signal[self._orders.any(-1)[order]].sum()  # A large mean must not hide the structures.
        needed = min(int((tail > tolerance**2 * moving).sum()), int((signal > 0).sum()) * 5 // 4)
        waves = order[: max(MIN_WAVES, min(needed, limit // 2))].sort().values
        band = Band(self, waves, self._leading_layers(coefficients, waves, tolerance))
        return Sketch(band, band.restrict, band.extend)

    def whitening(self, coefficients: Tensor, floor: float, noise: float) -> Tensor:
        power = self._power(coefficients)
        peak = (power * self._orders.any(-1)).max().clamp_min(ROUND_OFF**2 * power.max())
        level = power + floor * peak + NOISE_MARGIN * noise + 1e-300
        gains = (level.min() / level).sqrt()[None, :, None]
        return gains.expand(self._layers, -1, 2 if self._real else 1).flatten()

    def _leading_layers(self, coefficients: Tensor, waves: Tensor, tolerance: float) -> Tensor | None:
        """Return the orthonormal mixtures of layers that hold most energy, or None to keep the layers."""
        if self._layers <= MAX_LAYERS // 2:
            return None
        from_rows = coefficients[:: math.ceil(len(coefficients) / 32)]
        columns = self.spectrum(from_rows)[..., waves].movedim(1, 0).flatten(1)
        # Real mixtures keep a real field real.
        vectors, values, _ = leading_svd(
            torch.view_as_real(columns).flatten(1) if self._real else columns, MAX_LAYERS
        )
        return vectors[:, : max(1, int((values > tolerance * values[0]).sum()))].to(columns.dtype)

    def mode_gram(
        self, motions: Sequence[Motion], amplitudes: Sequence[Tensor], weights: Tensor | None = None
    ) -> Tensor:
        """Return one matrix per wavenumber, `(wave, mode, mode)`."""
        phases = [motion for motion in motions if isinstance(motion, Phases)]
        own = super().mode_gram(motions, amplitudes)
        gram = own.to(self._slopes.dtype).repeat(len(self._orders), 1, 1)
        ends = [0, *itertools.accumulate(a.shape[1] for a in amplitudes)]
        for i, j in itertools.combinations_with_replacement(range(len(phases)), 2):
            waves = self._edge if i == j else slice(None)  # Only a Nyquist factor is not of modulus 1.
            if i == j and not len(self._edge):
                continue
            relative = phases[i].conjugates[:, 0, waves] * phases[j].factors[:, 0, waves]
            products = (amplitudes[i].conj()[:, :, None] * amplitudes[j][:, None]).flatten(1).T
            if self._real:
                sums = products @ torch.view_as_real(relative).flatten(1)
                sums = torch.view_as_complex(sums.unflatten(1, (-1, 2)))
            else:
                sums = products @ relative
            block = sums.T.unflatten(1, (amplitudes[i].shape[1], -1))
            gram[waves, ends[i] : ends[i + 1], ends[j] : ends[j + 1]] = block
            gram[waves, ends[j] : ends[j + 1], ends[i] : ends[i + 1]] = block.mH
        return gram

    def mode_product(self, matrix: Tensor, modes: Tensor) -> Tensor:
        return self.flat((matrix @ self.spectrum(modes).permute(2, 0, 1)).permute(1, 2, 0).contiguous())


class Band(FourierAction):
    """The same shifts on some of the wavenumbers, and on orthonormal mixtures of the layers."""

    def __init__(self, whole: FourierAction, waves: Tensor, mixtures: Tensor | None) -> None:
        self._whole, self._waves, self._mixtures = whole, waves, mixtures
        self._real, self._last, self._counts, self._periods = (
            whole._real,
            whole._last,
            whole._counts,
            whole._periods,
        )
        self._orders, self._nyquist, self._weights = (
            whole._orders[waves],
            whole._nyquist[waves],
            whole._weights[waves],
        )
        self._layers = whole._layers if mixtures is None else mixtures.shape[1]
        self._describe()

    def restrict(self, full: Tensor) -> Tensor:
        """Project coefficients `(n, size)` of the whole action onto this band."""
        parts = (self._whole.spectrum(full[rows])[..., self._waves] for rows in chunks(*full.shape))
        return torch.cat(
            [self.flat(part if self._mixtures is None else self._mixtures.mH @ part) for part in parts]
        )

    def extend(self, part: Tensor) -> Tensor:
        """Apply the adjoint of `restrict`."""
        full, spectrum = part.new_zeros(len(part), self._whole.size), self.spectrum(part)
        self._whole.spectrum(full)[..., self._waves] = (
            spectrum if self._mixtures is None else self._mixtures @ spectrum
        )
        return full

    def analyse(self, fields: Tensor) -> Tensor:
        return self.restrict(self._whole.analyse(fields))

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return self._whole.synthesise(self.extend(coefficients))
