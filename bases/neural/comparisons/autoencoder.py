"""Autoencoders of snapshots on a grid."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.modal import TOLERANCE, as_flag, magnitude, relative_error
from equirom.bases.neural.base import as_seed, as_tolerance, interruptible, latent_size, require_latents
from equirom.bases.neural.comparisons.coders import Coder, Convolutional, Linear
from equirom.bases.neural.layout import Layout
from equirom.bases.neural.samples import Chance
from equirom.bases.progress import Progress
from equirom.bases.snapshots import Snapshots, trajectories
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.lie.translation import Trivial
from equirom.groups.tensors import as_count, chunks

WIDTH, STEPS = 8, 1500


class Autoencoder(SteerableBasis):
    """An encoder and a decoder that are trained to give the snapshots back. These must be complete, on a grid.

    Parameters
    ----------
    group
        Has no effect. It lets this basis stand in for a steerable one.
    ranks
        The latent size, or a list to add up.
    linear
        Whether each is one matrix, which finds POD's subspace. Otherwise they are convolutional.
    width
        The number of channels in the convolutions.
    steps
        The most steps of training: alternating least squares if `linear`, and otherwise L-BFGS.
    tolerance, seed, progress
        As for `NeuralField`.

    Attributes
    ----------
    error
        The relative error on the training data.
    """

    def __init__(
        self,
        group: Group | None = None,
        ranks: int | Sequence[int] | None = None,
        *,
        linear: bool = False,
        width: int = WIDTH,
        steps: int = STEPS,
        tolerance: float = TOLERANCE,
        seed: int = 0,
        progress: bool | None = None,
    ) -> None:
        self.group, self.size, self.linear = Trivial(), latent_size(group, ranks), as_flag(linear, "linear")
        self.width, self.steps = as_count(width, "width"), as_count(steps, "steps")
        self.tolerance, self.seed, self._progress = as_tolerance(tolerance), as_seed(seed), progress
        self.weights: list[Tensor] = []
        self.error, self._scale = 0.0, 1.0
        self._layout: Layout | None = None

    @property
    def layout(self) -> Layout:
        """The grid and the kind of the training data."""
        if self._layout is None:
            raise ValueError("the basis is not fitted; call fit(data) first")
        return self._layout

    def _coder(self, layout: Layout) -> Coder:
        channels = layout.channels * (1 + layout.like.is_complex())
        return (Linear if self.linear else Convolutional)(layout.window, channels, self.size, self.width)

    def _augmented(self, fields: Tensor, layout: Layout, chance: Chance) -> Tensor:
        """Return the fields to train on, from those of the snapshots."""
        return fields

    def _analyse(self, fields: Tensor) -> None:
        """Study the trained network, given the fields that it was trained on."""

    @torch.no_grad()
    def fit(self, data: Snapshots | Sequence[Snapshots]) -> Self:
        runs = trajectories(data)
        grid, scale = runs[0].grid, magnitude(runs)
        layout = Layout.of(runs, grid)
        chance, coder = Chance(self.seed, layout.cell.device), self._coder(layout)
        fields = self._augmented(
            torch.cat([_real_fields(run, layout) for run in runs]) / scale, layout, chance
        )
        if self.size > (most := min(len(fields), fields[0].numel())):
            raise ValueError(
                f"ranks ask for {self.size} latents, but the snapshots carry at most {most}; lower them"
            )
        best, least = list[Tensor](), math.inf

        def keep(weights: list[Tensor], error: float) -> bool:
            nonlocal best, least
            if error < least:
                best, least = weights, error
            progress.report(least)
            return least <= self.tolerance and not self.linear

        with Progress(1, self._progress) as progress, interruptible(lambda: bool(best)):
            progress.stage("training the autoencoder")
            coder.train(fields, self.steps, chance, keep)
        self.weights, self._scale, self._layout = [part.clone() for part in best], scale, layout
        self._analyse(fields)
        self.error = relative_error(self.decode, [self.encode(run) for run in runs], runs)
        return self

    def _embedded(self, fields: Tensor) -> Tensor:
        """Return the encoder's output for real, scaled fields."""
        coder, weights = self._coder(self.layout), [part.to(fields) for part in self.weights]
        return torch.cat(
            [coder.encode(weights, fields[rows]) for rows in chunks(len(fields), fields[0].numel())]
        )

    def encode(self, data: Snapshots) -> State:
        layout = self.layout
        layout.check(data)
        if not data.grid.matches(layout.window):
            raise ValueError(
                f"the snapshots lie on {data.grid}, but the basis on {layout.window}; resample them"
            )
        dtype = torch.promote_types(layout.like.dtype, data.fields.dtype).to_real()
        return State(self._embedded(_real_fields(data, layout) / self._scale).to(dtype), (), data.times)

    def decode(self, state: State) -> Tensor:
        layout = self.layout
        require_latents(state, self.size)
        coder, latents = self._coder(layout), state.amplitudes.double()
        weights, pieces = (
            [part.to(latents) for part in self.weights],
            chunks(len(state), math.prod(layout.window.shape)),
        )
        fields = torch.cat([coder.decode(weights, latents[rows]) for rows in pieces]) * self._scale
        fields = torch.complex(*fields.chunk(2, 1)) if layout.like.is_complex() else fields
        dtype = torch.promote_types(layout.like.dtype, state.amplitudes.dtype)
        return fields.to(dtype).reshape(len(state), *layout.like.shape[1:], *layout.window.shape)

    def config(self) -> dict[str, Any]:
        names = "linear", "width", "steps", "tolerance", "seed"
        return {"ranks": self.size} | {name: getattr(self, name) for name in names}

    def export(self) -> dict[str, Any]:
        layout = self._layout and self._layout.exported()
        return {"layout": layout, "scale": self._scale, "weights": self.weights, "error": self.error}

    def restore(self, exported: dict[str, Any]) -> None:
        layout, self._scale = exported.pop("layout"), exported.pop("scale")
        self._layout = layout and Layout(*layout)
        super().restore(exported)


def _real_fields(run: Snapshots, layout: Layout) -> Tensor:
    """Return `(time, channel, *space)` in double precision, with any imaginary parts as further channels."""
    if (weights := run.sample_weights()) is not None and weights.min() < weights.max():
        raise ValueError(
            "an autoencoder needs complete snapshots without weights, but these have NaN or weights; "
            "use the basis 'neural', 'nif' or 'pod'"
        )
    fields = run.channel_fields
    if layout.like.is_complex():
        fields = fields.to(torch.complex128)
        fields = torch.cat([fields.real, fields.imag], 1)
    return fields.double()
