"""The hot loop of a shear: every line of an array filtered with its own offset and weights."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

WORTH_COMPILING = 1 << 14  # Smaller arrays do not repay the second that compiling takes.
LINE_AXES = 4  # The compiled loop runs over elements, layers and two space axes.
SPARE = 8  # Lines a power of two apart share their cache sets, which slows the next pass across them.


def is_differentiated(tensor: Tensor) -> bool:
    """Return whether derivatives, forward or backward, are being taken through `tensor`."""
    backward = tensor.requires_grad and torch.is_grad_enabled()
    return backward or forward_ad.unpack_dual(tensor).tangent is not None


def filter_lines(lines: Tensor, start: Tensor, weights: Tensor, count: int) -> Tensor:
    """Return `Σ_t weights[..., t] lines[..., start + i + t]` for `i < count`, with zero beyond the ends."""
    # Torch makes one trip through memory per tap, and takes three times as long as the fused loop.
    large = lines.numel() >= WORTH_COMPILING and start.ndim <= LINE_AXES
    if large and is_plain(lines) and is_plain(weights) and find_spec("numba"):
        return _fused(lines, start, weights, count)
    index = start[..., None] + torch.arange(1, count + weights.shape[-1], device=start.device)
    index = index.clamp(0, lines.shape[-1] + 1).expand(*lines.shape[:-1], -1)
    windows = torch.nn.functional.pad(lines, (1, 1)).gather(-1, index)
    total = windows[..., :count] * weights[..., :1]
    for tap in range(1, weights.shape[-1]):
        total = total.addcmul(windows[..., tap : tap + count], weights[..., tap, None])
    return total


def is_plain(tensor: Tensor) -> bool:
    """Return whether code outside torch may read `tensor`: not if autograd or `torch.func` is watching."""
    return tensor.is_cpu and not is_differentiated(tensor) and torch.func.debug_unwrap(tensor) is tensor


def _fused(lines: Tensor, start: Tensor, weights: Tensor, count: int) -> Tensor:
    batch, taps = lines.shape[:-1], weights.shape[-1]
    # Neighbours in memory go innermost, so that a strided line finds its samples in the cache.
    order = sorted(range(len(batch)), key=lambda axis: -lines.stride()[axis])
    lead = (None,) * (LINE_AXES - len(batch))
    source, offsets, factors = (
        part.expand(*batch, -1).permute(*order, -1)[lead].numpy(force=True)
        for part in (lines, start[..., None], weights)
    )
    result = lines.new_empty(*(batch[axis] for axis in order), count + SPARE)
    _compile(taps, source.dtype, factors.dtype)(source, offsets, factors, result[lead].numpy(), count)
    return result[..., :count].movedim(list(range(len(batch))), order)


@cache
def _compile(taps: int, dtype: np.dtype[Any], real: np.dtype[Any]) -> Callable[..., None]:
    import numba

    index = np.uint64

    def loop(source: Any, offsets: Any, factors: Any, target: Any, count: int) -> None:
        window, weights = np.empty(count + taps, dtype), np.empty(taps, real)
        length = source.shape[-1]
        for a, b, c, d in np.ndindex(source.shape[:-1]):
            # Only outputs in [low, high) see the line, through the window's entries in [first, last).
            start = offsets[a, b, c, d, 0]
            low = min(max(1 - taps - start, 0), count)
            high = max(min(length - start, count), low)
            first, last = min(max(-start, 0), count + taps), max(min(length - start, count + taps), 0)
            # Unsigned indices need no test for wrapping, which lets the loops be vectorised.
            for i in range(index(low), index(first)):
                window[i] = 0
            for i in range(first, last):
                window[index(i)] = source[a, b, c, d, index(start + i)]
            for i in range(index(last), index(high + taps)):
                window[i] = 0
            for tap in range(taps):
                weights[tap] = factors[a, b, c, d, tap]
            for i in range(count):
                target[a, b, c, d, i] = 0
            for i in range(low, high):
                total = weights[0] * window[index(i)]
                for tap in range(1, taps):
                    total += weights[tap] * window[index(i + tap)]
                target[a, b, c, d, index(i)] = total

    layouts: list[Any] = [(dtype, "A"), (np.dtype(np.int64), "A"), (real, "A"), (dtype, "C")]
    arrays = [numba.types.Array(numba.from_dtype(kind), LINE_AXES + 1, layout) for kind, layout in layouts]
    compiled: Callable[..., None] = numba.njit((*arrays, numba.int64), nogil=True, fastmath={"contract"})(
        loop
    )
    return compiled
