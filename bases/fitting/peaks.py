"""The poses at which templates match each snapshot best."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from equirom.bases.fitting.problem import Problem
from equirom.groups.tensors import chunks


class Peaks(NamedTuple):
    """Poses `(..., time, peak, p)` and their scores `(..., time, peak)`, best first. Padding scores 0."""

    poses: Tensor
    scores: Tensor


def find_peaks(problem: Problem, fields: Tensor, templates: Tensor, count: int) -> Peaks:
    """Return the `count` highest local maxima of each field's correlation with the templates."""
    lattice = problem.action.lattice
    # Correlations are taken in single precision, whose range a small residual would leave.
    fields, templates = (x / x.abs().amax().clamp_min(1e-300) for x in (fields, templates))
    parts = [
        _maxima(problem.action.correlate(fields[rows], templates), count, lattice.wraps)
        for rows in chunks(len(fields), math.prod(lattice.shape))
    ]
    cells, scores = (torch.cat(column).double() for column in zip(*parts, strict=True))
    return Peaks(problem.group.exp(lattice.origin + lattice.spacing * cells), scores)


def _maxima(scores: Tensor, count: int, wraps: bool) -> tuple[Tensor, Tensor]:
    """Return the fractional indices `(time, peak, dim)` and the heights of the highest local maxima."""
    shape = scores.shape[1:]
    highest = scores
    for axis in range(1, scores.ndim):
        before, after = highest.roll(1, axis), highest.roll(-1, axis)
        if not wraps:
            before.select(axis, 0).zero_()
            after.select(axis, -1).zero_()
        highest = torch.maximum(highest, torch.maximum(before, after))
    heights, flat = (scores * (scores >= highest)).flatten(1).topk(min(count, shape.numel()))
    values, cells, stride = scores.flatten(1), [], shape.numel()
    for size in shape:
        stride //= size
        index = flat // stride % size
        left, right = (values.gather(1, flat + ((index + side) % size - index) * stride) for side in (-1, 1))
        vertex = 0.5 * (right - left) / (2 * heights - left - right).clamp_min(1e-30)
        inside = (heights > 0) & (wraps | ((index > 0) & (index < size - 1)))
        cells.append(index + torch.where(inside, vertex.clamp(-0.5, 0.5), 0))
    return torch.stack(cells, dim=-1), heights
