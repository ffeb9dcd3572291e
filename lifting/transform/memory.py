"""Making room for large results."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

HUGE = 1 << 22  # From this many bytes NumPy asks for huge pages.
SMALL = 1 << 26  # Less than this is not worth asking the system about.
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(ValueError, MemoryError):
    """A result would not fit in memory."""


def require_room(size: float, device: torch.device, what: str, fix: str) -> None:
    """Refuse `size` bytes if the device has fewer, since the system might grant them and then kill us."""
    if size > SMALL and size > (capacity := _capacity(device)):
        raise TooLargeError(
            f"{what} is too large for memory: it needs {size / 2**30:,.1f} GiB, and there are "
            f"{capacity / 2**30:,.1f} GiB; {fix}"
        )


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return an uninitialised tensor, in huge pages if it is large: they are far quicker to touch first."""
    if device.type != "cpu" or math.prod(shape) * dtype.itemsize < HUGE:
        return torch.empty(tuple(shape), dtype=dtype, device=device)
    return torch.from_numpy(np.empty(shape, str(dtype).removeprefix("torch.")))


def _capacity(device: torch.device) -> float:
    if device.type == "cuda":
        return float(torch.cuda.get_device_properties(device).total_memory)
    if device.type != "cpu" or not hasattr(os, "sysconf"):  # Elsewhere the allocation itself fails at once.
        return math.inf
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)
