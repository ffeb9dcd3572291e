"""Sums of coordinate networks with amplitudes: evaluation at any points, encoding, and the end of a fit."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from equirom.bases.modal import ModalBasis
from equirom.bases.neural.base import CoordinateBasis, interruptible
from equirom.bases.neural.frame import Frame, View
from equirom.bases.neural.layout import Layout
from equirom.bases.neural.samples import Chance, pooled
from equirom.bases.neural.training.finish import anchored, bounded, completed, orthonormal
from equirom.bases.neural.training.scene import Scene
from equirom.bases.neural.training.search import Finder
from equirom.bases.neural.training.start import Start, gridded
from equirom.bases.neural.training.trainer import Trainer
from equirom.bases.progress import Progress
from equirom.bases.snapshots import Snapshots, trajectories
from equirom.bases.state import State
from equirom.groups.grid import Grid
from equirom.groups.tensors import as_count, chunks

FINE, MAX_UNITS = 1e-4, 96  # The default tolerance, and size of a network.
POOL, LEAST_POOL = 1 << 16, 512  # Training sees this many samples, or this many of each snapshot.
SPARSE = 0.5  # Data are sparse if less than this share of a grid's cells are known.


class NetworkExpansion(CoordinateBasis, ModalBasis):
    """`level + Σ_k Σ_j a_kj ρ(g_k) φ_kj(g_k⁻¹x)`, where one network gives the modes `φ_k` of each frame."""

    def __init__(
        self,
        ranks: int | Sequence[int] | None,
        offset: bool,
        domain: Grid | None,
        tolerance: float,
        max_size: int,
        max_units: int,
        seed: int,
        progress: bool | None,
    ) -> None:
        ModalBasis.__init__(self, ranks, offset, tolerance, max_size)
        self._configure(domain, seed, progress)
        self.max_units = as_count(max_units, "max_units")
        self.frames: list[Frame] = []
        self.level, self._scales, self._misfit = torch.zeros(1), torch.ones(1), 0.0

    @abstractmethod
    def _start(self, runs: Sequence[Snapshots], layout: Layout, noise: float) -> Start:
        """Return frames without units, and their first states, for snapshots that gridding gave some `noise`."""

    @property
    def units(self) -> list[int]:
        """The number of hidden units in each frame's network."""
        return [len(frame.network) for frame in self.frames]

    @torch.no_grad()
    def fit_encode(self, data: Snapshots | Sequence[Snapshots]) -> list[State]:
        runs = self._training_runs(data)
        layout, lengths = Layout.of(runs, self.domain), [len(run) for run in runs]
        (on_grid, noise), times = gridded(runs, layout), [run.times for run in runs]
        start, known = self._start(on_grid, layout, noise), on_grid[0].sample_weights()
        chance = Chance(self.seed, layout.cell.device)
        pool = pooled(runs, start.level, start.scales, max(LEAST_POOL, POOL // sum(lengths)), chance)
        with Progress(1, self._progress) as progress:
            progress.stage("training the networks")
            trainer = Trainer(start, pool, times, self.tolerance, self.max_units, chance, progress.report)
            with interruptible(lambda: trainer.best is not None):
                trainer.run(sparse=known is not None and bool((known > 0).double().mean() < SPARSE))
        assert trainer.best is not None
        scene = completed(trainer.best.scene, pool, runs, start.moving)
        scene = orthonormal(bounded(anchored(scene, start.scene), runs, layout), start.scales, layout)
        self.frames, self.level = list(scene.frames), start.level + scene.level * start.scales
        self._scales, self._misfit = start.scales, trainer.best.error
        rows = torch.arange(sum(lengths)).split(lengths)
        states = [
            self._state(scene[own], run.times, layout.like.dtype) for own, run in zip(rows, runs, strict=True)
        ]
        self._describe(layout)
        return self._finish(runs, layout, states)

    def _describe(self, layout: Layout) -> None:
        """Derive `grid`, `modes` and `offsets`, which show the frames at the identity."""
        self.grid, points, views = layout.window, layout.window.points().flatten(0, -2).to(layout.cell), []
        for frame in self.frames:
            home, parts = (
                frame.geometry.lie.identity().to(points)[None],
                chunks(len(points), 4 * len(frame.network)),
            )
            modes = torch.cat([View(frame, home, points[None, part]).modes[:, 0] for part in parts], -1)
            modes = (modes * self._scales[:, None]).to(layout.like.dtype)
            views.append(modes.view(-1, *layout.like.shape[1:], *self.grid.shape))
        self.modes, self.offsets = [v[self.offset :] for v in views], [v[0] for v in views if self.offset]

    @property
    def _posed(self) -> bool:
        """Whether states carry poses."""
        return bool(len(self.group.identity()))

    def _state(self, scene: Scene, times: Tensor, dtype: torch.dtype) -> State:
        poses = [g.to(dtype.to_real()) for g in scene.poses if self._posed]
        return State(torch.cat(list(scene.amplitudes), 1).to(dtype), poses, times)

    def _scene(self, state: State) -> Scene:
        """Return a state with the frames, in units of `_scales` and without the level."""
        self._check_state(state, len(self.frames) * self._posed)
        device = state.amplitudes.device
        if state.amplitudes.is_complex() and not self.level.is_complex():
            raise TypeError(
                "the amplitudes are complex, but the basis was fitted to real fields; use its encode"
            )
        paths = state.frame_poses or [state.amplitudes.real[:, :0]] * len(self.frames)
        poses = [
            f.geometry.group.check(g, "poses").to(device, torch.float64)
            for f, g in zip(self.frames, paths, strict=True)
        ]
        amplitudes = state.amplitudes.to(self.level.dtype).split(self.ranks, 1)
        return Scene(
            [frame.to(device) for frame in self.frames], amplitudes, poses, 0 * self.level.to(device)
        )

    def _sampled(self, scene: Scene, points: Tensor, part: Callable[[Scene, list[View]], Tensor]) -> Tensor:
        """Return fields `(..., time, channel, point)` in the data's units, computed a small piece at a time."""
        cost, found = 4 * scene.units * len(scene.level), []
        for rows in chunks(max(len(points), 1), cost * points.shape[1]):
            own, spans = scene[rows], chunks(max(points.shape[1], 1), cost)
            found.append(torch.cat([part(own, own.views(points[rows, span])) for span in spans], -1))
        return torch.cat(found, -3) * self._scales.to(points.device)[:, None]

    def _evaluate(self, state: State, points: Tensor) -> Tensor:
        return self._sampled(self._scene(state), points, Scene.field) + self.level.to(points.device)[:, None]

    def decode(
        self, state: State, frames: Sequence[int] | int | None = None, *, points: Any = None
    ) -> Tensor:
        """Return the fields of a state, or those of some of its `frames` alone, which leaves out the level.

        `points` is a `Grid`, coordinates `(point, dim)` or `(time, point, dim)`, or `Snapshots` that have
        either. By default it is the training grid, the `domain`, or the training points nearest in time.
        """
        scene, count = self._scene(state), len(self.frames)
        where, shape = self.layout.place(state, points, self._trained)
        if frames is None:
            return self._evaluate(state, where).to(self._dtype(state.amplitudes)).view(shape)
        try:
            chosen = [operator.index(k) for k in (frames if isinstance(frames, Sequence) else [frames])]
        except TypeError:
            raise TypeError(
                f"frames must be an index or a list of them, got {type(frames).__name__}; "
                "give places by keyword, as points="
            ) from None
        if not chosen or any(k not in range(-count, count) for k in chosen):
            raise ValueError(f"frames must be one or more indices below {count}, got {frames!r}")
        parts = ([own[k] for k in chosen] for own in (scene.frames, scene.amplitudes, scene.poses))
        fields = self._sampled(Scene(*parts, scene.level), where, Scene.field)  # type: ignore[call-arg,arg-type]
        return fields.to(self._dtype(state.amplitudes)).view(shape)

    def tangents(self, state: State, *, points: Any = None) -> Tensor:
        """See `SteerableBasis.tangents`, and `decode` for `points`."""
        scene = self._scene(state)
        where, shape = self.layout.place(state, points, self._trained)
        tangents = self._sampled(scene, where, lambda own, views: own.tangents(views)[0]).transpose(0, 1)
        return tangents.to(self._dtype(state.amplitudes)).reshape(*tangents.shape[:2], *shape[1:])

    @torch.no_grad()
    def encode(self, data: Snapshots) -> State:
        """Return the state that describes snapshots best. They may lie on any grid, or at any points."""
        self.layout.check(data)
        device, first = data.fields.device, self._trained[0]
        chance, (run,) = Chance(self.seed, device), trajectories(data)
        samples = pooled([run], self.level.to(device), self._scales.to(device), 8 * LEAST_POOL, chance)
        trained, hint = (
            self._scene(State(s.amplitudes.to(device), s.frame_poses, s.times))
            for s in (first, self.state_at(data.times))
        )
        known = int((samples.roots > 0).sum((1, 2)).max()) * (1 + samples.values.is_complex())
        if known < (unknowns := len(trained.free([True] * len(self.frames)))):
            raise ValueError(
                f"a state has {unknowns} unknowns, but the snapshots give at most {known} each; add sensors"
            )
        scene = Finder(trained, self._misfit, chance).encode(hint, samples, data.times)
        return self._state(scene, data.times, self._dtype(data.fields))

    def config(self) -> dict[str, Any]:
        return super().config() | {"domain": self.domain, "max_units": self.max_units, "seed": self.seed}

    def export(self) -> dict[str, Any]:
        frames = [frame.exported() for frame in self.frames]
        return self._exported() | {"frames": frames, "units": [self.level, self._scales, self._misfit]}

    def restore(self, exported: dict[str, Any]) -> None:
        self.frames = [Frame.restored(frame) for frame in exported["frames"]]
        self.level, self._scales, self._misfit = exported["units"]
        if self.frames:
            self._restore(exported)
            self._describe(self.layout)
