"""What is decided about snapshots before any frame is looked for: components, outliers and units."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.data.outliers import are_structure, has_spikes, strays
from equirom.bases.fitting.data.record import ROUGH, Record
from equirom.groups.base import Group
from equirom.groups.fields.cells import Cells
from equirom.groups.fields.components import SCALARS, Components, Stacked, Tensors

LEAST_SAMPLES = 1000
UNLIKE = 100.0  # Channels whose spreads differ this many times are no vector's components.


def suspects(record: Record, wanted: bool | None) -> tuple[Tensor | None, bool | None]:
    """Return a first guess at the outliers, if any, and whether spikes are outliers, if the record shows that.

    Unless `wanted` says so, they must be evident.
    """
    if wanted is False or not (wanted or has_spikes(record)):
        return None, wanted
    found = strays(record.values(), record.known())
    if wanted or not found.any():
        return found if found.any() else None, wanted
    # Samples can only be called wrong against a field that makes sense without them.
    rest = record.hiding(found)
    coherent = found.numel() >= LEAST_SAMPLES and rest.spreads(rest.backgrounds)[1].min() < ROUGH
    return (found, True) if coherent and not are_structure(record, found) else (None, False)


def possible_components(
    record: Record, groups: Sequence[Group], stated: Components | None
) -> list[Components]:
    """Return the ways in which the channels might mix under these groups, likeliest first.

    Unless it is stated, one channel per axis might be a vector. Where nothing turns, all are scalars.
    """
    dim, channels = record.grid.ndim, record.fields.shape[1]
    if stated not in (None, SCALARS) and (needed := math.prod(stated.shape(dim))) != channels:
        raise ValueError(
            f"components={stated} need {needed} channels on a grid of {dim} axes, but the snapshots have "
            f"{channels}; list what each block of channels is, as in ['vector', 'scalar']"
        )
    if stated == SCALARS or (stated is None and not 1 < dim == channels):
        return [SCALARS]
    likeliest = stated or Tensors(1)
    if not any(_mixes(group, record, likeliest) for group in groups):
        return [SCALARS]
    if stated is not None:
        return [stated]
    spreads = record.spreads(record.backgrounds)[0]
    return [SCALARS] if spreads.max() > UNLIKE * spreads.min() else [likeliest, SCALARS]


def _mixes(group: Group, record: Record, components: Components) -> bool:
    lie = group.continuous
    cells = Cells(lie, record.grid, record.fields.device)
    samples = torch.cat([lie.exp(0.1 * torch.eye(lie.dim).to(cells.steps)), lie.components.to(cells.steps)])
    matrices = components.matrices(cells.affine(samples)[0] * cells.steps[:, None] / cells.steps)
    return not torch.allclose(matrices, torch.eye(matrices.shape[-1]).to(matrices), atol=1e-6)


def in_units(
    record: Record, outliers: Tensor | None, components: Components, balance: bool, least_level: float
) -> Record:
    """Return the record in units that its outliers have no say in. The components of one quantity share theirs."""
    channels = record.fields.shape[1]
    if balance and isinstance(components, Stacked):
        blocks = [math.prod(part.shape(record.grid.ndim)) for part in components.parts]
    else:
        blocks = [1] * channels if balance and components == SCALARS else [channels]
    clean = record.hiding(outliers).in_units(blocks, least_level)
    return replace(record, level=clean.level, scales=clean.scales)
