"""Turning what users pass into tensors, with errors that name the argument."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

CHUNK_ENTRIES = 1 << 19  # Work arrays of this many numbers stay in cache and bound the extra memory.


def as_tensor(value: Any, name: str) -> Tensor:
    """Return `value` as a single- or double-precision tensor, sharing its memory where possible.

    Integers become float64, half precision becomes float32, and masked entries become NaN.
    """
    if isinstance(value, Tensor):
        if value.is_floating_point() or value.is_complex():
            return value.to(torch.promote_types(value.dtype, torch.float32))
        return value.double()
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, got {array.dtype} values; convert them to floats")
    dtype = {"f": "f8", "c": "c16"}.get(array.dtype.kind, "f8")
    if array.dtype.char in "efF":
        dtype = "c8" if array.dtype.kind == "c" else "f4"
    array = np.ma.filled(array.astype(dtype, copy=False), np.nan)
    return torch.from_numpy(np.require(array, requirements=["C", "W", "E"]))


def as_vector(value: Any, name: str) -> Tensor:
    """Return coordinates or times as a finite float64 vector on the CPU, in memory of its own."""
    tensor = as_tensor(value, name)
    if tensor.is_complex():
        raise TypeError(f"{name} must be real, got complex values")
    if tensor.ndim > 1 or tensor.numel() == 0:
        raise ValueError(f"{name} must be a non-empty 1-D array, got shape {tuple(tensor.shape)}")
    if not tensor.isfinite().all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    return tensor.detach().reshape(-1).to("cpu", torch.float64, copy=True)


def as_count(value: Any, name: str) -> int:
    """Return `value` as a positive integer."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if int(value) < 1:
        raise ValueError(f"{name} must be at least 1, got {value}")
    return int(value)


def chunks(rows: int, entries_per_row: int) -> Iterator[slice]:
    """Split `rows` rows into slices of about `CHUNK_ENTRIES` numbers."""
    step = max(1, CHUNK_ENTRIES // max(1, entries_per_row))
    return (slice(start, start + step) for start in range(0, rows, step))


def energy(values: Tensor, dim: int | None = None) -> Tensor:
    """Return the sum of squared moduli, over `dim` or over everything."""
    norm: Tensor = torch.linalg.vector_norm(values, dim=dim)
    return norm.square()
