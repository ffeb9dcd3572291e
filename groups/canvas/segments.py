"""Cutting a snapshot into structures by where its energy lies. Positions are in cells of an even grid."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from equirom.groups.grid import Grid
from equirom.groups.tensors import energy

FAINT = 0.02  # A structure ends where its smoothed energy falls to this share of its peak,
CORE = 0.4  # and its core at this share.
SPREAD = 1.5  # The radius of the surroundings of a peak, in diameters of its core.
SWEEPS = 12


def _cells(grid: Grid, like: Tensor) -> Tensor:
    """Return the indices `(point, axis)` of all points."""
    return torch.cartesian_prod(*map(torch.arange, grid.shape)).view(-1, grid.ndim).to(like)


def _gaps(grid: Grid, centres: Tensor) -> Tensor:
    """Return the shortest way `(..., point, axis)` from centres `(..., axis)` to every point."""
    gaps, counts = _cells(grid, centres) - centres[..., None, :], centres.new_tensor(grid.shape)
    return gaps - (gaps / counts).round() * counts * centres.new_tensor(grid.periodic)


def centre_of(mass: Tensor, grid: Grid) -> Tensor:
    """Return the centre `(..., axis)` of masses `(..., *space)`."""
    flat = mass.flatten(-grid.ndim) + 1e-300
    peak = _cells(grid, mass)[flat.argmax(-1)]
    return peak + (flat[..., None] * _gaps(grid, peak)).sum(-2) / flat.sum(-1, keepdim=True)


def clarity(fields: Tensor, grid: Grid) -> Tensor:
    """Return how far apart the structures of `(time, channel, *space)` lie, in their own size."""
    mass = energy(fields, 1)
    totals = mass.flatten(1).sum(1) + 1e-300
    spread = (mass.flatten(1) * energy(_gaps(grid, centre_of(mass, grid)), -1)).sum(1) / totals
    slopes = sum(energy(fields.diff(dim=axis).flatten(1), 1) for axis in range(2, fields.ndim))
    # A snapshot that shows little of them is not clear, wherever they are.
    return (spread * slopes / totals).sqrt() * (totals / totals.quantile(0.3)).clamp_max(1)


def clusters(field: Tensor, grid: Grid, count: int) -> list[Tensor]:
    """Return `count` soft masks that sum to 1 and share out a field `(channel, *space)`, by k-means."""
    mass = energy(field, 0).sqrt()
    mass = (mass - 0.1 * mass.max()).clamp_min(0)
    if not mass.any():
        return []
    cells, centres = _cells(grid, mass), centre_of(mass, grid)[None]
    for _ in range(count):  # Each start lies as far as it can from the middle, and then from the others.
        distances = energy(_gaps(grid, centres[len(centres) > 1 :]), -1).amin(0)
        centres = torch.cat([centres, cells[(mass.flatten() * distances).argmax()][None]])
    centres = centres[1:]
    for _ in range(SWEEPS):
        distances = _gaps(grid, centres).norm(dim=-1)
        masks = (-2 * distances).softmax(0).unflatten(1, grid.shape)
        centres = centre_of(masks * mass, grid)
    return list(masks)


def outlines(field: Tensor, grid: Grid) -> list[Tensor]:
    """Return soft masks of the strongest connected structure of `(channel, *space)`, and of its peak's surroundings."""
    modes = ["wrap" if wraps else "reflect" for wraps in grid.periodic]
    power = ndimage.gaussian_filter(energy(field, 0).cpu().numpy(), 1.0, mode=modes)  # type: ignore[arg-type]
    # With the peak in the middle of each periodic axis, its structure is in one piece.
    peak, axes = np.unravel_index(power.argmax(), grid.shape), range(grid.ndim)
    laps = np.array(
        [(n // 2 - i) * wraps for n, i, wraps in zip(grid.shape, peak, grid.periodic, strict=True)]
    )
    body, core = (_region(np.roll(power, laps, axes), share) for share in (FAINT, CORE))
    body = ndimage.gaussian_filter(ndimage.maximum_filter(body, 3), 1.0)
    whole, top = (torch.from_numpy(np.roll(mask, -laps, axes)).to(field.real) for mask in (body, core))
    distances = _gaps(grid, centre_of(top, grid)).norm(dim=-1).view(grid.shape)
    return [whole, (-((distances / (SPREAD * math.pow(top.sum(), 1 / grid.ndim))) ** 4)).exp()]


def _region(power: NDArray[np.float64], share: float) -> NDArray[np.float64]:
    """Return 1 on the connected region about the peak in which `power` is at least this share of it."""
    labels = ndimage.label(power >= share * power.max())[0]
    return np.asarray(labels == labels.flat[power.argmax()], dtype=np.float64)
