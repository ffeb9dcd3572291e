"""All trajectories end to end, with their weights, in units in which the channels count alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from equirom.bases.fitting.problem import Carrier, Problem
from equirom.bases.fitting.timeline import Timeline
from equirom.bases.snapshots import Snapshots
from equirom.groups.canvas.samples import SampleAction
from equirom.groups.grid import Grid
from equirom.groups.lie.translation import Trivial
from equirom.groups.tensors import chunks, energy

SAMPLE = 1 << 12  # Values from which a channel's background is estimated.
LARGE = 1 << 19
FLAT = 0.5  # A background is flat if a third of the values lie within this share of their spread.
ROUGH = 0.8  # A channel whose neighbours differ by this share of what white noise gives is taken for noise.


@dataclass(frozen=True)
class Record:
    """Snapshots `fields = level + scales * values`.

    Attributes
    ----------
    fields
        `(time, channel, *space)` as given. They may hold anything where the weight is 0.
    weights
        Broadcast with `fields`, or None if all samples count alike.
    level, scales
        One per channel, shaped to broadcast with `fields`.
    """

    grid: Grid
    lengths: tuple[int, ...]
    timeline: Timeline
    fields: Tensor
    weights: Tensor | None
    level: Tensor
    scales: Tensor

    @classmethod
    def of(cls, runs: Sequence[Snapshots], complex_values: bool = False) -> "Record":
        """Return trajectories in their own units."""
        grid, lengths = runs[0].grid, tuple(map(len, runs))
        fields = torch.cat([run.channel_fields for run in runs]) if len(runs) > 1 else runs[0].channel_fields
        given = [run.sample_weights() for run in runs]
        weights = None
        if any(part is not None for part in given):
            ones = fields.real.new_ones([1] * fields.ndim, dtype=torch.float64)
            parts = [ones if w is None else w if w.ndim == fields.ndim else w[:, None] for w in given]
            if len(runs) > 1:
                shape = np.broadcast_shapes(*(part.shape[1:] for part in parts))
                parts = [part.expand(length, *shape) for part, length in zip(parts, lengths, strict=True)]
            weights = torch.cat(parts)
            weights = None if weights.min() == weights.max() else weights / weights.max()
        dtype = torch.complex128 if complex_values or fields.is_complex() else torch.float64
        level = fields.new_zeros(fields.shape[1], *[1] * grid.ndim, dtype=dtype)
        timeline = Timeline.joining([run.times for run in runs], fields.device)
        return cls(grid, lengths, timeline, fields, weights, level, level.real + 1)

    @property
    def is_large(self) -> bool:
        """Whether the last digits of a fit would cost more time than they are worth."""
        return self.fields.numel() > LARGE

    def known(self, rows: slice = slice(None)) -> Tensor | None:
        """Return which samples have weight, shaped like the fields, or None if there are no weights."""
        return None if self.weights is None else (self.weights.expand(self.fields.shape)[rows] > 0)

    def values(self, rows: slice = slice(None)) -> Tensor:
        """Return the fields in the record's units and in double precision, with 0 where they are unknown."""
        values = (self.fields[rows].to(self.level.dtype) - self.level).div_(self.scales)
        return values if (known := self.known(rows)) is None else values.where(known, 0)

    def pieces(self) -> list[slice]:
        """Return runs of snapshots that are small enough to work on."""
        return list(chunks(len(self.fields), self.fields[0].numel()))

    def hiding(self, hidden: Tensor | None) -> "Record":
        """Return the record with the weight of some samples set to 0."""
        if hidden is None:
            return self
        return replace(self, weights=(~hidden).double() if self.weights is None else ~hidden * self.weights)

    @cached_property
    def backgrounds(self) -> Tensor:
        """The value that each channel has where nothing is, or else its mean, `(channel,)`."""
        flat, known = self.fields.flatten(2), self.known()
        # An irrational stride meets no pattern of the grid.
        total = len(flat) * flat.shape[2]
        picks = (
            torch.arange(min(SAMPLE, total), device=flat.device).double() * (math.sqrt(5) - 1) / 2 % 1 * total
        ).long()
        where = picks // flat.shape[2], slice(None), picks % flat.shape[2]
        values = flat[where].to(self.level.dtype).T
        kept = values.isfinite() if known is None else known.flatten(2)[where].T
        parts = [values.real, values.imag] if values.is_complex() else [values]
        found = [torch.stack([_background(x[k]) for x, k in zip(part, kept, strict=True)]) for part in parts]
        return torch.complex(*found) if values.is_complex() else found[0]

    def spreads(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """Return each channel's root mean square about `level`, and the share of it that is rough."""
        shifted = replace(self, level=level.view_as(self.level), scales=torch.ones_like(self.scales))
        axes = [0, *range(2, self.fields.ndim)]
        peaks = torch.stack([shifted.values(rows).abs().amax(axes) for rows in self.pieces()]).amax(0)
        shifted = replace(shifted, scales=peaks.where(peaks > 0, 1).view_as(self.scales))
        power, rough, count, pairs = (torch.zeros_like(peaks) for _ in range(4))
        for rows in self.pieces():
            values, known = shifted.values(rows), self.known(rows)
            power += values.abs().square().sum(axes)
            count += values[:, 0].numel() if known is None else known.sum(axes)
            if len(peaks) > 1 or known is not None:
                paired = None if known is None else known[..., 1:] & known[..., :-1]
                rough += (values.diff() if paired is None else values.diff() * paired).abs().square().sum(
                    axes
                ) / 2
                pairs += values[:, 0, ..., 1:].numel() if paired is None else paired.sum(axes)
        power /= count.clamp_min(1)
        return peaks * power.sqrt(), (rough / pairs.clamp_min(1) / power).nan_to_num(1)

    def in_units(self, blocks: Sequence[int], least_level: float) -> "Record":
        """Return the record at about unit norm, with each block of channels of equal spread.

        A background is taken out as the level if it exceeds `least_level` times the channel's spread.
        """
        background = self.backgrounds
        spreads, rough = self.spreads(background)
        level = background.where(background.abs() > least_level * spreads, 0)
        spreads = torch.hypot(spreads, (background - level).abs())
        scales = torch.cat([part.max().expand(len(part)) for part in spreads.split(list(blocks))])
        # Round-off in a channel that ought to be empty must not be magnified into structure.
        scales = scales.where((scales > 0) & (rough < ROUGH), scales.max())
        if not scales.any():
            level, scales = 0 * level, torch.ones_like(scales) * (float(level.abs().max()) or 1)
        scales = scales * math.sqrt(self.fields.numel())
        return replace(self, level=level.view_as(self.level), scales=scales.view_as(self.scales))

    def problem(self, carriers: Sequence[Carrier], moving: bool = True) -> Problem:
        """Return the problem of fitting the samples with frames that these carriers move."""
        data, roots = self.values().flatten(1), None
        if self.weights is not None:
            roots = (self.weights / self.weights.mean()).sqrt().expand(-1, *self.fields.shape[1:]).flatten(1)
            data *= roots
        own = self.standing()
        return Problem(
            own.group,
            own.action,
            own.widths,
            moving,
            data,
            self.timeline,
            0.0,
            carriers=tuple(carriers),
            roots=roots,
        )

    def standing(self, kind: type[SampleAction] = SampleAction) -> Carrier:
        """Return the carrier of a frame that stands still."""
        return Carrier(Trivial(), kind(self.fields.shape[1:]), self.scales.new_zeros(0), moving=False)

    def variation(self) -> float:
        """Return the share of the values' norm that is left once each channel's mean is taken out."""
        parts = [(energy(x), x.flatten(2).sum((0, 2))) for x in map(self.values, self.pieces())]
        total, means = (sum(column[1:], start=column[0]) for column in zip(*parts, strict=True))
        return math.sqrt(max(1 - float(energy(means)) / self.fields[:, 0].numel() / (float(total) or 1), 0))


def _background(values: Tensor) -> Tensor:
    """Return the value that a third of them crowd about, if there is one, and otherwise their mean."""
    if len(values) < 3:
        return values.new_zeros(())
    ordered, mean, size = values.sort().values, (values / len(values)).sum(), (len(values) + 2) // 3
    length, start = (ordered[size - 1 :] - ordered[: len(values) - size + 1]).min(0)
    if length > FLAT * (values - mean).abs().mean():
        return mean
    centre = ordered[start + size // 2]
    for _ in range(3):  # Noise scatters the background, and the mean of what is near averages it out.
        gaps = values - centre
        centre = centre + gaps[gaps.abs() <= 3 * length].mean()
    return centre
