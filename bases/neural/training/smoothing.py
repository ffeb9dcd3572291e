"""States as smooth functions of time. Where one snapshot has too few samples, its neighbours then lend theirs."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.bases.neural.samples import Samples
from equirom.bases.neural.training.scene import Scene

WIDTH = 1.5  # Of a unit, in steps between units.
SIGNIFICANT = 4.0  # In standard deviations of a chi-squared test.


def smooth_functions(times: Sequence[Tensor], units: int, degree: int = 1) -> Tensor:
    """Return orthonormal columns `(row, function)` that span a polynomial and Gaussian units per trajectory."""
    blocks = []
    for own in times:
        places = (own - own[0])[:, None] / (own[-1] - own[0] + 1e-300)
        hidden = (-(((places * (units - 1) - torch.arange(units).to(own)) / WIDTH) ** 2) / 2).exp()
        left, values, _ = torch.linalg.svd(
            torch.cat([places ** torch.arange(degree + 1).to(own), hidden], 1), False
        )
        blocks.append(left[:, values > 1e-8 * values[0]])
    functions: Tensor = torch.block_diag(*blocks)
    return functions


def smoothed(scene: Scene, ties: Tensor, times: Sequence[Tensor], chosen: Tensor) -> Scene:
    """Return the scene with the `chosen` unknowns near the span of `ties`. A path counts as the sum of its steps."""
    for _ in range(3):
        amplitudes, lengths = torch.cat(list(scene.amplitudes), 1), [len(own) for own in times]
        parts = [amplitudes.real, amplitudes.imag] if amplitudes.is_complex() else [amplitudes]
        for frame, poses in zip(scene.frames, scene.poses, strict=True):
            parts.append(torch.cat([frame.geometry.lie.develop(path) for path in poses.split(lengths)]))
        unknowns = torch.cat(parts, 1)
        scene = scene.stepped((ties @ (ties.T @ unknowns) - unknowns) * chosen)
    return scene


def steadied(
    scene: Scene, pool: Samples, times: Sequence[Tensor], free: Tensor, rows: int, count: float
) -> Scene:
    """Make each `free` unknown constant or linear in time, unless `count` samples speak against it.

    It now has the freedom of this many `rows`. Noise that is smooth in time would pass for dynamics.
    """
    loss = float(scene.losses(pool).sum())
    for chosen in free.diag()[free]:
        for degree in (0, 1):
            ties = smooth_functions(times, 0, degree).to(pool.roots)
            trial, spared = smoothed(scene, ties, times, chosen), max(rows - ties.shape[1], 0)
            reached = float(trial.losses(pool).sum())
            if reached <= loss * (1 + (spared + SIGNIFICANT * math.sqrt(2 * spared)) / count):
                scene, loss = trial, reached
                break
    return scene
