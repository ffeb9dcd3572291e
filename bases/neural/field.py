"""The steerable neural field. See docs/neural-fields.md."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from equirom.bases.fitting.data.preparation import in_units
from equirom.bases.fitting.data.record import Record
from equirom.bases.given import frame_groups
from equirom.bases.modal import MAX_SIZE, TOLERANCE, as_flag
from equirom.bases.neural.expansion import FINE, MAX_UNITS, NetworkExpansion
from equirom.bases.neural.frame import Geometry
from equirom.bases.neural.layout import Layout
from equirom.bases.neural.training.scene import Scene
from equirom.bases.neural.training.start import Start, discovered, empty_frame
from equirom.bases.snapshots import Snapshots
from equirom.bases.steerable_pod import SteerablePOD
from equirom.groups.base import Group
from equirom.groups.fields.components import SCALARS, as_components, as_json
from equirom.groups.grid import Grid

START_ITERATIONS = 12


class NeuralField(NetworkExpansion):
    """Neural Implicit Flow with a steerable basis: `u(x) ≈ level + Σ_k Σ_j a_kj ρ(g_k) φ_kj(g_k⁻¹x)`.

    A coordinate network gives each frame's modes `φ_k`, and a parameter network gives amplitudes and poses as
    functions of time: see `state_at`. Snapshots may lie on a grid or at scattered points, which may change.

    Parameters
    ----------
    group, ranks, poses, refine, offset, components, balance, max_size
        As for `SteerablePOD`, which finds the first poses.
    domain
        For scattered points: a grid that says which axes are periodic, and that `decode` uses by default.
    tolerance
        The relative error at which training stops. It also stops when more units no longer help.
    max_units
        The most hidden units in one frame's network.
    seed
        Fixes the random choices of training and of encoding.
    progress
        Whether to show a progress bar. By default it appears on a terminal, after one second.

    Attributes
    ----------
    frames
        Each frame's group and network.
    level
        The constant `(channel,)` that belongs to no frame.
    modes, offsets
        The networks' values at the identity, on `grid`.
    """

    def __init__(
        self,
        group: Group | Sequence[Group | None] | None = None,
        ranks: int | Sequence[int] | None = None,
        *,
        domain: Grid | None = None,
        poses: Any = None,
        refine: bool = False,
        offset: bool = False,
        components: Any = None,
        balance: bool = True,
        tolerance: float = FINE,
        max_size: int = MAX_SIZE,
        max_units: int = MAX_UNITS,
        seed: int = 0,
        progress: bool | None = None,
    ) -> None:
        super().__init__(ranks, offset, domain, tolerance, max_size, max_units, seed, progress)
        self._templates = frame_groups(group, self._wanted)
        self._poses, self._refine = poses, as_flag(refine, "refine")
        self._components = None if components is None else as_components(components)
        self._balance = as_flag(balance, "balance")
        self.group = _largest(self._templates)

    def frame_group(self, frame: int) -> Group:
        return (
            self.frames[frame].geometry.group
            if self.frames
            else self._templates[frame % len(self._templates)]
        )

    def _finder(self, noise: float) -> SteerablePOD:
        return SteerablePOD(
            self._templates if len(self._templates) > 1 else self._templates[0],
            self._wanted,
            poses=self._poses,
            refine=self._refine,
            offset=self.offset,
            components=self._components,
            balance=self._balance,
            outliers=False,
            # Modes that were spent on the noise would take the place of motion, and spoil the forecast.
            tolerance=max(self.tolerance, TOLERANCE, noise if self._wanted is None else 0.0),
            max_size=self.max_size,
            max_iterations=START_ITERATIONS,
            progress=self._progress,
        )

    def _start(self, runs: Sequence[Snapshots], layout: Layout, noise: float) -> Start:
        found, states = discovered(runs, self._templates, lambda: self._finder(noise))
        components = next((f.components for f in found.frames if f.components != SCALARS), SCALARS)
        record = in_units(Record.of(runs), None, components, self._balance, 0)
        record = replace(record, level=found.level.to(record.level).view_as(record.level))
        peak = max(float(record.values(rows).abs().max()) for rows in record.pieces()) or 1.0
        level, scales = record.level.flatten(), record.scales.flatten() * peak
        frames, cell = [], layout.cell
        for frame, rank in zip(found.frames, found.ranks, strict=True):
            geometry = Geometry(frame.group, layout.window, cell, components)
            centre = layout.window.points().flatten(0, -2).mean(0) if frame.centre is None else frame.centre
            frames.append(empty_frame(geometry, rank, self.offset, centre.to(cell), level))
        amplitudes = torch.cat([state.amplitudes for state in states]).to(level).split(found.ranks, 1)
        poses = [torch.cat(paths).to(cell) for paths in zip(*(s.frame_poses for s in states), strict=True)]
        free = self._poses is None or self._refine
        moving = [free and frame.group is frame.group.continuous for frame in found.frames]
        return Start(Scene(frames, amplitudes, poses, 0 * level), level, scales, moving, found.error)

    def _describe(self, layout: Layout) -> None:
        super()._describe(layout)
        self.group = _largest([frame.geometry.group for frame in self.frames])

    def config(self) -> dict[str, Any]:
        return super().config() | {
            "group": self._templates if len(self._templates) > 1 else self._templates[0],
            "components": None if self._components is None else as_json(self._components),
            "balance": self._balance,
        }


def _largest(groups: Sequence[Group]) -> Group:
    return max(groups, key=lambda group: len(group.identity()))
