"""Passing through collisions, where one field has several descriptions and not all of them lead on.

The modes were fitted to the descriptions that the training data took. The projected equations know
nothing of these, and at a fold of the basis they may follow another, which soon fits nothing. So
while the tangents are nearly dependent, the current field is described again, starting from the
training states that resemble it. The new description is kept if it loses less than it saves.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup
from equirom.groups.tensors import chunks
from equirom.roms.charts import Chart
from equirom.roms.galerkin.atoms import directions
from equirom.roms.galerkin.projection import GridProjection, Projection, Scales
from equirom.roms.galerkin.rhs import Extras

DEPENDENT = 0.15  # Tangents of unit length are nearly dependent below this singular value.
SEARCHED, ANCHORS, TRIED = 512, 64, 3  # Training states that are examined, kept, and refined each time.
PULL = 1e-3  # The weight of the distance from an anchor, relative to that of the field's error.
PULLED_STEPS, FREE_STEPS = 4, 2
HORIZON = 2.0  # The training steps over which a smaller residual counts as saved.
NEGLIGIBLE = 1e-5  # A relative error over that horizon which is not worth a search.

Row = tuple[Tensor, list[Tensor]]


class Collisions:
    """Finds better descriptions of a forecast's field. `step` is the time between training snapshots."""

    def __init__(
        self,
        space: GridProjection,
        projection: Projection,
        scales: Scales,
        groups: Sequence[LieGroup],
        training: State,
        step: float,
        grid: Grid | None,
    ) -> None:
        self.space, self.projection, self.scales, self.groups = space, projection, scales, groups
        self.training, self.step, self.grid = training, step, grid
        self._found: Row | None = None

    @torch.no_grad()
    def _dependent(self, amplitudes: Tensor, poses: Sequence[Tensor], extras: Extras) -> Tensor:
        # The ridge makes the tangent of a vanished frame look independent, since it collides with nothing.
        gram = self.projection(amplitudes, poses, extras)[0].nan_to_num() + 1e-9 * self.scales.energies.diag()
        lengths = gram.diagonal(0, 1, 2).sqrt()
        least: Tensor = torch.linalg.eigvalsh(gram / lengths[:, None] / lengths[..., None])[:, 0]
        return least < DEPENDENT**2

    def _anchors(self, extras: Extras) -> Row:
        """Return the training states in and next to collisions."""
        if self._found is None:
            rows = self.training[:: math.ceil(len(self.training) / SEARCHED)]
            amplitudes, poses = Chart(self.groups, rows).state()
            near = self._dependent(amplitudes, poses, extras.rows([0] * len(rows)))
            kept = torch.max_pool1d(near[None].float(), 5, 1, 2)[0].nonzero()[:, 0]
            kept = kept[:: max(1, math.ceil(len(kept) / ANCHORS))]
            self._found = amplitudes[kept], [pose[kept] for pose in poses]
        return self._found

    def _aligned(self, anchors: Row, poses: Sequence[Tensor]) -> Row:
        """Return the anchors moved onto each frame in turn. Frames of other groups keep their poses."""
        amplitudes, paths = anchors
        leaders, moved = [k for k, group in enumerate(self.groups) if group.dim], []
        for group, pose, path in zip(self.groups, poses, paths, strict=True):
            options = []
            for k in leaders:
                same = repr(self.groups[k]) == repr(group)
                target = (
                    group.compose(poses[k], group.between(paths[k], path)) if same else pose.expand_as(path)
                )
                options.append(group.step(pose, self._shortest(group, group.between(pose, target))))
            moved.append(torch.cat(options))
        return amplitudes.repeat(len(leaders), 1), moved

    def _shortest(self, group: LieGroup, move: Tensor) -> Tensor:
        """Return the velocity of a move, less any whole laps of a periodic grid."""
        velocity = group.log(move)
        if self.grid is None or not group.dim or (shifts := directions(group, self.grid.ndim)) is None:
            return velocity
        laps = move.new_tensor(
            [self.grid.period(i) if wraps else 0 for i, wraps in enumerate(self.grid.periodic)]
        )
        spare = (velocity.detach() @ shifts.to(move) / laps).nan_to_num(0, 0, 0).round() * laps
        unwrapped: Tensor = velocity - spare @ torch.linalg.pinv(shifts.to(move))
        return unwrapped

    def _refined(self, field: Tensor, start: Row, extras: Extras) -> Row:
        """Fit `field` by Gauss-Newton steps, which at first are held near `start`."""
        chart, ridge = Chart(self.groups, State(*start)), PULL * self.scales.energies
        travelled = torch.zeros_like(ridge)
        for count in range(PULLED_STEPS + FREE_STEPS):
            tangents, miss = (
                self.space.tangents(*chart.state(), extras),
                field - self.space.fields(*chart.state(), extras),
            )
            force = (tangents @ miss[..., None])[..., 0] - ridge * travelled * (count < PULLED_STEPS)
            change = torch.linalg.solve(tangents @ tangents.mT + ridge.diag(), force)
            chart.move(change)
            travelled = travelled + change
        return chart.state()

    @torch.no_grad()
    def _drift(self, amplitudes: Tensor, poses: Sequence[Tensor], extras: Extras) -> Tensor:
        """Return the error that the projected equations commit over the horizon, `(row,)`."""
        gram, vector, total = self.space.products(amplitudes, poses, extras)
        rates = self.scales._replace(damping=max(self.scales.damping, PULL / 4)).solve(
            gram, vector, amplitudes
        )
        left = total + (rates * ((gram @ rates[..., None])[..., 0] - 2 * vector)).sum(1)
        return HORIZON * self.step * left.clamp_min(0).sqrt()

    def revise(self, amplitudes: Tensor, poses: list[Tensor], extras: Extras) -> Row | None:
        """Return a better description of one row's field, or None."""
        if not self._dependent(amplitudes, poses, extras):
            return None
        field, drift = self.space.fields(amplitudes, poses, extras), self._drift(amplitudes, poses, extras)
        if drift <= NEGLIGIBLE * field.norm() or not len((anchors := self._anchors(extras))[0]):
            return None
        sizes, paths = self._aligned(anchors, poses)
        with torch.no_grad():
            many = extras.rows([0] * len(sizes))
            misses = [
                (
                    self.space.fields(sizes[rows], [path[rows] for path in paths], many.rows(rows)) - field
                ).norm(dim=1)
                for rows in chunks(len(sizes), self.space.samples)
            ]
        tried = torch.cat(misses).argsort()[:TRIED]
        few = many.rows(tried.cpu())
        sizes, paths = self._refined(field, (sizes[tried], [path[tried] for path in paths]), few)
        costs = (self.space.fields(sizes, paths, few) - field).norm(dim=1) + self._drift(sizes, paths, few)
        best = int(costs.nan_to_num(math.inf).argmin())
        if not costs[best] < drift:
            return None
        return sizes[best, None], [path[best, None] for path in paths]
