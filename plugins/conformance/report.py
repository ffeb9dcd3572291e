"""Running checks, and what they measured."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor

from equirom.plugins.plugin import describe

Case = TypeVar("Case")
Tolerance = float | dict[torch.dtype, float]

DTYPES = (torch.float64, torch.float32)
# Room for a few dozen operations, yet a float32 step inside a float64 calculation shows.
ROUND_OFF = {torch.float64: 1e-10, torch.float32: 1e-4}


class NotApplicableError(Exception):
    """Raised by a check, with the reason why it does not apply."""


class Result(NamedTuple):
    """The outcome of one check in one precision. `error` is None if nothing could be measured."""

    check: str
    dtype: str
    status: Literal["passed", "failed", "skipped"]
    error: float | None = None
    tolerance: float | None = None
    note: str = ""

    def __str__(self) -> str:
        measured = "" if self.error is None else f"error {self.error:.1e}, limit {self.tolerance:.0e}"
        details = ": ".join(filter(None, [measured, self.note]))
        return f"{self.status:<8}{self.check:<20}{self.dtype:<9}{details}"


@dataclass(frozen=True)
class Report:
    """The results for one group, kernel, basis or model."""

    subject: str
    results: list[Result]

    def having(self, status: str) -> list[Result]:
        """Return the results that are "passed", "failed" or "skipped"."""
        return [result for result in self.results if result.status == status]

    @property
    def passed(self) -> bool:
        """Whether some check passed and none failed."""
        return bool(self.having("passed")) and not self.having("failed")

    def require(self) -> None:
        """Raise an `AssertionError` that holds the report, unless it passed."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(str(self))

    @property
    def summary(self) -> str:
        """The subject, and the number of results of each status."""
        counts = {status: len(self.having(status)) for status in ("passed", "failed", "skipped")}
        return f"{self.subject}: " + ", ".join(f"{n} {status}" for status, n in counts.items() if n)

    def __str__(self) -> str:
        return "\n  ".join([self.summary, *map(str, self.results)])


class Checklist(Generic[Case]):
    """Functions that each measure one error on a case. A docstring states the law, for the report."""

    def __init__(self) -> None:
        self.checks: dict[Callable[[Case], float], Tolerance] = {}

    def add(self, tolerance: Tolerance) -> Callable[[Callable[[Case], float]], Callable[[Case], float]]:
        """Return a decorator that adds a check with this tolerance."""

        def decorate(check: Callable[[Case], float]) -> Callable[[Case], float]:
            self.checks[check] = tolerance
            return check

        return decorate

    def run(self, cases: dict[torch.dtype, Case]) -> list[Result]:
        """Run every check on the case of every precision."""
        with torch.random.fork_rng(devices=[]):  # What is being checked may draw random numbers.
            return [
                _measure(check, case, dtype, tolerance[dtype] if isinstance(tolerance, dict) else tolerance)
                for check, tolerance in self.checks.items()
                for dtype, case in cases.items()
            ]


def _measure(check: Callable[[Case], float], case: Case, dtype: torch.dtype, tolerance: float) -> Result:
    label = check.__name__, str(dtype).removeprefix("torch.")
    try:
        error = check(case)
    except NotApplicableError as reason:
        return Result(*label, "skipped", note=str(reason))
    except (Exception, SystemExit) as exception:
        return Result(*label, "failed", note=describe(exception))
    if error <= tolerance:  # False for NaN.
        return Result(*label, "passed", error, tolerance)
    return Result(*label, "failed", error, tolerance, check.__doc__ or "")


def difference(found: Any, expected: Tensor, scale: float | None = None) -> float:
    """Return the L2 distance, relative to `scale` or else to the norm of `expected`.

    A result of the wrong type, shape or precision raises an error, since broadcasting would hide it.
    """
    if not isinstance(found, Tensor):
        raise TypeError(f"expected a tensor, got {type(found).__name__}")
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        raise ValueError(
            f"expected {expected.dtype} of shape {tuple(expected.shape)}, "
            f"got {found.dtype} of shape {tuple(found.shape)}"
        )
    gap, size = (torch.linalg.vector_norm(x.detach()) for x in (found - expected, expected))
    return float(gap / (scale or float(size) or 1.0))


def worst(errors: Iterable[float]) -> float:
    """Return the largest error, or NaN if there is one, which `max` would drop."""
    return float(torch.tensor([0.0, *errors], dtype=torch.float64).max())
