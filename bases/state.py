"""The latent description of snapshots: amplitudes and poses."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from equirom.groups.base import Group
from equirom.groups.storage import Storable
from equirom.groups.tensors import as_tensor, as_vector


class State(Storable):
    """Amplitudes and poses at a series of times.

    Parameters
    ----------
    amplitudes
        `(time, mode)`, with the modes of frame 0 first. Complex for complex fields.
    poses
        `(time, frame, p)`, or a list with one `(time, p_k)` tensor per frame. Empty where nothing moves.
    times
        One per row. If left out, they are 0, 1, 2, ...
    """

    kind = "state"

    def __init__(self, amplitudes: Any, poses: Any = (), times: Any = None) -> None:
        self.amplitudes = as_tensor(amplitudes, "amplitudes")
        if self.amplitudes.ndim != 2:
            raise ValueError(f"amplitudes must have shape (time, mode), got {tuple(self.amplitudes.shape)}")
        if not isinstance(poses, list | tuple):
            poses = as_tensor(poses, "poses")
            if poses.ndim != 3:
                raise ValueError(f"poses must have shape (time, frame, p), got {tuple(poses.shape)}")
            poses = poses.unbind(1)
        self.frame_poses = tuple(as_tensor(path, "poses") for path in poses)
        self.times = as_vector(torch.arange(len(self)) if times is None else times, "times")
        if len(self.times) != len(self) or any(g.ndim != 2 or len(g) != len(self) for g in self.frame_poses):
            raise ValueError(
                f"a State needs one time and one pose per frame for each of its {len(self)} rows of "
                f"amplitudes, got {len(self.times)} times and poses {[tuple(g.shape) for g in self.frame_poses]}"
            )

    @property
    def poses(self) -> Tensor:
        """The poses of all frames, `(time, frame, p)`."""
        if not self.frame_poses:
            return self.amplitudes.real.new_zeros(len(self), 0, 0)
        if len({path.shape for path in self.frame_poses}) > 1:
            raise ValueError(
                "these frames have different groups, so their poses do not stack; use frame_poses"
            )
        return torch.stack(self.frame_poses, dim=1)

    @property
    def size(self) -> int:
        """The latent size: amplitudes plus pose coordinates, for one snapshot."""
        return self.amplitudes.shape[1] + sum(path.shape[1] for path in self.frame_poses)

    def moved(self, group: Group, g: Any, frames: Sequence[int] | None = None) -> "State":
        """Return this state with the poses of `frames` (by default all) moved by `g`."""
        element = group.check(as_tensor(g, "g"), "g")
        poses = list(self.frame_poses)
        for k in range(len(poses)) if frames is None else frames:
            poses[k] = group.compose(element.to(poses[k]), poses[k])
        return State(self.amplitudes, poses, self.times)

    def config(self) -> dict[str, Any]:
        return {"amplitudes": self.amplitudes, "poses": list(self.frame_poses), "times": self.times}

    def __len__(self) -> int:
        return len(self.amplitudes)

    def __getitem__(self, index: Any) -> "State":
        """Return the state at some of the times. An integer keeps the time axis."""
        rows = [int(index)] if isinstance(index, Integral) else index
        return State(self.amplitudes[rows], [path[rows] for path in self.frame_poses], self.times[rows])

    def __repr__(self) -> str:
        return f"State({len(self)} times, {self.amplitudes.shape[1]} modes, {len(self.frame_poses)} frames)"
