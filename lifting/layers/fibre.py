"""What layers need to know about a subgroup, as plain tables in float64."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from equirom.groups import DiscreteSubgroup
from equirom.groups.discrete.turns import dropping_turns, trial_points
from equirom.groups.lie.calculus import mean_along
from equirom.lifting.kernel import linear_parts

MAX_DIM = 3
MAX_PLANES = 512
MAX_STRETCH = 256  # Beyond this a kernel's taps lie further apart than most images are wide.
SAME = 1e-5  # Coordinates nearer than this are equal. A plugin may write its elements in single precision.
SLOPE_STEP = 1e-3


class Fibre:
    """The planes of a score, and how each sees the others.

    Attributes
    ----------
    planes, dim
        The length `N` of the fibre axis, and the number `d` of space axes.
    table, matrices
        The element `h_i` of each plane, `(N, p)`, and its matrix, `(N, d, d)`.
    relatives
        The distinct elements `h_i⁻¹ h_j`, `(R, p)`. Of a finite group these are the table, in its order.
    between
        The row of `relatives` that equals `h_i⁻¹ h_j`, `(N, N)`.
    """

    def __init__(self, subgroup: Any) -> None:
        if not isinstance(subgroup, DiscreteSubgroup):
            raise TypeError(
                f"subgroup must be a DiscreteSubgroup, got {subgroup!r}; give kernel.subgroup, or one such as "
                "equirom.group('cyclic', order=8)"
            )
        self.subgroup, self.table = subgroup, subgroup.table
        points = trial_points(subgroup)
        self.planes, self.dim = len(self.table), points.shape[-1]
        if self.dim > MAX_DIM or self.planes > MAX_PLANES:
            raise ValueError(
                f"subgroup has {self.planes} elements and acts on {self.dim} axes, but layers serve up to "
                f"{MAX_PLANES} elements and {MAX_DIM} axes; use a smaller one"
            )
        self.matrices = self.linear(self.table)
        moved = subgroup.act(
            self.table[:, None].expand(-1, len(points), -1), points.repeat(self.planes, 1, 1)
        )
        if not moved.allclose(points @ self.matrices.mT, atol=SAME):
            raise ValueError(
                f"subgroup must act linearly about the origin, but {subgroup} shifts or bends space; layers "
                "supply the shifts themselves, so give a point group such as equirom.group('cyclic', order=8)"
            )
        if (stretch := float(torch.linalg.matrix_norm(self.matrices, 2).max())) > MAX_STRETCH + SAME:
            raise ValueError(
                f"subgroup stretches space {stretch:.0f} times, but layers serve up to {MAX_STRETCH}; "
                "narrow its window"
            )
        pairs = subgroup.between(
            self.table.repeat_interleave(self.planes, 0), self.table.repeat(self.planes, 1)
        )
        candidates = torch.cat([self.table, pairs])
        first = _first_equal(self.linear(candidates))
        if not first[: self.planes].equal(torch.arange(self.planes)):
            raise ValueError(
                f"subgroup must move points differently with each element, but {subgroup} does not"
            )
        rows, between = first[self.planes :].unique(return_inverse=True)
        self.relatives, self.between = candidates[rows], between.reshape(self.planes, self.planes)

    def linear(self, elements: Tensor) -> Tensor:
        """Return the matrices `(..., d, d)` of elements `(..., p)` of the parent."""
        return linear_parts(self.subgroup, elements, self.dim)

    @cached_property
    def products(self) -> Tensor:
        """The plane of `h_i r` for each relative `r`, `(N, R)`, or -1 where that lies beyond the window."""
        planes = torch.arange(self.planes).expand(self.planes, -1)
        return torch.full((self.planes, len(self.relatives)), -1).scatter(1, self.between, planes)


class Chart:
    """Logarithmic coordinates on the relatives that a path joins to the identity, nearest first.

    Attributes
    ----------
    axes
        The `m` velocity axes of the parent along which the subgroup has elements.
    rows, velocities
        The rows of `fibre.relatives`, `(K,)`, and their logarithms, `(K, m)`. The identity comes first.
    spacing
        The distance between planes along each axis, `(m,)`.
    """

    def __init__(self, fibre: Fibre) -> None:
        self.fibre, self.parent = fibre, dropping_turns(fibre.subgroup.continuous)
        rows = (self.parent.component(fibre.relatives) == 0).nonzero()[:, 0]
        logs = self.parent.log(fibre.relatives[rows])
        self.axes = (logs.abs().amax(0) > SAME).nonzero()[:, 0]
        velocities = logs[:, self.axes]
        self.spacing = (velocities.square().sum(1, keepdim=True).clamp(min=SAME) / velocities.abs()).amin(0)
        # Rounding keeps the order of equally distant relatives the same on every machine.
        order = (velocities / self.spacing).norm(dim=1).round(decimals=6).argsort(stable=True)
        self.rows, self.velocities = rows[order], velocities[order]

    def matrices(self, velocities: Tensor) -> Tensor:
        """Return the matrices `(..., d, d)` of `exp(ξ)`, for velocities `(..., m)`."""
        whole = velocities @ torch.eye(self.parent.dim, dtype=torch.float64)[self.axes]
        return self.fibre.linear(self.parent.exp(whole))

    def generators(self) -> Tensor:
        """Return the slope of `matrices` at zero along each axis, `(m, d, d)`."""
        steps = SLOPE_STEP * torch.eye(len(self.axes), dtype=torch.float64)
        near, far = (self.matrices(k * steps) - self.matrices(-k * steps) for k in (1, 2))
        return (8 * near - far) / (12 * SLOPE_STEP)

    def logarithms(self, count: int, taps: Tensor) -> Tensor:
        """Return `log (r y, r)` in `Rᵈ ⋊ parent`, `(count, T, d + m)`, for the nearest `r` and taps `(T, d)`."""
        velocities = self.velocities[:count]
        shifts = torch.linalg.solve(mean_along(self.matrices, velocities), self.matrices(velocities) @ taps.T)
        return torch.cat([shifts.mT, velocities[:, None].expand(-1, len(taps), -1)], -1)

    def cardinals(self, width: float) -> tuple[Tensor, Tensor, Tensor]:
        """Return the arguments of `interpolation` for Gaussians that are `width` planes wide."""
        widths = width * self.spacing
        return self.velocities, widths, torch.linalg.inv(_bumps(self.velocities, self.velocities, widths))


def interpolation(velocities: Tensor, nodes: Tensor, widths: Tensor, inverse: Tensor) -> Tensor:
    """Return the weights `(..., K)` that give a function at `exp(ξ)` from its values at a chart's relatives."""
    return _bumps(velocities, nodes, widths) @ inverse


def plane_weights(weights: Tensor, products: Tensor) -> Tensor:
    """Turn weights `(..., 1 or N, K)` on relatives into a matrix `(..., N, N)` on planes, whose rows sum to 1.

    `products`, `(N, K)`, starts with the identity, which takes the share of the planes beyond the window.
    """
    present = weights * (products >= 0)
    present = torch.cat([1 - present[..., 1:].sum(-1, keepdim=True), present[..., 1:]], -1)
    matrix = present.new_zeros(*present.shape[:-1], len(products))
    return matrix.scatter_add(-1, products.clamp(min=0).expand_as(present), present)


def _bumps(velocities: Tensor, nodes: Tensor, widths: Tensor) -> Tensor:
    return (-0.5 * ((velocities[..., None, :] - nodes) / widths).square().sum(-1)).exp()


def _first_equal(matrices: Tensor) -> Tensor:
    """Return the index of the first of `matrices` that equals each, by sorting rather than by all pairs."""
    entries = matrices.flatten(1)
    sizes = entries.norm(dim=1, keepdim=True)
    labels = torch.zeros(len(entries), dtype=torch.long)
    for column in torch.cat([entries / sizes, sizes.log()], 1).T:
        values, order = column.sort()
        ranks = torch.empty_like(order).scatter(0, order, (values.diff(prepend=values[:1]) > SAME).cumsum(0))
        labels = (labels * len(entries) + ranks).unique(return_inverse=True)[1]
    rows = torch.arange(len(entries))
    return rows.scatter_reduce(0, labels, rows, "amin", include_self=False)[labels]
