"""States as smooth functions of time. Where one snapshot has too few samples, its neighbours then lend theirs."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.neural.training.scene import Scene

WIDTH = 1.5  # Of a unit, in steps between units.


def smooth_functions(times: Sequence[Tensor], count: int) -> Tensor:
    """Return orthonormal columns `(row, function)` that span a line and `count` Gaussian units per trajectory."""
    blocks = []
    for own in times:
        places = (own - own[0]) / (own[-1] - own[0] + 1e-300) * (count - 1)
        units = (-(((places[:, None] - torch.arange(count).to(own)) / WIDTH) ** 2) / 2).exp()
        left, values, _ = torch.linalg.svd(
            torch.cat([places[:, None] ** 0, places[:, None], units], 1), False
        )
        blocks.append(left[:, values > 1e-8 * values[0]])
    functions: Tensor = torch.block_diag(*blocks)
    return functions


def smoothed(scene: Scene, ties: Tensor, lengths: Sequence[int], moving: Sequence[bool]) -> Scene:
    """Return the scene with its amplitudes, and the paths of `moving` frames, near the span of `ties`."""
    poses = list(scene.poses)
    for k, frame in enumerate(scene.frames):
        lie = frame.geometry.lie
        for _ in range(3 if moving[k] and lie.dim else 0):
            developed = torch.cat([lie.develop(path) for path in poses[k].split(list(lengths))])
            poses[k] = lie.step(poses[k], ties @ (ties.T @ developed) - developed)
    return replace(scene, poses=poses, amplitudes=[ties.to(a) @ (ties.T.to(a) @ a) for a in scene.amplitudes])
