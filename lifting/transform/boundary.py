"""Extending images beyond their edges, so that a periodic transform can filter them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

MODES = ("reflect", "zeros", "periodic")


def as_modes(boundary: Any, dim: int) -> tuple[str, ...]:
    """Return one boundary mode for each axis."""
    modes = tuple(boundary) if isinstance(boundary, list | tuple) else (boundary,) * dim
    if len(modes) != dim or not all(isinstance(mode, str) and mode in MODES for mode in modes):
        raise ValueError(
            f"boundary must be 'reflect', 'zeros' or 'periodic', or one of them for each of {dim} axes; "
            f"got {boundary!r}"
        )
    return modes


class Extension:
    """A period that starts with the image, and goes on with a gap that joins its two ends.

    Either end sees the same in the gap, whatever its length, so mirroring the image mirrors the period.

    Attributes
    ----------
    shape, period
        The sizes of the image and of the period.
    inside
        The index of the image in a tensor `(..., *period)`.
    """

    def __init__(self, shape: Sequence[int], modes: Sequence[str], padding: int) -> None:
        self.shape, self.modes = tuple(shape), tuple(modes)
        self.period = tuple(_period(n, mode, padding) for n, mode in zip(shape, modes, strict=True))
        self.inside: tuple[Any, ...] = (..., *(slice(n) for n in shape))

    def extend(self, images: Tensor, whole: Tensor) -> Tensor:
        """Write the period of each image into `whole`, `(batch, *period)`, and return that."""
        whole.zero_()[self.inside] = images
        for axis, n, gap in self._mirrors():
            for source, target, weights in _reflections(whole, axis, n, gap):
                target.addcmul_(source.flip(axis), weights)
        return whole

    def fold(self, whole: Tensor) -> Tensor:
        """Return the adjoint of `extend`. It overwrites `whole`."""
        for axis, n, gap in reversed(self._mirrors()):
            for source, target, weights in _reflections(whole, axis, n, gap):
                source.add_((target * weights).flip(axis))
        return whole[self.inside]

    def _mirrors(self) -> list[tuple[int, int, int]]:
        axes = enumerate(zip(self.shape, self.period, self.modes, strict=True), 1)
        return [(axis, n, size - n) for axis, (n, size, mode) in axes if mode == "reflect" and size > n]


def _reflections(whole: Tensor, axis: int, n: int, gap: int) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Return, for each end, its samples, the half of the gap that mirrors them, and their weights there."""
    half = (gap + 1) // 2
    weights = whole.new_ones(half, *[1] * (whole.ndim - axis - 1))
    weights[-1] = 1 - gap % 2 / 2  # The two ends share the middle of an odd gap.
    return [
        (whole.narrow(axis, n - half, half), whole.narrow(axis, n, half), weights),
        (whole.narrow(axis, 0, half), whole.narrow(axis, n + gap - half, half), torch.flip(weights, [0])),
    ]


def _period(n: int, mode: str, padding: int) -> int:
    if mode == "periodic" or not padding:
        return n
    if mode == "zeros":
        return _fast_size(n + padding)
    # The image and its whole mirror image make an exact period, so more is never needed.
    return min(_fast_size(n + 2 * min(padding, n)), 2 * n)


def _fast_size(n: int) -> int:
    """Return the least size from `n` on that is a power of two times 1, 3, 5, 9 or 15."""
    return min(odd << (-(-n // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))
