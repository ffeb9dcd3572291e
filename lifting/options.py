"""Checks of the numbers that kernels and lifts take as options."""

import math
from numbers import Integral, Real
from typing import Any


def as_whole(value: Any, name: str, low: int, high: float = math.inf) -> int:
    """Return `value` as an integer from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    return int(as_number(value, name, low, high))


def as_number(value: Any, name: str, low: float, high: float = math.inf) -> float:
    """Return `value` as a finite float from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (low <= (number := float(value)) <= high and math.isfinite(number)):
        allowed = f"from {low:g} to {high:g}" if high < math.inf else f"finite and at least {low:g}"
        raise ValueError(f"{name} must be {allowed}, got {value}")
    return number
