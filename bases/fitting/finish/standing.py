"""POD of snapshots with gaps or weights: one frame that stands still."""

from torch import Tensor

from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish import joint
from equirom.bases.fitting.finish.gauge import coasted
from equirom.bases.fitting.problem import EXACT, Fit
from equirom.bases.fitting.refine import refine

STEPS = 40


def weighted_pod(record: Record, fields: Tensor, rank: int, offset: bool) -> Fit:
    """Return the standing frame that fits the samples best, starting from `fields`, a guess at all of them."""
    carrier, frame = joint.standing_frame(record, fields, rank + offset)
    fit = joint.joined(
        record.problem([], moving=False), [(carrier, joint.with_offset(frame, rank) if offset else frame)]
    )
    return coasted(refine(fit, STEPS, 2e-3, enough=10 * EXACT), record.lengths)
