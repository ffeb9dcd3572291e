"""A frame's modes on a lattice, which make it cheap to try thousands of poses, and the poses worth trying."""

import math

import torch
from torch import Tensor

from equirom.bases.neural.frame import Frame, View
from equirom.bases.neural.samples import Chance, Samples
from equirom.bases.neural.training.newton import solved
from equirom.groups.tensors import chunks, energy

REACH = 4.5  # In widths: how far from its centre a unit matters.
NODES = {1: 2048, 2: 1 << 14}
MOST_NODES = 1 << 16
HIDDEN = 3e-3  # A trial counts as if the samples saw at least this share of what the best placed one shows.
WIDER = (
    1.5  # Along directions that are neither shifts nor turns, trials reach this far beyond training's range,
)
LEAST_SPAN = 0.5  # and at least this far.


def tabulated(frame: Frame) -> tuple[Tensor, Tensor, Tensor]:
    """Return a lattice `(*shape, axis)` that covers a frame, its steps, and the modes `(mode, channel, node)`."""
    network, geometry = frame.network, frame.geometry
    reach = REACH * torch.linalg.inv(network.precisions).diagonal(dim1=1, dim2=2).sqrt()
    low, high = (network.centres - reach).amin(0), (network.centres + reach).amax(0)
    if frame.box is not None:
        low, high = (
            low.maximum(frame.box[0] / geometry.cell - 1),
            high.minimum(frame.box[1] / geometry.cell + 1),
        )
    periods, dim = low.new_tensor(geometry.periods), len(low)
    lengths = periods.where(periods > 0, (high - low).clamp_min(1)) * geometry.cell
    count = round(NODES.get(dim, MOST_NODES) ** (1 / dim))
    axes = low[:, None] * geometry.cell[:, None] + lengths[:, None] * torch.arange(count).to(low) / count
    nodes = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
    still = Frame(geometry.unwrapped, network, frame.centre, frame.offset, frame.box)
    home, flat = geometry.lie.identity().to(low)[None], nodes.view(1, -1, dim)
    parts = [View(still, home, flat[:, part]).modes[:, 0] for part in chunks(count**dim, 4 * len(network))]
    return nodes, lengths / count, torch.cat(parts, -1)


class Atlas:
    """Tries poses of one frame on samples. `amplitudes` and `poses` are those of training."""

    def __init__(self, frame: Frame, amplitudes: Tensor, poses: Tensor) -> None:
        self._frame, self._poses = frame, poses
        nodes, self._steps, modes = tabulated(frame)
        self._nodes, self._count = nodes.flatten(0, -2), nodes.shape[0]
        sizes = frame.factors(amplitudes).abs().square().mean(0).sqrt()
        self._sizes = sizes.where(sizes > 0, 1)
        modes = modes * self._sizes[:, None, None]
        self._mass, self._table = energy(modes.flatten(0, 1), 0), torch.nn.functional.pad(modes, (0, 1))

    def proposals(self, samples: Samples, count: int, chance: Chance) -> Tensor:
        """Return poses `(row, count, p)` that lay a strong part of the frame on a large value, at any turn."""
        geometry, rows = self._frame.geometry, len(samples)
        lie, directions = geometry.lie, geometry.directions
        assert directions is not None
        poses = self._poses[chance.choice(self._poses.new_ones(rows, len(self._poses)), count)]
        if len(others := directions.others):
            spans = lie.log(lie.between(self._poses[:1], self._poses))[:, others]
            spans = (WIDER * (spans.amax(0) - spans.amin(0))).clamp_min(LEAST_SPAN)
            turns, velocity = directions.turns[others], poses.new_zeros(rows, count, lie.dim)
            velocity[..., others] = (chance.uniform(rows, count, len(others)) - 0.5) * turns.minimum(
                2 * spans.where(turns.isinf(), math.inf)
            )
            poses = lie.compose(lie.exp(velocity), poses)
        if len(sheets := lie.components.to(poses)) > 1:
            poses = lie.compose(sheets[chance.choice(poses.new_ones(rows, len(sheets)), count)], poses)
        picks = chance.choice((samples.values * samples.roots).abs().sum(1), count)
        nodes = self._nodes[chance.choice(self._mass**0.25, rows * count).view(rows, count)]
        gaps = samples.points.take_along_dim(picks[..., None], 1) - lie.act(poses, nodes)
        return lie.compose(directions.shift(gaps), poses)

    def best(self, samples: Samples, poses: Tensor) -> tuple[Tensor, Tensor]:
        """Return the amplitudes and the pose with which the frame explains most of each row, of `(row, trial, p)`."""
        found = []
        for rows in samples.pieces(4 * poses.shape[1] * len(self._table)):
            part, trials = samples[rows], poses[rows]
            view = View(self._frame, trials.flatten(0, 1), part.points.repeat_interleave(trials.shape[1], 0))
            modes = view.turned(self._table[:, :, self._indices(view.points)].transpose(1, 2))
            modes = (
                (modes.unflatten(1, trials.shape[:2]) * part.roots[:, None]).flatten(3).permute(1, 2, 0, 3)
            )
            gram = (modes.conj()[:, :, :, None] * modes[:, :, None]).sum(-1)
            pull = (modes.conj() * (part.values * part.roots).flatten(1)[:, None, None]).sum(-1, keepdim=True)
            floor = HIDDEN * gram.diagonal(dim1=2, dim2=3).real.amax((1, 2), keepdim=True) + 1e-200
            factors = solved(gram + floor.expand(gram.shape[:3]).diag_embed(), pull)
            winners = (pull.conj() * factors).sum((2, 3)).real.argmax(1)
            index = torch.arange(len(winners), device=winners.device), winners
            found.append(((factors[index][..., 0] * self._sizes)[:, self._frame.offset :], trials[index]))
        amplitudes, best = map(torch.cat, zip(*found, strict=True))
        return amplitudes, best

    def _indices(self, points: Tensor) -> Tensor:
        """Return the nearest node of each point, or the index of the zero that stands for all outside."""
        cells = ((points - self._nodes[0]) / self._steps).round_().clamp_(-1e15, 1e15).long()
        flat, outside = torch.zeros_like(cells[..., 0]), torch.zeros_like(cells[..., 0], dtype=torch.bool)
        for index, period in zip(cells.unbind(-1), self._frame.geometry.periods, strict=True):
            flat = flat * self._count + (index % self._count if period else index)
            outside = outside if period else outside | (index < 0) | (index >= self._count)
        return flat.masked_fill_(outside, len(self._nodes))
