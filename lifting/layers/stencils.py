"""Kernels on the grid: a steerable basis on a ball of taps, and its copy under each element.

A copy moves each tap `y` to `h y` and spreads it over the grid by Lagrange's weights. That keeps the kernel's
moments, so smooth inputs see the same kernel in every plane, and it is exact when `h` maps the grid to itself.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from equirom.lifting.layers.base import Tables
from equirom.lifting.layers.fibre import SAME, Fibre
from equirom.lifting.options import as_whole

MAX_SIZE = {1: 63, 2: 31, 3: 11}  # By the number of axes.
MAX_ENTRIES = 1 << 27  # Of all planes' stencils together.
NODES = 6  # Lagrange's polynomials of higher degree swing too much at the ends of a stencil.


def as_size(value: Any, name: str, dim: int) -> int:
    """Return `value` as an odd number of taps."""
    if (size := as_whole(value, name, 1, MAX_SIZE[dim])) % 2 == 0:
        raise ValueError(f"{name} must be odd, so that the kernel has a centre, got {size}; use {size + 1}")
    return size


def lattice(low: int, high: int, dim: int) -> Tensor:
    """Return all points `(count, dim)` whose coordinates are whole numbers from `low` to `high`."""
    return torch.cartesian_prod(*[torch.arange(low, high + 1)] * dim).reshape(-1, dim)


def ball(size: int, dim: int) -> Tensor:
    """Return the taps `(T, d)` within a ball of diameter `size`, from the centre outward."""
    points = lattice(-(size // 2), size // 2, dim)
    squares, order = points.square().sum(1).sort(stable=True)
    return points[order[4 * squares < size**2]].double()


def steerable_basis(size: int, degree: int, dim: int) -> Tensor:
    """Return the polynomials up to `degree` times a Gaussian, orthonormal on `ball(size, dim)`, `(basis, T)`.

    Rotations and reflections map their span to itself.
    """
    # The last Hermite function starts to decay just inside the ball.
    points = ball(size, dim) * math.sqrt(2 * degree + 2) / (size / 2)
    powers = lattice(0, degree, dim)
    totals, order = powers.sum(1).sort(stable=True)
    hermite = torch.special.hermite_polynomial_h(points[:, None], powers[order[totals <= degree]].double())
    q, r = torch.linalg.qr(hermite.prod(-1) * (-points.square().sum(1, keepdim=True) / 2).exp())
    basis: Tensor = (q * r.diagonal().sign()).T
    return basis


def lagrange(positions: Tensor, count: int) -> Tensor:
    """Return the weights `(..., count)` that interpolate at `positions` from the nodes `0, ..., count - 1`."""
    nodes = torch.arange(count, device=positions.device)
    gaps = nodes[:, None] - nodes
    factors = torch.where(gaps == 0, 1, (positions[..., None, None] - nodes) / gaps.where(gaps != 0, 1))
    weights = factors[..., 0]
    for node in range(1, count):
        weights = weights * factors[..., node]
    return weights


def cubic(positions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first of four nodes, `(...)`, and their weights `(..., 4)`, for reading at `positions`."""
    first = positions.detach().floor() - 1
    return first.long(), lagrange(positions - first, 4)


def outer(weights: list[Tensor]) -> Tensor:
    """Return the product `(..., n_0 n_1 ⋯)` of one set of weights `(..., n_a)` for each axis."""
    product = weights[0]
    for factor in weights[1:]:
        product = (product[..., None] * factor[..., None, :]).flatten(-2)
    return product


def _spread(positions: Tensor, radius: int) -> Tensor:
    """Return the weights `(..., 2 radius + 1)` on the nodes from `-radius` to `radius`."""
    size = 2 * radius + 1
    count = min(size, NODES)
    first = ((positions + radius).floor() - (count - 1) // 2).clamp(0, size - count)
    nodes = first.long()[..., None] + torch.arange(count)
    weights = lagrange(positions + radius - first, count)
    return weights.new_zeros(*positions.shape, size).scatter(-1, nodes, weights)


class Band(Tables):
    """The `planes` whose `stencils`, `(plane, basis, *size)`, have one size, with nodes `step` apart."""

    def __init__(self, planes: Tensor, stencils: Tensor, step: int) -> None:
        super().__init__(planes=planes, stencils=stencils)
        self.step = step


class Stencils(torch.nn.Module):
    """The copies of kernels `(basis, T)` on `ball(size, d)`, one for each plane.

    A plane that stretches space gets a wider stencil, and one that magnifies it gets nodes further apart.
    `margin` adds nodes all round, for kernels that are not small at the rim.
    """

    def __init__(self, fibre: Fibre, kernels: Tensor, size: int, margin: int = 0) -> None:
        super().__init__()
        steps = (torch.linalg.svdvals(fibre.matrices)[:, -1] + SAME).floor().clamp(min=1)
        moved = ball(size, fibre.dim) @ fibre.matrices.mT / steps[:, None, None]
        radii = (moved.abs().amax(1) - 0.5 - SAME).ceil().clamp(min=size // 2) + margin
        if (entries := (len(kernels) + moved.shape[1]) * (2 * radii + 1).prod(1).sum()) > MAX_ENTRIES:
            raise ValueError(
                f"kernel_size={size} needs stencils of {entries:.1e} numbers on {fibre.subgroup}, and the limit "
                f"is {MAX_ENTRIES:.1e}; use a smaller kernel or a narrower window"
            )
        kinds, kind = torch.cat([steps[:, None], radii], 1).long().unique(dim=0, return_inverse=True)
        bands = []
        for index, (step, *radius) in enumerate(kinds.tolist()):
            planes = (kind == index).nonzero()[:, 0]
            stencils = kernels @ outer([_spread(moved[planes, :, a], r) for a, r in enumerate(radius)])
            bands.append(Band(planes, stencils.unflatten(-1, [2 * r + 1 for r in radius]), step))
        self.bands = torch.nn.ModuleList(bands)
        self.tables = Tables(order=kind.argsort(stable=True).argsort())

    def forward(self, respond: Callable[[Any], Tensor]) -> Tensor:
        """Join the scores that `respond` gives for each band."""
        parts = [respond(band) for band in self.bands]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2).index_select(2, self.tables["order"])

    def select(self, score: Tensor, band: Band) -> Tensor:
        """Return the planes of `score` that belong to `band`."""
        return score if len(self.bands) == 1 else score.index_select(2, band["planes"])

    def __repr__(self) -> str:
        return f"Stencils({len(self.bands)} sizes)"
