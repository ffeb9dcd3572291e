"""The cell of a finite subgroup: the elements that are nearer to the identity than to any other member.

The cell is cut into cones from the identity, one for each triangle of each wall, and gets a Gauss rule in
each. The length of every ray is found by bisection, so the cones only decide how fast the rule converges.
They follow the walls' edges exactly in a torus and in SO(3), where convergence is then exponential.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.calculus import exprel
from equirom.groups.lie.product import combinations
from equirom.groups.slicing.algebra import NEGLIGIBLE, brackets, commute, turns
from equirom.groups.slicing.cell import WALL_ROUNDING, FactoredCell
from equirom.groups.slicing.quadrature import Rule, interval_rule, simplex_rule

BISECTIONS = 50
TIE = 1e-14  # Distances that agree this well are equal.


class VoronoiCell(FactoredCell):
    """The elements `c` for which `|log c| ≤ |log(c h)|` for all `h`, measured along the bounded axes.

    `members`, `(order, p)`, are the elements of the subgroup that are connected to the identity. The
    bounded axes must span a compact subgroup, which is given mass 1. The rest is as for `BoxCell`.
    """

    def __init__(
        self,
        group: LieGroup,
        members: Tensor,
        unbounded: Sequence[int] = (),
        continuous_axes: Sequence[int] = (),
        sheets: Sequence[int] = (0,),
    ) -> None:
        super().__init__(group, unbounded, continuous_axes, sheets)
        self.members = members[self._length(members).argsort(stable=True)]
        self._axes = self._eye[self.bounded]
        self._turns = members.new_tensor(list(turns(group, self.bounded).values()))
        self._cones = _cones(self._poles())

    def size(self, order: int) -> int:
        return len(self._cones) * super().size(order)

    def _length(self, c: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(self.group.log(c)[..., self.bounded], dim=-1)
        return length

    def _lengths(self, c: Tensor, members: Tensor) -> Tensor:
        return self._length(self.group.compose(c[..., None, :], members))

    def _end(self, velocity: Tensor) -> Tensor:
        return self.group.exp(velocity @ self._axes)

    def _beyond(self, rays: Tensor, members: Tensor, radius: Tensor) -> Tensor:
        """Tell whether one of `members` brings the point at `radius` along each ray nearer than that."""
        return (self._lengths(self._end(radius * rays), members) < (1 - TIE) * radius).any(-1, keepdim=True)

    def _bounded_share(self, b: Tensor) -> Tensor:
        lengths, slack = self._lengths(b, self.members.to(b)), WALL_ROUNDING * torch.finfo(b.dtype).eps
        nearest = (lengths <= lengths.amin(-1, keepdim=True) + slack).to(b)
        return nearest[..., 0] / nearest.sum(-1)

    def _poles(self) -> Tensor:
        """Return a vector `p` for each wall. The ray along `u` first meets the wall of largest `p·u`."""
        logs = self.group.log(self.members)[:, self.bounded]
        if commute(self.group, self._axes):
            laps = combinations([turn * logs.new_tensor([[-1], [0], [1]]) for turn in self._turns])
            logs = (logs[:, None] + laps).flatten(0, 1)
            logs = logs[logs.norm(dim=-1) > NEGLIGIBLE]
            return logs / logs.square().sum(-1, keepdim=True)
        if len(logs) == 1:
            return logs[:0]
        # In a curved group, the nearest wall is the ruler: |p| is the cosine of the angle from its normal
        # at which it is as far away as the foot of the other wall.
        feet, normal = logs[1:].norm(dim=-1, keepdim=True) / 2, normalize(-logs[1], dim=0)
        tangent = torch.linalg.svd(normal[None]).Vh[1]
        cosines = _bisect(
            lambda cos: self._beyond(cos * normal + (1 - cos**2).sqrt() * tangent, self.members[1:2], feet),
            torch.ones_like(feet),
        )
        poles = cosines * normalize(logs[1:], dim=-1)
        return torch.cat([poles, -poles])

    def _reach(self, rays: Tensor) -> Tensor:
        """Return the distance `(n, 1)` at which each unit velocity `(n, k)` leaves the cell."""
        reach: Tensor = self._turns.norm().repeat(len(rays), 1) / 2
        # Each ray is bisected against one member: the nearest to where it leaves the inscribed ball.
        # If another member cuts it shorter, that one takes over.
        trial = self._length(self.members[:2])[-1] / 2
        walls = self._lengths(self._end(trial * rays), self.members).argsort()[:, :2].amax(-1)
        open_rays = torch.arange(len(rays))
        for _ in self.members:
            some, pairs = rays[open_rays], self.members[torch.stack([0 * walls, walls], -1)]
            reach[open_rays] = found = _bisect(partial(self._beyond, some, pairs), reach[open_rays])
            lengths, nearest = self._lengths(self._end(found * some), self.members).min(-1)
            missed = (lengths < (1 - 2 * TIE) * found[:, 0]) & (nearest != walls)
            if not missed.any():
                break
            open_rays, walls = open_rays[missed], nearest[missed]
        return reach

    def _bounded_rule(self, order: int, kinks: Tensor) -> Rule:
        dim, cones = len(self.bounded), self._cones
        barycentric, areas = simplex_rule(dim, order, cones)
        spots = (barycentric @ cones).flatten(0, 1)
        angles = (torch.linalg.det(cones).abs()[:, None] * areas).flatten() / spots.norm(dim=-1) ** dim
        rays = normalize(spots, dim=-1)
        reach = self._reach(rays)
        radii, widths = interval_rule(torch.cat([torch.zeros_like(reach), reach], -1), order)
        # The Jacobian of exp is the product of (e^λ - 1)/λ over the eigenvalues λ of ad.
        structure = brackets(self.group)[self.bounded][:, self.bounded][..., self.bounded]
        rates = torch.linalg.eigvals(torch.einsum("ni,ikj->nkj", rays, structure))
        jacobian = exprel(radii * rates[:, None]).prod(-1).abs()
        weights = (angles[:, None] * widths * radii[..., 0] ** (dim - 1) * jacobian).flatten()
        nodes = self._end((radii * rays[:, None]).flatten(0, 1))
        return nodes, weights / (weights.sum() * len(self.members) * len(self.group.components))


def _bisect(beyond: Callable[[Tensor], Tensor], high: Tensor) -> Tensor:
    """Return the point of `[0, high]` at which `beyond` turns true."""
    low = torch.zeros_like(high)
    for halving in range(1, BISECTIONS + 1):
        middle = low + high / 2**halving
        low = torch.where(beyond(middle), low, middle)
    return low


def _cones(poles: Tensor) -> Tensor:
    """Cut velocity space into simplicial cones `(count, k, k)`, in each of which one pole leads."""
    from scipy.spatial import ConvexHull  # Slow to import, and needed only here.

    _, strengths, frame = torch.linalg.svd(torch.cat([poles, poles.new_zeros(1, poles.shape[1])]))
    rank = int((strengths > NEGLIGIBLE * strengths[0]).sum())
    # Along directions that no wall faces, such as the rim of a cyclic group's lens, orthants serve.
    sides = [torch.stack([axis, -axis])[:, None] for axis in frame[rank if rank > 1 else 0 :]]
    if rank > 1:
        facets = torch.from_numpy(ConvexHull((poles @ frame[:rank].mT).numpy()).equations)
        vertices = facets[:, :-1] / -facets[:, -1:]
        repeated = (vertices[:, None] - vertices).norm(dim=-1) < NEGLIGIBLE * vertices.norm(dim=-1)
        vertices = vertices[~repeated.tril(-1).any(-1)]
        simplices = torch.from_numpy(ConvexHull(vertices.numpy()).simplices).long()
        sides.append(normalize(vertices @ frame[:rank], dim=-1)[simplices])
    cones = torch.stack([torch.cat(parts) for parts in itertools.product(*sides)])
    return cones[torch.linalg.det(cones).abs() > TIE]
