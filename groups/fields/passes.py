"""Linear steps of a resampling, each with its exact adjoint."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from equirom.groups.fields.cells import Cells
from equirom.groups.fields.fourier import FourierAction
from equirom.groups.fields.kernel import stencil
from equirom.groups.fields.lines import filter_lines
from equirom.groups.tensors import chunks


class Pass(ABC):
    """One step for several elements. It maps values `(element, layer, *space)` of the elements `rows`."""

    @abstractmethod
    def apply(self, values: Tensor, rows: slice) -> Tensor:
        """Return the values after this step."""

    @abstractmethod
    def adjoint(self, values: Tensor, rows: slice) -> Tensor:
        """Apply the adjoint of `apply`."""


class Reorder(Pass):
    """Permutes and reverses axes. `codes` holds each new axis's old axis, counted from 1 and signed."""

    def __init__(self, codes: Sequence[int]) -> None:
        self._order = [1 + abs(code) for code in codes]
        self._flipped = [2 + axis for axis, code in enumerate(codes) if code < 0]

    def apply(self, values: Tensor, rows: slice) -> Tensor:
        return self._flip(values.permute(0, 1, *self._order))

    def adjoint(self, values: Tensor, rows: slice) -> Tensor:
        return self._flip(values).movedim(list(range(2, values.ndim)), self._order)

    def _flip(self, values: Tensor) -> Tensor:
        return values.flip(self._flipped) if self._flipped else values


@dataclass
class Shear(Pass):
    """Shifts each line along `axis` by its own amount: `new[i] = Σ_t weights[t] old[start + i + t]`.

    `start` is `(element, 1, *other axes)`. Each element needs lines of length `before` and `after`.
    """

    axis: int
    start: Tensor
    weights: Tensor
    before: Sequence[int]
    after: Sequence[int]

    def apply(self, values: Tensor, rows: slice) -> Tensor:
        return self._filter(values, self.start[rows], self.weights[rows], max(self.after[rows]))

    def adjoint(self, values: Tensor, rows: slice) -> Tensor:
        start = 1 - self.weights.shape[-1] - self.start[rows]
        return self._filter(values, start, self.weights[rows].flip(-1), max(self.before[rows]))

    def _filter(self, values: Tensor, start: Tensor, weights: Tensor, count: int) -> Tensor:
        lines = values.movedim(2 + self.axis, -1)
        present = tuple(slice(n) for n in lines.shape[:-1])
        return filter_lines(lines, start[present], weights[present], count).movedim(-1, 2 + self.axis)


@dataclass
class Stretch(Pass):
    """Multiplies all lines along `axis` by one matrix per element, `(element, new, old)`."""

    axis: int
    matrix: Tensor
    before: Sequence[int]

    def apply(self, values: Tensor, rows: slice) -> Tensor:
        return self._multiply(values, self.matrix[rows, :, : max(self.before[rows])].mT)

    def adjoint(self, values: Tensor, rows: slice) -> Tensor:
        return self._multiply(values, self.matrix[rows, :, : max(self.before[rows])])

    def _multiply(self, values: Tensor, matrix: Tensor) -> Tensor:
        lines = values.movedim(2 + self.axis, -1)
        product = lines.flatten(1, -2) @ matrix.to(lines.dtype)
        return product.unflatten(1, lines.shape[1:-1]).movedim(-1, 2 + self.axis)  # type: ignore[no-any-return]


@dataclass
class Sample(Pass):
    """Interpolates at any points, which `locate` gives for some elements and some of the grid's indices.

    Values wrap around where `wraps`, `(element, axis)`, holds. One tap copies the nearest sample.
    """

    cells: Cells
    locate: Callable[[slice, Tensor], Tensor]
    wraps: Tensor
    taps: int

    def apply(self, values: Tensor, rows: slice) -> Tensor:
        flat = values.flatten(2)
        total = flat.new_zeros(flat.shape)
        for part, index, weights in self._terms(flat, rows):
            total[..., part] += (flat.gather(2, index).unflatten(2, (-1, self.taps)) * weights).sum(-1)
        return total.view(values.shape)

    def adjoint(self, values: Tensor, rows: slice) -> Tensor:
        flat = values.flatten(2)
        total = flat.new_zeros(flat.shape)
        for part, index, weights in self._terms(flat, rows):
            total.scatter_add_(2, index, (flat[..., part, None] * weights).flatten(2))
        return total.view(values.shape)

    def _terms(self, flat: Tensor, rows: slice) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield some points, and the flat indices and weights of one line of their stencils."""
        shape = self.cells.grid.shape
        for part in chunks(flat.shape[2], 4 * math.prod(flat.shape[:2]) * self.taps):
            positions, axes = self.locate(rows, self.cells.indices(part)), []
            for axis, count in enumerate(shape):
                start, weights = stencil(positions[:, None, :, axis], self.taps)
                index = start[..., None] + torch.arange(self.taps, device=start.device)
                inside = ((index >= 0) & (index < count)) | self.wraps[rows, axis, None, None, None]
                axes.append((index % count * math.prod(shape[axis + 1 :]), (weights * inside).to(flat.real)))
            for choice in itertools.product(range(self.taps), repeat=len(shape) - 1):
                index, weights = axes[-1]
                for tap, (offsets, factors) in zip(choice, axes, strict=False):
                    index, weights = index + offsets[..., tap, None], weights * factors[..., tap, None]
                yield part, index.flatten(2).expand(-1, flat.shape[1], -1), weights


@dataclass
class Wrap(Pass):
    """Shifts around the periodic axes by `(element, periodic axis)`, in the grid's coordinates."""

    action: FourierAction
    shifts: Tensor

    def apply(self, values: Tensor, rows: slice) -> Tensor:
        return self._shift(values, self.shifts[rows])

    def adjoint(self, values: Tensor, rows: slice) -> Tensor:
        return self._shift(values, -self.shifts[rows])

    def _shift(self, values: Tensor, shifts: Tensor) -> Tensor:
        moved = self.action.at(shifts[:, None]).apply(self.action.analyse(values.unsqueeze(2)))
        return self.action.synthesise(moved).squeeze(2)
