"""Between a `State` and the unit-free coordinates in which dynamics are learned."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.lie.base import LieGroup
from equirom.roms.charts import as_complex, as_real, brackets
from equirom.roms.conditions import Start
from equirom.roms.learned.linear.flow import ROUND_OFF, Array
from equirom.roms.stepping import BlowUpError

Operators = dict[str, Tensor]  # All that a fit has learned, in float64 on the CPU.

STILL = 1e-4  # Amplitudes that vary by less than this share of their norm count as constant.


class Principal:
    """The directions in which the amplitudes vary by more than `least` of their norm, largest first.

    Attributes
    ----------
    y
        `(row, direction)`: the training amplitudes along them, with mean 0 and variance 1.
    spreads
        The variation along each, as a share of the amplitudes' norm.
    precision
        The relative round-off of the states.
    """

    def __init__(self, states: Sequence[State], least: float = 0.0) -> None:
        x = np.vstack([_real(state.amplitudes).numpy(force=True) for state in states])
        self.scale = abs(x).max(initial=0) or 1.0
        x = x / self.scale
        self.mean, norm = x.mean(0), math.sqrt(np.square(x).sum(1).mean()) or 1.0
        u, self.sizes, self.axes = np.linalg.svd((x - self.mean) / math.sqrt(len(x)), full_matrices=False)
        self.precision = 8 * torch.finfo(states[0].amplitudes.dtype).eps
        n = int((self.sizes > norm * max(self.precision, ROUND_OFF, least)).sum())
        self.y, self.spreads = u[:, :n] * math.sqrt(len(x)), self.sizes[:n] / norm

    def operators(self, n: int) -> Operators:
        """Return the maps to the first `n` directions, `y = (a / scale - mean) @ whiten`, and back."""
        axes, sizes = self.axes[:n], self.sizes[:n]
        return as_operators(
            {
                "scale": self.scale,
                "mean": self.mean,
                "whiten": axes.T / sizes,
                "colour": axes * sizes[:, None],
            }
        )


def as_operators(values: dict[str, Any]) -> Operators:
    """Return numbers and arrays as tensors with memory of their own."""
    return {name: torch.tensor(np.array(value, float, order="C")) for name, value in values.items()}


def whitened(op: Operators, state: State) -> Tensor:
    """Return the amplitudes of an initial state as `y`, `(row, direction)`."""
    require_finite(state, "initial")
    if (x := _real(state.amplitudes)).shape[1] != len(op["mean"]):
        raise ValueError(
            f"initial has {state.amplitudes.shape[1]} amplitudes of type {state.amplitudes.dtype}, which "
            "differs from the training states in number or in being complex; use the model's encode"
        )
    return (x / op["scale"] - op["mean"]) @ op["whiten"]


def plain_poses(state: State) -> list[Tensor]:
    """Return each frame's poses in float64 on the CPU."""
    return [path.to("cpu", torch.float64) for path in state.frame_poses]


def frame_columns(groups: Sequence[Group]) -> list[slice]:
    """Return where each frame's velocity lies among those of all frames."""
    ends = itertools.accumulate((group.continuous.dim for group in groups), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(ends)]


def travel(group: LieGroup, poses: Tensor, times: Tensor) -> Tensor:
    """Return `∫ξ dt` over each step of a path, `(row - 1, dim)`, to fourth order."""
    moves = group.log(group.between(poses[:-1], poses[1:]))
    if len(moves) < 2 or (matrices := brackets(group)) is None:
        return moves
    # The logarithm of a step of length h exceeds the integral by h³ [ξ, ξ'] / 12 (Magnus).
    steps, rows = times.diff()[:, None], torch.arange(len(moves))
    before, after = (rows - 1).clamp_min(0), (rows + 1).clamp_max(len(moves) - 1)
    rates, middles = moves / steps, times[:-1, None] + steps / 2
    bends = steps**2 * (rates[after] - rates[before]) / (middles[after] - middles[before])
    return moves - torch.einsum("ri,ijk,rk->rj", moves, matrices, bends) / 12


def whole_periods(values: Array, periods: Array) -> Array:
    """Return the multiples of `periods` nearest to `values`, and 0 where a period is 0."""
    return np.asarray(periods * np.round(values / np.where(periods > 0, periods, np.inf)))


def history(op: Operators, groups: Sequence[Group], start: Start) -> tuple[Array, Tensor]:
    """Return the known rows within a span of the start, nearest first: their leads, and `y` and `∫ξ dt`."""
    leads = ((start.known.times - start.state.times) / op["span"]).numpy()
    rows = np.argsort(abs(leads), kind="stable")
    rows = rows[(abs(leads[rows]) <= 1) & (np.diff(leads[rows], prepend=np.inf) != 0)]
    known, leads = start.known[torch.from_numpy(rows)], leads[rows]
    y, frames = whitened(op, known), zip(groups, plain_poses(known), strict=True)
    moves = torch.cat(
        [y[1:, :0], *(travel(g.continuous, path, torch.from_numpy(leads)) for g, path in frames)], 1
    )
    excess = moves.numpy(force=True) - np.outer(np.diff(leads), op["drift"].numpy())
    moves = moves - torch.from_numpy(whole_periods(excess, op["periods"].numpy()))
    return leads, torch.cat([y, torch.nn.functional.pad(moves, (0, 0, 1, 0)).cumsum(0)], 1)


def finish(
    op: Operators,
    groups: Sequence[Group],
    start: State,
    change: Tensor,
    motions: Sequence[Tensor],
    times: Tensor,
    row: int,
) -> State:
    """Return the forecast in which `y` has changed by `change`, and each pose has moved in its own frame.

    `row` is the place of `start` in its batch, for the error that an overflow raises.
    """
    amplitudes = _real(start.amplitudes) + change @ op["colour"] * op["scale"]
    if start.amplitudes.is_complex():
        amplitudes = as_complex(amplitudes)
    amplitudes, paths, durations = amplitudes.to(start.amplitudes), [], times - start.times
    _require_no_overflow(amplitudes, times, durations, row, "the learned amplitudes grow")
    for k, (group, pose, motion) in enumerate(zip(groups, start.frame_poses, motions, strict=True)):
        path = group.nearest(group.continuous.compose(pose.to(motion), motion)).to(pose)
        _require_no_overflow(path, times, durations, row, f"the pose of frame {k} grows")
        paths.append(path)
    return State(amplitudes, paths, times)


def require_finite(state: State, name: str) -> None:
    """Raise an error if `state` holds NaN or infinity."""
    if not all(part.isfinite().all() for part in (state.amplitudes, *state.frame_poses)):
        raise ValueError(f"{name} must be finite, but {state} holds NaN or infinity; drop those rows")


def _real(amplitudes: Tensor) -> Tensor:
    """Return amplitudes as float64, with any imaginary parts as further columns."""
    return as_real(amplitudes).to("cpu", torch.float64)


def _require_no_overflow(values: Tensor, times: Tensor, durations: Tensor, row: int, cause: str) -> None:
    if (lost := ~values.isfinite().all(1).cpu()).any():
        time = times[durations.abs().where(lost, math.inf).argmin()]
        error = BlowUpError(
            f"the forecast overflows {values.dtype} at time {time:g}, because {cause} without bound "
            "toward it; ask for times nearer the initial state"
        )
        error.time, error.row = float(time), row
        raise error
