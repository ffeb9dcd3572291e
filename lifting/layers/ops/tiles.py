"""Correlation of many channels by Fourier transforms of small tiles.

In the transform of a tile, a correlation is one product of matrices for each frequency. At 5 × 5 that takes a
seventh of the multiplications. The transforms are products of real matrices too, which leaves the channels
as the last axes and so needs no transposing between steps. One frequency of the first axis is worked at a
time, so the kernel's transform stays in cache and is never held whole.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from equirom.groups.tensors import chunks
from equirom.lifting.transform.memory import empty

# Below these, the direct route is as fast.
MIN_CHANNELS = 64
MIN_TAPS = 25
MIN_POINTS_PER_TAP = 128

CACHE_SHARE = 4  # Transposing reads each cache line many times, so it works on a quarter of the usual chunk.
MAX_BLOCK = 1 << 25  # Numbers in the part of the kernel's transform that is held.
TILE_FACTORS = (1, 1.5, 2, 2.5, 3, 3.5)  # The cores that are tried, in kernel sizes.
KERNEL_COST = 60  # Transforming the kernel costs as much as multiplying it with this many tiles.
TRANSFORM_COST = 8  # A transform costs as much as this many channels for each sample along a tile's side.


def worth_tiles(values: Tensor, kernel: Tensor) -> bool:
    """Tell whether `tiled` is faster than torch's own route on a processor."""
    sizes = kernel.shape[2:]
    taps, block = math.prod(sizes), 4 * math.prod(kernel.shape[:2]) * math.prod([3 * k for k in sizes[1:]])
    return (
        min(kernel.shape[0], kernel.shape[1]) >= MIN_CHANNELS
        and taps >= MIN_TAPS
        and block <= MAX_BLOCK
        and values.numel() >= MIN_POINTS_PER_TAP * taps * values.shape[1]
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

        The first is `(frequency · part, sample)` and the others `(frequency · part, part · sample)`. With
        `inverse`, they are scaled so that their transposes undo the transform.
        """
        matrices = []
        for axis, (length, size) in enumerate(zip(self.lengths, sizes, strict=True)):
            waves = torch.arange(length if axis else self.frequencies, dtype=torch.float64)[:, None]
            angles = sign * math.tau / length * waves * torch.arange(size)
            cos, sin = angles.cos(), angles.sin()
            if axis:
                matrix = torch.stack([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)], 1)
            else:
                twins = 1 + (2 * waves % length != 0) * inverse  # The opposite frequency is left out.
                matrix = torch.stack([cos * twins, sin * twins], 1)
            matrices.append((matrix.flatten(0, 1) / (length if inverse else 1)).to(self.like))
        return matrices

    def cut(self, values: Tensor, lengths: Sequence[int], first: Tensor) -> Tensor:
        """Return tiles of `lengths`, transformed along the first axis, `(frequency, part · rest · C · tile)`."""
        dim, pads = len(lengths), list[int]()
        for n, count, core, length in zip(self.space, self.counts, self.cores, lengths, strict=True):
            pads = [(length - core) // 2, count * core - n + (length - core) // 2, *pads]
        channels, order = values.shape[1], [*range(dim + 2, 2 * dim + 2), 1, *range(2, dim + 2), 0]
        spectra = self.empty(len(first), math.prod(lengths[1:]), channels, self.tiles)
        for part in chunks(channels, spectra.numel() // channels * CACHE_SHARE):
            windows = torch.nn.functional.pad(values[:, part], pads)
            for axis in range(dim):
                windows = windows.unfold(axis + 2, lengths[axis], self.cores[axis])
            rows = first @ windows.permute(order).reshape(lengths[0], -1)
            spectra[:, :, part] = rows.view(*spectra.shape[:2], -1, self.tiles)
        return spectra.view(self.frequencies, -1)

    def paste(self, spectra: Tensor, first: Tensor) -> Tensor:
        """Return `(B, C, *space)` from the cores' transforms along the first axis, laid out as by `cut`."""
        dim, spectra = len(self.cores), spectra.view(len(first), math.prod(self.cores[1:]), -1, self.tiles)
        channels, covered = (
            spectra.shape[2],
            [n * core for n, core in zip(self.counts, self.cores, strict=True)],
        )
        order = [2 * dim + 1, dim, *(axis for a in range(dim) for axis in (dim + 1 + a, a))]
        result = self.empty(self.batch, channels, *self.space)
        for part in chunks(channels, spectra.numel() // channels * CACHE_SHARE):
            tiles = (first.T @ spectra[:, :, part].flatten(1)).view(*self.cores, -1, *self.counts, self.batch)
            whole = tiles.permute(order).reshape(self.batch, -1, *covered)
            result[:, part] = whole[(..., *(slice(n) for n in self.space))]
        return result

    def empty(self, *shape: int) -> Tensor:
        """Return room for a work array."""
        return empty(shape, self.like.dtype, self.like.device)


def _transform(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Turn `(part, *samples, rest)` into `(frequencies, part · rest)`."""
    done = 1
    for matrix in matrices:
        values, done = matrix @ values.view(done, matrix.shape[1], -1), done * len(matrix) // 2
    return values.view(done, -1)


def _transposed(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply the transpose of `_transform`, giving a flat result."""
    for matrix in reversed(matrices):
        done = len(values) // (len(matrix) // 2)
        values = matrix.T @ values.view(done, len(matrix), -1)
    return values.view(-1)


@torch.library.custom_op("equirom::tiled", mutates_args=())
def tiled(values: Tensor, kernel: Tensor) -> Tensor:
    """Correlate `(B, C, *space)`, extended by zero, with a centred kernel `(C', C, *size)`."""
    (outputs, inputs), tiling = kernel.shape[:2], Tiling(values, len(kernel), kernel.shape[2:])
    read, write = tiling.matrices(tiling.lengths, -1), tiling.matrices(tiling.cores, -1, inverse=True)
    weigh = tiling.matrices(tiling.sizes, 1)
    spectra = tiling.cut(values, tiling.lengths, read[0])
    taps = kernel.flatten(0, 1).movedim(0, -1).reshape(tiling.sizes[0], -1)
    results = tiling.empty(tiling.frequencies, 2 * math.prod([*tiling.cores[1:], outputs, tiling.tiles]))
    for wave, spectrum, result in zip(weigh[0].split(2), spectra, results, strict=True):
        # The real matrix of a complex one, w, has the columns w and i w.
        real, imaginary = (wave @ taps).view(2, -1, inputs)
        columns = torch.stack([torch.cat([real, -imaginary], 1), torch.cat([imaginary, real], 1)])
        weights = _transform(columns, weigh[1:]).view(-1, 2 * outputs, 2 * inputs)
        product = weights @ _transform(spectrum, read[1:]).view(len(weights), 2 * inputs, -1)
        result.copy_(_transposed(product, write[1:]))
    return tiling.paste(results, write[0])


@torch.library.custom_op("equirom::tiled_slope", mutates_args=())
def tiled_slope(values: Tensor, slope: Tensor, sizes: list[int]) -> Tensor:
    """Return the gradient for the kernel of `tiled`, from the gradient `slope` for its result."""
    outputs, inputs, tiling = slope.shape[1], values.shape[1], Tiling(values, slope.shape[1], sizes)
    read, write = tiling.matrices(tiling.lengths, -1), tiling.matrices(tiling.cores, -1, inverse=True)
    weigh = tiling.matrices(sizes, 1)
    spectra, slopes = tiling.cut(values, tiling.lengths, read[0]), tiling.cut(slope, tiling.cores, write[0])
    taps = values.new_zeros(sizes[0], math.prod(sizes[1:]) * outputs * inputs)
    for wave, spectrum, result in zip(weigh[0].split(2), spectra, slopes, strict=True):
        left, right = _transform(result, write[1:]), _transform(spectrum, read[1:])
        product = left.view(len(left), 2 * outputs, -1) @ right.view(len(left), 2 * inputs, -1).mT
        top, bottom = _transposed(product, weigh[1:]).view(2, -1, 2, inputs)
        taps.addmm_(wave.T, torch.stack([top[:, 0] + bottom[:, 1], bottom[:, 0] - top[:, 1]]).flatten(1))
    return taps.view(-1, outputs * inputs).T.reshape(outputs, inputs, *sizes).contiguous()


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
