"""Placing known frames on snapshots that they were not fitted to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.placement import best_amplitudes, relocate, settle, templates
from equirom.bases.fitting.problem import Problem
from equirom.bases.fitting.refine import ease
from equirom.bases.fitting.search.growth import merits
from equirom.bases.fitting.search.peaks import find_peaks
from equirom.bases.fitting.search.tracking import straighten, track
from equirom.groups.tensors import energy

ITERATIONS = 20
SWEEPS = 8
FEW = 8
MARGIN = 1.5  # A snapshot is placed once its error is within this factor of the training error.
GOOD_ENOUGH = 1e-6


def acceptable_losses(problem: Problem, error: float) -> Tensor:
    """Return the loss at which each snapshot counts as placed, given the training error."""
    sizes = energy(problem.data, 1)
    return (MARGIN * error + GOOD_ENOUGH) ** 2 * (sizes + sizes.mean()) / 2


def locate(
    problem: Problem, trained: Sequence[Frame], error: float, hint: Sequence[Frame] | None
) -> list[Frame]:
    """Return frames with the modes of `trained` that describe the problem's snapshots.

    `error` is the training error. `hint` holds the frames as training suggests for these times: it is
    tried first, and so decides between structures that look alike.
    """
    patterns = [templates(frame) for frame in trained]
    acceptable = acceptable_losses(problem, error)
    frames, losses = list(trained), None
    for start in _starts(problem, trained, patterns, hint):
        placed, found = settle(problem, start, ITERATIONS)
        if (
            losses is None
            or (found + acceptable + 1e-300).log().mean() < (losses + acceptable + 1e-300).log().mean() - 0.1
        ):
            frames, losses = placed, found
        if (losses <= acceptable).double().mean() > 0.8:
            break
    assert losses is not None
    rows = (losses > acceptable).nonzero()[:, 0]
    for sweep in range(SWEEPS):
        if not len(rows):
            break
        if better := relocate(Fit(problem, frames), rows, losses, patterns, sweep):
            frames, losses = settle(problem, better, ITERATIONS)
        rows, before = (losses > acceptable).nonzero()[:, 0], len(rows)
        if sweep and len(rows) == before > FEW:  # These snapshots hold something that the modes lack.
            break
    return ease(Fit(problem, [replace(frame, poses=straighten(problem, frame.poses)) for frame in frames]))


def _starts(
    problem: Problem, trained: Sequence[Frame], patterns: Sequence[Tensor], hint: Sequence[Frame] | None
) -> Iterator[list[Frame]]:
    """Yield first guesses: the hint, the hint moved as a whole, and frames tracked one by one."""
    if hint is not None:
        yield list(hint)
        row = energy(problem.data, 1).argmax()[None]
        one = problem.rows(row)
        expected = one.data - Fit(one, [frame.rows(row) for frame in hint]).residual
        peak = find_peaks(problem, one.data, problem.action.at(problem.home).adjoint(expected), 1).poses[0, 0]
        shift = problem.group.compose(peak, problem.group.inverse(problem.home))
        shift = problem.group.exp(problem.action.shortest(problem.group.log(shift)))
        yield [replace(frame, poses=problem.group.compose(shift, frame.poses)) for frame in hint]
    placed, residual = dict[int, Frame](), problem.data
    while len(placed) < len(trained):
        # The frame that explains most of what is left goes next, so that faint ones are sought last.
        options = []
        for k in (k for k in range(len(trained)) if k not in placed):
            paths, rest = track(problem, residual, [patterns[k]]), replace(problem, data=residual)
            blank = residual.new_zeros(len(residual), trained[k].rank)
            frames = [
                best_amplitudes(rest, [Frame(path, blank, trained[k].modes)])[0] for path in paths.unbind(1)
            ]
            merit = merits(problem, paths, torch.stack([energy(frame.field())[None] for frame in frames]))
            options.append((float(merit.max()), k, frames[int(merit.argmax())]))
        _, k, placed[k] = max(options, key=lambda option: option[0])
        residual = Fit(problem, best_amplitudes(problem, list(placed.values()), 1e-3)).residual
    yield [placed[k] for k in range(len(trained))]
