"""When the data cannot tell frames apart, so that only the fit's conventions divide the field among them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.tensors import chunks, energy
from equirom.roms.report.frames import Frames
from equirom.roms.report.motion import Track

COINCIDE = 0.99  # At this cosine, noise moves each frame seven times as far as it would if it were alone.
RIGID = 0.1  # A frame that changes by less than this when it is tied to another does not move against it.
DEPENDENT = 1e-6  # Of a frame's tangents, in energy: directions that are weaker are dropped.
MOST_ENTRIES = 1 << 27  # Beyond this many values of tangents, snapshots are skipped evenly.
PROBES = 16
MOST_SPANS = 4


@dataclass(frozen=True)
class Ambiguity:
    """The doubts about one trajectory's frames. `str(ambiguity)` has a line for each, and is empty if there is none.

    Attributes
    ----------
    overlaps
        `(time, frame, frame)`: the largest cosine between a change that one frame's amplitudes and pose can
        make to the known samples, and one that the other's can. At 1, one can stand in for the other.
    hidden
        `(time, frame)`: whether the frame has under 1% of its greatest norm on the known samples.
    missing
        `(time,)`: whether the snapshot has no known sample.
    parallel
        The pairs of frames that move as one rigid body.
    symmetric
        The frames that some motion of their group leaves unchanged.
    """

    times: Tensor
    overlaps: Tensor
    hidden: Tensor
    missing: Tensor
    parallel: list[tuple[int, int]]
    symmetric: list[int]

    @classmethod
    @torch.no_grad()
    def of(cls, frames: Frames, tracks: Sequence[Track]) -> "Ambiguity":
        """Examine frames of any basis, given their motion."""
        data, pairs = frames.data, combinations(range(len(frames)), 2)
        missing = torch.zeros(len(data), dtype=torch.bool)
        if (weights := data.sample_weights()) is not None:
            missing |= ~weights.flatten(1).any(1).cpu()
        parallel = [(k, j) for k, j in pairs if _rides(frames, k, j) or _rides(frames, j, k)]
        symmetric = [k for k, own in enumerate(tracks) if own.symmetric]
        return cls(data.times, _overlaps(frames), ~frames.visible, missing, parallel, symmetric)

    def coinciding(self, k: int, j: int) -> Tensor:
        """Return whether two frames nearly coincide at each time."""
        return self.overlaps[:, k, j] > COINCIDE

    def _lines(self) -> Iterator[str]:
        count = self.hidden.shape[1]
        for k, j in combinations(range(count), 2):
            if (k, j) in self.parallel:
                yield f"Frames {k} and {j} move in parallel, so either could hold the other's modes."
            elif (when := self.coinciding(k, j)).any():
                yield f"Frames {k} and {j} nearly coincide {self._spans(when)}, so their shares are uncertain there."
        for k in range(count):
            if (when := self.hidden[:, k] & ~self.missing).any():
                yield f"Frame {k} is out of sight {self._spans(when)}, so its pose is a guess there."
        for k in self.symmetric:
            yield f"Frame {k} looks the same under some motion of its group, so that part of its pose is arbitrary."
        if self.missing.any():
            yield f"Nothing is known {self._spans(self.missing)}, so the state is a guess there."

    def _spans(self, when: Tensor) -> str:
        edges = torch.nn.functional.pad(when.int(), (1, 1)).diff().nonzero().view(-1, 2).tolist()
        if len(edges) > MOST_SPANS:
            return f"at {int(when.sum())} of {len(when)} times, first at t = {self.times[edges[0][0]]:.6g}"
        spans = (f"{self.times[a]:.6g}" + f" to {self.times[b - 1]:.6g}" * (b - a > 1) for a, b in edges)
        return f"at t = {', '.join(spans)}"

    def __str__(self) -> str:
        return "\n".join(self._lines())


def _overlaps(frames: Frames) -> Tensor:
    state, count = frames.state, len(frames)
    overlaps = torch.eye(count, dtype=torch.float64).repeat(len(state), 1, 1)
    if count < 2:
        return overlaps
    modes, copies = state.amplitudes.shape[1], 1 + state.amplitudes.is_complex()
    columns = [
        [i + part * modes for part in range(copies) for i in frames.amplitude_columns(k)]
        + frames.pose_columns(k)
        for k in range(count)
    ]
    size = copies * state.size * frames.data.fields[0].numel()
    stride = math.ceil(len(state) * size / MOST_ENTRIES)
    picks, grams = list(range(0, len(state), stride)), []
    for part in chunks(len(picks), size // 4):
        tangents = frames.weighed(frames.basis.tangents(state[picks[part]]), picks[part])
        tangents = tangents.to(torch.promote_types(tangents.dtype, torch.float64))
        tangents = tangents / tangents.abs().amax(2, keepdim=True).clamp_min(1e-300)
        grams.append((tangents.conj() @ tangents.mT).real.cpu())
    gram = torch.cat(grams)
    lengths = gram.diagonal(dim1=1, dim2=2).sqrt().clamp_min(1e-150)
    gram = gram / lengths[:, :, None] / lengths[:, None]
    whitened = []
    for own in columns:
        values, vectors = torch.linalg.eigh(gram[:, own][:, :, own])
        whitened.append(vectors * values.where(values > DEPENDENT, math.inf).rsqrt()[:, None])
    for k, j in combinations(range(count), 2):
        if columns[k] and columns[j]:
            cosines = torch.linalg.matrix_norm(
                whitened[k].mT @ gram[:, columns[k]][:, :, columns[j]] @ whitened[j], 2
            )
            cosines = cosines.clamp_max(1).repeat_interleave(stride)[: len(state)]
            overlaps[:, k, j] = overlaps[:, j, k] = cosines * frames.visible[:, [k, j]].all(1)
    return overlaps


def _rides(frames: Frames, k: int, j: int) -> bool:
    """Return whether frame `j` would look the same if it were fixed to frame `k`."""
    carrier, group = (frames.basis.frame_group(i).continuous for i in (k, j))
    together = frames.visible[:, [k, j]].all(1).nonzero()[:, 0]
    if len(together) < 2 or not frames.separable or (carrier.dim and carrier.signature != group.signature):
        return False
    rows = together[torch.linspace(0, len(together) - 1, PROBES).long().unique()].tolist()
    state = frames.state[rows]
    poses, anchor = list(state.frame_poses), int(frames.norms[rows][:, [k, j]].prod(1).argmax())
    if carrier.dim:
        poses[j] = group.compose(poses[k], group.between(poses[k][anchor], poses[j][anchor]))
    else:
        poses[j] = poses[j][anchor].expand_as(poses[j])
    change = frames.basis.decode(State(state.amplitudes, poses, state.times)) - frames.basis.decode(state)
    return float(energy(frames.weighed(change, rows))) < RIGID**2 * float(energy(frames.norms[rows, j]))
