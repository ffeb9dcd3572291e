"""Frames together with the state of each snapshot, and Gauss-Newton steps of those states alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from equirom.bases.neural.frame import Frame, View
from equirom.bases.neural.samples import Samples
from equirom.bases.neural.training.newton import as_real, like_fields, solved, with_phases
from equirom.groups.tensors import energy

UNSEEN = 1e-3  # A row's unknown is damped as if the samples showed at least this share of the usual.
SETTLED = 1e-3  # A step that changes the loss by less than this share is the last.


@dataclass(frozen=True)
class Scene:
    """Frames, the amplitudes `(row, rank)` and poses `(row, p)` of each, and a level `(channel,)`."""

    frames: Sequence[Frame]
    amplitudes: Sequence[Tensor]
    poses: Sequence[Tensor]
    level: Tensor

    def __getitem__(self, rows: Any) -> "Scene":
        return replace(
            self, amplitudes=[a[rows] for a in self.amplitudes], poses=[g[rows] for g in self.poses]
        )

    def with_rows(self, rows: Tensor, other: "Scene") -> "Scene":
        """Return the scene with the states at some indices replaced."""
        return replace(
            self,
            amplitudes=[
                a.index_copy(0, rows, b) for a, b in zip(self.amplitudes, other.amplitudes, strict=True)
            ],
            poses=[g.index_copy(0, rows, h) for g, h in zip(self.poses, other.poses, strict=True)],
        )

    @property
    def units(self) -> int:
        """The number of hidden units in all frames."""
        return sum(len(frame.network) for frame in self.frames)

    def views(self, points: Tensor) -> list[View]:
        """Return each frame as seen from points `(row, point, axis)`."""
        return [View(frame, g, points) for frame, g in zip(self.frames, self.poses, strict=True)]

    def field(self, views: Sequence[View]) -> Tensor:
        """Return the sum of the frames and the level, `(row, channel, point)`."""
        parts = (view.field(a) for view, a in zip(views, self.amplitudes, strict=True))
        return sum(parts, start=self.level[:, None])

    def residual(self, samples: Samples) -> Tensor:
        """Return the weighted values that the scene leaves unexplained."""
        parts = []
        for rows in samples.pieces(8 * self.units):
            part, own = samples[rows], self[rows]
            parts.append((part.values - own.field(own.views(part.points))) * part.roots)
        return torch.cat(parts)

    def losses(self, samples: Samples) -> Tensor:
        """Return the squared norm of each row's residual."""
        return energy(self.residual(samples).flatten(1), 1)

    def tangents(
        self, views: Sequence[View], derivatives: Sequence[list[Tensor] | None] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the field's derivatives by a row's unknowns, `(unknown, row, channel, point)`, and their bounds.

        The unknowns are those of `SteerableBasis.tangents`. See `View.slides` for the rest.
        """
        modes = with_phases(torch.cat([view.modes[view.frame.offset :] for view in views]))
        given = zip(views, self.amplitudes, derivatives or [None] * len(views), strict=True)
        slides, bounds = zip(*(view.slides(a, known) for view, a, known in given), strict=True)
        return torch.cat([modes, *slides]), torch.cat([modes.abs().square(), *bounds])

    def free(self, moving: Sequence[bool]) -> Tensor:
        """Return which unknowns may change, if only some frames are `moving`."""
        count = sum(a.shape[1] * (1 + a.is_complex()) for a in self.amplitudes)
        slides = [flag for f, flag in zip(self.frames, moving, strict=True) for _ in range(f.geometry.dim)]
        return torch.tensor([True] * count + slides, device=self.level.device)

    def stepped(self, step: Tensor) -> "Scene":
        """Return the scene after a step `(row, unknown)`."""
        dims = [frame.geometry.dim for frame in self.frames]
        change, *velocities = step.split([step.shape[1] - sum(dims), *dims], 1)
        changes = like_fields(change, self.level).split([frame.rank for frame in self.frames], 1)
        moves = zip(self.frames, self.poses, velocities, strict=True)
        return replace(
            self,
            amplitudes=[a + part for a, part in zip(self.amplitudes, changes, strict=True)],
            poses=[frame.geometry.lie.step(g, xi) for frame, g, xi in moves],
        )


def row_metric(bounds: Tensor) -> Tensor:
    """Return what damps each row's unknowns, from the weighted sums `(row, unknown)` of their bounds."""
    return bounds + UNSEEN * bounds.mean(0) + 1e-200


def settled(
    scene: Scene, samples: Samples, steps: int, least_damping: float, moving: bool = True
) -> tuple[Scene, Tensor]:
    """Return the scene after Levenberg-Marquardt steps of each row's state, and each row's loss."""
    free, losses = scene.free([moving] * len(scene.frames)), scene.losses(samples)
    damping = torch.full_like(losses, max(least_damping, 1e-3 * moving))
    active, exact = torch.arange(len(losses), device=losses.device), 1e-26 * samples.energies()
    for _ in range(steps):
        if not len(active):
            break
        own, seen, parts = scene[active], samples[active], []
        for rows in seen.pieces(16 * scene.units):
            part, piece = seen[rows], own[rows]
            views = piece.views(part.points)
            tangents, bounds = piece.tangents(views)
            columns = as_real(tangents * part.roots).transpose(0, 1) * free[:, None]
            residual = as_real((part.values - piece.field(views)) * part.roots)
            parts.append(
                (columns @ columns.mT, columns @ residual[..., None], (bounds * part.roots**2).sum((2, 3)).T)
            )
        gram, pull, bounds = map(torch.cat, zip(*parts, strict=True))
        step = solved(gram + (damping[active, None] * row_metric(bounds)).diag_embed(), pull)[..., 0]
        trial = own.stepped(step)
        reached, before = trial.losses(seen), losses[active]
        better = reached < before
        scene = scene.with_rows(active[better], trial[better])
        losses = losses.index_copy(0, active[better], reached[better])
        damping[active] = (damping[active] * torch.where(better, 0.1, 30)).clamp_min(least_damping)
        active = active[~((reached - before).abs() <= SETTLED * before + exact[active])]
    return scene, losses
