"""Directions in one, two or three dimensions, with the weights to integrate, interpolate and differentiate."""

import math

import torch
from torch import Tensor


def angle_between(a: Tensor, b: Tensor) -> Tensor:
    """Return the angle between vectors `(..., d)`, from 0 to π. It is accurate at both ends."""
    a, b = (torch.nn.functional.normalize(v, dim=-1, eps=torch.finfo(v.dtype).tiny) for v in (a, b))
    return 2 * torch.atan2((a - b).norm(dim=-1), (a + b).norm(dim=-1))


class Sphere:
    """Evenly spaced angles on a circle, or latitudes and longitudes about a pole. In 1-D, the two signs.

    Parameters
    ----------
    pole
        A unit vector `(d,)`, from which angles are measured.
    steps
        The even number of steps around a great circle.

    Attributes
    ----------
    directions, area
        Unit vectors `(n, d)`, and the share of the sphere that each stands for, `(n,)`.
    edges, stiffness
        Pairs of neighbours `(2, m)` and weights `(m,)`: the mean of `|∇f|²` is `Σ stiffness (f_a - f_b)²`.
    """

    def __init__(self, pole: Tensor, steps: int) -> None:
        if (dim := len(pole)) > 3:
            raise ValueError(f"frequencies must have 1, 2 or 3 axes, got {dim}")
        self.steps, step = steps, math.tau / steps
        frame = torch.linalg.qr(pole[:, None], mode="complete").Q
        self.frame: Tensor = frame * (frame[:, 0] @ pole).sign()
        around = torch.arange(steps)
        turns = (around.double() + 0.5) * step  # Off the pole, so that no node lies on the wall of a wedge.
        ring = torch.stack([turns.cos(), turns.sin()], -1)
        if dim == 1:
            local, area = pole.new_tensor([[1], [-1]]), pole.new_ones(2)
            self.edges, stiffness = around[:0].expand(2, 0), turns[:0]
        elif dim == 2:
            local, area = ring, torch.full_like(turns, step)
            self.edges, stiffness = torch.stack([around, around.roll(1)]), torch.full_like(turns, 1 / step)
        else:
            # Each pole is one node, so that a function cannot jump there.
            index = torch.arange(1 - steps, steps * steps // 2 + 1).clamp(0, steps * (steps // 2 - 1) + 1)
            self._index = rows = index.view(-1, steps)
            polar = step * torch.arange(len(rows)).double()[:, None]
            points = torch.cat([polar.cos().expand(-1, steps)[..., None], polar.sin()[..., None] * ring], -1)
            local = points.new_zeros(int(index[-1]) + 1, 3).index_copy_(0, index, points.flatten(0, 1))
            bands = (polar - step / 2).clamp_min(0).cos() - (polar + step / 2).clamp_max(math.pi).cos()
            area = torch.bincount(index, (step * bands).expand(-1, steps).flatten())
            pairs = torch.stack([rows[:-1], rows[1:]]), torch.stack([rows[1:-1], rows[1:-1].roll(1, 1)])
            self.edges = torch.cat(pairs, 1).flatten(1)
            stiffness = torch.cat([(polar[1:] - step / 2).sin(), 1 / polar[1:-1].sin()])
            stiffness = stiffness.expand(-1, steps).flatten()
        self.directions, self.area, self.stiffness = (
            local @ self.frame.T,
            area / area.sum(),
            stiffness / area.sum(),
        )

    def stencil(self, vectors: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return the nodes and weights, each `(...)`, that interpolate at the directions of `(..., d)`."""
        local, per_radian = vectors @ self.frame.to(vectors), self.steps / math.tau
        if local.shape[-1] == 1:
            return [((local[..., 0] < 0).long(), torch.ones_like(local[..., 0]))]
        # atan2 is several times slower on strided arrays, and so is a remainder beside a look-up.
        place = torch.atan2(local[..., -1].contiguous(), local[..., -2].contiguous()) * per_radian - 0.5
        nodes = torch.arange(self.steps, device=vectors.device)
        around = [(nodes.take(node), weight) for node, weight in neighbours(place.nan_to_num())]
        if local.shape[-1] == 2:
            return around
        index = self._index.to(vectors.device)
        down = neighbours(torch.atan2(local[..., 1:].norm(dim=-1), local[..., 0]) * per_radian, len(index))
        return [(index[row, column], a * b) for row, a in down for column, b in around]


def neighbours(place: Tensor, count: int | None = None) -> list[tuple[Tensor, Tensor]]:
    """Return the whole numbers on both sides of `place`, held below `count`, and their linear weights."""
    below = place.floor()
    nodes, beyond = [below.long(), below.long() + 1], place - below
    nodes = nodes if count is None else [node.clamp(0, count - 1) for node in nodes]
    return [(nodes[0], 1 - beyond), (nodes[1], beyond)]
