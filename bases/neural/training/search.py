"""The states of new snapshots: guessed from training or from the snapshot before, or else searched for."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from equirom.bases.neural.frame import Geometry
from equirom.bases.neural.samples import Chance, Samples
from equirom.bases.neural.training.atlas import Atlas
from equirom.bases.neural.training.scene import Scene, settled

STEPS = 14
SEARCH_POINTS, LOCAL_POINTS = 12, 48  # Per unknown.
TRIALS = {1: 24, 2: 96}  # Poses that each member of the population tries, by the dimension of the group,
MOST_TRIALS = 256  # and in larger groups.
MEMBERS = (8, 24, 64, 128)  # The population of each round of a search.
SLACK = 3.0  # A state is right if its error is within this factor of the training error,
EXACT = 1e-5  # or this small.


class Finder:
    """Finds states for the frames of a `trained` scene, which fits its own snapshots to `error`."""

    def __init__(self, trained: Scene, error: float, chance: Chance) -> None:
        self._trained, self._error, self._chance = trained, max(error, EXACT), chance
        self._unknowns = len(trained.free([True] * len(trained.frames)))
        self._damping = min(self._error, 0.1) ** 2

    @cached_property
    def _atlases(self) -> dict[int, Atlas]:
        parts = zip(self._trained.frames, self._trained.amplitudes, self._trained.poses, strict=True)
        return {k: Atlas(*part) for k, part in enumerate(parts) if part[0].geometry.dim}

    def encode(self, hint: Scene, samples: Samples, times: Tensor) -> Scene:
        """Return the states of one trajectory, from a first guess at each."""
        few = samples.thinned(LOCAL_POINTS * self._unknowns, self._chance)
        scene, losses = self._local(hint, few)
        if any(frame.geometry.dim for frame in scene.frames):
            scene = self._tracked(scene, losses, few, times.to(losses))
        scene = settled(scene, samples, STEPS, self._damping)[0]
        paths = [unwrapped(f.geometry, g, f.centre) for f, g in zip(scene.frames, scene.poses, strict=True)]
        return snapped(replace(scene, poses=paths), samples)

    def _local(self, scene: Scene, samples: Samples) -> tuple[Scene, Tensor]:
        return settled(
            settled(scene, samples, 1, self._damping, moving=False)[0], samples, STEPS, self._damping
        )

    def _tracked(self, scene: Scene, losses: Tensor, samples: Samples, times: Tensor) -> Scene:
        """Carry right states forward in time, which keeps paths smooth, and search wherever that fails."""
        energies, error = _energies(scene, samples), self._error
        done, reach, batch = losses <= (SLACK * error) ** 2 * energies, 1, 1
        while len(waiting := (~done).nonzero()[:, 0]):
            if first := int(waiting[0]):
                rows = waiting[:reach]
                found, reached = self._local(_continued(scene, first - 1, times, rows), samples[rows])
                right = reached <= (SLACK * error) ** 2 * energies[rows]
                better = right | (reached < losses[rows])
                scene, done[rows] = scene.with_rows(rows[better], found[better]), right
                losses[rows[better]], reach = reached[better], max(1, 2 * int(right.sum()))
                if right[0]:
                    batch = 1
                    continue
            rows = (~done).nonzero()[:batch, 0]
            found, reached = self.searched(scene[rows], samples[rows], error)
            scene, done[rows], losses[rows], batch = scene.with_rows(rows, found), True, reached, 2 * batch
            # These snapshots may be noisier than the training data. What a search left shows by how much.
            left = (reached / (energies[rows] + 1e-300)).sqrt().median()
            error = max(self._error, min(float(left), 0.25) * 1.25 / SLACK)
        return scene

    def searched(self, scene: Scene, samples: Samples, error: float = 0.0) -> tuple[Scene, Tensor]:
        """Return states at least as good as the given ones, after a search over the groups, and their losses."""
        losses, energies, error = scene.losses(samples), _energies(scene, samples), max(error, self._error)
        rows, stale = torch.arange(len(losses), device=losses.device), torch.zeros_like(losses)
        # The fewer the samples, the more states fit them nearly, and the less a round that fails says.
        patience = len(MEMBERS) if samples.width < SEARCH_POINTS * self._unknowns else 2
        for members in MEMBERS:
            missed = scene[rows].residual(samples[rows])
            few = samples[rows].thinned(SEARCH_POINTS * self._unknowns, self._chance, missed)
            found, reached = self._local(self._champions(scene[rows], few, members), samples[rows])
            better = reached < 0.9 * losses[rows]
            scene, losses[rows[better]] = scene.with_rows(rows[better], found[better]), reached[better]
            stale[rows] = (stale[rows] + 1) * ~better
            if not len(
                rows := rows[
                    (losses[rows] > (SLACK * error) ** 2 * energies[rows]) & (stale[rows] < patience)
                ]
            ):
                break
        return scene, losses

    def _champions(self, scene: Scene, samples: Samples, members: int) -> Scene:
        """Return each row's best of a population, of which half start afresh and half place one frame anew."""
        owners = torch.arange(len(samples), device=samples.values.device).repeat_interleave(members)
        crowd, samples, count = scene[owners], samples[owners], len(self._atlases)
        turns = torch.arange(len(owners), device=owners.device)
        fresh, leads = (turns % 2 == 0) | (count == 1), turns // 2 % count
        amplitudes = [
            a * ~fresh[:, None] if k in self._atlases else a for k, a in enumerate(crowd.amplitudes)
        ]
        crowd = replace(crowd, amplitudes=amplitudes)
        placed = dict.fromkeys(self._atlases, ~fresh)
        for turn in range(count):
            for position, k in enumerate(self._atlases):
                rows = (((leads + turn) % count == position) & (fresh | (turn == 0))).nonzero()[:, 0]
                if len(rows):
                    present = {j: own[rows] & (j != k) for j, own in placed.items()}
                    crowd = crowd.with_rows(rows, self._placed(crowd[rows], samples[rows], k, present))
                    placed[k][rows] = True
        crowd, losses = self._local(crowd, samples)
        # Among states that fit alike, one that needs no huge amplitude is the likelier.
        parts = zip(crowd.amplitudes, self._trained.amplitudes, strict=True)
        sizes = torch.cat([a.abs() / (usual.abs().amax() + 1e-300) for a, usual in parts], 1).square().log1p()
        scores = losses + sizes.sum(1) * self._error**2 * _energies(crowd, samples)
        return crowd[scores.view(-1, members).nan_to_num(torch.inf).argmin(1) + turns[::members]]

    def _placed(self, scene: Scene, samples: Samples, k: int, present: dict[int, Tensor]) -> Scene:
        """Return the scene with frame `k` where it explains most of what the frames that are `present` leave."""
        rest = samples.values - scene.level[:, None]
        for j, (view, a) in enumerate(zip(scene.views(samples.points), scene.amplitudes, strict=True)):
            if j not in present:
                rest = rest - view.field(a)
            elif present[j].any():
                rest = rest - view.field(a) * present[j][:, None, None]
        samples, atlas = replace(samples, values=rest), self._atlases[k]
        trials = TRIALS.get(scene.frames[k].geometry.dim, MOST_TRIALS)
        amplitudes, poses = list(scene.amplitudes), list(scene.poses)
        amplitudes[k], poses[k] = atlas.best(samples, atlas.proposals(samples, trials, self._chance))
        return replace(scene, amplitudes=amplitudes, poses=poses)


def _energies(scene: Scene, samples: Samples) -> Tensor:
    return replace(samples, values=samples.values - scene.level[:, None]).energies()


def _continued(scene: Scene, last: int, times: Tensor, rows: Tensor) -> Scene:
    """Return the states that row `last` leads to at the velocity that it came with."""
    before, poses = max(last - 1, 0), []
    spans = (times[rows] - times[last]) / (times[last] - times[before]) if last else 0 * times[rows]
    for frame, path in zip(scene.frames, scene.poses, strict=True):
        lie, pair = frame.geometry.lie, unwrapped(frame.geometry, path[[before, last]], frame.centre)
        poses.append(lie.step(path[last], spans[:, None] * lie.log(lie.between(pair[0], pair[1]))))
    return replace(scene[torch.full_like(rows, last)], poses=poses)


def unwrapped(geometry: Geometry, path: Tensor, centre: Tensor) -> Tensor:
    """Return poses `(time, p)` that move a frame as `path` does, without jumps by whole periods or turns."""
    lie, directions = geometry.lie, geometry.directions
    if directions is None or len(path) < 2:
        return path
    periods = directions.periods
    laps = (lie.act(path, centre).diff(dim=0) / periods.where(periods > 0, torch.inf)).round().cumsum(0)
    path = torch.cat([path[:1], lie.compose(directions.shift(-laps * periods), path[1:])])
    steps = lie.between(path[:-1], path[1:])
    least = lie.principal(steps)
    return path if torch.equal(least, steps) else lie.accumulate(torch.cat([path[:1], least]))


def snapped(scene: Scene, samples: Samples) -> Scene:
    """Return the scene with the poses of discrete groups rounded to their elements, and amplitudes to match."""
    groups = [frame.geometry.group for frame in scene.frames]
    if all(group is group.continuous for group in groups):
        return scene
    poses = [group.nearest(g) for group, g in zip(groups, scene.poses, strict=True)]
    return settled(replace(scene, poses=poses), samples, 1, 1e-12, moving=False)[0]
