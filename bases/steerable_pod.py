"""Several frames, each with its own pose in a group and its own modes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from equirom.bases.fitting.pipeline import STAGES, fit_frames
from equirom.bases.fitting.placement import resampled, settle
from equirom.bases.fitting.problem import Frame, Problem, all_modes, pieces, with_modes
from equirom.bases.fitting.search.encoding import locate
from equirom.bases.fitting.search.growth import Plan, latent_size
from equirom.bases.fitting.sketching import narrowed, search_sketch
from equirom.bases.fitting.timeline import Timeline
from equirom.bases.modal import MAX_SIZE, TOLERANCE, ModalBasis, magnitude, signed
from equirom.bases.progress import Progress
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.lie.translation import Translation
from equirom.groups.low_rank import leading_svd
from equirom.groups.tensors import as_tensor, chunks, energy


class SteerablePOD(ModalBasis):
    """The expansion `u(t) ≈ Σ_k L_{g_k(t)} Σ_j a_kj(t) φ_kj`, fitted by least squares.

    Poses that the fit finds start at the identity, so modes show the frames as in the first snapshot.

    Parameters
    ----------
    group
        The group of the poses. By default it is the translations of the grid.
    ranks
        The number of modes in each frame. If left out, frames and ranks are chosen as below.
    poses
        Known poses `(time, frame, p)`, or a list of them with one per trajectory.
    refine
        Whether known poses are only a first guess.
    tolerance
        The error at which to stop adding frames and modes, relative to the data less their mean.
        The noise floor stops them too.
    max_size
        The largest latent size to choose: amplitudes plus pose coordinates.
    progress
        Whether to show a progress bar. By default it appears on a terminal, after one second.

    Attributes
    ----------
    error
        The relative error on the training data.
    reference
        The state of the first training trajectory, from which `encode` takes its first guess.
    """

    def __init__(
        self,
        group: Group | None = None,
        ranks: int | Sequence[int] | None = None,
        *,
        poses: Any = None,
        refine: bool = False,
        tolerance: float = TOLERANCE,
        max_size: int = MAX_SIZE,
        progress: bool | None = None,
    ) -> None:
        if not isinstance(group, Group | None):
            raise TypeError(f"group must be a Group, such as group('translation'), got {group!r}")
        super().__init__(ranks, tolerance, max_size)
        self.group = self._template = group or Translation()
        self._poses, self._refine, self._progress = poses, refine, progress
        self.error, self.reference = 0.0, State(torch.zeros(1, 0))

    def fit_encode(self, data: Snapshots | Sequence[Snapshots]) -> list[State]:
        runs = self._training_runs(data)
        group = self._template.for_grid(runs[0].grid)
        like, lengths = runs[0].fields, [len(run) for run in runs]
        if not group.continuous.dim:
            raise ValueError(f"{group} cannot move anything; use the basis 'pod'")
        paths = self._given_paths(group, lengths, like.device)
        with Progress(STAGES, self._progress) as progress:
            problem, scale = _problem(group, runs)
            problem = replace(problem, moving=paths is None or self._refine, report=progress.report)
            tolerance = max(self.tolerance * _variation(problem, runs[0]), 1e-12)
            plan = Plan(self._wanted, tolerance, self.max_size, new_frames=paths is None)
            least = [1] * (1 if paths is None else paths.shape[1])
            if self._wanted is None and not plan.admits(least, problem):
                raise ValueError(
                    f"{len(least)} frames need a latent size of {latent_size(least, problem)} and as many snapshots "
                    f"as frames, got max_size={self.max_size} and {sum(lengths)} snapshots; raise them"
                )
            frames, error = fit_frames(problem, group, lengths, plan, paths, progress)
        amplitudes, modes = [], []
        for frame in (frames := frames if paths is not None else self._ordered(frames)):
            left, values, right = leading_svd(problem.action.synthesise(frame.modes).flatten(1), frame.rank)
            own, shapes = signed(frame.amplitudes @ (left * values * scale), right)
            amplitudes.append(own.to(like.dtype))
            modes.append(shapes.to(like.dtype).reshape(frame.rank, *like.shape[1:]))
        poses = [frame.poses.to(like.real.dtype, copy=True).split(lengths) for frame in frames]
        parts = zip(torch.cat(amplitudes, dim=1).split(lengths), zip(*poses, strict=True), runs, strict=True)
        states = [State(part, path, run.times) for part, path, run in parts]
        self.group, self.grid, self.modes = group, runs[0].grid, modes
        self.error, self.reference = error, states[0]
        return states

    def encode(self, data: Snapshots) -> State:
        self._check_data(data)
        problem, scale = _problem(self.group, [data], self.modes[0].is_complex())
        grid, modes = self._fitted_grid(), torch.cat(self.modes).to(problem.data)
        modes = problem.action.analyse(modes.view(len(modes), -1, *grid.shape))
        amplitudes = self.reference.amplitudes.to(modes)
        amplitudes = amplitudes / amplitudes.abs().max().clamp_min(1e-300)
        sketch = search_sketch(problem, modes * energy(amplitudes, 0).sqrt()[:, None], 1e-4)
        parts = (
            self.reference.frame_poses,
            amplitudes.split(self.ranks, 1),
            sketch.restrict(modes).split(self.ranks),
        )
        trained = [Frame(poses.to(problem.widths), *rest) for poses, *rest in zip(*parts, strict=True)]
        coarse = replace(narrowed(problem, sketch), widths=sketch.action.widths(all_modes(trained)))
        expected = resampled(problem.group, trained, self.reference.times, data.times)
        frames = with_modes(locate(coarse, trained, self.error, expected), modes)
        # Whole steps must be counted before the amplitudes are final.
        frames = [replace(frame, poses=self.group.nearest(frame.poses)) for frame in frames]
        problem = replace(problem, widths=coarse.widths, moving=self.group is problem.group)
        done = [settle(piece.problem, piece.frames, 4)[0] for piece in pieces(problem, frames)]
        dtype = torch.promote_types(data.fields.dtype, self.modes[0].dtype)
        found = torch.cat([torch.cat([frame.amplitudes for frame in part], dim=1) for part in done]) * scale
        poses = [torch.cat([f.poses for f in frame]).to(dtype.to_real()) for frame in zip(*done, strict=True)]
        return State(found.to(dtype), poses, data.times)

    def decode(self, state: State) -> Tensor:
        self._check_state(state, frames=len(self.modes))
        grid, dtype = self._fitted_grid(), torch.promote_types(self.modes[0].dtype, state.amplitudes.dtype)
        modes = torch.cat(self.modes).to(state.amplitudes.device, dtype)
        fields = modes.new_empty(len(state), *modes.shape[1:])
        modes = modes.view(len(modes), -1, *grid.shape)
        action = self.group.action(grid, modes[0])
        paths = [self.group.check(path, "poses") for path in state.frame_poses]
        parts = (
            paths,
            state.amplitudes.to(dtype).split(self.ranks, 1),
            action.analyse(modes).split(self.ranks),
        )
        for rows in chunks(len(state), action.size):
            moved = (action.at(g[rows]).apply(a[rows] @ phi) for g, a, phi in zip(*parts, strict=True))
            fields[rows] = action.synthesise(sum(moved, start=next(moved))).reshape(fields[rows].shape)
        return fields

    def config(self) -> dict[str, Any]:
        return super().config() | {"group": self._template}

    def export(self) -> dict[str, Any]:
        frames = [{"group": self.group, "modes": modes} for modes in self.modes]
        return {"frames": frames, "grid": self.grid, "error": self.error, "reference": self.reference}

    def restore(self, exported: dict[str, Any]) -> None:
        frames = exported.pop("frames")
        super().restore(
            exported | {"group": frames[0]["group"], "modes": [frame["modes"] for frame in frames]}
        )

    def _given_paths(self, group: Group, lengths: Sequence[int], device: torch.device) -> Tensor | None:
        """Return the known poses of all trajectories, `(time, frame, p)`."""
        if self._poses is None:
            return None
        listed = isinstance(self._poses, list | tuple) and len(self._poses) and np.ndim(self._poses[0]) == 3
        parts = [as_tensor(part, "poses").detach() for part in (self._poses if listed else [self._poses])]
        frames = len(self._wanted) if self._wanted else parts[0].shape[1] if parts[0].ndim == 3 else 1
        expected = [(length, frames, len(group.identity())) for length in lengths]
        if (shapes := [tuple(part.shape) for part in parts]) != expected or not frames:
            raise ValueError(
                f"poses must have shape (time, frame, p) = {', '.join(map(str, expected))}, with one frame per "
                f"rank and one array per trajectory, got {', '.join(map(str, shapes))}"
            )
        paths = torch.cat(parts)
        if paths.is_complex() or not paths.isfinite().all():
            raise ValueError(
                "poses must be real and finite; fill the gaps, or leave poses out to have them found"
            )
        paths = paths.to(device, torch.float64)
        if not self._refine and not torch.allclose(
            group.nearest(paths), paths, 1e-5, 1e-5 * float(paths.abs().max())
        ):
            raise ValueError(f"poses must be elements of {group}; round them, or pass refine=True")
        return paths

    def _ordered(self, frames: list[Frame]) -> list[Frame]:
        """Return the frames in the order of the given ranks, and otherwise strongest first."""
        left = sorted(frames, key=lambda frame: -round(float(energy(frame.modes)), 9))
        return [left.pop([frame.rank for frame in left].index(rank)) for rank in self._wanted or []] or left


def _problem(group: Group, runs: Sequence[Snapshots], complex_modes: bool = False) -> tuple[Problem, float]:
    """Return the snapshots as a problem of unit norm in double precision, and the norm."""
    like = runs[0].channel_fields[0]
    dtype = torch.complex128 if complex_modes or like.is_complex() else torch.float64
    action, scale = group.action(runs[0].grid, like.to(dtype)), magnitude(runs)
    data = like.new_empty(sum(map(len, runs)), action.size, dtype=dtype)
    for run, part in zip(runs, data.split([len(run) for run in runs]), strict=True):
        for rows in chunks(len(run), action.size):
            part[rows] = action.analyse(run.channel_fields[rows].to(dtype) / scale)
    norm = float(energy(data).sqrt()) or 1.0
    data /= norm
    timeline, lie = Timeline.joining([run.times for run in runs], data.device), group.continuous
    widths = data.real.new_ones(lie.dim)  # Sketches measure their own.
    return Problem(lie, action, data, timeline, widths, action.noise(data), moving=True), scale * norm


def _variation(problem: Problem, like: Snapshots) -> float:
    """Return the share of the data's norm that is left once each channel's mean is taken out."""
    mean = problem.action.synthesise(problem.data.mean(0)[None]).flatten(2).mean(2)
    constant = float(energy(mean)) * math.prod(like.grid.shape) * len(problem.data)
    return math.sqrt(max(1 - constant / problem.energy, 0))
