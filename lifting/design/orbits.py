"""How a subgroup moves frequencies, and how far apart two frequencies are for it."""

import math
from functools import cached_property

import torch
from torch import Tensor

from equirom.lifting.design.sphere import angle_between

SAME = 1e-6  # Matrices and angles that differ by less than this differ by rounding.
SPAN = 2  # A band of scales ends this many rungs from its middle.


class Orbits:
    """The geometry of matrices `maps`, `(n, d, d)`, for which plane `j` is `k̂(ω @ maps[j])`.

    Attributes
    ----------
    levels
        The logarithm of the factor by which each matrix scales lengths, `(n,)`.
    neighbours
        The matrices that lead from one plane to another. If the subgroup is not `finite`, they reach
        beyond its window.
    closed
        Whether they lead nowhere beyond it.
    rung
        The least step in `log |ω|` between scales, or 0 if the subgroup keeps volumes.
    """

    def __init__(self, maps: Tensor, finite: bool) -> None:
        self.maps, self.dim, self.levels = maps, maps.shape[-1], _levels(maps)
        self.neighbours = maps if finite else _distinct((maps.inverse()[:, None] @ maps).flatten(0, 1))
        self.closed, steps = len(self.neighbours) <= len(maps), _levels(self.neighbours)
        self.rung = float(steps[steps > SAME].min()) if steps.max() > SAME else 0.0
        if self.rung:  # Whatever the window, keep just those that lead from one end of a band to the other.
            near = self.neighbours = self.neighbours[steps.abs() < self.rung + SAME]
            for _ in range(2 * SPAN - 1):
                self.neighbours = _distinct((self.neighbours[:, None] @ near).flatten(0, 1))

    @cached_property
    @torch.inference_mode(False)
    def extended(self) -> tuple[Tensor, Tensor]:
        """The matrices within reach of `neighbours`, and the plane nearest to each in scale and then in shape."""
        ends = self.maps[[int(self.levels.argmin()), int(self.levels.argmax())]]
        maps = _distinct(torch.cat([self.maps, (ends[:, None] @ self.neighbours).flatten(0, 1)]))
        shapes = [(part / _levels(part).exp()[:, None, None]).flatten(1) for part in (maps, self.maps)]
        apart = (_levels(maps)[:, None] - self.levels).abs()
        others = apart > apart.amin(1, keepdim=True) + SAME
        return maps, torch.cdist(shapes[0], shapes[1]).masked_fill(others, torch.inf).argmin(1)

    def reach(self, direction: Tensor) -> float:
        """Return the largest angle by which the subgroup turns a direction `(d,)`."""
        return float(angle_between(direction @ self.neighbours, direction).max())

    def directions(self, direction: Tensor) -> int:
        """Return how many different directions the planes give to one, `(d,)`."""
        return len(_distinct(torch.nn.functional.normalize(direction @ self.maps, dim=-1)))

    def stabiliser(self, frequency: Tensor) -> Tensor:
        """Return the rotations and reflections among `neighbours` that leave `frequency`, `(d,)`, in place."""
        maps = self.neighbours
        rigid = (maps @ maps.mT - torch.eye(self.dim)).norm(dim=(1, 2)) < SAME
        return maps[rigid & ((frequency @ maps - frequency).norm(dim=-1) < SAME * frequency.norm())]

    def default_direction(self) -> Tensor:
        """Return the last axis that the subgroup turns. In the plane, lines along axis 0 lie on axis 1."""
        axes = torch.eye(self.dim, dtype=torch.float64).flip(0)
        return next((axis for axis in axes if self.reach(axis) > SAME), axes[0])

    def squared_distance(self, a: Tensor, b: Tensor, direction: Tensor) -> Tensor:
        """Return `angle² + log²(|a| / |b|)` for frequencies `(..., d)`, near the orbit of `direction`.

        What the subgroup cannot change does not count: the length if it keeps volumes, the angle if it turns
        nothing, and the sign if, like a shear, it never turns `direction` past a right angle.
        """
        angle, reach = angle_between(a, b), self.reach(direction)
        if reach < math.pi / 2:
            angle = angle.minimum(math.pi - angle) * (reach > SAME)
        return angle**2 + ((a.norm(dim=-1) / b.norm(dim=-1)).log() ** 2 if self.rung else 0)


def _levels(maps: Tensor) -> Tensor:
    return maps.slogdet().logabsdet / maps.shape[-1]


def _distinct(rows: Tensor) -> Tensor:
    """Return the first of each set of equal rows, whose sizes may span many orders of magnitude."""
    flat = rows.flatten(1)
    size = flat.norm(dim=1, keepdim=True)
    keys = (torch.cat([flat / size, size.log()], 1) / SAME).round()
    labels = keys.unique(dim=0, return_inverse=True)[1]
    first = labels.new_full((int(labels.max()) + 1,), len(rows))
    return rows[first.scatter_reduce(0, labels, torch.arange(len(rows)), "amin")]
