"""Real coordinates about a batch of states, in which a time step is that of an ordinary equation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.lie.base import LieGroup

NUDGE = 2.0**-10


def as_real(amplitudes: Tensor) -> Tensor:
    """Return complex amplitudes as their real parts followed by their imaginary parts."""
    return torch.cat([amplitudes.real, amplitudes.imag], -1) if amplitudes.is_complex() else amplitudes


def as_complex(parts: Tensor) -> Tensor:
    """Undo `as_real` on complex amplitudes."""
    return torch.complex(*parts.tensor_split(2, -1))


def brackets(group: LieGroup) -> Tensor | None:
    """Return the matrices `ad(e_i)`, `(dim, dim, dim)`, or None if velocities commute."""
    if group.dim < 2:
        return None
    steps = NUDGE * torch.tensor([1.0, -1, 2, -2], dtype=torch.float64)[:, None, None]
    near, back, far, far_back = group.adjoint(group.exp(steps * torch.eye(group.dim).to(steps)))
    matrices = (8 * (near - back) - (far - far_back)) / (12 * NUDGE)
    return matrices if matrices.abs().max() > 1e-9 else None


class Chart:
    """Increments `(..., batch, n)` from a moving origin: of the real amplitudes, then `u` in `g₀ exp(u)`."""

    def __init__(self, groups: Sequence[Group], start: State) -> None:
        self._groups, self._lie = groups, [group.continuous for group in groups]
        self._complex = start.amplitudes.is_complex()
        self.amplitudes = as_real(start.amplitudes).double()
        self.poses = [pose.to(self.amplitudes) for pose in start.frame_poses]
        self._dims = [group.dim for group in self._lie]
        self._brackets = [brackets(group) for group in self._lie]
        self.dim = sum(self._dims)

    def sizes(self) -> NDArray[np.float64]:
        """Return the largest amplitude of each row."""
        return np.asarray(abs(self.amplitudes.numpy(force=True)).max(1, initial=0))

    def origin(self) -> Tensor:
        """Return the amplitudes, followed by a zero for each velocity."""
        return torch.nn.functional.pad(self.amplitudes, (0, self.dim))

    def _reach(self, increments: Tensor) -> tuple[Tensor, list[Tensor]]:
        change, *moves = increments.split([self.amplitudes.shape[1], *self._dims], -1)
        parts = zip(self._lie, self.poses, moves, strict=True)
        return self.amplitudes + change, [group.step(pose, move) for group, pose, move in parts]

    def at(self, increments: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the amplitudes and the poses at these coordinates."""
        amplitudes, poses = self._reach(increments)
        return as_complex(amplitudes) if self._complex else amplitudes, poses

    def move(self, increments: Tensor) -> None:
        """Make the origin the point with these coordinates."""
        self.amplitudes, self.poses = self._reach(increments)

    def state(self, rows: slice = slice(None)) -> tuple[Tensor, list[Tensor]]:
        """Return the amplitudes and the poses of the origin."""
        amplitudes = self.amplitudes[rows]
        return as_complex(amplitudes) if self._complex else amplitudes, [pose[rows] for pose in self.poses]

    def replace(self, row: int, amplitudes: Tensor, poses: Sequence[Tensor]) -> None:
        """Give one row another origin."""
        parts = zip([self.amplitudes, *self.poses], [as_real(amplitudes), *poses], strict=True)
        self.amplitudes, *self.poses = (old.slice_scatter(new, 0, row, row + 1) for old, new in parts)

    def rates(self, increments: Tensor, change: Tensor, velocities: Tensor) -> Tensor:
        """Return the rates of the coordinates, given those of the amplitudes and the body velocities."""
        if all(matrices is None for matrices in self._brackets):
            return torch.cat([as_real(change), velocities], -1).to(increments)
        moves = increments[..., self.amplitudes.shape[1] :].split(self._dims, -1)
        parts = zip(self._brackets, moves, velocities.to(increments).split(self._dims, -1), strict=True)
        return torch.cat([as_real(change).to(increments), *(_chart_rate(*part) for part in parts)], -1)

    def record(self, rows: Any, increments: Tensor) -> Tensor:
        """Return what `reached` needs to know of some rows' coordinates once the origin has moved on."""
        return torch.cat([self.origin()[rows] + increments, *(pose[rows] for pose in self.poses)], -1)

    def reached(self, records: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the amplitudes and poses of records, with each pose an element of its frame's own group."""
        sizes = [self.amplitudes.shape[1], *self._dims, *(pose.shape[1] for pose in self.poses)]
        amplitudes, *rest = records.split(sizes, -1)
        parts = zip(self._groups, rest[: len(self.poses)], rest[len(self.poses) :], strict=True)
        poses = [group.nearest(group.continuous.step(pose, move)) for group, move, pose in parts]
        return as_complex(amplitudes) if self._complex else amplitudes, poses


def _chart_rate(matrices: Tensor | None, move: Tensor, velocity: Tensor) -> Tensor:
    """Solve `ξ = ∫₀¹ exp(-s ad_u) ds u'` for `u'`."""
    if matrices is None:
        return velocity
    turn, dim = -torch.tensordot(move, matrices.to(move), 1), move.shape[-1]
    block = torch.cat([turn, torch.eye(dim).to(turn).expand_as(turn)], -1)
    mean = torch.linalg.matrix_exp(torch.nn.functional.pad(block, (0, 0, 0, dim)))[..., :dim, dim:]
    rate: Tensor = torch.linalg.solve_ex(mean, velocity[..., None])[0][..., 0]
    return rate
