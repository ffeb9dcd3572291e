"""A bounded lattice of candidate poses, laid out by how far they move a grid's points."""

import math

import torch
from torch import Tensor

from equirom.groups.fields.action import Lattice
from equirom.groups.fields.cells import Cells

MAX_LATTICE = 2048  # Each element costs one resampling per template.
MIN_COUNT = 3  # A peak needs a neighbour on each side.
STRIDE = 1.5  # In cells: how far neighbouring elements move a typical point.
CLOSURE = 1e-5  # In cells: a flow has come full circle when it returns points this closely.
STILL = 1e-6  # In cells per unit of a direction: below this, it moves nothing.


def turns(cells: Cells) -> tuple[Tensor, Tensor]:
    """Return the length of one turn along each direction, and whether any velocity may drop whole turns.

    The length is infinite where the flow does not close.
    """
    lie, velocities = cells.group.continuous, cells.velocities
    rates = cells.rate(lambda g: cells.affine(g)[0])
    frequency = torch.linalg.eigvals(rates).imag.abs().amax(1)
    laps = (velocities.mean(1).abs() / cells.counts * cells.periodic).amax(1)
    lengths = 1 / torch.maximum(frequency / math.tau, laps * (frequency < STILL))
    lengths = torch.where(lengths < 1 / STILL, lengths, 0)

    def closes(velocity: Tensor) -> Tensor:
        gap = cells.move(lie.exp(velocity + lengths.diag()), cells.probes)
        gap = gap - cells.move(lie.exp(velocity)[None], cells.probes)
        wrapped = gap - (gap / cells.counts).round() * cells.counts * cells.periodic
        return (wrapped.abs().amax((1, 2)) < CLOSURE) & (lengths > 0)

    generic = cells.counts.min() / 7 / velocities.abs().amax((1, 2)).clamp_min(1)
    closed = closes(0 * generic)
    return torch.where(closed, lengths, math.inf), closed & closes(generic)


def covering(cells: Cells, lengths: Tensor, wraps: bool) -> Lattice:
    """Return a lattice about the identity over turns of these `lengths`, or else over the domain."""
    velocities = cells.velocities
    speeds = velocities.square().sum(-1).mean(1).sqrt()
    crossings = 1 / (velocities.abs() / cells.counts).amax((1, 2))
    spans = torch.where(speeds > STILL, torch.where(lengths.isfinite(), lengths, crossings), 1)
    counts = (spans * speeds / STRIDE).ceil().clamp_min(MIN_COUNT)
    while counts.prod() > MAX_LATTICE and counts.max() > MIN_COUNT:
        counts[counts.argmax()] = (0.9 * counts.max()).floor().clamp_min(MIN_COUNT)
    spacing = spans / counts
    return Lattice(tuple(counts.long().tolist()), -spacing * (counts // 2), spacing, wraps)
