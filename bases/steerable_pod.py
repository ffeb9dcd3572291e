"""Several frames, each with its own pose in a group and its own modes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from equirom.bases.expansion import Expansion, shared_actions
from equirom.bases.fitting.data.preparation import in_units, possible_components, suspects
from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.encoding import Trained, encode
from equirom.bases.fitting.levels import fit_levels
from equirom.bases.fitting.pipeline import STAGES, Request
from equirom.bases.fitting.search.growth import Plan
from equirom.bases.fitting.search.scenes import own_action
from equirom.bases.frames import FrameModes
from equirom.bases.given import check_budget, frame_groups, known_paths
from equirom.bases.modal import MAX_SIZE, TOLERANCE, ModalBasis, as_flag, relative_error
from equirom.bases.progress import Progress
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.canvas.samples import Rendered
from equirom.groups.fields.components import as_components, as_json
from equirom.groups.tensors import as_count

ITERATIONS = 60
LARGE_LEVEL = 1.0  # In spreads: a background that periodic frames would otherwise have to carry,
FAINT_LEVEL = 1e-4  # and one that a canvas would have to cover the whole window for.


class SteerablePOD(ModalBasis):
    """The expansion `u(t) ≈ level + Σ_k L_{g_k(t)} Σ_j a_kj(t) φ_kj`, fitted by weighted least squares.

    Poses that the fit finds start at the identity, so modes show the frames as in the first snapshot.

    Parameters
    ----------
    group
        The group of the poses, or a list with one per frame, in which None stands still. By default it
        is the translations of the grid.
    ranks
        The number of modes in each frame. If left out, frames and ranks are chosen as below.
    poses
        Known poses `(time, frame, p)`, or a list of them with one per trajectory. If the groups differ, a
        list with one `(time, p_k)` per frame takes the place of each array.
    refine
        Whether known poses are only a first guess.
    offset
        Whether each frame also carries a field of amplitude 1, which its rank does not count.
    components
        How the channels mix as a frame turns: see `Group.transform`, or give a list for blocks of channels.
        By default, one channel per axis is tried both as a vector and as scalars.
    balance
        Whether channels count alike whatever their units.
    outliers
        Whether to look for samples that are grossly wrong, and ignore them. By default, if any are evident.
    tolerance
        The error at which to stop adding frames and modes, relative to the data less their mean.
        The noise floor stops them too.
    max_size
        The largest latent size to choose: amplitudes plus pose coordinates.
    max_iterations
        The most steps of the last refinement.
    progress
        Whether to show a progress bar. By default it appears on a terminal, after one second.

    Attributes
    ----------
    frames
        Each frame's group, modes and offset, on its own canvas where it has one.
    level
        The constant `(channel,)` that belongs to no frame.
    error
        The relative error on the training data, in their weights and without their outliers.
    converged
        False if the last refinement still gained when it reached `max_iterations`.
    outliers
        Per training trajectory, the samples that were ignored, or an empty list. They are not saved.
    reference
        The state of the first training trajectory, from which `encode` takes its first guess.
    """

    def __init__(
        self,
        group: Group | Sequence[Group | None] | None = None,
        ranks: int | Sequence[int] | None = None,
        *,
        poses: Any = None,
        refine: bool = False,
        offset: bool = False,
        components: Any = None,
        balance: bool = True,
        outliers: bool | None = None,
        tolerance: float = TOLERANCE,
        max_size: int = MAX_SIZE,
        max_iterations: int = ITERATIONS,
        progress: bool | None = None,
    ) -> None:
        super().__init__(ranks, offset, tolerance, max_size)
        self._templates = frame_groups(group, self._wanted)
        self.group = max(self._templates, key=lambda own: len(own.identity()))
        self._poses, self._refine, self._progress = poses, as_flag(refine, "refine"), progress
        self._components = None if components is None else as_components(components)
        self._balance = as_flag(balance, "balance")
        self._robust = None if outliers is None else as_flag(outliers, "outliers")
        self._spiky = self._robust  # Whether spikes are outliers, as far as training has shown.
        self._iterations = as_count(max_iterations, "max_iterations")
        self.frames: list[FrameModes] = []
        self.outliers: list[Tensor] = []
        self.level, self._scales, self._misfit = torch.zeros(1), torch.ones(1), 0.0
        self.error, self.converged, self.reference = 0.0, True, State(torch.zeros(1, 0))

    def frame_group(self, frame: int) -> Group:
        return self.frames[frame].group if self.frames else self._templates[frame % len(self._templates)]

    def fit_encode(self, data: Snapshots | Sequence[Snapshots]) -> list[State]:
        runs = self._training_runs(data)
        record, request, outliers = self._prepared(Record.of(runs))
        with Progress(STAGES, self._progress) as progress:
            record, result = fit_levels(record, request, outliers, progress)
        like, grid, lengths = runs[0].fields, record.grid, record.lengths
        parts = zip(result.groups, result.frames, strict=True)
        frames, weights = zip(
            *(FrameModes.of(group, *part, record.scales, grid) for group, part in parts), strict=True
        )
        amplitudes = torch.cat(weights, dim=1).to(like.dtype).split(lengths)
        poses = zip(
            *(f.poses.to(like.real.dtype, copy=True).split(lengths) for _, f in result.frames), strict=True
        )
        states = [State(a, g, run.times) for a, g, run in zip(amplitudes, poses, runs, strict=True)]
        self.grid, self.frames = grid, [frame.to(like.dtype) for frame in frames]
        self.level = (record.level + result.level * record.scales).flatten().to(like.dtype)
        self._scales, self._misfit = record.scales.flatten(), result.error
        self.converged, self.reference = result.converged, states[0]
        found = [] if result.outliers is None else result.outliers.split(lengths)
        self.outliers = [part.view(run.fields.shape) for part, run in zip(found, runs, strict=False)]
        self._describe(like.ndim > grid.ndim + 1)
        same = not record.level.any() and bool((record.scales == record.scales.max()).all())
        self.error = result.error if same else relative_error(self.decode, states, runs, self.outliers)
        return states

    def _prepared(self, record: Record) -> tuple[Record, Request, Tensor | None]:
        """Return the record in the units of the fit, what is to be fitted, and a first guess at the outliers."""
        fitted = {template: template.for_grid(record.grid) for template in self._templates}
        groups, device = [fitted[template] for template in self._templates], record.fields.device
        paths = known_paths(self._poses, groups, self._wanted, record.lengths, self._refine, device)
        if paths is not None and any(group.enclosing for group in groups):
            raise ValueError(
                f"with known poses, nothing of {groups[0]} can be fitted; state it, as in centre=(x, y)"
            )
        outliers, self._spiky = suspects(record, self._robust)
        components = possible_components(record, groups, self._components)
        periodic = all(own_action(group, record, components[0]) for group in groups if group.continuous.dim)
        least_level = LARGE_LEVEL if periodic else FAINT_LEVEL
        record = in_units(record, outliers, components[0], self._balance, least_level)
        tolerance = 0 if self._wanted else self.tolerance * record.hiding(outliers).variation()
        plan = Plan(self._wanted, max(tolerance, 1e-12), self.max_size, new_frames=paths is None)
        check_budget(plan, groups[0], len(paths or [None]), record)
        moving = paths is None or self._refine
        return (
            record,
            Request(groups, plan, paths, moving, components, self.offset, self._iterations),
            outliers,
        )

    def _describe(self, channels: bool) -> None:
        """Derive the public attributes that follow from the frames."""
        views = [frame.at_identity(self._fitted_grid()) for frame in self.frames]
        views = views if channels else [view[:, 0] for view in views]
        self.modes = [view[self.offset :] for view in views]
        self.offsets = [view[0] for view in views if self.offset]
        self.group = max((frame.group for frame in self.frames), key=lambda own: len(own.identity()))

    def encode(self, data: Snapshots) -> State:
        self._check_data(data)
        record = Record.of([data], self.modes[0].is_complex())
        outliers, like = suspects(record, self._spiky)[0], record.level
        record = replace(
            record, level=self.level.to(like).view_as(like), scales=self._scales.to(like.real).view_as(like)
        )
        # Snapshots may be far larger or smaller than the training data were.
        size = max(float(record.hiding(outliers).values(rows).abs().max()) for rows in record.pieces())
        record, reference = replace(record, scales=record.scales * (size or 1)), self.reference
        actions = shared_actions(self.frames, record.grid, like)
        shown = {a: Rendered(a, record.fields.shape[1:]) if a.searchable else a for a in actions}
        parts = zip(
            self.frames,
            actions,
            reference.frame_poses,
            reference.amplitudes.split(self.ranks, 1),
            strict=True,
        )
        carriers, frames, sizes = zip(
            *(f.placed(shown[a], record, *rest) for f, a, *rest in parts), strict=True
        )
        trained = Trained([f.group for f in self.frames], carriers, frames, reference.times, self._misfit)
        found = encode(record, data.times, trained, outliers)
        dtype = torch.promote_types(data.fields.dtype, self.modes[0].dtype)
        amplitudes = [(f.amplitudes * own)[:, self.offset :] for f, own in zip(found, sizes, strict=True)]
        poses = [frame.poses.to(dtype.to_real()) for frame in found]
        return State(torch.cat(amplitudes, dim=1).to(dtype), poses, data.times)

    def decode(self, state: State, frames: Sequence[int] | int | None = None) -> Tensor:
        """Return the fields of a state, or those of some of its `frames` alone, which leaves out the level."""
        self._check_state(state, frames=(count := len(self.frames)))
        chosen = range(count) if frames is None else frames if isinstance(frames, Sequence) else [frames]
        if any(k not in range(-count, count) for k in chosen):
            raise ValueError(f"frames must be indices below {count}, got {frames!r}")
        fields = Expansion(self.frames, self._fitted_grid(), state).fields(chosen)
        if frames is None and self.level.any():
            fields += self.level.to(fields).view(-1, *[1] * (fields.ndim - 2))
        return fields.view(len(state), *self.modes[0].shape[1:])

    def tangents(self, state: State) -> Tensor:
        self._check_state(state, frames=len(self.frames))
        tangents = Expansion(self.frames, self._fitted_grid(), state).tangents()
        return tangents.reshape(len(state), -1, *self.modes[0].shape[1:])

    def config(self) -> dict[str, Any]:
        return super().config() | {
            "group": self._templates if len(self._templates) > 1 else self._templates[0],
            "components": None if self._components is None else as_json(self._components),
            "balance": self._balance,
            "outliers": self._robust,
            "max_iterations": self._iterations,
        }

    def export(self) -> dict[str, Any]:
        return {
            "frames": [frame.exported() for frame in self.frames],
            "channels": bool(self.modes) and self.modes[0].ndim > self._fitted_grid().ndim + 1,
            "units": {
                "level": self.level,
                "scales": self._scales,
                "misfit": self._misfit,
                "spiky": self._spiky,
            },
        } | {name: getattr(self, name) for name in ("grid", "error", "converged", "reference")}

    def restore(self, exported: dict[str, Any]) -> None:
        frames, grid = exported.pop("frames"), exported["grid"]
        self.frames = [FrameModes.restored(frame, grid) for frame in frames]
        if "units" not in exported:  # Format 1 had no level, and weighed channels as they were.
            zeros = frames[0]["modes"].new_zeros(self.frames[0].modes.shape[1])
            exported["units"] = {
                "level": zeros,
                "scales": zeros.real + 1,
                "misfit": exported["error"],
                "spiky": False,
            }
            exported["channels"] = frames[0]["modes"].ndim > grid.ndim + 1
        units, channels = exported.pop("units"), exported.pop("channels")
        self.level, self._scales, self._misfit = units["level"], units["scales"], units["misfit"]
        self._spiky = units["spiky"]
        super().restore(exported)
        if self.frames:
            self._describe(channels)
