"""A kernel's responses at the frequencies of a grid."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import torch
from torch import Tensor

from equirom.groups.tensors import CHUNK_ENTRIES, chunks
from equirom.lifting.kernel import LiftingKernel
from equirom.lifting.transform.fourier import halves, parts
from equirom.lifting.transform.memory import empty
from equirom.lifting.transform.twins import Plan, Signs

WORK = 2  # Evaluating a plane takes several temporary arrays, which should stay in cache too.

Terms = tuple[tuple[Signs, int], ...]


class Filters:
    """The factor for each of a plan's transforms, `(transform, last axis, 1, *other axes)`, kept folded.

    They are in the order of the FFT, and divided by the number of samples. The kernel is evaluated in float64
    on one orthant, for those planes and signs of the frequency that its symmetries do not give, and only that
    table is kept. A Nyquist bin stands for two frequencies, and gets their mean.
    """

    def __init__(self, kernel: LiftingKernel, plan: Plan, period: Sequence[int], like: Tensor) -> None:
        self._plan, self._sizes = plan, (period[-1], *period[:-1])
        entries: dict[Terms, int] = {}
        self._entry = {
            (source, signs): entries.setdefault(_terms(plan, source, signs), len(entries))
            for source in plan.twins
            for signs in product((1, -1), repeat=kernel.dim)
        }
        self._table = _sample(kernel, plan, list(entries), period, like)
        self.nbytes = self._table.nbytes
        self._average_nyquist()

    def whole(self, transforms: slice = slice(None)) -> Tensor:
        """Return the filters of these transforms, as complex numbers, by which it is quicker to multiply."""
        count, (last, *others) = len(self._plan.groups[transforms]), self._sizes
        whole = empty((count, last, 1, *others), self._table.dtype.to_complex(), self._table.device)
        for rows, values in self.strips(transforms, math.ceil(whole.numel() / CHUNK_ENTRIES)):
            whole[:, rows] = values
        return whole

    def strips(self, transforms: slice, count: int) -> Iterator[tuple[slice, Tensor]]:
        """Yield about `count` slices of the last axis, each with the filters of these transforms there."""
        for rows in parts(self._table.shape[1], math.ceil(count / 2)):
            for sign, target, source in halves(self._sizes[0], rows):
                yield target, self._unfold(self._plan.groups[transforms], sign, source)

    def _unfold(self, groups: list[list[int]], sign: int, rows: slice) -> Tensor:
        """Return the filters at these rows of the table, for one sign of the last frequency."""
        table, others = self._table[:, rows], self._sizes[1:]
        planes = table.new_empty(len(groups), 1 + self._plan.real, table.shape[1], *others)
        if len(groups[-1]) < planes.shape[1]:
            planes[-1, 1] = 0
        for sides in product(*(halves(n, slice(0, n // 2 + 1)) for n in others)):
            signs = [side[0] for side in sides]
            targets, sources = [side[1] for side in sides], [side[2] for side in sides]
            backwards = [axis for axis, each in enumerate([sign, *signs]) if each < 0]
            for filled, group in zip(planes, groups, strict=True):
                for plane, source in zip(filled, group, strict=False):
                    values = table[self._entry[source, (*signs, sign)]][:, *sources]
                    plane[:, *targets] = values.flip(backwards) if backwards else values
        if not self._plan.real:
            return planes.movedim(1, 2)
        first, second = planes.unsqueeze(3).unbind(1)
        return first + 1j * second if planes.is_complex() else torch.complex(first, second)

    def _average_nyquist(self) -> None:
        for axis, n in enumerate(self._sizes, -1):
            if n % 2 == 0:
                partners = [0] * len(self._table)
                for (source, signs), entry in self._entry.items():
                    mirrored = list(signs)
                    mirrored[axis] *= -1
                    partners[entry] = self._entry[source, tuple(mirrored)]
                edge = self._table.select(axis + 2, -1)
                edge.add_(edge[partners]).div_(2)


def _terms(plan: Plan, source: int, signs: Signs) -> Terms:
    """Return the response at `ω`, and for a real score that at `-ω` too, as planes that are evaluated."""
    sides = [signs, tuple(-sign for sign in signs)] if plan.real else [signs]
    terms = [(base, planes[source]) for base, planes in (plan.orthants[side] for side in sides)]
    return tuple(sorted(terms) if plan.real_response else terms)


def _sample(
    kernel: LiftingKernel, plan: Plan, entries: list[Terms], period: Sequence[int], like: Tensor
) -> Tensor:
    """Return each entry where no frequency is negative, `(entry, last axis, *other axes)`."""
    device, dtype = like.device, like.dtype if plan.real_response else like.dtype.to_complex()
    *others, last = (
        torch.arange(n // 2 + 1, dtype=torch.float64, device=device) * math.tau / n for n in period
    )
    table = empty((len(entries), len(last), *map(len, others)), dtype, device)
    bases = sorted({base for terms in entries for base, _ in terms})
    places = [[bases.index(base) * kernel.planes + plane for base, plane in terms] for terms in entries]
    ahead, *behind = torch.tensor(places, device=device).unbind(1)
    for rows in chunks(len(last), WORK * kernel.planes * math.prod(map(len, others))):
        outer, *inner = torch.meshgrid(last[rows], *others, indexing="ij")
        # Each coordinate is contiguous in memory, which elementwise operations need to be fast.
        grids = (torch.stack([s * x for s, x in zip(base, [*inner, outer], strict=True)]) for base in bases)
        responses = torch.cat([kernel.responses(grid.movedim(0, -1)).to(dtype) for grid in grids])
        values = responses.index_select(0, ahead)
        for opposite in behind:
            values += responses.index_select(0, opposite).conj()
        if not values.sum().isfinite():
            raise ValueError(
                f"{kernel!r} has NaN or infinity in its Fourier transform; make it finite, at 0 too"
            )
        torch.mul(values, 1 / (math.prod(period) * (1 + len(behind))), out=table[:, rows])
    return table
