"""Correlation of many channels by Fourier transforms of small tiles.

In the transform of a tile, a correlation is one product of matrices for each frequency. At 5 × 5 that takes a
seventh of the multiplications. The transforms are products of real matrices too, since an FFT would want the
samples as the last axes, and transposing to and fro costs more than it saves. One frequency of the first
axis is worked at a time, so the kernel's transform stays in cache and is never held whole.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from equirom.lifting.transform.memory import empty

# Below these, the direct route is as fast.
MIN_CHANNELS = 64
MIN_SIZE = 5
MIN_POINTS = 6000
MIN_PRODUCTS = 3e9

MAX_BLOCK = 1 << 25  # Numbers in the part of the kernel's transform that is held.
TILE_FACTORS = (1, 1.5, 2, 2.5, 3, 3.5)  # The cores that are tried, in kernel sizes.
KERNEL_COST = 40  # Transforming the kernel costs as much as multiplying it with this many tiles.
TRANSFORM_COST = 8  # A transform costs as much as this many channels for each sample along a tile's side.


def worth_tiles(values: Tensor, kernel: Tensor) -> bool:
    """Tell whether `tiled` is faster than torch's own route on a processor."""
    sizes, points = kernel.shape[2:], values.numel() // values.shape[1]
    return (
        min(kernel.shape[0], kernel.shape[1]) >= MIN_CHANNELS
        and min(sizes) >= MIN_SIZE
        and points >= MIN_POINTS
        and points * kernel.numel() >= MIN_PRODUCTS
        and all(n >= 3 * k for n, k in zip(values.shape[2:], sizes, strict=True))
        and len(sizes) > 1
        and 4 * math.prod([*kernel.shape[:2], *(3 * k for k in sizes[1:])]) <= MAX_BLOCK
    )


class Tiling:
    """Tiles that cover `(B, C, *space)`: each reads `lengths` samples to give `cores` results."""

    def __init__(self, values: Tensor, channels: int, sizes: Sequence[int]) -> None:
        self.like, self.sizes, self.batch, self.space = values, list(sizes), len(values), values.shape[2:]
        channel_cost = values.shape[1] * channels / (values.shape[1] + channels)

        def cores(factor: float) -> list[int]:
            return [
                math.ceil(n / math.ceil(n / (factor * k))) for n, k in zip(self.space, sizes, strict=True)
            ]

        def cost(cores: list[int]) -> float:
            lengths = [core + k - 1 for core, k in zip(cores, sizes, strict=True)]
            tiles = self.batch * math.prod(math.ceil(n / c) for n, c in zip(self.space, cores, strict=True))
            transforms = tiles * TRANSFORM_COST * sum(lengths) / 16
            return math.prod(lengths) * ((tiles + KERNEL_COST) * channel_cost + transforms)

        self.cores = min((cores(factor) for factor in TILE_FACTORS), key=cost)
        self.lengths = [core + k - 1 for core, k in zip(self.cores, sizes, strict=True)]
        self.counts = [math.ceil(n / core) for n, core in zip(self.space, self.cores, strict=True)]
        self.tiles = self.batch * math.prod(self.counts)
        self.frequencies = self.lengths[0] // 2 + 1

    def matrices(self, sizes: Sequence[int], sign: int, inverse: bool = False) -> list[Tensor]:
        """Return each axis's transform of `sizes` samples, with real and imaginary parts as an axis of two.

        The first is `(frequency · part, sample)` and the others `(frequency · part, part · sample)`, but the
        last of those has its part first. With `inverse`, their transposes undo the transform.
        """
        matrices = []
        for axis, (length, size) in enumerate(zip(self.lengths, sizes, strict=True)):
            waves = torch.arange(length if axis else self.frequencies, dtype=torch.float64)[:, None]
            angles = sign * math.tau / length * waves * torch.arange(size)
            cos, sin = angles.cos(), angles.sin()
            if axis:
                parts = [torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)]
                matrix = torch.stack(parts, int(axis < len(sizes) - 1))
            else:
                twins = 1 + (2 * waves % length != 0) * inverse  # The opposite frequency is left out.
                matrix = torch.stack([cos * twins, sin * twins], 1)
            matrices.append((matrix.flatten(0, 1) / (length if inverse else 1)).to(self.like))
        return matrices

    def _places(self, lengths: Sequence[int]) -> Tensor:
        """Return the place in a channel `(B, *space)` of each sample `(*lengths, tile)`, or its end if outside."""
        dim, end = len(lengths), self.batch * math.prod(self.space)
        pads = [(length - core) // 2 for length, core in zip(lengths, self.cores, strict=True)]
        places = torch.arange(end).view(self.batch, *self.space)
        for axis, (n, count, core, pad) in enumerate(
            zip(self.space, self.counts, self.cores, pads, strict=True)
        ):
            widths = [0, 0] * (dim - 1) + [pad, count * core - n + pad]
            places = torch.nn.functional.pad(places, widths, value=end).unfold(axis + 1, lengths[axis], core)
        return places.permute(*range(dim + 1, 2 * dim + 1), *range(dim + 1)).flatten()

    def cut(self, values: Tensor, lengths: Sequence[int], first: Tensor) -> Tensor:
        """Return tiles of `lengths`, transformed along the first axis, `(C, frequency, part · rest · tile)`."""
        places, channels = self._places(lengths), values.transpose(0, 1)
        spectra = self.empty(len(channels), len(first), len(places) // lengths[0])
        line = values.new_zeros(channels[0].numel() + 1)
        for channel, spectrum in zip(channels, spectra, strict=True):
            line[:-1].view(channel.shape).copy_(channel)
            torch.mm(first, line.index_select(0, places).view(lengths[0], -1), out=spectrum)
        return spectra.view(len(channels), self.frequencies, -1)

    def paste(self, spectra: Tensor, first: Tensor) -> Tensor:
        """Return `(B, C, *space)` from the cores' transforms along the first axis, laid out as by `cut`."""
        places, result = self._places(self.cores), self.empty(self.batch, len(spectra), *self.space)
        samples = places.new_empty(result[:, 0].numel() + 1).scatter_(0, places, torch.arange(len(places)))[
            :-1
        ]
        for channel, spectrum in zip(result.transpose(0, 1), spectra, strict=True):
            tiles = first.T @ spectrum.view(len(first), -1)
            channel.copy_(tiles.view(-1).index_select(0, samples).view(channel.shape))
        return result

    def transform(self, values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
        """Turn `(C, part · samples · rest)` into `(frequencies, C · part, rest)`, along all axes but the first."""
        channels = done = len(values)
        for matrix in matrices:
            values = torch.bmm(matrix.expand(done, -1, -1), values.view(done, matrix.shape[1], -1))
            done *= len(matrix) // 2
        values = values.view(channels, math.prod(self.lengths[1:-1]), 2, math.prod(self.lengths[1:][-1:]), -1)
        return values.permute(1, 3, 0, 2, 4).flatten(2, 3).flatten(0, 1)

    def transposed(self, values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
        """Apply the transpose of `transform`."""
        channels = values.shape[1] // 2
        values = values.view(math.prod(self.lengths[1:-1]), -1, channels, 2, values.shape[2]).permute(
            2, 0, 3, 1, 4
        )
        for axis, matrix in reversed(list(enumerate(matrices, 1))):
            done = channels * math.prod(self.lengths[1:axis])
            values = torch.bmm(matrix.T.expand(done, -1, -1), values.reshape(done, len(matrix), -1))
        return values.reshape(channels, -1)

    def empty(self, *shape: int) -> Tensor:
        """Return room for a work array."""
        return empty(shape, self.like.dtype, self.like.device)


@torch.library.custom_op("equirom::tiled", mutates_args=())
def tiled(values: Tensor, kernel: Tensor) -> Tensor:
    """Correlate `(B, C, *space)`, extended by zero, with a centred kernel `(C', C, *size)`."""
    outputs, tiling = len(kernel), Tiling(values, len(kernel), kernel.shape[2:])
    read, write = tiling.matrices(tiling.lengths, -1), tiling.matrices(tiling.cores, -1, inverse=True)
    weigh = tiling.matrices(tiling.sizes, 1)
    spectra = tiling.cut(values, tiling.lengths, read[0])
    taps = kernel.movedim(1, -1).transpose(0, 1).reshape(tiling.sizes[0], -1)
    results = tiling.empty(outputs, tiling.frequencies, 2 * math.prod(tiling.cores[1:]) * tiling.tiles)
    for wave, spectrum, result in zip(weigh[0].split(2), spectra.unbind(1), results.unbind(1), strict=True):
        # The real matrix of a complex one, w, has the columns w and i w.
        real, imaginary = (wave @ taps).view(2, outputs, -1)
        columns = torch.stack([torch.complex(real, -imaginary), torch.complex(imaginary, real)], 1)
        weights = tiling.transform(torch.view_as_real(columns), weigh[1:])
        result.copy_(tiling.transposed(weights @ tiling.transform(spectrum, read[1:]), write[1:]))
    return tiling.paste(results, write[0])


@torch.library.custom_op("equirom::tiled_slope", mutates_args=())
def tiled_slope(values: Tensor, slope: Tensor, sizes: list[int]) -> Tensor:
    """Return the gradient for the kernel of `tiled`, from the gradient `slope` for its result."""
    outputs, inputs, tiling = slope.shape[1], values.shape[1], Tiling(values, slope.shape[1], sizes)
    read, write = tiling.matrices(tiling.lengths, -1), tiling.matrices(tiling.cores, -1, inverse=True)
    weigh = tiling.matrices(sizes, 1)
    spectra, slopes = tiling.cut(values, tiling.lengths, read[0]), tiling.cut(slope, tiling.cores, write[0])
    taps = values.new_zeros(sizes[0], outputs * math.prod(sizes[1:]) * inputs)
    for wave, spectrum, result in zip(weigh[0].split(2), spectra.unbind(1), slopes.unbind(1), strict=True):
        product = tiling.transform(result, write[1:]) @ tiling.transform(spectrum, read[1:]).mT
        top, bottom = tiling.transposed(product, weigh[1:]).view(outputs, 2, -1, 2).unbind(1)
        taps.addmm_(
            wave.T, torch.stack([top[..., 0] + bottom[..., 1], bottom[..., 0] - top[..., 1]]).flatten(1)
        )
    return taps.view(sizes[0], outputs, *sizes[1:], inputs).transpose(0, 1).movedim(-1, 1).contiguous()


@tiled.register_fake
def _(values: Tensor, kernel: Tensor) -> Tensor:
    return values.new_empty(values.shape[0], kernel.shape[0], *values.shape[2:])


@tiled_slope.register_fake
def _(values: Tensor, slope: Tensor, sizes: list[int]) -> Tensor:
    return values.new_empty(slope.shape[1], values.shape[1], *sizes)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _adjoint(slope: Tensor, kernel: Tensor) -> Tensor:
    result: Tensor = tiled(slope, kernel.transpose(0, 1).flip(list(range(2, kernel.ndim))))
    return result


def _tiled_backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
    (values, kernel), needs = ctx.saved_tensors, ctx.needs_input_grad
    return (
        _adjoint(slope, kernel) if needs[0] else None,
        tiled_slope(values, slope, list(kernel.shape[2:])) if needs[1] else None,
    )


def _slope_backward(ctx: Any, kernel: Tensor) -> tuple[Tensor | None, ...]:
    values, slope = ctx.saved_tensors
    return _adjoint(slope, kernel), tiled(values, kernel), None


tiled.register_autograd(_tiled_backward, setup_context=_keep)
tiled_slope.register_autograd(_slope_backward, setup_context=_keep)
