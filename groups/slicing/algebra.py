"""What the construction of a cell needs to know about a Lie algebra, measured from `exp` and `log`."""

import torch
from torch import Tensor

from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.calculus import join

NEGLIGIBLE = 1e-6  # Of a bracket or a gap that should vanish. A plugin may work in single precision.
SHORT_STEP = 1 / 64  # Keeps Ad so near to 1 that LOG_TERMS terms give its logarithm to rounding.
LOG_TERMS = 24
TRIAL_LENGTHS = [2.0**k for k in range(-4, 10)]  # A turn may be counted in turns, radians or degrees.


def brackets(group: LieGroup) -> Tensor:
    """Return the structure constants `(dim, dim, dim)`: `[e_i, e_j] = Σ_k brackets[i, k, j] e_k`."""
    eye = torch.eye(group.dim, dtype=torch.float64)
    excess = group.adjoint(group.exp(SHORT_STEP * eye)) - eye
    logarithm = torch.zeros_like(excess)
    for n in range(LOG_TERMS, 0, -1):
        logarithm = excess @ (eye / n - logarithm)
    return logarithm / SHORT_STEP


def commute(group: LieGroup, velocities: Tensor) -> bool:
    """Tell whether the flows of velocities `(k, dim)` commute with each other."""
    units = torch.nn.functional.normalize(velocities, dim=-1)
    return bool((torch.einsum("ai,ikj,bj->abk", units, brackets(group), units).abs() < NEGLIGIBLE).all())


def form_a_subgroup(group: LieGroup, axes: list[int]) -> bool:
    """Tell whether the brackets of some velocity axes stay among those axes."""
    return bool((brackets(group)[axes][..., axes][:, other_axes(group, axes)].abs() < NEGLIGIBLE).all())


def other_axes(group: LieGroup, axes: list[int] | tuple[int, ...]) -> list[int]:
    """Return the velocity axes that are not among `axes`."""
    return [axis for axis in range(group.dim) if axis not in axes]


def turns(group: LieGroup, axes: list[int]) -> dict[int, float]:
    """Return the length of a whole turn, for each of `axes` whose flow comes back to the identity."""
    lengths = torch.tensor(TRIAL_LENGTHS, dtype=torch.float64)
    eye, found = torch.eye(group.dim).to(lengths), {}
    for axis in axes:
        # Past half a turn, log falls short of the length travelled by exactly one turn.
        dropped = lengths - group.log(group.exp(lengths[:, None] * eye[axis]))[:, axis]
        for turn in dropped[dropped > lengths / 2][:1]:
            if group.distance(group.identity().to(turn), group.exp(turn * eye[axis])) < NEGLIGIBLE * turn:
                found[axis] = float(turn)
    return found


def chart(group: LieGroup, edges: Tensor, coordinates: Tensor) -> Tensor:
    """Return `exp(x₁ E₁) ⋯ exp(x_k E_k)` for velocities `(k, dim)` and coordinates `(..., k)`."""
    product = group.identity().to(coordinates).expand(*coordinates.shape[:-1], -1)
    for x, edge in zip(coordinates.unbind(-1), edges, strict=True):
        product = group.step(product, x[..., None] * edge)
    return product


def chart_density(group: LieGroup, edges: Tensor, coordinates: Tensor, axes: list[int]) -> Tensor:
    """Return the right-invariant volume along `k` velocity axes, per unit volume of `chart`'s coordinates."""
    # Each edge is carried by Ad of the factors to its left, and Ad exp(x E) = exp(x ad E).
    generators = torch.einsum("ai,ikj->akj", edges, brackets(group).to(edges))
    columns = edges[-1, :, None].expand(*coordinates.shape[:-1], -1, 1)
    for i in reversed(range(len(edges) - 1)):
        carry = torch.matrix_exp((coordinates[..., i, None, None] * generators[i]).contiguous())
        columns = join(edges[i, :, None], carry @ columns)
    volume: Tensor = torch.linalg.det(columns[..., axes, :])
    return volume.abs()
