"""What a file holds, in the same terms for every format, and what its names mean."""

import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TIME, CHANNEL = "t", "channel"
UNNAMED = ("first column", "first row")  # The dimensions of a table that does not say what they are.
RECORD_KEY = "equirom"  # The variable or attribute in which `write` leaves a `Record`, as JSON.
MEMORY_SHARE = 0.5  # Putting time first may take one copy of the field.
AXES_OPTION = "axes (--axes on the command line)"

# Where two vectors compete for an axis, the earlier role wins.
_SPELLINGS = {
    TIME: r"tt?|times?|tspan|time_?(step|stamp)s?|dates?|date_?time|valid_time|days?|hours?|seconds",
    "x": r"xx?|pos|position|distance",
    "y": r"yy?",
    "z": r"zz?",
    "lon": r"lon|longitude",
    "lat": r"lat|latitude",
    "theta": r"theta|phi|azimuth|angle",
    "r": r"r|radius",
    CHANNEL: r"c|channels?|components?|variables?|species",
}
ROLES = tuple(_SPELLINGS)
_DECORATION = (
    r"([-_ ]?(s|grid|mesh|vec|vals|values|coords?|coordinates?|axis|star|eval)|[_ ](m?s|[ckm]?m|h))?"
)
_PATTERNS = {key: re.compile(f"(grid_?)?({names}){_DECORATION}") for key, names in _SPELLINGS.items()}


def role(name: str) -> str | None:
    """Return the kind of axis that a name suggests: `t` for "Time (s)", `x` for "grid/x_coord"."""
    word = re.split(r"[(\[]", name)[0].rpartition("/")[2].strip().lower()
    return next((key for key, pattern in _PATTERNS.items() if pattern.fullmatch(word)), None)


def is_monotonic(x: Array) -> bool:
    """Return whether `x` strictly rises or strictly falls, as coordinates do."""
    return x.dtype.kind not in "bc" and bool((x[1:] > x[:-1]).all() or (x[1:] < x[:-1]).all())


class Variable(NamedTuple):
    """An array of numbers or dates that need not be in memory yet."""

    shape: tuple[int, ...]
    itemsize: int
    fetch: Callable[[], Any]
    dims: tuple[str, ...] | None = None
    units: str = ""
    is_time: bool = False  # The file says so, whatever the name.

    @classmethod
    def of(cls, values: Array, dims: tuple[str, ...] | None = None) -> "Variable":
        """Wrap an array that is in memory."""
        return cls(values.shape, values.itemsize, lambda: values, dims, is_time=values.dtype.kind in "mM")

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        """The number of axes longer than 1, which is 1 for row and column vectors too."""
        return sum(length > 1 for length in self.shape)

    def load(self) -> Array:
        """Return the values."""
        require_memory(self.size * self.itemsize, f"an array of shape {self.shape}")
        with decoding():
            return np.asarray(self.fetch()).reshape(self.shape)


class Record(NamedTuple):
    """What `write` says about the variable `u`. `names` and `periodic` go by the labels in `axes`."""

    shape: list[int]
    axes: list[str]
    names: dict[str, str]
    periodic: dict[str, bool]


@dataclass
class Contents:
    """The variables of a file, by path, and what was assumed to get them.

    `instants` are attributes that give a time, and `stacked` makes channels of all fields that could be meant.
    """

    variables: dict[str, Variable]
    record: Record | None = None
    notes: list[str] = field(default_factory=list)
    instants: dict[str, float] = field(default_factory=dict)
    stacked: bool = False


def require_memory(size: float, what: str) -> None:
    """Refuse to allocate `size` bytes if that would exhaust the machine."""
    if not hasattr(os, "sysconf"):  # Windows does not overcommit, so the allocation itself fails at once.
        return
    limit = MEMORY_SHARE * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if size > limit:
        raise ValueError(
            f"{what} needs {size / 1e9:.3g} GB, over the limit of {limit / 1e9:.3g} GB "
            f"({MEMORY_SHARE:.0%} of this machine's memory); save a smaller part of it"
        )


@contextmanager
def decoding() -> Iterator[None]:
    """Report the failure of a format's library as damage to the file."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # Given bad bytes, these libraries raise almost every built-in type.
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise ValueError(
            f"it is truncated, damaged or not in the format that its suffix names ({reason}); "
            "copy or export it again"
        ) from error
