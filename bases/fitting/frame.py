"""One frame of a candidate solution, and lists of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from equirom.groups.tensors import energy


@dataclass(frozen=True)
class Frame:
    """Poses `(time, p)`, amplitudes `(time, rank)` and modes `(rank, size)`.

    With `offset`, the first amplitude is a constant that the fit leaves alone.
    """

    poses: Tensor
    amplitudes: Tensor
    modes: Tensor
    offset: bool = False

    @property
    def rank(self) -> int:
        return len(self.modes)

    def field(self) -> Tensor:
        """Return the frame's coefficients as it sees them, before it is moved."""
        return self.amplitudes @ self.modes

    def rows(self, index: slice | Tensor) -> "Frame":
        """Return the frame at some of the times."""
        return Frame(self.poses[index], self.amplitudes[index], self.modes, self.offset)

    def terms(self, index: slice | list[int]) -> "Frame":
        """Return the frame with some of its modes."""
        return Frame(self.poses, self.amplitudes[:, index], self.modes[index])

    def split(self, ranks: Sequence[int]) -> list["Frame"]:
        """Return frames on this path that share out its modes."""
        parts = zip(self.amplitudes.split(list(ranks), 1), self.modes.split(list(ranks)), strict=True)
        return [Frame(self.poses, *part) for part in parts]

    def balanced(self) -> "Frame":
        """Return the same field from orthonormal amplitudes and orthogonal modes, strongest first."""
        amplitudes, triangle = torch.linalg.qr(self.amplitudes)
        modes = triangle @ self.modes
        if len(free := modes[self.offset :]) > 1:
            turn = torch.linalg.eigh(free @ free.mH).eigenvectors.flip(1)
            turn = torch.block_diag(turn.new_ones(1, 1), turn) if self.offset else turn
            amplitudes, modes = amplitudes @ turn, turn.mH @ modes
        return Frame(self.poses, amplitudes.contiguous(), modes, self.offset)


def shares(frames: Sequence[Frame], values: Tensor) -> list[Tensor]:
    """Split values that are laid end to end into tensors shaped like the frames' modes."""
    parts = values.split([frame.modes.numel() for frame in frames])
    return [part.view(frame.modes.shape) for frame, part in zip(frames, parts, strict=True)]


def nudged(frames: Sequence[Frame], change: Tensor) -> list[Frame]:
    """Return the frames with a change, laid end to end, added to their modes."""
    return [replace(f, modes=f.modes + part) for f, part in zip(frames, shares(frames, change), strict=True)]


def with_modes(frames: Sequence[Frame], modes: Tensor) -> list[Frame]:
    """Return the frames with their shares of `modes`, `(mode, size)`."""
    parts = modes.split([frame.rank for frame in frames])
    return [replace(frame, modes=part) for frame, part in zip(frames, parts, strict=True)]


def all_modes(frames: Sequence[Frame]) -> Tensor:
    """Return the modes of all frames, `(mode, size)`."""
    return torch.cat([frame.modes for frame in frames])


def in_order(frames: Sequence[Frame], ranks: Sequence[int] | None) -> list[Frame]:
    """Return balanced frames in the order of these ranks, and otherwise strongest first."""
    left = sorted(frames, key=lambda frame: -round(float(energy(frame.modes)), 9))
    return [left.pop([frame.rank for frame in left].index(rank)) for rank in ranks or []] or left
