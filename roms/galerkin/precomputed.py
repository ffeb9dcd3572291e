"""Choosing a projection whose cost ignores the grid, and checking it against the one on the grid."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.translation import Trivial
from equirom.roms.charts import Chart
from equirom.roms.galerkin.atoms import ShiftedFrames, directions, single_frame
from equirom.roms.galerkin.projection import GridProjection, Projection, Scales
from equirom.roms.galerkin.rhs import Extras
from equirom.roms.galerkin.tables import Motion, TabulatedProjection, TooLargeError
from equirom.roms.solvers.equation import SpectralOperator

TAILS = (
    1e-3,
    1e-4,
    1e-5,
    1e-7,
    0.0,
)  # Shares of a mode that a band may leave out. The error is about their square.
WANTED, ACCEPTED = 1e-6, 1e-4  # Relative differences from the projection on the grid.
NUDGE = 0.2  # In widths and in amplitudes. The check must hold off the training path too.
MISMATCH = "the basis is not affine in its amplitudes, or its group changes the equation or the inner product"


def precompute(
    operator: SpectralOperator,
    direct: GridProjection,
    groups: Sequence[LieGroup],
    training: State,
    extras: Extras,
    scales: Scales,
) -> tuple[Projection, GridProjection] | str:
    """Return a fast projection and the coarsest grid that serves, or else the reason why there is none."""
    grid, reference, weights = operator.grid, direct.like[0], direct.weights
    ranks = (
        list(getattr(direct.basis, "ranks", None) or [])
        if len(groups) > 1
        else [reference.amplitudes.shape[1]]
    )
    shifting = all(directions(group, grid.ndim) is not None for group in groups)
    even = weights is None or all(n == 1 for n in weights.shape[-grid.ndim :])
    flat = all(isinstance(f.source, int) for _, term in operator.equation.terms for f in term.parts[1])
    if len(groups) > 1 and not (shifting and even and len(ranks) == len(groups)):
        return "several frames need groups of shifts, weights that are even in space, and a basis with ranks"
    check = Check(direct, groups, extras, scales)
    if not (shifting and even):
        if not flat:
            return "the equation filters a product within a product"
        try:
            frame = single_frame(direct.basis, reference, grid, scales.amplitude)
            tables = TabulatedProjection(direct, operator, [frame], None)
        except TooLargeError:
            return "the basis has too many modes for the equation's degree"
        # A periodic box is never quite invariant under rotations. That is harmless well below what the basis misses.
        return (tables, direct) if check(tables) < max(ACCEPTED, scales.damping**0.5 / 4) else MISMATCH

    fine = ShiftedFrames.of(direct.basis, operator, groups or [Trivial()], ranks, reference)
    for band in dict.fromkeys(tuple(fine.band(tail)) for tail in TAILS):
        coarse = _projection(frames := fine.coarsened(band), direct)
        if (error := check(coarse)) < WANTED:
            break
    if not error < ACCEPTED:
        return f"the grid does not resolve the products of the modes, or {MISMATCH}"
    motion = None
    if len(groups) > 1:
        moved = torch.cat([torch.as_tensor(own) for own in frames.directions]).any(0).nonzero()[:, 0].tolist()
        motion = Motion(frames.shifts, frames.shifts(training.frame_poses), moved, list(band))
    with suppress(TooLargeError):
        if (
            flat
            and check(tables := TabulatedProjection(coarse, frames.operator, frames.frames(), motion))
            < ACCEPTED
        ):
            return tables, coarse
    if coarse.samples < direct.samples:
        return coarse, coarse
    return "the equation has no tables of a practical size, and the modes need the whole grid"


def _projection(frames: ShiftedFrames, direct: GridProjection) -> GridProjection:
    """Return the projection on the grid of `frames`, with the inner product of `direct`."""

    def rhs(fields: Tensor, extras: Extras) -> Tensor:
        rates: Tensor = frames.operator(fields, extras.parameters, extras.inputs)
        return rates

    coarse = replace(direct, basis=frames, rhs=rhs)
    weights = torch.ones((), dtype=torch.float64) if direct.weights is None else direct.weights
    return replace(coarse, weights=weights * direct.samples / coarse.samples)


class Check:
    """Measures how far a projection is from the one on the grid, near some training states."""

    def __init__(
        self, direct: GridProjection, groups: Sequence[LieGroup], extras: Extras, scales: Scales
    ) -> None:
        chart = Chart(groups, direct.like)
        sizes = torch.cat([chart.amplitudes.abs().amax(0), scales.widths])
        wobble = torch.arange(len(direct.like) * len(sizes)).to(sizes).square().sin().view(-1, len(sizes))
        self.arguments = (*chart.at(NUDGE * sizes * wobble), extras)
        self.matrix, self.vector, total = direct.products(*self.arguments, direct.template)
        self.lengths, self.rate = scales.energies.sqrt(), total.max().sqrt().clamp_min(1e-300)

    def __call__(self, projection: Projection) -> float:
        matrix, vector = projection(*self.arguments)
        matrix = (matrix - self.matrix) / self.lengths / self.lengths[:, None]
        return float(
            matrix.abs().max().maximum(((vector - self.vector) / self.lengths).abs().max() / self.rate)
        )
