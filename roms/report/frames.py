"""The frames of one trajectory, seen through nothing but the interface of their basis."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.modal import magnitude
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.tensors import chunks, energy

VISIBLE = 0.01  # Of its greatest norm: a fainter frame is out of sight.
PLAIN = 0.3  # Of its greatest norm: a frame is in plain view.


@dataclass(frozen=True)
class Frames:
    """A basis, a trajectory, and the state that describes it."""

    basis: SteerableBasis
    data: Snapshots
    state: State

    def __len__(self) -> int:
        return len(self.state.frame_poses)

    @cached_property
    def ranks(self) -> list[int] | None:
        """The number of amplitudes of each frame, or None if the basis has several frames and no `ranks`."""
        count, stated = self.state.amplitudes.shape[1], getattr(self.basis, "ranks", None)
        if len(self) <= 1:
            return [count]
        fitting = isinstance(stated, list | tuple) and len(stated) == len(self) and sum(stated) == count
        return list(stated) if fitting and stated else None

    @property
    def separable(self) -> bool:
        """Whether `alone` works."""
        return self.ranks is not None or self._selects

    @property
    def _selects(self) -> bool:
        return "frames" in inspect.signature(self.basis.decode).parameters

    def alone(self, k: int, rows: slice | list[int] = slice(None)) -> Tensor:
        """Return the field of frame `k` at some rows, `(row, channel, *space)`, without any level."""
        state = self.state[rows]
        if self._selects:
            fields: Tensor = self.basis.decode(state, frames=[k])  # type: ignore[call-arg]
        elif len(self) == 1:
            fields = self.basis.decode(state)
        elif self.ranks is not None:
            without = state.amplitudes.clone()
            without.split(self.ranks, 1)[k].zero_()
            fields = self.basis.decode(state) - self.basis.decode(
                State(without, state.frame_poses, state.times)
            )
        else:
            raise ValueError(
                f"{type(self.basis).__name__} does not say which amplitudes are whose; give it `ranks`"
            )
        return self.channelled(fields)

    def channelled(self, fields: Tensor) -> Tensor:
        """Return decoded fields as `(row, channel, *space)`."""
        return fields.reshape(len(fields), -1, *self.data.space)

    def amplitude_columns(self, k: int) -> list[int]:
        """Return where frame `k`'s amplitudes (their real parts) lie among the unknowns of `tangents`."""
        ends = [0, *accumulate(self.ranks or [])]
        return list(range(ends[k], ends[k + 1])) if self.ranks else []

    def pose_columns(self, k: int) -> list[int]:
        """Return where frame `k`'s velocity lies among the unknowns of `tangents`."""
        amplitudes = self.state.amplitudes
        dims = (self.basis.frame_group(j).continuous.dim for j in range(k + 1))
        ends = list(accumulate(dims, initial=amplitudes.shape[1] * (1 + amplitudes.is_complex())))
        return list(range(ends[-2], ends[-1]))

    def outline(self, k: int, rows: slice | list[int]) -> Tensor:
        """Return `alone`, or else the frame's slopes as further channels, which are large where it is."""
        if self.separable:
            return self.alone(k, rows)
        slopes = self.basis.tangents(self.state[rows])[:, self.pose_columns(k)]
        return slopes.reshape(len(slopes), -1, *self.data.space)

    def weighed(self, fields: Tensor, rows: slice | list[int]) -> Tensor:
        """Return fields `(row, ..., *space)` as `(row, count, sample)`, in the data's weights and scale."""
        part = self.data[rows]
        fields = fields.reshape(len(part), -1, *part.fields.shape[1:]) / self._scale
        if (weights := part.sample_weights()) is not None:
            fields = fields * weights.sqrt()[:, None].to(fields.device)
        return fields.flatten(2)

    @cached_property
    def _scale(self) -> float:
        return magnitude([self.data])

    @cached_property
    def norms(self) -> Tensor:
        """The norm of each frame's `outline` over the known samples, `(time, frame)`, in the scale of `weighed`."""
        norms = torch.zeros(len(self.data), len(self), dtype=torch.float64)
        for rows in chunks(len(self.data), self.data.fields[0].numel()):
            for k in range(len(self)):
                if (outline := self.outline(k, rows)).numel():
                    norms[rows, k] = energy(self.weighed(outline, rows).flatten(1), 1).sqrt().cpu()
        return norms

    @property
    def visible(self) -> Tensor:
        """Whether each frame is in sight, `(time, frame)`."""
        return self.norms >= VISIBLE * self.norms.amax(0)

    def clearest(self, k: int) -> int:
        """Return a row that shows all of frame `k`: an early one, unless it might be cut off by a boundary."""
        norms = self.norms[:, k]
        closed = self.data.points is None and all(self.data.grid.periodic)
        return int((norms >= (PLAIN if closed else 1 - 1e-3) * norms.max()).nonzero()[0])

    def points(self, row: int) -> Tensor:
        """Return the positions of one snapshot's samples, `(sample, dim)`, on the CPU."""
        if (points := self.data.points) is None:
            return self.data.grid.points().flatten(0, -2)
        return (points if points.ndim == 2 else points[row]).cpu()

    @cached_property
    def periods(self) -> Tensor:
        """The period of each axis, or 0 where it is open."""
        if self.data.points is not None:
            return torch.zeros(self.data.points.shape[-1], dtype=torch.float64)
        grid = self.data.grid
        return torch.tensor(
            [grid.period(i) * grid.periodic[i] for i in range(grid.ndim)], dtype=torch.float64
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the axes."""
        if self.data.points is None:
            return self.data.grid.names
        return tuple(f"x{i}" for i in range(len(self.periods)))
