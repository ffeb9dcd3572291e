"""A kernel's responses at the frequencies of a grid."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from equirom.groups.tensors import CHUNK_ENTRIES, chunks
from equirom.lifting.kernel import LiftingKernel
from equirom.lifting.transform.memory import empty
from equirom.lifting.transform.twins import Plan

WORK = 2  # Evaluating a plane takes several temporary arrays, which should stay in cache too.


def negated(spectrum: Tensor, axes: list[int]) -> Tensor:
    """Return the values at minus each frequency along these axes."""
    return spectrum.flip(axes).roll([1] * len(axes), axes) if axes else spectrum


def sample_filters(kernel: LiftingKernel, plan: Plan, period: Sequence[int], like: Tensor) -> Tensor:
    """Return the factor for each of the plan's transforms, `(transform, last axis, *other axes)`.

    They are in the order of the FFT, and divided by the number of samples. The kernel is evaluated in float64,
    and on half of the frequencies if its opposite planes give the other half.
    """
    shape, volume = (period[-1], *period[:-1]), math.prod(period)
    # Multiplying by a real array is slower, but on a large grid its size matters more.
    compact = plan.real_response and not plan.real and volume > CHUNK_ENTRIES
    filters = empty(
        (len(plan.groups), *shape), like.dtype if compact else like.dtype.to_complex(), like.device
    )

    def respond(frequencies: Tensor) -> Tensor:
        return kernel.responses(frequencies).to(like.dtype if plan.real_response else like.dtype.to_complex())

    def pick(values: Tensor, planes: Tensor) -> Tensor:
        return _fold_nyquist(values.index_select(0, planes.to(like.device)).div_(volume), shape)

    for rows, frequencies in _half_grid(shape, kernel.planes, like.device):
        values = respond(frequencies)
        ahead = pick(values, plan.sources)
        if plan.opposites is None:
            behind = pick(respond(-frequencies), plan.sources)
        else:
            behind = pick(values, plan.opposites)
        if not (ahead.sum() + behind.sum()).isfinite():
            raise ValueError(
                f"{kernel!r} has NaN or infinity in its Fourier transform; make it finite at 0 too"
            )
        if plan.real:
            hermitian = (ahead + behind.conj()) / 2
            ahead = _packed(hermitian)
            behind = _packed(hermitian.conj()) if hermitian.is_complex() else ahead
        _place(filters, rows, ahead, behind)
    return filters


def _half_grid(shape: Sequence[int], planes: int, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
    """Yield blocks of the rows whose first frequency is not negative, and the frequencies in the image's order.

    The other axes end with one more entry if they are even: the second frequency of the Nyquist bin.
    """
    first = torch.arange(shape[0] // 2 + 1, dtype=torch.float64, device=device) * (math.tau / shape[0])
    others = [math.tau * torch.fft.fftfreq(n, dtype=torch.float64, device=device) for n in shape[1:]]
    others = [axis if len(axis) % 2 else torch.cat([axis, axis.new_tensor([math.pi])]) for axis in others]
    for rows in chunks(len(first), WORK * planes * math.prod(shape[1:])):
        last, *rest = torch.meshgrid(first[rows], *others, indexing="ij")
        # Each coordinate is contiguous in memory, which elementwise operations need to be fast.
        yield slice(rows.start, rows.start + len(last)), torch.stack([*rest, last]).movedim(0, -1)


def _fold_nyquist(values: Tensor, shape: Sequence[int]) -> Tensor:
    """Average the two frequencies of each Nyquist bin in `values`, `(plane, row, ...)`, in place."""
    for axis, n in enumerate(shape[1:], 2):
        if n % 2 == 0:
            values.select(axis, n // 2).add_(values.select(axis, n)).div_(2)
            values = values.narrow(axis, 0, n)
    return values


def _packed(responses: Tensor) -> Tensor:
    """Return `a + i b` for each pair of responses, and an odd one out as it is."""
    if len(responses) % 2:
        responses = torch.cat([responses, torch.zeros_like(responses[:1])])
    first, second = responses[::2], responses[1::2]
    return first + 1j * second if responses.is_complex() else torch.complex(first, second)


def _place(filters: Tensor, rows: slice, ahead: Tensor, behind: Tensor) -> None:
    """Write the values at `ω` and at `-ω` for a block of `_half_grid` into `filters`."""
    n, behind = filters.shape[1], negated(behind, list(range(2, filters.ndim)))
    filters[:, rows] = ahead
    start, stop = max(rows.start, 1), min(rows.stop, (n + 1) // 2)
    filters[:, n - stop + 1 : n - start + 1] = behind[:, start - rows.start : stop - rows.start].flip(1)
    if stop < rows.stop:
        filters[:, stop] = (ahead[:, -1] + behind[:, -1]) / 2
