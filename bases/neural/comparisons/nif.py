"""Neural Implicit Flow (Pan, Brunton and Kutz), in its full and its last-layer form."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor

from equirom.bases.modal import MAX_SIZE, TOLERANCE, as_flag, relative_error
from equirom.bases.neural.base import (
    CoordinateBasis,
    as_tolerance,
    interruptible,
    latent_size,
    require_latents,
)
from equirom.bases.neural.comparisons.hypernetwork import Hypernetwork
from equirom.bases.neural.comparisons.siren import Siren
from equirom.bases.neural.expansion import FINE, MAX_UNITS, NetworkExpansion
from equirom.bases.neural.frame import Geometry
from equirom.bases.neural.layout import Layout
from equirom.bases.neural.samples import Chance, Samples, pooled
from equirom.bases.neural.training.scene import Scene
from equirom.bases.neural.training.start import Start, empty_frame, gridded
from equirom.bases.pod import POD
from equirom.bases.progress import Progress
from equirom.bases.snapshots import Snapshots, trajectories
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.fields.components import SCALARS
from equirom.groups.grid import Grid
from equirom.groups.lie.translation import Trivial
from equirom.groups.tensors import as_count, chunks

WIDTH, STEPS = 16, 150
FREQUENCIES = (3.0, 10.0, 30.0, 100.0, 300.0)  # Of the first layer. Each gets a trial, and the best the rest.
SAMPLES, LEAST_SAMPLES = 12_000, 128
MOST_WEIGHTS = 6000  # A step factors a matrix of this size.


class NIF(CoordinateBasis):
    """A sine network of the coordinates, all of whose weights are affine in the latent amplitudes.

    Parameters
    ----------
    group
        Has no effect. It lets this basis stand in for a steerable one.
    ranks
        The latent size, or a list to add up.
    width
        The number of units in each of the two hidden layers.
    steps
        The most Levenberg-Marquardt steps.
    domain, tolerance, seed, progress
        As for `NeuralField`.
    """

    def __init__(
        self,
        group: Group | None = None,
        ranks: int | Sequence[int] | None = None,
        *,
        width: int = WIDTH,
        steps: int = STEPS,
        domain: Grid | None = None,
        tolerance: float = TOLERANCE,
        seed: int = 0,
        progress: bool | None = None,
    ) -> None:
        self._configure(domain, seed, progress)
        self.group, self.size, self.tolerance = Trivial(), latent_size(group, ranks), as_tolerance(tolerance)
        self.width, self.steps = as_count(width, "width"), as_count(steps, "steps")
        self.weights, self._scales = torch.zeros(0), torch.ones(1)

    def fit(self, data: Snapshots | Sequence[Snapshots]) -> Self:
        self.fit_encode(data)
        return self

    def _siren(self, layout: Layout) -> Siren:
        inputs = layout.window.ndim + sum(layout.window.periodic)
        return Siren(inputs, self.width, layout.channels * (1 + layout.like.is_complex()))

    def _samples(self, runs: Sequence[Snapshots], layout: Layout, scales: Tensor, count: int) -> Samples:
        """Return samples of real channels, with the network's inputs in place of the points."""
        level = layout.units(runs)[0].to(scales.device)
        found = pooled(runs, level, scales, count, Chance(self.seed, scales.device))
        if found.values.is_complex():
            values = torch.cat([found.values.real, found.values.imag], 1)
            found = Samples(found.points, values, found.roots.repeat(1, 2, 1))
        return replace(found, points=_inputs(found.points, layout.window))

    @torch.no_grad()
    def fit_encode(self, data: Snapshots | Sequence[Snapshots]) -> list[State]:
        runs = trajectories(data)
        layout, lengths = Layout.of(runs, self.domain), [len(run) for run in runs]
        siren, scales, chance = (
            self._siren(layout),
            layout.units(runs)[1],
            Chance(self.seed, layout.cell.device),
        )
        if (count := len(siren.initial(1, chance)) * (1 + self.size)) > MOST_WEIGHTS:
            raise ValueError(
                f"width={self.width} and a latent size of {self.size} make {count} weights, but at most "
                f"{MOST_WEIGHTS} can be trained; lower one of them, or pass last_layer=True"
            )
        latents = self._first_latents(runs, layout)
        samples = self._samples(runs, layout, scales, max(LEAST_SAMPLES, SAMPLES // sum(lengths)))
        total, reached = float(samples.energies().sum()) or 1.0, dict[int, tuple[Hypernetwork, float]]()
        nyquist = max(layout.window.shape) * (0.5 if all(layout.window.periodic) else math.pi / 2)
        frequencies = [f for f in FREQUENCIES if f <= max(nyquist, FREQUENCIES[0])]
        paths = [Hypernetwork.initial(siren, latents, f, chance).trained(samples) for f in frequencies]

        def advance(i: int, steps: int) -> None:
            for network, loss in islice(paths[i], steps):
                reached[i] = network, loss
                progress.report(error := math.sqrt(loss / total))
                if error <= self.tolerance:
                    break

        with Progress(1, self._progress) as progress, interruptible(lambda: bool(reached)):
            progress.stage("training the network")
            for i in range(len(paths) + 1):
                if any(loss <= self.tolerance**2 * total for _, loss in reached.values()):
                    break
                if i < len(paths):
                    advance(i, 1 + self.steps // 15)
                else:
                    advance(min(reached, key=lambda i: reached[i][1]), self.steps - i * (self.steps // 15))
        best = min(reached.values(), key=lambda option: option[1])[0]
        self.weights, self._scales = best.weights, scales
        parts = best.latents.to(layout.like.real.dtype).split(lengths)
        return self._finish(
            runs, layout, [State(z, (), run.times) for z, run in zip(parts, runs, strict=True)]
        )

    def _first_latents(self, runs: Sequence[Snapshots], layout: Layout) -> Tensor:
        """Return the time, from which a shift is linear in the first biases, and then POD's amplitudes."""
        times = torch.cat([run.times for run in runs]).to(layout.cell)[:, None]
        if self.size > len(times):
            raise ValueError(f"ranks ask for {self.size} latents from {len(times)} snapshots; lower them")
        columns = [times - times.mean()]
        if self.size > 1:
            states = POD(None, self.size - 1).fit_encode(gridded(runs, layout)[0])
            columns.append(torch.cat([state.amplitudes.real for state in states]).to(times))
        sizes = torch.cat(columns, 1).abs().amax(0)
        return torch.cat(columns, 1) / sizes.where(sizes > 1e-8 * sizes[1:].sum(), torch.inf)

    def _evaluate(self, state: State, points: Tensor) -> Tensor:
        layout, found = self.layout, []
        network = Hypernetwork(self._siren(layout), self.weights.to(points), state.amplitudes.to(points))
        for rows in chunks(max(len(points), 1), self.width * points.shape[1]):
            spans = chunks(max(points.shape[1], 1), self.width)
            parts = [network[rows].values(_inputs(points[rows, span], layout.window)) for span in spans]
            found.append(torch.cat(parts, 2))
        fields = torch.cat(found)
        return (torch.complex(*fields.chunk(2, 1)) if layout.like.is_complex() else fields) * self._scales[0]

    def decode(self, state: State, *, points: Any = None) -> Tensor:
        """Return the fields of a state. See `NeuralField.decode` for `points`."""
        layout = self.layout
        require_latents(state, self.size)
        where, shape = layout.place(state, points, self._trained)
        return self._evaluate(state, where).to(self._dtype(state.amplitudes)).reshape(shape)

    @torch.no_grad()
    def encode(self, data: Snapshots) -> State:
        layout = self.layout
        layout.check(data)
        samples = self._samples([data], layout, self._scales.to(data.fields.device), 4 * LEAST_SAMPLES)
        known = torch.cat([state.amplitudes for state in self._trained]).to(samples.points)
        network = Hypernetwork(self._siren(layout), self.weights.to(known), known)
        return State(network.encoded(samples).to(self._dtype(data.fields).to_real()), (), data.times)

    def config(self) -> dict[str, Any]:
        names = "width", "steps", "domain", "tolerance", "seed"
        return {"ranks": self.size} | {name: getattr(self, name) for name in names}

    def export(self) -> dict[str, Any]:
        return self._exported() | {"weights": self.weights, "scales": self._scales}

    def restore(self, exported: dict[str, Any]) -> None:
        self.weights, self._scales = exported["weights"], exported["scales"]
        if len(self.weights):
            self._restore(exported)


def _inputs(points: Tensor, window: Grid) -> Tensor:
    """Return the coordinates scaled to `[-1, 1]`, or as points of a circle along periodic axes."""
    columns = []
    for axis, (x, wraps) in enumerate(zip(window.axes, window.periodic, strict=True)):
        angle = (points[..., axis] - float(x[0] + x[-1]) / 2) * (math.tau / window.period(axis))
        columns += [angle.cos(), angle.sin()] if wraps else [angle / math.pi]
    return torch.stack(columns, -1)


class LastLayerNIF(NetworkExpansion):
    """Only the last layer depends on the amplitudes: `NeuralField` with one frame that stands still.

    It is POD with modes that can be evaluated anywhere. The options are those of `POD` and `NeuralField`.
    """

    def __init__(
        self,
        group: Group | None = None,
        ranks: int | Sequence[int] | None = None,
        *,
        domain: Grid | None = None,
        offset: bool = False,
        tolerance: float = FINE,
        max_size: int = MAX_SIZE,
        max_units: int = MAX_UNITS,
        seed: int = 0,
        progress: bool | None = None,
    ) -> None:
        super().__init__(ranks, offset, domain, tolerance, max_size, max_units, seed, progress)
        self.group = POD(group).group

    def _start(self, runs: Sequence[Snapshots], layout: Layout, noise: float) -> Start:
        tolerance = max(self.tolerance, TOLERANCE)
        pod = POD(None, self._wanted, offset=self.offset, tolerance=tolerance, max_size=self.max_size)
        states, (level, scales) = pod.fit_encode(runs), layout.units(runs)
        geometry = Geometry(self.group, layout.window, layout.cell, SCALARS)
        frame = empty_frame(geometry, pod.ranks[0], self.offset, 0 * layout.cell, level)
        amplitudes = torch.cat([state.amplitudes for state in states]).to(level)
        scene = Scene([frame], [amplitudes], [amplitudes.real[:, :0]], level)
        return Start(scene, level, scales, [False], relative_error(pod.decode, states, runs))

    def saved_config(self) -> dict[str, Any]:
        return self.config() | ({"last_layer": True} if self.origin else {})


def nif(
    group: Group | None = None,
    ranks: int | Sequence[int] | None = None,
    *,
    last_layer: bool = False,
    **options: Any,
) -> NIF | LastLayerNIF:
    """Return Neural Implicit Flow. `options` go to `NIF`, or with `last_layer` to `LastLayerNIF`."""
    return (LastLayerNIF if as_flag(last_layer, "last_layer") else NIF)(group, ranks, **options)
