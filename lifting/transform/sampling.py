"""A kernel's responses at the frequencies of a grid, in the order of the FFT."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from equirom.groups.tensors import chunks

WORK = 2  # Evaluating a plane takes several temporary arrays, which should stay in cache too.


def negated(spectrum: Tensor, axes: Sequence[int]) -> Tensor:
    """Return the values at minus each frequency along these axes."""
    return spectrum.flip(axes).roll([1] * len(axes), axes) if axes else spectrum


def half_grid(shape: Sequence[int], planes: int, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
    """Yield blocks of the rows whose frequency along axis 0 is not negative, and their frequencies.

    The other axes end with one more entry if they are even: the second frequency of the Nyquist bin.
    """
    first = torch.arange(shape[0] // 2 + 1, dtype=torch.float64, device=device) * (math.tau / shape[0])
    others = [math.tau * torch.fft.fftfreq(n, dtype=torch.float64, device=device) for n in shape[1:]]
    others = [axis if len(axis) % 2 else torch.cat([axis, axis.new_tensor([math.pi])]) for axis in others]
    for rows in chunks(len(first), WORK * planes * math.prod(shape[1:])):
        # Each coordinate is contiguous in memory, which elementwise operations need to be fast.
        frequencies = torch.stack(torch.meshgrid(first[rows], *others, indexing="ij")).movedim(0, -1)
        yield slice(rows.start, rows.start + len(frequencies)), frequencies


def fold_nyquist(values: Tensor, shape: Sequence[int]) -> Tensor:
    """Average the two frequencies of each Nyquist bin in `values`, `(plane, row, ...)`, in place."""
    for axis, n in enumerate(shape[1:], 2):
        if n % 2 == 0:
            values.select(axis, n // 2).add_(values.select(axis, n)).div_(2)
            values = values.narrow(axis, 0, n)
    return values


def place(filters: Tensor, rows: slice, ahead: Tensor, behind: Tensor) -> None:
    """Write the values at `ω` and at `-ω` for a block of `half_grid` into `filters`, `(plane, *shape)`."""
    n, behind = filters.shape[1], negated(behind, list(range(2, filters.ndim)))
    filters[:, rows] = ahead
    start, stop = max(rows.start, 1), min(rows.stop, (n + 1) // 2)
    filters[:, n - stop + 1 : n - start + 1] = behind[:, start - rows.start : stop - rows.start].flip(1)
    if stop < rows.stop:
        filters[:, stop] = (ahead[:, -1] + behind[:, -1]) / 2
