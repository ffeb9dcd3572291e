"""Telling outliers from good samples by what a fit makes of them."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.data.outliers import misfits, usual_size
from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish.joint import model
from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.placement import choose
from equirom.bases.fitting.problem import Problem
from equirom.bases.fitting.tangents import as_real, from_real
from equirom.bases.fitting.timeline import Timeline

CLIPPINGS = 16
COOLING = 0.65  # The limit on the residual shrinks no faster, or what lags behind would be given up.
SPAN = 2.5  # In steps: the smoothing that suggests amplitudes for snapshots that outliers have misled.

Refit = Callable[[Problem, list[Frame]], Fit]


def reweighted(fit: Fit, record: Record, outliers: Tensor, refit: Refit) -> tuple[Fit, Tensor]:
    """Judge the outliers of `record` anew, and return the fit of its other samples.

    First the residual is clipped ever more tightly, which minimises Huber's loss. No sample is hidden
    yet, so those that were wrongly doubted can pull the fit back to themselves.
    """
    values, known, given = record.values(), record.known(), fit.problem

    def problem(weighted: Record) -> Problem:
        return replace(weighted.problem(given.carriers, given.moving), report=given.report)

    whole, limit = (
        problem(record),
        (values.abs() * ~outliers).transpose(0, 1).flatten(1).amax(1).view_as(record.scales),
    )
    for _ in range(CLIPPINGS):
        steady = Fit(fit.problem, [_steadied(record.timeline, frame) for frame in fit.frames], fit.motions)
        own, other = model(fit), model(steady)
        usual = usual_size(values - own, known, outliers, 1.5)
        limit = usual.maximum(COOLING * limit)
        gain = _surprise((values - own) / limit) - _surprise((values - other) / limit)
        misled = (gain if known is None else gain * known).flatten(1).sum(1) > 0
        own[misled] = other[misled]
        residual = values - own
        sizes = residual.abs()
        outliers = (sizes > 2 * limit) | (outliers & (sizes > usual))
        clipped = whole.weighed((own + residual.sgn() * sizes.minimum(limit)).flatten(1))
        fit = refit(replace(whole, data=clipped), choose(misled, steady.frames, fit.frames))
    outliers = misfits(values - model(fit), known, outliers, limit)
    return refit(problem(record.hiding(outliers)), fit.frames), outliers


def _surprise(residual: Tensor) -> Tensor:
    """Return Cauchy's loss, in which a gross error counts little more than a moderate one."""
    return torch.hypot(residual.abs(), residual.real.new_ones(())).log()


def _steadied(timeline: Timeline, frame: Frame) -> Frame:
    """Return the frame with amplitudes that follow the trend of most snapshots."""
    parts = as_real(frame.amplitudes)
    weights, spans = torch.ones_like(parts), parts.new_full(parts.shape[1:], SPAN)
    for _ in range(5):
        trend = timeline.smooth(parts, weights, spans)
        gaps = (parts - trend).norm(dim=1, keepdim=True)
        weights = (1 + (gaps / (3 * gaps.median() + 1e-100)).square()).reciprocal().expand_as(parts)
    return replace(frame, amplitudes=from_real(trend, frame.amplitudes))
