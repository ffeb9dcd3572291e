"""What follows training: states that no sample shows, the region of each frame, and orthonormal modes."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.modal import signed
from equirom.bases.neural.layout import Layout
from equirom.bases.neural.parameters import ParameterNetwork
from equirom.bases.neural.samples import Samples, all_samples
from equirom.bases.neural.training.atlas import tabulated
from equirom.bases.neural.training.scene import Scene
from equirom.bases.neural.training.search import unwrapped
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.tensors import energy

FAINT = 1e-4  # Samples say nothing of a frame if they see less than this share of what the best ones do.
RANK_FLOOR = 1e-12


def completed(scene: Scene, pool: Samples, runs: Sequence[Snapshots], moving: Sequence[bool]) -> Scene:
    """Return the scene with unbroken paths, on which a parameter network places frames that no sample sees."""
    parts = [
        torch.stack(
            [
                energy((v.modes * pool.roots[rows]).transpose(0, 1).flatten(1), 1)
                for v in scene[rows].views(pool.points[rows])
            ]
        )
        for rows in pool.pieces(8 * scene.units)
    ]
    amplitudes, poses = [a.clone() for a in scene.amplitudes], [g.clone() for g in scene.poses]
    lengths = [len(run) for run in runs]
    for frame, seen, a, g, moves in zip(
        scene.frames, torch.cat(parts, 1), amplitudes, poses, moving, strict=True
    ):
        lie, hidden = frame.geometry.lie, seen < FAINT * seen.max()
        for run, lost, own, path in zip(runs, *(x.split(lengths) for x in (hidden, a, g)), strict=True):
            if moves:
                path[:] = unwrapped(frame.geometry, path, frame.centre)
            if lost.any() and not lost.all():
                known, groups = State(own[~lost], [path[~lost]], run.times[~lost.cpu()]), [lie]
                network = ParameterNetwork.fitted([known], [None], groups)
                guess = network.state(run.times[lost.cpu()], None, groups, own)
                own[lost], path[lost] = guess.amplitudes, guess.frame_poses[0] if moves else path[lost]
    return replace(scene, amplitudes=amplitudes, poses=poses)


def anchored(scene: Scene, start: Scene) -> Scene:
    """Return the same fields with the first poses of `start`, as far as the groups' maps are affine."""
    frames, poses = list(scene.frames), list(scene.poses)
    for k, (frame, path, first) in enumerate(zip(scene.frames, scene.poses, start.poses, strict=True)):
        geometry, lie, network = frame.geometry, frame.geometry.lie, frame.network
        if torch.equal(path[0], first[0]) or not geometry.straight:
            continue
        g, cell = lie.between(first[0], path[0]), geometry.cell
        images = lie.act(lie.inverse(g), torch.cat([0 * cell[None], (cell * geometry.extent).diag()])) / cell
        matrix, mixing = (images[1:] - images[0]).T / geometry.extent, geometry.mixing(g[None], cell)
        network = replace(
            network,
            centres=lie.act(g, network.centres * cell) / cell,
            precisions=matrix.T @ network.precisions @ matrix,
            frequencies=network.frequencies @ matrix,
            weights=network.weights if mixing is None else mixing[0, 0].to(network.weights) @ network.weights,
        )
        frames[k] = replace(frame, network=network, centre=lie.act(g, frame.centre))
        poses[k] = lie.compose(path, lie.inverse(g))
    return replace(scene, frames=frames, poses=poses)


def bounded(scene: Scene, runs: Sequence[Snapshots], layout: Layout) -> Scene:
    """Return the scene with each frame's box set to the region in which the known samples lay."""
    corners, start = [list[Tensor]() for _ in scene.frames], 0
    for part in all_samples(runs, *layout.units(runs)):
        views, known = scene[start : (start := start + len(part))].views(part.points), part.roots.amax(1) > 0
        for own, view in zip(corners, views, strict=True):
            own += view.points[known].aminmax(dim=0) if known.any() else []
    boxes = [torch.stack(torch.stack(own).aminmax(dim=0)) for own in corners]
    return replace(scene, frames=[replace(f, box=box) for f, box in zip(scene.frames, boxes, strict=True)])


def orthonormal(scene: Scene, scales: Tensor, layout: Layout) -> Scene:
    """Return the same fields from modes that are orthonormal as sums over the window's cells, strongest first."""
    frames, amplitudes, cell = [], [], float(layout.window.weights().median())
    for frame, own in zip(scene.frames, scene.amplitudes, strict=True):
        _, steps, modes = tabulated(frame)
        size, weights = float(scales.max()), frame.network.weights
        flat = (modes[frame.offset :] * (scales / size)[:, None]).flatten(1) * (steps.prod() / cell).sqrt()
        left, values, _ = torch.linalg.svd(flat, full_matrices=False)
        values = values.clamp_min(RANK_FLOOR * values[0]) if values[0] > 0 else values + 1
        right = torch.linalg.svd(own @ (left * values), full_matrices=False).Vh
        own, mixing = signed(own @ (left * values) @ right.mH * size, right @ (left / values).mH / size)
        mixed = torch.tensordot(mixing, weights[frame.offset :], 1)
        frames.append(frame.with_weights(torch.cat([weights[: frame.offset], mixed])))
        amplitudes.append(own)
    return replace(scene, frames=frames, amplitudes=amplitudes)
