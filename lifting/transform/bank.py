"""Filtering an image into all planes with as few Fourier transforms as their symmetries allow."""

import math
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from equirom.groups.tensors import CHUNK_ENTRIES
from equirom.lifting.kernel import LiftingKernel
from equirom.lifting.transform.boundary import Extension
from equirom.lifting.transform.memory import empty
from equirom.lifting.transform.operator import Operator
from equirom.lifting.transform.sampling import fold_nyquist, half_grid, negated, place
from equirom.lifting.transform.twins import Twins

BLOCK = 1 << 16  # Samples transformed at once on a CPU, so that the work arrays stay in cache.
DEVICE_BLOCK = 1 << 24  # An accelerator needs larger blocks to be kept busy.


class FilterBank(Operator):
    """The lift as products in the Fourier domain.

    Only `sources` are transformed. Every other plane equals one of them, or its conjugate: the opposite
    plane of a real response. For a real score, two planes share each complex transform.
    """

    def __init__(self, kernel: LiftingKernel, extension: Extension, real: bool, like: Tensor) -> None:
        self.extension, self.real, self.planes = extension, real, kernel.planes
        self.axes, self.diagonal = list(range(-kernel.dim, 0)), extension.period == extension.shape
        self.complex_dtype, twins = like.dtype.to_complex(), Twins(kernel.directions)
        real_response = not kernel.responses(like.new_ones(1, kernel.dim, dtype=torch.float64)).is_complex()
        origins = twins.sources(mirrored=real_response)
        self.sources: list[int] = origins.unique().tolist()
        flags = zip(origins.tolist(), (origins != twins.equal).tolist(), strict=True)
        self.copies = [
            (j, source, flip and not real) for j, (source, flip) in enumerate(flags) if j != source
        ]
        self.groups = [self.sources[i : i + 1 + real] for i in range(0, len(self.sources), 1 + real)]
        self.volume = math.prod(extension.period)
        # Multiplying by a real array is slower, but on a large grid its size matters more.
        compact = real_response and not real and self.volume > CHUNK_ENTRIES
        dtype = like.dtype if compact else self.complex_dtype
        self.filters = empty((len(self.groups), *extension.period), dtype, like.device)
        self.nbytes = self.filters.nbytes
        self._fill(kernel, twins.opposite[self.sources])

    def _fill(self, kernel: LiftingKernel, opposite: Tensor) -> None:
        period, sources, paired = self.extension.period, torch.tensor(self.sources), bool(opposite.min() >= 0)
        for rows, frequencies in half_grid(period, self.planes, self.filters.device):
            values = kernel.responses(frequencies)
            mirror = values if paired else kernel.responses(-frequencies)
            ahead, behind = (
                fold_nyquist(self._pick(part, index), period)
                for part, index in ((values, sources), (mirror, opposite if paired else sources))
            )
            if not (ahead.sum() + behind.sum()).isfinite():
                raise ValueError(f"{kernel!r} has NaN or infinity in its Fourier transform; make it finite")
            if self.real:
                hermitian = (ahead + behind.conj()) / 2
                ahead = _packed(hermitian)
                behind = _packed(hermitian.conj()) if hermitian.is_complex() else ahead
            place(self.filters, rows, ahead, behind)

    def _pick(self, values: Tensor, index: Tensor) -> Tensor:
        dtype = self.complex_dtype if values.is_complex() else self.complex_dtype.to_real()
        return values.index_select(0, index.to(values.device)).to(dtype)

    def forward(self, images: Tensor) -> Tensor:
        dtype = images.dtype if self.real else self.complex_dtype
        score = empty((len(images), self.planes, *self.extension.shape), dtype, images.device)
        for rows in self._blocks(images):
            block = score[rows]
            planes, (spectrum, product) = block.unbind(1), self._work(block)
            self._spectrum(self.extension.extend(images[rows]), spectrum)
            for group, response in zip(self.groups, self.filters, strict=True):
                self._filter(torch.mul(spectrum, response, out=product), [planes[j] for j in group])
            for plane, source, conjugate in self.copies:
                if conjugate:
                    torch.conj_physical(planes[source], out=planes[plane])
                else:
                    planes[plane].copy_(planes[source])
        return score

    def _filter(self, product: Tensor, targets: list[Tensor]) -> None:
        field = torch.fft.ifftn(product, dim=self.axes, norm="forward")[self.extension.inside]
        for target, part in zip(targets, (field.real, field.imag) if self.real else (field,), strict=False):
            target.copy_(part)

    def _spectrum(self, images: Tensor, out: Tensor) -> None:
        """Write the whole spectrum over the number of samples. Mirroring half of it beats `fftn`."""
        half = torch.fft.rfftn(images, dim=self.axes, norm="forward")
        kept = half.shape[-1]
        out[..., :kept] = half
        mirrored = half[..., 1 : out.shape[-1] - kept + 1].flip(self.axes)
        if others := self.axes[:-1]:
            mirrored = mirrored.roll([1] * len(others), others)
        torch.conj_physical(mirrored, out=out[..., kept:])

    def _work(self, block: Tensor) -> list[Tensor]:
        """Return two complex work arrays, inside the planes that are filled last if there is room."""
        shape, found = (len(block), *self.extension.period), list[Tensor]()
        if len(block) == 1:
            spare = block[0, self.sources[-1] + 1 :].view(-1)
            if self.real:
                spare = spare[spare.storage_offset() % 2 :]
                spare = (
                    torch.view_as_complex(spare[: len(spare) // 2 * 2].view(-1, 2)) if len(spare) else spare
                )
            found = [part.view(shape) for part in spare.split(self.volume)[:2] if len(part) == self.volume]
        return found + [empty(shape, self.complex_dtype, block.device) for _ in range(2 - len(found))]

    def adjoint(self, score: Tensor) -> Tensor:
        images = empty((len(score), *self.extension.shape), self.complex_dtype.to_real(), score.device)
        for rows in self._blocks(score):
            planes = list(score[rows].unbind(1))
            field = score.new_zeros(len(planes[0]), *self.extension.period, dtype=self.complex_dtype)
            total, inside = torch.zeros_like(field), field[self.extension.inside]
            for group, response in zip(self.groups, self.filters, strict=True):
                parts = [self._gathered(planes, source) for source in group]
                if len(parts) == 2:
                    torch.complex(*parts, out=inside)
                else:
                    inside.copy_(parts[0])
                total.addcmul_(torch.fft.fftn(field, dim=self.axes), response.conj())
            images[rows] = self.extension.fold(torch.fft.ifftn(total, dim=self.axes).real)
        return images

    def _gathered(self, planes: list[Tensor], source: int) -> Tensor:
        twins = (planes[j].conj() if flip else planes[j] for j, first, flip in self.copies if first == source)
        return sum(twins, planes[source])

    @cached_property
    @torch.inference_mode(False)
    def gains(self) -> Tensor:
        total = torch.zeros_like(self.filters[0].real)
        for group, response in zip(self.groups, self.filters, strict=True):
            parts = [response]
            if self.real:
                mirror = negated(response, self.axes).conj()
                parts = [(response + mirror) / 2, (response - mirror) / 2]
            for source, part in zip(group, parts, strict=False):
                total += (1 + sum(first == source for _, first, _ in self.copies)) * part.abs() ** 2
        # A real image has as much at -ω as at ω.
        return ((total + negated(total, self.axes)) / 2)[..., : total.shape[-1] // 2 + 1]

    def precondition(self, images: Tensor, damping: float) -> Tensor:
        period = self.extension.period
        spectrum = torch.fft.rfftn(images, period, self.axes) / (self.gains + damping)
        result: Tensor = torch.fft.irfftn(spectrum, period, self.axes)[self.extension.inside]
        return result

    def _blocks(self, values: Tensor) -> Iterator[slice]:
        step = max(1, (BLOCK if values.device.type == "cpu" else DEVICE_BLOCK) // self.volume)
        return (slice(start, start + step) for start in range(0, len(values), step))


def _packed(responses: Tensor) -> Tensor:
    """Return `a + i b` for each pair of responses, and an odd one out as it is."""
    if len(responses) % 2:
        responses = torch.cat([responses, torch.zeros_like(responses[:1])])
    first, second = responses[::2], responses[1::2]
    return first + 1j * second if responses.is_complex() else torch.complex(first, second)
