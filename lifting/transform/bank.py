"""Filtering an image into all planes with as few Fourier transforms as their symmetries allow."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from equirom.lifting.kernel import LiftingKernel
from equirom.lifting.transform.boundary import Extension
from equirom.lifting.transform.memory import empty
from equirom.lifting.transform.operator import Operator
from equirom.lifting.transform.sampling import negated, sample_filters
from equirom.lifting.transform.twins import Plan

BLOCK = 1 << 18  # Samples transformed at once on a CPU, so that the work arrays stay in cache.
PART = 1 << 16  # Samples in each part of a grid that is larger than half a block.
DEVICE_BLOCK = 1 << 24  # An accelerator needs larger blocks to be kept busy.
STAGGER = 4  # Rows a power of two apart evict each other from cache, which nearly doubles a transform's time.

Planes = slice | list[int]


class Batch(NamedTuple):
    """Transforms that are taken together, and the planes that get their values, or their two parts."""

    filters: Tensor
    targets: list[Planes]


class FilterBank(Operator):
    """The lift as products in the Fourier domain, by a `Plan`.

    Spectra are laid out as `(last axis, image, *other axes)`. Transforming along the last axis last then
    leaves each plane in the order in which the score holds it.
    """

    def __init__(self, kernel: LiftingKernel, extension: Extension, real: bool, like: Tensor) -> None:
        self.extension, self.real, self.planes = extension, real, kernel.planes
        self.diagonal, self.volume = extension.period == extension.shape, math.prod(extension.period)
        self.complex_dtype, self.plan = like.dtype.to_complex(), Plan(kernel, real)
        self.filters = sample_filters(kernel, self.plan, extension.period, like).unsqueeze(2)
        self.nbytes, self._others = self.filters.nbytes, list(range(1 - kernel.dim, 0))
        room, groups = max(1, (BLOCK if like.is_cpu else DEVICE_BLOCK) // self.volume), self.plan.groups
        self._width, self._step = min(room, len(groups)), max(1, room // len(groups))
        self._batches = [
            Batch(self.filters[i : i + self._width], _targets(groups[i : i + self._width]))
            for i in range(0, len(groups), self._width)
        ]
        self._large = room == 1 and like.is_cpu and kernel.dim > 1
        self._first_spare = groups[(len(self._batches) - 1) * self._width][0]

    def forward(self, images: Tensor) -> Tensor:
        extension, dtype = self.extension, images.dtype if self.real else self.complex_dtype
        score = empty((images.shape[0], self.planes, *extension.shape), dtype, images.device)
        if 0 < images.shape[0] <= self._step:
            self._lift(extension.extend(images), score)
        else:
            for rows in self._blocks(images):
                self._lift(extension.extend(images[rows]), score[rows])
        return score

    def _lift(self, images: Tensor, block: Tensor) -> None:
        """Fill a block of the score, `(image, N, *shape)`, from whole periods `(image, *period)`."""
        memory, count = self._work(block), block.shape[0]
        (*others, last), inner = self.extension.period, self.extension.shape[:-1]
        spectrum, start = _view(memory, 0, (last, count, *others)), count * self.volume
        self._spectrum(images, spectrum)
        # Parts keep a large grid's temporary arrays small. Threads wait for each other, so they get fewer.
        parts = math.ceil(self.volume / (PART * torch.get_num_threads() ** 2)) if self._large else 1
        for filters, targets in self._batches:
            taken = filters.shape[0]
            lines = _view(memory, start, (count, taken, *inner), staggered=last)
            if parts == 1:
                # The product can share the memory of the lines if a transform comes between them.
                product = _view(memory, start, (taken, last, count, *others)) if others else None
                self._first_pass(torch.mul(spectrum, filters, out=product), lines)
                self._last_pass(lines, block, targets)
                continue
            for part in zip(
                spectrum.chunk(parts), filters.chunk(parts, 1), lines.chunk(parts, -1), strict=True
            ):
                self._first_pass(part[0] * part[1], part[2])
            for some, planes in zip(lines.chunk(parts, 2), block.chunk(parts, 2), strict=True):
                self._last_pass(some, planes, targets)
        for target, source, conjugate in self.plan.runs:
            if conjugate:
                torch.conj_physical(block[:, source], out=block[:, target])
            else:
                block[:, target] = block[:, source]

    def _first_pass(self, product: Tensor, lines: Tensor) -> None:
        """Transform `(filter, last, image, *others)` along the others, into `(image, filter, *others, last)`."""
        if self._others:
            product = torch.fft.ifftn(product, dim=self._others, norm="forward")
        if not self.diagonal:
            product = product[self.extension.inside[:-1]]
        lines.copy_(product.permute(2, 0, *range(3, product.ndim), 1))

    def _last_pass(self, lines: Tensor, block: Tensor, targets: list[Planes]) -> None:
        """Transform along the last axis, into these planes of `block`."""
        field = torch.fft.ifft(lines, norm="forward")
        if not self.diagonal:
            field = field[..., : block.shape[-1]]
        if not self.real:
            block[:, targets[0]] = field
            return
        # NumPy takes a complex array apart twice as fast as torch.
        pair: tuple[Any, Any] = (block.numpy(), field.numpy()) if block.is_cpu else (block, field)
        planes, values = pair
        planes[:, targets[0]] = values.real
        planes[:, targets[1]] = values.imag[:, : _length(targets[1])]

    def _across(self, rows: Tensor) -> Tensor:
        """Finish a transform that has been taken along the last axis of `(image, *period)`."""
        rows = rows.movedim(-1, 0)
        spectrum: Tensor = torch.fft.fftn(rows, dim=self._others) if self._others else rows
        return spectrum

    def _spectrum(self, images: Tensor, out: Tensor) -> None:
        """Write the whole spectrum. Mirroring half of it is quicker than computing all of it."""
        kept, size = out.shape[0] // 2 + 1, out.shape[0]
        out[:kept] = self._across(torch.fft.rfft(images))
        mirrored = out[1 : size - kept + 1].flip([0, *self._others])
        if self._others:
            mirrored = mirrored.roll([1] * len(self._others), self._others)
        torch.conj_physical(mirrored, out=out[kept:])

    def _work(self, block: Tensor) -> Tensor:
        """Return room for a spectrum and a batch of products: the planes that are filled last, if they suffice."""
        needed = (1 + self._width) * block.shape[0] * self.volume + STAGGER * self.extension.period[-1]
        ratio, start = 2 if self.real else 1, block.storage_offset() + self._first_spare * block.stride(1)
        start += start % ratio
        if block.shape[0] == 1 and start + ratio * needed <= block.storage_offset() + block.numel():
            return block.as_strided((ratio * needed,), (1,), start).view(self.complex_dtype)
        return empty((needed,), self.complex_dtype, block.device)

    def adjoint(self, score: Tensor) -> Tensor:
        period, axes = self.extension.period, [*self._others, 0]
        images = empty((len(score), *self.extension.shape), self.complex_dtype.to_real(), score.device)
        for rows in self._blocks(score):
            planes = score[rows].unbind(1)
            field = score.new_zeros(len(planes[0]), *period, dtype=self.complex_dtype)
            inside = field[self.extension.inside]
            total = field.new_zeros(period[-1], *field.shape[:-1])
            for group, response in zip(self.plan.groups, self.filters, strict=True):
                parts = [self._gathered(planes, source) for source in group]
                if len(parts) == 2:
                    torch.complex(*parts, out=inside)
                else:
                    inside.copy_(parts[0])
                total.addcmul_(self._across(torch.fft.fft(field)), response.conj())
            whole = torch.fft.ifftn(total, dim=axes, norm="forward").real.movedim(0, -1)
            images[rows] = self.extension.fold(whole)
        return images

    def _gathered(self, planes: tuple[Tensor, ...], source: int) -> Tensor:
        """Return the sum of a source's plane and its twins, each conjugated as it was when it was copied."""
        twins = (planes[j].conj() if conjugate else planes[j] for j, conjugate in self.plan.twins[source])
        return sum(twins, planes[source])

    @cached_property
    @torch.inference_mode(False)
    def gains(self) -> Tensor:
        total, axes = torch.zeros_like(self.filters[0].real), [0, *self._others]
        for group, response in zip(self.plan.groups, self.filters, strict=True):
            parts = [response]
            if self.real:
                mirror = negated(response, axes).conj()
                parts = [(response + mirror) / 2, (response - mirror) / 2]
            for source, part in zip(group, parts, strict=False):
                total += (1 + len(self.plan.twins[source])) * (self.volume * part.abs()) ** 2
        # A real image has as much at -ω as at ω.
        return ((total + negated(total, axes)) / 2)[: len(total) // 2 + 1].movedim(0, -1).contiguous()

    def precondition(self, images: Tensor, damping: float) -> Tensor:
        period = self.extension.period
        spectrum = torch.fft.rfftn(images, period) / (self.gains + damping)
        result: Tensor = torch.fft.irfftn(spectrum, period)[self.extension.inside]
        return result

    def _blocks(self, values: Tensor) -> Iterator[slice]:
        return (slice(start, start + self._step) for start in range(0, values.shape[0], self._step))


def _view(memory: Tensor, start: int, shape: tuple[int, ...], staggered: int = 0) -> Tensor:
    """Return an array in `memory`. With `staggered`, it gets a last axis that long, which is outermost there."""
    strides = [1]
    for size in reversed(shape):
        strides.insert(0, strides[0] * size)
    if staggered:
        shape, strides = (*shape, staggered), [*strides, strides[0] + STAGGER]
    return memory.as_strided(shape, strides[1:], memory.storage_offset() + start)


def _targets(groups: list[list[int]]) -> list[Planes]:
    """Return the first and the second planes of the groups, as slices where they are evenly spaced."""
    found: list[Planes] = []
    for planes in ([group[i] for group in groups if len(group) > i] for i in (0, 1)):
        even = len(planes) > 0 and planes == list(range(planes[0], planes[-1] + 1, len(groups[0])))
        found.append(slice(planes[0], planes[-1] + 1, len(groups[0])) if even else planes)
    return found


def _length(planes: Planes) -> int:
    return len(planes if isinstance(planes, list) else range(planes.start, planes.stop, planes.step))
