"""Shrinking a problem to the few coefficients that place its structures."""

from dataclasses import replace

from torch import Tensor

from equirom.bases.fitting.problem import Problem
from equirom.groups.fields.action import Sketch

SEARCH_TOLERANCE = 3e-4  # The share of the data's norm that the search may ignore.
SEARCH_SIZE = 256  # Coefficients per snapshot along one axis. More are spent only to reach:
ROUGH_TOLERANCE = 0.03


def search_sketch(problem: Problem, fields: Tensor, tolerance: float) -> Sketch:
    """Return a sketch in which to place structures: accurate if that is cheap, and otherwise rough."""
    limit = min(SEARCH_SIZE * 8 ** (len(problem.widths) - 1), 16 * SEARCH_SIZE)
    small = problem.action.sketch(fields, tolerance, limit)
    rough = problem.action.sketch(fields, ROUGH_TOLERANCE, 4 * limit)
    return max(small, rough, key=lambda sketch: sketch.action.size)


def narrowed(problem: Problem, sketch: Sketch) -> Problem:
    """Return the problem within a sketch."""
    data = sketch.restrict(problem.data)
    return replace(problem, action=sketch.action, data=data, widths=sketch.action.widths(data))
