"""A search for steady spins that a start has missed.

A frame whose turning is missed is fitted by its average over the turn. That is round, so no gradient turns it.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.neural.frame import Frame
from equirom.bases.neural.gabor import GaborNetwork
from equirom.bases.neural.samples import Chance, Samples
from equirom.bases.neural.training.atlas import tabulated
from equirom.bases.neural.training.descent import Descent
from equirom.bases.neural.training.scene import Scene
from equirom.groups.tensors import energy

TURNS, PER_TURN = 2, 8  # Spins of up to this many turns in a trajectory are tried, at this many per turn.
UNITS, SAMPLES = 40, 2500
GAIN = 0.7  # A spin must leave less than this share of the loss without it.
RIDGE = 1e-6


def spun(
    scene: Scene, pool: Samples, times: Sequence[Tensor], moving: Sequence[bool], chance: Chance
) -> Scene | None:
    """Return the scene with each frame spinning about its centroid as suits the samples, or None if none gains."""
    progress = torch.cat([(own - own[0]) / (own[-1] - own[0] + 1e-300) - 0.5 for own in times]).to(pool.roots)
    poses, residual = list(scene.poses), scene.residual(pool)
    for k, frame in enumerate(scene.frames):
        directions, lie = frame.geometry.directions, frame.geometry.lie
        if not moving[k] or directions is None or not directions.turns.isfinite().any():
            continue
        alone = Scene([frame], [scene.amplitudes[k]], [poses[k]], 0 * scene.level)
        own = -alone.residual(replace(pool, values=0 * pool.values))
        samples = replace(pool, values=(own + residual) / pool.roots.where(pool.roots > 0, 1))
        samples = samples.thinned(max(SAMPLES // len(pool), 16), chance, own)
        probe, centroid = _probe(frame, chance)
        descent, pivot = (
            Descent(samples, RIDGE * float(samples.energies().sum()), False),
            directions.shift(centroid),
        )
        for axis in directions.turns.isfinite().nonzero()[:, 0].tolist():
            rates = torch.arange(-TURNS * PER_TURN, TURNS * PER_TURN + 1).to(progress) / PER_TURN
            velocities = progress.new_zeros(1 + len(rates), len(progress), lie.dim)
            turned = torch.cat([lie.develop(path)[:, axis] for path in poses[k].split(list(map(len, times)))])
            # The first candidate is the path as it is. In the others, a steady spin replaces its turning.
            velocities[1:, :, axis] = rates[:, None] * progress * directions.turns[axis] - turned
            paths = lie.compose(poses[k], lie.compose(lie.step(pivot, velocities), lie.inverse(pivot)))
            losses = [descent.projected(replace(alone, frames=[probe], poses=[path]))[1] for path in paths]
            if min(losses) < GAIN * losses[0]:
                poses[k] = paths[losses.index(min(losses))]
    return (
        None if all(g is h for g, h in zip(poses, scene.poses, strict=True)) else replace(scene, poses=poses)
    )


def _probe(frame: Frame, chance: Chance) -> tuple[Frame, Tensor]:
    """Return a frame whose output layer alone can fit any smooth shape where this one lies, and its centroid."""
    nodes, _, modes = tabulated(frame)
    cell, mass = frame.geometry.cell, energy(modes.flatten(0, 1), 0) + 1e-300
    nodes, mass = nodes.flatten(0, -2) / cell, mass / mass.sum()
    centroid = mass @ nodes
    radius = (mass @ (nodes - centroid).square().mean(1)).sqrt().clamp_min(1)
    network = GaborNetwork(
        centroid + 1.2 * radius * chance.normal(UNITS, len(cell)),
        torch.eye(len(cell)).to(cell).expand(UNITS, -1, -1) / radius**2,
        chance.normal(UNITS, len(cell)) / radius,
        modes.new_zeros(*modes.shape[:2], 2 * UNITS),
        frame.geometry.periods,
    )
    return replace(frame, network=network), centroid * cell
