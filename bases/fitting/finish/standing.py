"""POD of snapshots with gaps or weights: one frame that stands still, which no fit should be worse than."""

from dataclasses import replace

from torch import Tensor

from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish import joint
from equirom.bases.fitting.finish.canvases import from_samples
from equirom.bases.fitting.finish.exact import finished
from equirom.bases.fitting.finish.gauge import coasted
from equirom.bases.fitting.finish.joint import Placed, joined, placed
from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.problem import EXACT
from equirom.bases.fitting.refine import refine
from equirom.groups.canvas.action import CanvasAction
from equirom.groups.low_rank import leading_svd
from equirom.groups.tensors import energy

STEPS = 40


def weighted_pod(record: Record, fields: Tensor, rank: int, offset: bool) -> Fit:
    """Return the standing frame that fits the samples best, starting from `fields`, a guess at all of them."""
    carrier, frame = joint.standing_frame(record, fields, rank + offset)
    fit = joint.joined(
        record.problem([], moving=False), [(carrier, joint.with_offset(frame, rank) if offset else frame)]
    )
    return coasted(refine(fit, STEPS, 2e-3, enough=10 * EXACT), record.lengths)


def no_worse_than_pod(fit: Fit, record: Record, level: bool) -> Fit:
    """Return standing frames with POD's modes, if they do better than the fit."""
    parts = placed(fit)[: len(fit.frames) - level]
    ranks, shift = [frame.rank for _, frame in parts], record.level / record.scales * level
    fields = record.values() + shift
    if (known := record.known()) is not None:
        fields = fields.where(known, joint.model(fit) + shift)
    sample = fields.flatten(1)[:: max(1, len(fields) // (3 * sum(ranks) + 8))]
    # POD errs on all snapshots at least as much as on some of them, which usually settles the matter.
    if energy(sample) - energy(leading_svd(sample, sum(ranks))[1]) > 2 * fit.loss + 1e-14 * energy(sample):
        return fit
    rest = [joint.level_frame(record, -shift)] if level else []
    still = joined(fit.problem, [joint.standing_frame(record, fields, sum(ranks)), *rest])
    still = still if record.weights is None and not level else finished(still, 10)
    if still.loss >= fit.loss:
        return fit
    standing: list[Placed] = []
    for (carrier, _), frame in zip(parts, still.frames[0].split(ranks), strict=True):
        action, shapes = carrier.action, still.problem.action.synthesise(frame.modes)
        if isinstance(action, CanvasAction):
            action, modes = from_samples(action.directions, shapes, action.components)
        else:
            modes = action.analyse(shapes)
        standing.append(
            (
                replace(carrier, action=action),
                Frame(carrier.home.repeat(len(fields), 1), frame.amplitudes, modes),
            )
        )
    return min(fit, joined(fit.problem, [*standing, *placed(still)[1:]]), key=lambda option: option.loss)
