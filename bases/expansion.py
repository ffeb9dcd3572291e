"""The sum of moved frames, and its derivatives."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from equirom.bases.frames import FrameModes
from equirom.bases.state import State
from equirom.groups.fields.action import FieldAction
from equirom.groups.grid import Grid
from equirom.groups.tensors import chunks


def shared_actions(frames: Sequence[FrameModes], grid: Grid, like: Tensor) -> list[FieldAction]:
    """Return each frame's action. Frames that one group moves on the data's grid share one."""
    first = dict[Any, FrameModes]()
    return [first.setdefault((f.group.signature, f.canvas), f).action(grid, like) for f in frames]


class Expansion:
    """Frames at the amplitudes and poses of a state. Fields have a channel axis."""

    def __init__(self, frames: Sequence[FrameModes], grid: Grid, state: State) -> None:
        self._like = like = state.amplitudes.to(
            torch.promote_types(frames[0].modes.dtype, state.amplitudes.dtype)
        )
        self._frames, self._actions = frames, shared_actions(frames, grid, like)
        self._shape = (frames[0].modes.shape[1], *grid.shape)
        self._paths = [
            f.group.check(path, "poses") for f, path in zip(frames, state.frame_poses, strict=True)
        ]
        parts = like.split([len(frame.modes) for frame in frames], 1)
        self._weights = [frame.weights(part) for frame, part in zip(frames, parts, strict=True)]

    def _coefficients(self, k: int) -> Tensor:
        return self._actions[k].analyse(self._frames[k].shapes(self._like))

    def fields(self, chosen: Iterable[int]) -> Tensor:
        """Return the sum of some frames, `(time, channel, *space)`."""
        fields, teams = self._like.new_zeros(len(self._like), *self._shape), dict[FieldAction, list[Any]]()
        for k in chosen:
            teams.setdefault(self._actions[k], []).append(
                (self._paths[k], self._weights[k], self._coefficients(k))
            )
        for action, team in teams.items():
            for rows in chunks(len(fields), max(action.size, fields.shape[1:].numel())):
                moved = (action.at(g[rows]).apply(a[rows] @ phi) for g, a, phi in team)
                fields[rows] += action.render(sum(moved, start=next(moved)))
        return fields

    def tangents(self) -> Tensor:
        """Return `(time, unknown, channel, *space)`. See `SteerableBasis.tangents`."""
        modes, slides = [], []
        for k, (frame, action) in enumerate(zip(self._frames, self._actions, strict=True)):
            shapes, motion = self._coefficients(k), action.at(self._paths[k])
            modes.append(action.render(motion.apply(shapes[-len(frame.modes) :, None])))
            if self._paths[k].shape[1]:
                slopes = self._weights[k] @ action.generators(shapes).transpose(0, 1)
                slides.append(action.render(motion.apply(slopes)))
        modes += [1j * part for part in modes if part.is_complex()]
        return torch.cat([*modes, *slides]).transpose(0, 1)
