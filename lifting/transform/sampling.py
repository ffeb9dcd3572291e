"""A kernel's responses at the frequencies of a grid."""

import math
from collections.abc import Sequence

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
    and only at those frequencies that its opposite and mirrored planes do not give. A Nyquist bin stands for
    two frequencies, and gets their mean.
    """
    volume, device, whole = math.prod(period), like.device, like.dtype.to_complex()
    # Multiplying by a real array is slower, but on a large grid its size matters more.
    compact = plan.real_response and not plan.real and volume > CHUNK_ENTRIES
    filters = empty((len(plan.groups), period[-1], *period[:-1]), like.dtype if compact else whole, device)
    *others, last = (
        torch.arange(n // 2 + 1, dtype=torch.float64, device=device) * math.tau / n for n in period
    )

    def respond(axes: list[Tensor], axis: int = 0) -> Tensor:
        """Return the responses at both signs of `axes[axis:-1]`, `(plane, last axis, *other axes)`."""
        if axis == len(others):
            outer, *inner = torch.meshgrid(axes[-1], *axes[:-1], indexing="ij")
            # Each coordinate is contiguous in memory, which elementwise operations need to be fast.
            values = kernel.responses(torch.stack([*inner, outer]).movedim(0, -1))
            return values.to(like.dtype if plan.real_response else whole) * (1 / volume)
        plus, mirror = respond(axes, axis + 1), plan.mirrors[axis]
        if mirror is None:
            minus = respond([*axes[:axis], -axes[axis], *axes[axis + 1 :]], axis + 1)
        else:
            minus = plus.index_select(0, mirror.to(device))
        return _joined(plus, minus, axis + 2, period[axis])

    for rows in chunks(len(last), WORK * kernel.planes * math.prod(map(len, others))):
        axes = [*others, last[rows]]
        values = respond(axes)
        ahead = values.index_select(0, plan.sources.to(device))
        if plan.opposites is None:
            behind = respond([-axis for axis in axes]).index_select(0, plan.sources.to(device))
        else:
            behind = values.index_select(0, plan.opposites.to(device))
        if not (ahead.sum() + behind.sum()).isfinite():
            raise ValueError(
                f"{kernel!r} has NaN or infinity in its Fourier transform; make it finite, at 0 too"
            )
        if plan.real:
            hermitian = ahead.add_(behind.conj()).mul_(0.5)
            ahead = _packed(hermitian)
            behind = _packed(hermitian.conj()) if hermitian.is_complex() else ahead
        _place(filters, rows.start, ahead, behind)
    return filters


def _joined(plus: Tensor, minus: Tensor, axis: int, n: int) -> Tensor:
    """Put the values at the positive and the negative frequencies of an axis in the order of the FFT."""
    joined = torch.cat([plus, minus.narrow(axis, 1, (n - 1) // 2).flip(axis)], axis)
    if n % 2 == 0:
        joined.select(axis, n // 2).add_(minus.select(axis, n // 2)).div_(2)
    return joined


def _packed(responses: Tensor) -> Tensor:
    """Return `a + i b` for each pair of responses, and an odd one out as it is."""
    if len(responses) % 2:
        responses = torch.cat([responses, torch.zeros_like(responses[:1])])
    first, second = responses[::2], responses[1::2]
    return first + 1j * second if responses.is_complex() else torch.complex(first, second)


def _place(filters: Tensor, first: int, ahead: Tensor, behind: Tensor) -> None:
    """Write the values at `ω` and at `-ω`, for a block of rows from the `first` on, into `filters`."""
    n, end = filters.shape[1], first + ahead.shape[1]
    behind = negated(behind, list(range(2, filters.ndim)))
    filters[:, first:end] = ahead
    start, stop = max(first, 1), min(end, (n + 1) // 2)
    filters[:, n - stop + 1 : n - start + 1] = behind[:, start - first : stop - first].flip(1)
    if stop < end:
        filters[:, stop] = (ahead[:, -1] + behind[:, -1]) / 2
