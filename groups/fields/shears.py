"""Affine resampling as a few passes along the axes.

A stencil of `T` taps costs `Tᵈ` operations per point. The same map as a sequence of shears costs `3T` in
2-D and `8T` in 3-D, and the weights are shared by whole lines.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from equirom.groups.fields.kernel import stencil
from equirom.groups.fields.passes import Pass, Shear, Stretch


class Factor(NamedTuple):
    """A matrix that is the identity but for one row, `(element, axis)`: a stretch, or else a shear."""

    axis: int
    row: Tensor
    stretches: bool = False


def orientations(matrix: Tensor) -> Tensor:
    """Return the nearest signed permutations: each new axis's old axis, counted from 1 and signed."""
    axes = torch.arange(matrix.shape[-1], device=matrix.device)
    orders = axes.new_tensor(list(itertools.permutations(range(len(axes)))))
    order = orders[matrix[:, orders, axes].abs().prod(-1).argmax(1)]
    return (order + 1) * matrix.gather(1, order[:, None])[:, 0].sign().long()


def factorise(matrix: Tensor, negligible: float) -> list[Factor]:
    """Return factors whose product is `matrix`, `(element, axis, axis)`, which has a strong diagonal.

    This is a QR decomposition with three shears per Givens rotation. Unlike the shorter sequences, it is
    smooth at the identity. Factors within `negligible` of the identity are left out: none, if it is negative.
    """
    eye, factors = torch.eye(matrix.shape[-1]).to(matrix), list[Factor]()

    def shear(axis: int, slopes: Tensor) -> None:
        if slopes.abs().max() > negligible:
            row = factors.pop().row if factors and factors[-1].axis == axis else eye[axis]
            factors.append(Factor(axis, row + slopes))

    # Going from the last axis to the first starts and ends on lines that are contiguous in memory.
    axes, rows = range(len(eye) - 1, -1, -1), list(matrix.unbind(1))
    for i, j in itertools.combinations(axes, 2):
        pivot, entry = rows[i][:, i, None], rows[j][:, i, None]
        radius = torch.hypot(pivot, entry).copysign(pivot.detach())
        cos, sin = pivot / radius, entry / radius
        rows[i], rows[j] = cos * rows[i] + sin * rows[j], cos * rows[j] - sin * rows[i]
        shear(i, -sin / (1 + cos) * eye[j])
        shear(j, sin * eye[i])
        shear(i, -sin / (1 + cos) * eye[j])
    scales = torch.stack(rows, dim=1).diagonal(dim1=1, dim2=2)
    for axis in range(1, len(eye)):
        shear(axis, rows[axis] / scales * eye[:axis].sum(0))
    scaled = [axis for axis in axes if (scales[:, axis] - 1).abs().max() > negligible]
    factors += [Factor(axis, scales * eye[axis], stretches=True) for axis in scaled]
    # An axis that no factor touches still needs its share of the offset.
    untouched = sorted(set(axes) - {factor.axis for factor in factors})
    return factors + [Factor(axis, eye[axis].expand_as(scales)) for axis in untouched]


def _extents(factors: Sequence[Factor], centre: Tensor, box: Tensor, halo: int, back: bool) -> list[Tensor]:
    """Carry a box through the factors, with the kernel's reach. Return its ends after each, `(2, element)`.

    Going `back` finds what the result depends on, and going forth finds where values are not zero.
    """
    eye = torch.eye(box.shape[1]).to(centre)
    # A zonotope: the first column is its centre, and the others span it.
    body, ends = torch.cat([centre.detach()[..., None], eye * box[:, None]], dim=2), []
    for axis, row, _ in reversed(factors) if back else factors:
        row, reach = row.detach()[:, None], (halo * eye[:, axis, None]).expand(len(body), -1, -1)
        if back:
            line = body[:, axis].clone()
            body[:, axis] = (row @ body)[:, 0]
            body = torch.cat([body, reach], dim=2)
        else:
            body = torch.cat([body, reach], dim=2)
            line = body[:, axis] + (body[:, axis] - (row @ body)[:, 0]) / row[..., axis]
            body[:, axis] = line
        radius = line[:, 1:].abs().sum(1)
        ends.append(torch.stack([line[:, 0] - radius, line[:, 0] + radius]))
    return ends[::-1] if back else ends


def shear_passes(
    matrix: Tensor, offset: Tensor, shape: Sequence[int], taps: int, negligible: float, dtype: torch.dtype
) -> list[Pass]:
    """Return passes that sample fields of this `shape` at `matrix @ index + offset`, with zero outside.

    Each element's field must first be reordered to its `orientations`.
    """
    codes, counts = orientations(matrix.detach()), offset.new_tensor(shape)
    order, signs = codes.abs() - 1, codes.sign()
    factors = factorise(matrix.take_along_dim(order[..., None], 1) * signs[..., None], negligible)
    # Each axis of the work array samples the coordinates `origin + index`.
    origin = -(offset.gather(1, order) * signs + (counts[order] - 1) * (signs < 0))
    old, new = (counts[order] - 1) / 2, (counts.expand_as(origin) - 1) / 2
    held = _extents(factors, origin + old, old, taps // 2, back=False)
    needed = _extents(factors, new, new, taps // 2, back=True)
    origins, lengths = list(origin.unbind(1)), counts[order].T.long().tolist()
    passes: list[Pass] = []
    for k, (axis, row, stretches) in enumerate(factors):
        if any(later.axis == axis for later in factors[k + 1 :]):
            first = torch.maximum(held[k][0], needed[k][0]).floor()
            after = (torch.minimum(held[k][1], needed[k][1]).ceil() - first + 1).clamp_min(1).long().tolist()
        else:
            first, after = torch.zeros_like(origins[axis]), [shape[axis]] * len(origin)
        if stretches:
            positions = row[:, axis, None] * torch.arange(shape[axis]).to(row) - origins[axis][:, None]
            passes.append(Stretch(axis, _matrix(positions, max(lengths[axis]), taps, dtype), lengths[axis]))
        else:
            positions = (first - origins[axis])[:, None]
            for other in (other for other in range(len(shape)) if other != axis):
                # Lines share their weights along an axis that their shift does not depend on.
                count = max(lengths[other]) if negligible < 0 or row[:, other].any() else 1
                shifts = row[:, other, None] * (origins[other][:, None] + torch.arange(count).to(row))
                positions = positions[..., None] + shifts.view(len(row), *[1] * (positions.ndim - 1), count)
            start, weights = stencil(positions, taps)
            passes.append(Shear(axis, start, weights.to(dtype), lengths[axis], after))
        origins[axis], lengths[axis] = first, after
    return passes


def _matrix(positions: Tensor, count: int, taps: int, dtype: torch.dtype) -> Tensor:
    """Return the matrices that interpolate `count` samples at `(element, point)`."""
    start, weights = stencil(positions, taps)
    index = start[..., None] + torch.arange(taps, device=start.device)
    weights = (weights * ((index >= 0) & (index < count))).to(dtype)
    return weights.new_zeros(*positions.shape, count).scatter_add_(2, index.clamp(0, count - 1), weights)
