"""The poses at which templates match each snapshot best."""

import math
from collections.abc import Sequence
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
    correlate, inner = problem.action.correlator(templates), lattice.inner
    parts = []
    for rows in chunks(len(fields), math.prod(lattice.shape)):
        scores = correlate(fields[rows])
        if not inner:
            parts.append(_maxima(scores, count, lattice.wraps)[:2])
            continue
        scores = scores.flatten(1, inner)
        cells, heights, places = _maxima(scores.amax(1), count, lattice.wraps[inner:])
        profiles = scores.flatten(2).take_along_dim(places[:, None], dim=2).mT
        best = _maxima(profiles.reshape(-1, *lattice.shape[:inner]), 1, lattice.wraps[:inner])[0]
        parts.append((torch.cat([best.view(*heights.shape, inner), cells], dim=2), heights))
    cells, scores = (torch.cat(column).double() for column in zip(*parts, strict=True))
    return Peaks(lattice.poses(cells), scores)


def _maxima(scores: Tensor, count: int, wraps: Sequence[bool]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the highest local maxima: fractional indices `(time, peak, axis)`, heights, and flat indices."""
    shape = scores.shape[1:]
    highest = scores
    for axis in range(1, scores.ndim):
        before, after = highest.roll(1, axis), highest.roll(-1, axis)
        if not wraps[axis - 1]:
            before.select(axis, 0).zero_()
            after.select(axis, -1).zero_()
        highest = torch.maximum(highest, torch.maximum(before, after))
    heights, flat = (scores * (scores >= highest)).flatten(1).topk(min(count, shape.numel()))
    values, cells, stride = scores.flatten(1), [], shape.numel()
    for size, wrapped in zip(shape, wraps, strict=True):
        stride //= size
        index = flat // stride % size
        left, right = (values.gather(1, flat + ((index + side) % size - index) * stride) for side in (-1, 1))
        vertex = 0.5 * (right - left) / (2 * heights - left - right).clamp_min(1e-30)
        inside = (heights > 0) & (wrapped | ((index > 0) & (index < size - 1)))
        cells.append(index + torch.where(inside, vertex.clamp(-0.5, 0.5), 0))
    return torch.stack(cells, dim=-1), heights, flat
