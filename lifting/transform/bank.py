"""Filtering an image into all planes with as few Fourier transforms as their symmetries allow."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from equirom.lifting.kernel import LiftingKernel
from equirom.lifting.transform.boundary import Extension
from equirom.lifting.transform.filters import Filters
from equirom.lifting.transform.fourier import halves, mirror, negated, parts, transform
from equirom.lifting.transform.memory import empty
from equirom.lifting.transform.operator import Operator
from equirom.lifting.transform.twins import Plan, Rows

BLOCK = 1 << 18  # Samples transformed at once on a CPU, so that the work arrays stay in cache.
STRIP = 1 << 16  # Samples in each strip of a grid that is larger than half a block.
DEVICE_BLOCK = 1 << 24  # An accelerator needs larger blocks to be kept busy.
STAGGER = 4  # Rows a power of two apart evict each other from cache, which nearly doubles a transform's time.
UNFOLDED = 1 << 19  # The most samples for which whole filters are kept. They save a quarter of the time.
SHARED = 4  # Beside the scores of this many images, whole filters weigh little at any size.


class FilterBank(Operator):
    """The lift as products in the Fourier domain, by a `Plan`.

    Spectra are laid out as `(last axis, image, *other axes)`. Transforming along the last axis last then
    leaves each plane in the order in which the score holds it.
    """

    def __init__(self, kernel: LiftingKernel, extension: Extension, real: bool, like: Tensor) -> None:
        self.extension, self.real, self.planes = extension, real, kernel.planes
        self.diagonal, self.volume = extension.period == extension.shape, math.prod(extension.period)
        self.complex_dtype, self.plan = like.dtype.to_complex(), Plan(kernel, real)
        self._others, groups = list(range(1 - kernel.dim, 0)), self.plan.groups
        room = max(1, (BLOCK if like.is_cpu else DEVICE_BLOCK) // self.volume)
        self._width, self._step = min(room, len(groups)), max(1, room // len(groups))
        self._batches = [slice(i, i + self._width) for i in range(0, len(groups), self._width)]
        self._targets = [self.plan.targets(batch) for batch in self._batches]
        self._large = room == 1 and like.is_cpu and kernel.dim > 1
        self._first_spare = groups[self._batches[-1].start][0]
        if self._large:  # The last strips may overwrite the spectrum, but not the lines that follow it.
            self._first_spare = max(self._first_spare, groups[-1][-1] - 1)
        filters = Filters(kernel, self.plan, extension.period, like)
        self._folded = self._large and self.volume > UNFOLDED
        self._filters: Filters | list[Tensor] = filters if self._folded else self._unfold(filters)
        self.nbytes = filters.nbytes if self._folded else len(groups) * self.volume * 2 * like.itemsize

    def _unfold(self, filters: Filters) -> list[Tensor]:
        return list(filters.whole().split(self._width))

    def forward(self, images: Tensor) -> Tensor:
        filters, dtype = self._filters, images.dtype if self.real else self.complex_dtype
        if isinstance(filters, Filters) and images.shape[0] >= SHARED:
            filters = self._unfold(filters)
        score = empty((images.shape[0], self.planes, *self.extension.shape), dtype, images.device)
        if 0 < images.shape[0] <= self._step:
            self._lift(images, score, filters)
        else:
            for rows in self._blocks(images):
                self._lift(images[rows], score[rows], filters)
        return score

    def _lift(self, images: Tensor, block: Tensor, filters: Filters | list[Tensor]) -> None:
        """Fill a block of the score, `(image, N, *shape)`, from images `(image, *shape)`."""
        memory, count = self._work(block), block.shape[0]
        (*others, last), inner = self.extension.period, self.extension.shape[:-1]
        # Strips keep a large grid's temporary arrays small. Threads wait for each other, so they get fewer.
        strips = math.ceil(self.volume / (STRIP * torch.get_num_threads() ** 2)) if self._large else 1
        spectrum, start = self._spectrum(images, memory, strips if self._folded else 1), count * self.volume
        for index, (batch, targets) in enumerate(zip(self._batches, self._targets, strict=True)):
            taken = len(self.plan.groups[batch])
            lines = _view(memory, start, (count, taken, *inner), staggered=last)
            if isinstance(filters, Filters):
                for rows, values in filters.strips(batch, strips):
                    self._first_pass(spectrum[rows] * values, lines[..., rows])
            elif strips > 1:
                pieces = spectrum.chunk(strips), filters[index].chunk(strips, 1), lines.chunk(strips, -1)
                for part, values, some in zip(*pieces, strict=True):
                    self._first_pass(part * values, some)
            else:
                # The product can share the memory of the lines if a transform comes between them.
                product = _view(memory, start, (taken, last, count, *others)) if others else None
                self._first_pass(torch.mul(spectrum, filters[index], out=product), lines)
            pairs = zip(lines.chunk(strips, 2), block.chunk(strips, 2), strict=True) if strips > 1 else None
            for some, planes in pairs or [(lines, block)]:
                self._last_pass(some, planes, targets)
        for target, source, conjugate in self.plan.runs:
            if conjugate:
                torch.conj_physical(block[:, source], out=block[:, target])
            else:
                block[:, target] = block[:, source]

    def _first_pass(self, product: Tensor, lines: Tensor) -> None:
        """Transform `(filter, last, image, *others)` along the others, into `(image, filter, *others, last)`."""
        product = transform("ifftn", product, self._others)
        if not self.diagonal:
            product = product[self.extension.inside[:-1]]
        lines.copy_(product.permute(2, 0, *range(3, product.ndim), 1))

    def _last_pass(self, lines: Tensor, block: Tensor, targets: tuple[Rows, Rows]) -> None:
        """Transform along the last axis, into these planes of `block`."""
        field = transform("ifftn", lines, [-1])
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
        return transform("fftn", rows.movedim(-1, 0), self._others)

    def _spectrum(self, images: Tensor, memory: Tensor, strips: int) -> Tensor:
        """Put the spectrum at the start of `memory`. Mirroring half of it is quicker than computing all of it."""
        (*others, last), count = self.extension.period, images.shape[0]
        if not self.diagonal:
            images = self.extension.extend(
                images, _view(memory.view(images.dtype), 0, (count, *others, last))
            )
        if strips == 1:
            half = transform("rfftn", images, [-1])
        else:
            half = _view(memory, count * self.volume, (count, *others, last // 2 + 1))
            for some, filled in zip(images.chunk(strips, 1), half.chunk(strips, 1), strict=True):
                filled.copy_(transform("rfftn", some, [-1]))
        spectrum = _view(memory, 0, (last, count, *others))
        for rows in parts(last // 2 + 1, math.ceil(strips / 2)):
            spectrum[rows] = self._across(half if strips == 1 else half[..., rows])
            for _, target, source in halves(last, rows)[1:]:
                mirror(spectrum, target, source)
        return spectrum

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
            for group, response in self._responses():
                sums = [self._gathered(planes, source) for source in group]
                if len(sums) == 2:
                    torch.complex(*sums, out=inside)
                else:
                    inside.copy_(sums[0])
                total.addcmul_(self._across(transform("fftn", field, [-1])), response.conj())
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
        total, axes = torch.zeros(()), [0, *self._others]
        for group, response in self._responses():
            packed = [response]
            if self.real:
                opposite = negated(response, axes).conj()
                packed = [(response + opposite) / 2, (response - opposite) / 2]
            for source, part in zip(group, packed, strict=False):
                total = total + (1 + len(self.plan.twins[source])) * (self.volume * part.abs()) ** 2
        # A real image has as much at -ω as at ω.
        return ((total + negated(total, axes)) / 2)[: len(total) // 2 + 1].movedim(0, -1).contiguous()

    def precondition(self, images: Tensor, damping: float) -> Tensor:
        period = self.extension.period
        spectrum = torch.fft.rfftn(images, period) / (self.gains + damping)
        result: Tensor = torch.fft.irfftn(spectrum, period)[self.extension.inside]
        return result

    def _responses(self) -> Iterator[tuple[list[int], Tensor]]:
        """Yield each group of sources with its filter."""
        filters = self._filters
        batches = map(filters.whole, self._batches) if isinstance(filters, Filters) else filters
        return zip(self.plan.groups, (each for batch in batches for each in batch), strict=True)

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


def _length(planes: Rows) -> int:
    return len(planes if isinstance(planes, list) else range(planes.start, planes.stop, planes.step))
