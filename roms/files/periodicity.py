"""Judging from the data whether an axis wraps around, and whether its end point repeats the first."""

import math
from typing import NamedTuple

import numpy as np

from equirom.groups.grid import CELL_TOLERANCE
from equirom.roms.files.contents import Array, role

SAMPLE_ENTRIES = 1 << 20  # A verdict rests on about this many numbers, however large the field,
MIN_LINES = 64  # but on no fewer lines along the axis than this.
MIN_POINTS = 8  # A shorter axis has no interior to compare its seam with.
NEIGHBOURS = 6  # The differences on each side of the seam that count as near it.
INTERIOR_QUANTILE = 0.9  # High enough to see shocks that travel, too low to see a front that stands still.
BLOCK = 4  # Means of this many points show a jump that noise hides.
ROUGH_SEAM = 2.0  # An open axis has a seam this many times rougher than its interior.
SMALL_JUMP = 1e-2  # Of the field's range: the tail of a structure that only comes near the edge.
EQUAL_ENDS = 1e-6  # Of the field's range.
ROUNDING = 16  # Machine epsilons of the field's magnitude, below which nothing is structure.
REPEAT_STEP = 0.25  # A repeated point is closer to the first than this share of a step nearby.
MIRROR_STEP = 1e-3  # Of a step nearby: the slack for rounding in a field that is even about the seam.
CLEAR_SEAM = 0.5  # Of the field's spread. Noise has a seam like its interior too, but not a small one.
ROUND_LENGTH = 1e-5  # Relative distance from a two-digit number; coordinates often have six digits.
FULL_CIRCLE = 360.0


class Verdict(NamedTuple):
    """What one axis is like, with the reason as a clause."""

    periodic: bool
    reason: str
    repeated: bool = False


def is_even(x: Array) -> bool:
    """Return whether `x` rises or falls in equal steps."""
    step = (x[-1] - x[0]) / (len(x) - 1)
    return bool(np.abs(x - x[0] - step * np.arange(len(x))).max() < CELL_TOLERANCE * abs(step))


def judge(fields: Array, axis: int, x: Array, name: str) -> Verdict:
    """Judge array axis `axis` of `fields`, `(time, channel, *space)`, whose coordinates are `x`."""
    if not is_even(x):
        return Verdict(False, "it is unevenly spaced")
    step, span = abs(x[1] - x[0]), abs(x[-1] - x[0])
    if role(name) == "lon" and min(abs(span - FULL_CIRCLE), abs(span + step - FULL_CIRCLE)) < step / 2:
        return Verdict(True, "it is a longitude that spans 360°", bool(span > FULL_CIRCLE - step / 2))
    # An initial condition typed in as a formula often ignores the boundary that the solver then imposes.
    samples = _samples(fields[1:] if len(fields) > 2 else fields, axis)
    if not samples:
        return Verdict(False, "the values at its ends are missing")
    verdicts = [_judge_lines(lines) for lines in samples]
    for verdict in verdicts:
        if not verdict.periodic:
            return verdict
    equal = [_largest(lines[:, 0] - lines[:, -1]) <= EQUAL_ENDS for lines in samples]
    repeats = [verdict for verdict in verdicts if verdict.repeated]
    if repeats and all(same or verdict.repeated for same, verdict in zip(equal, verdicts, strict=True)):
        return repeats[0]
    if all(equal) and all(_largest(lines[:, 0]) <= SMALL_JUMP for lines in samples) and _closes_period(x):
        return Verdict(True, "the field is flat at both ends, which lie a round length apart", True)
    return next(verdict for verdict in verdicts if not verdict.repeated)


def looks_transposed(fields: Array) -> bool:
    """Return whether the time axis of `(time, channel, *space)` clearly wraps while the last is open."""
    if min(len(fields), fields.shape[-1]) < MIN_POINTS:
        return False
    return any(not _judge_lines(lines).periodic for lines in _samples(fields, fields.ndim - 1)) and all(
        _judge_lines(lines).periodic and _rms(lines[:, 0] - lines[:, -1]) <= CLEAR_SEAM * _rms(lines)
        for lines in _samples(fields, 0)
    )


def _samples(fields: Array, axis: int) -> list[Array]:
    """Return lines along `axis`, `(line, point)`, for each channel: less its median, within ±1."""
    samples = []
    for channel in np.moveaxis(fields, (1, axis), (0, -1)):
        count = math.prod(channel.shape[:-1])
        wanted = max(MIN_LINES, SAMPLE_ENTRIES // (channel.shape[-1] * fields.shape[1]))
        # A regular stride could fall in step with the grid and see one row only.
        picks = np.random.default_rng(0).choice(count, min(count, wanted), replace=False)
        lines = channel[np.unravel_index(np.sort(picks), channel.shape[:-1])]
        lines = lines.astype(np.promote_types(lines.dtype, np.float64))
        finite = np.isfinite(lines)
        if not (finite[:, 0] & finite[:, -1]).any():
            continue
        lines[~finite] = np.nan
        rounding = ROUNDING * np.finfo(fields.dtype).eps * _largest(lines)
        lines -= np.median(lines.real[finite])
        scale = _largest(lines)
        samples.append(lines / scale if scale > rounding else np.zeros_like(lines))
    return samples


def _judge_lines(lines: Array) -> Verdict:
    points = lines.shape[1]
    if points >= MIN_POINTS and _walled(lines):
        return Verdict(False, "the field is held at both ends, and has a kink across them")
    if points >= MIN_POINTS and _repeats(lines):
        return Verdict(True, "its last point repeats the first", True)
    if _largest(lines[:, 0] - lines[:, -1]) <= SMALL_JUMP:
        return Verdict(True, "the field is all but equal at its two ends")
    if points < MIN_POINTS:
        return Verdict(False, "its ends differ, and it has too few points to tell more")
    # Third differences expose a jump beside a steep slope, and block means expose one under noise.
    excess = max(_excess(lines, 1), _excess(lines, 3))
    if points >= BLOCK * MIN_POINTS:
        half = points // (2 * BLOCK) * BLOCK
        ends = np.concatenate([lines[:, :half], lines[:, -half:]], axis=1)
        excess = max(excess, _excess(ends.reshape(len(lines), -1, BLOCK).mean(axis=2), 1))
    if excess > ROUGH_SEAM:
        return Verdict(False, "the field jumps between its two ends")
    return Verdict(True, "the field is as smooth across its ends as inside")


def _walled(lines: Array) -> bool:
    """Return whether the ends stay put while the points beside them move, as no smooth seam allows."""
    ends, beside = (_largest(lines[:, [i, -1 - i]] - np.nanmedian(lines[:, 0].real)) for i in (0, 1))
    held = beside > SMALL_JUMP and ends < MIRROR_STEP * beside
    return held and _excess(lines[:, :-1], 3) > ROUGH_SEAM


def _repeats(lines: Array) -> bool:
    """Return whether the data alone show that the last point is the first again."""
    gap = _rms(lines[:, 0] - lines[:, -1])
    step = np.minimum(_rms(np.diff(lines[:, :4]), 0), _rms(np.diff(lines[:, -4:]), 0)).min()
    if not gap < REPEAT_STEP * step:
        return False
    # Fixed walls have equal ends too, and so has a field that is even about a seam between two points.
    moving = _rms(np.diff(lines[:, 0])) > max(gap / REPEAT_STEP, MIRROR_STEP * step)
    mirrored = _rms(lines[:, 1] - lines[:, -2]) <= gap / REPEAT_STEP + MIRROR_STEP * step
    return bool(moving and not mirrored) or ROUGH_SEAM * _seam(lines[:, :-1], 3) < _seam(lines, 3)


def _seam(lines: Array, order: int) -> float:
    """Return the size of the largest difference of this order that reaches across the seam."""
    across = np.concatenate([lines[:, -order:], lines[:, :order]], axis=1)
    return float(_rms(np.diff(across, order), 0).max())


def _excess(lines: Array, order: int) -> float:
    """Return how many times rougher the seam is than both its surroundings and the interior at large."""
    inside = _rms(np.diff(lines, order), 0)
    near = max(inside[:NEIGHBOURS].max(), inside[-NEIGHBOURS:].max())
    return _seam(lines, order) / float(max(near, np.quantile(inside, INTERIOR_QUANTILE), EQUAL_ENDS))


def _closes_period(x: Array) -> bool:
    """Return whether `x` looks like linspace(a, b, n) and unlike the same without its end point."""
    span = abs(x[-1] - x[0])
    step = span / (len(x) - 1)
    return step != 1 and _is_round(span) and not _is_round(span + step)


def _is_round(length: float) -> bool:
    return any(abs(float(f"{value:.2g}") / value - 1) < ROUND_LENGTH for value in (length, length / math.pi))


def _rms(values: Array, axis: int | None = None) -> Array:
    """Return the root mean square of the values that are present, or 0 where none is."""
    present = np.maximum((~np.isnan(values)).sum(axis), 1)
    return np.asarray(np.sqrt(np.nansum(np.abs(values) ** 2, axis) / present))


def _largest(values: Array) -> float:
    return float(np.nanmax(np.abs(values)))
