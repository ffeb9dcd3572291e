"""What the bases that are sums of modes share: their options, their checks and their sign convention."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.snapshots import Snapshots, trajectories
from equirom.bases.state import State
from equirom.groups.grid import Grid
from equirom.groups.tensors import as_count, chunks, energy

TOLERANCE = 1e-3
MAX_SIZE = 32


class ModalBasis(SteerableBasis):
    """A basis whose fields are affine in the amplitudes.

    Attributes
    ----------
    modes
        One tensor `(rank, *space)` or `(rank, channel, *space)` per frame, orthonormal within the frame.
    offsets
        With `offset`, the field of amplitude 1 that each frame carries. Otherwise it is empty.
    grid
        The grid of the training data.
    """

    def __init__(
        self, ranks: int | Sequence[int] | None, offset: bool, tolerance: float, max_size: int
    ) -> None:
        listed = ranks.tolist() if hasattr(ranks, "tolist") else ranks  # type: ignore[union-attr]
        if listed is not None:
            listed = [
                as_count(r, "each of ranks")
                for r in (listed if isinstance(listed, list | tuple) else [listed])
            ]
        if listed == []:
            raise ValueError("ranks must hold one rank per frame, got none; leave it out to have them chosen")
        if not isinstance(tolerance, float | int | np.floating) or not 0 <= tolerance < 1:
            raise ValueError(f"tolerance must be a relative error from 0 to below 1, got {tolerance!r}")
        self._wanted: list[int] | None = listed
        self.tolerance: float = float(tolerance)
        self.max_size: int = as_count(max_size, "max_size")
        self.offset = as_flag(offset, "offset")
        self.modes: list[Tensor] = []
        self.offsets: list[Tensor] = []
        self.grid: Grid | None = None

    @property
    def ranks(self) -> list[int]:
        """The number of modes in each frame."""
        return [len(modes) for modes in self.modes]

    def fit(self, data: Snapshots | Sequence[Snapshots]) -> Self:
        self.fit_encode(data)
        return self

    def config(self) -> dict[str, Any]:
        return {
            "ranks": self._wanted,
            "offset": self.offset,
            "tolerance": self.tolerance,
            "max_size": self.max_size,
        }

    def export(self) -> dict[str, Any]:
        return {"modes": self.modes, "offsets": self.offsets, "grid": self.grid}

    def _training_runs(self, data: Snapshots | Sequence[Snapshots]) -> list[Snapshots]:
        runs = trajectories(data)
        count, points = sum(map(len, runs)), runs[0].fields[0].numel()
        if (modes := sum(rank + self.offset for rank in self._wanted or [1])) > min(count, points):
            raise ValueError(
                f"ranks {self._wanted or [1]} ask for {modes} modes, offsets included, "
                f"but {count} snapshots of {points} values "
                f"carry at most {min(count, points)}; lower the ranks, or give more snapshots"
            )
        return runs

    def _fitted_grid(self) -> Grid:
        if self.grid is None:
            raise ValueError("the basis is not fitted; call fit(data) first")
        return self.grid

    def _check_data(self, data: Snapshots) -> None:
        grid, like = self._fitted_grid(), self.modes[0]
        if not isinstance(data, Snapshots):
            raise TypeError(
                f"data must be Snapshots, got {type(data).__name__}; wrap an array as Snapshots(u, grid)"
            )
        data.require_values()
        if not data.grid.matches(grid):
            raise ValueError(
                f"the snapshots lie on {data.grid}, but the basis on {grid}; "
                "give them its coordinates, or resample them"
            )
        if data.fields[0].numel() != like[0].numel():
            raise ValueError(
                f"each snapshot must have shape {tuple(like.shape[1:])}, as in training, "
                f"got {tuple(data.fields.shape[1:])}; give the same channels"
            )
        if data.fields.is_complex() and not like.is_complex():
            raise TypeError(
                "the snapshots are complex, but the basis was fitted to real ones; pass the real part"
            )

    def _check_state(self, state: State, frames: int) -> None:
        self._fitted_grid()
        if not isinstance(state, State):
            raise TypeError(f"state must be a State, such as encode returns, got {type(state).__name__}")
        if (state.amplitudes.shape[1], len(state.frame_poses)) != (sum(self.ranks), frames):
            raise ValueError(f"the basis has {sum(self.ranks)} modes and {frames} frames, but got {state}")


def magnitude(runs: Sequence[Snapshots]) -> float:
    """Return the largest modulus, or 1 for zeros. Dividing by it keeps squares within range."""
    parts = (
        fields[rows]
        for fields in map(Snapshots.known_fields, runs)
        for rows in chunks(len(fields), fields[0].numel())
    )
    return max(float(part.abs().max()) for part in parts) or 1.0


def as_flag(value: Any, name: str) -> bool:
    """Return `value`, after making sure that it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def relative_error(
    decode: Callable[[State], Tensor],
    states: Sequence[State],
    runs: Sequence[Snapshots],
    ignored: Sequence[Tensor] = (),
) -> float:
    """Return the relative error of states over the known samples, in their weights, leaving out any `ignored`."""
    scale, loss, total = magnitude(runs), 0.0, 0.0
    for i, (state, run) in enumerate(zip(states, runs, strict=True)):
        for rows in chunks(len(run), run.fields[0].numel() // 4):
            part = run[rows]
            weights, fields = part.sample_weights(), part.known_fields()
            roots = (1 if weights is None else weights.sqrt()) * (~ignored[i][rows] if ignored else 1)
            loss += float(energy((decode(state[rows]) - fields) / scale * roots))
            total += float(energy(fields / scale * roots))
    return math.sqrt(loss / total) if total else 0.0


def signed(amplitudes: Tensor, modes: Tensor) -> tuple[Tensor, Tensor]:
    """Fix each mode's sign, or phase, so that its largest amplitude is positive."""
    largest = amplitudes.take_along_dim(amplitudes.abs().argmax(0, keepdim=True), dim=0)
    phases = torch.where(largest == 0, 1, largest.sgn())
    return amplitudes / phases, modes * phases.T
