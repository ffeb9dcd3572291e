"""The cell of a finite subgroup: the elements that are nearer to the identity than to any other member.

The cell is cut into cones from the identity, one for each triangle of each wall, and gets a Gauss rule in
each. The length of every ray is found by bisection, so the cones only decide how fast the rule converges.
They follow the walls' edges exactly in a torus and in SO(3), where convergence is then exponential.
"""

import itertools
import math
from collections.abc import Callable, Sequence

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
        self._rules: dict[int, Rule] = {}

    def size(self, order: int) -> int:
        return len(self._cones) * super().size(order)

    def _length(self, c: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(self.group.log(c)[..., self.bounded], dim=-1)
        return length

    def _lengths(self, c: Tensor, members: Tensor) -> Tensor:
        return self._length(self.group.compose(c[..., None, :], members))

    def _nearer(self, velocity: Tensor, members: Tensor) -> Tensor:
        """Tell which `members` bring `exp(velocity)` nearer to the identity than the velocity's length."""
        lengths = self._lengths(self.group.exp(velocity @ self._axes), members)
        nearer: Tensor = lengths < (1 - TIE) * velocity.norm(dim=-1, keepdim=True)
        return nearer

    def _bounded_share(self, b: Tensor) -> Tensor:
        lengths, slack = self._lengths(b, self.members.to(b)), WALL_ROUNDING * torch.finfo(b.dtype).eps
        nearest = (lengths <= lengths.amin(-1, keepdim=True) + slack).to(b)
        return nearest[..., 0] / nearest.sum(-1)

    def _poles(self) -> Tensor:
        """Return a vector `p` for each wall, such that the ray along `u` first meets that of largest `p·u`."""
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
            lambda cos: self._nearer(
                feet * (cos * normal + (1 - cos**2).sqrt() * tangent), self.members[1:2]
            ),
            torch.ones_like(feet),
        )
        poles = cosines * normalize(logs[1:], dim=-1)
        return torch.cat([poles, -poles])

    def _reach(self, rays: Tensor) -> Tensor:
        """Return the distance `(n, 1)` at which each unit velocity `(n, k)` leaves the cell."""
        far = self._turns.norm().expand(len(rays), 1) / 2
        # Few members have a wall. Those that cut a ray short are added until none does.
        walls = torch.arange(len(self.members)) < 2
        while True:
            reach = _bisect(lambda r: self._nearer(r * rays, self.members[walls]).any(-1, keepdim=True), far)
            lengths, nearest = self._lengths(self.group.exp(reach * rays @ self._axes), self.members).min(-1)
            missed = nearest[(lengths < (1 - TIE) * reach[:, 0]) & ~walls[nearest]]
            if not len(missed):
                return reach
            walls[missed.bincount().argsort(descending=True)[: math.ceil(len(missed.unique()) / 4)]] = True

    def _bounded_rule(self, order: int, kinks: Tensor) -> Rule:
        if order not in self._rules:
            with torch.inference_mode(False):  # What is kept must serve autograd later.
                self._rules[order] = self._build_rule(order)
        nodes, weights = self._rules[order]
        return nodes.to(kinks), weights.to(kinks)

    def _build_rule(self, order: int) -> Rule:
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
        nodes = self.group.exp((radii * rays[:, None]).flatten(0, 1) @ self._axes)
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
