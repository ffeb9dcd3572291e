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


def fits(size: float, device: torch.device) -> bool:
    """Tell whether the device has `size` bytes. A system may grant more than it has, and then kill the process."""
    return size < SMALL or size <= _capacity(device)


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return an uninitialised tensor, in huge pages if it is large: they are far quicker to touch first."""
    if math.prod(shape) * dtype.itemsize < HUGE or device.type != "cpu":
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
