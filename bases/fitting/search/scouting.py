"""First frames for any record: each group searches a completed sketch of what the others leave."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from equirom.bases.fitting.background import localised
from equirom.bases.fitting.data.inpainting import inpainted
from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish.gauge import coasted
from equirom.bases.fitting.finish.joint import (
    Placed,
    backdrop,
    is_noise,
    level_frame,
    model,
    placed,
    settled,
    standing_frame,
)
from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import all_modes, in_order, with_modes
from equirom.bases.fitting.problem import Problem
from equirom.bases.fitting.refine import best_modes
from equirom.bases.fitting.search.discovery import along, discover
from equirom.bases.fitting.search.growth import Plan
from equirom.bases.fitting.search.peaks import find_peaks
from equirom.bases.fitting.search.restarts import NEAR, SOLVED, repair, solved, stilled, untangle
from equirom.bases.fitting.search.scenes import Scene, closed_scene, scene_of
from equirom.bases.fitting.search.sketching import SEARCH_TOLERANCE
from equirom.groups.base import Group
from equirom.groups.fields.components import SCALARS, Components
from equirom.groups.tensors import energy

ORDERS = 6  # Orders in which the groups may take their turns.
ROUNDS = 3
CLOSE = 0.97  # A way of mixing the channels is tried if it matches this share as well as the best.
BACKDROP_FLOOR = 0.05
CANVAS_SIZE = 16  # The largest latent size that a search on a canvas chooses.
GOOD = 10 * SOLVED  # Frames with this error are the right ones, and only need refining.


@dataclass(frozen=True)
class Team:
    """Frames that share a group: which of all frames they are, if ranks are given, and their known poses."""

    group: Group
    plan: Plan
    members: tuple[int, ...]
    paths: Tensor | None
    floor: float = 0.0  # An error at which the search may stop, because the frames will change afterwards.


def completed(record: Record, guess: Tensor | None = None) -> tuple[Tensor, float]:
    """Return the values with their gaps filled, starting from a `guess`, and the likely error of that."""
    values, known = record.values(), record.known()
    if known is None:
        return values, 0.0
    if guess is None:
        return inpainted(values, known, record.grid)
    rest, error = inpainted((values - guess) * known, known, record.grid)
    return guess + rest, error * math.sqrt(energy(rest) / (energy(guess + rest) + 1e-300))


def _shown(part: Placed) -> Tensor:
    """Return the samples `(time, channel, *space)` of one frame."""
    carrier, frame = part
    return carrier.action.render(carrier.action.at(frame.poses).apply(frame.field()))


def _match(problem: Problem) -> float:
    """Return how well the strongest structure of one snapshot is found again in the others."""
    fields = problem.data[:: math.ceil(len(problem.data) / 16)]
    scores = []
    for template in problem.action.excerpts(fields[energy(fields, 1).argmax()][None]):
        scores.append(float(find_peaks(problem, fields, template, 1).scores.sum()))
    return max(scores) + 1e-300


class Scouts:
    """Finds frames that fit `problem`, the samples of `record`.

    Attributes
    ----------
    components
        The ways in which the channels might mix. The search keeps the one that fits best.
    """

    def __init__(
        self,
        record: Record,
        problem: Problem,
        teams: Sequence[Team],
        components: Sequence[Components],
        level: bool,
        enough: float,
    ) -> None:
        self._record, self._problem, self._teams, self.components = record, problem, teams, list(components)
        self._floor = 0.0
        self._level, self._enough = [level_frame(record)] if level else [], enough

    def fit(self) -> Fit:
        """Return a roughly refined fit, with frames in the order of the given ranks and any level last."""
        best = None
        for found in self._starts(*completed(self._record)):
            fit = settled(self._problem, [*(found[k] for k in sorted(found)), *self._level], self._enough)
            if best is not None and fit.loss > 0.7 * best.loss:
                return min(best, fit, key=lambda option: option.loss)
            if self._good(best := fit):
                break
        assert best is not None
        return best

    def _starts(self, fields: Tensor, doubt: float) -> Iterator[dict[int, Placed]]:
        """Yield frames by their index: told apart by the largest group, and then found by each group in turn."""
        teams = self._teams
        if len(teams) > 1 and teams[0].paths is None:
            yield self._shared_out(fields, doubt)
        for order in itertools.islice(itertools.permutations(teams), ORDERS):
            rest, found = fields, dict[int, Placed]()
            for team in order:
                # Structures that belong to other teams would draw every repair.
                parts = self._found(team, rest, doubt, thorough=len(teams) == 1)
                found |= zip(team.members or range(len(parts)), parts, strict=True)
                rest = rest if team is order[-1] else rest - sum(map(_shown, parts))
            yield found

    def _shared_out(self, fields: Tensor, doubt: float) -> dict[int, Placed]:
        """Find all frames in the largest group, and let each smaller one take those that it describes best."""
        *smaller, largest = self._teams
        found = dict[int, Placed]()
        if not smaller[0].group.continuous.dim:
            still = smaller.pop(0)
            carrier, frame = backdrop(self._record, fields, sum(still.plan.ranks or ()))
            found |= {
                k: (carrier, part)
                for k, part in zip(still.members, frame.split(still.plan.ranks or ()), strict=True)
            }
            fields = fields - _shown((carrier, frame))
        ranks = {
            k: r
            for team in (*smaller, largest)
            for k, r in zip(team.members, team.plan.ranks or (), strict=True)
        }
        # What the backdrop has missed would draw every repair, and the fit to the samples mends it anyway.
        together = replace(
            largest,
            plan=replace(largest.plan, ranks=list(ranks.values())),
            floor=BACKDROP_FLOOR * bool(found),
        )
        pool = self._found(together, fields, doubt, thorough=not found)
        for team, k in [(own, k) for own in smaller for k in own.members]:
            options, single = [], replace(team, plan=replace(team.plan, ranks=[ranks[k]]))
            for i, own in ((i, _shown(part)) for i, part in enumerate(pool) if part[1].rank == ranks[k]):
                (part,) = self._found(single, own, doubt, thorough=False)
                options.append((float(energy(own - _shown(part)) / (energy(own) + 1e-300)), i, part))
            _, taken, found[k] = min(options, key=lambda option: option[0])
            del pool[taken]
        for k in largest.members:
            found[k] = pool.pop([frame.rank for _, frame in pool].index(ranks[k]))
        return found

    def again(self, fit: Fit, record: Record) -> Fit:
        """Repair each team's frames on what the fit makes of the gaps and of the other frames, while that helps."""
        # A search of complete data by one group has done what it can, unless its coarse grid misled it.
        whole = (
            len(self._teams) == 1
            and not self._level
            and (record.weights is None or bool(record.weights.all()))
        )
        for _ in range(ROUNDS if not whole else int(fit.error < NEAR * self._floor)):
            before = fit.loss
            for team in self._teams:
                if self._good(fit) or not team.group.continuous.dim or not fit.problem.moving:
                    continue
                members = team.members or range(len(fit.frames) - len(self._level))
                fields, doubt = completed(record, model(fit))
                scene = self._scene(team, fields - model(fit, members), doubt, self.components[0])
                parts = placed(fit)
                frames, anchors = zip(*(scene.reduced(*parts[k]) for k in members), strict=True)
                start = best_modes(
                    replace(scene.problem, floor=min(scene.problem.floor, fit.error) / 3), frames, fit.ridge
                )
                if solved(start):
                    continue
                repaired = untangle(repair(start))
                new = self._enlarged(team, scene, repaired, None if team.paths is None else anchors)
                parts = [new[members.index(k)] if k in members else part for k, part in enumerate(parts)]
                fit = min(fit, settled(fit.problem, parts, self._enough), key=lambda option: option.loss)
            if fit.loss > 0.7 * before:
                break
        return fit

    def _good(self, fit: Fit) -> bool:
        return fit.error < max(GOOD, self._teams[0].floor) or is_noise(fit)

    def _scene(
        self, team: Team, fields: Tensor, doubt: float, components: Components, first: bool = False
    ) -> Scene:
        tolerance, closing = max(team.plan.sketch_tolerance, doubt / 3), first and components == SCALARS
        closed = closed_scene(team.group, self._record, fields, tolerance, doubt) if closing else None
        scene = closed or scene_of(team.group, self._record, fields, components, tolerance)
        floor = math.hypot(scene.problem.floor, 1.3 * doubt, team.floor)
        self._floor = floor
        scene.problem = replace(
            scene.problem, floor=floor, moving=self._problem.moving, report=self._problem.report
        )
        return scene

    def _found(self, team: Team, fields: Tensor, doubt: float, thorough: bool) -> list[Placed]:
        if not team.group.continuous.dim:
            ranks = team.plan.ranks or [1]
            carrier, frame = standing_frame(self._record, fields, sum(ranks))
            return [(carrier, part) for part in frame.split(ranks)]
        scenes = [
            (kind, self._scene(team, fields, doubt, kind, first=team.paths is None))
            for kind in self.components
        ]
        if len(scenes) > 1:
            matches = [_match(scene.problem) for _, scene in scenes]
            scenes = [
                pair for pair, match in zip(scenes, matches, strict=True) if match > CLOSE * max(matches)
            ]
        trials = [(kind, scene, *self._search(team, scene, thorough)) for kind, scene in scenes[:1]]
        if not solved(trials[0][2]) or trials[0][2].error > trials[0][2].problem.floor / 2:
            trials += [(kind, scene, *self._search(team, scene, thorough)) for kind, scene in scenes[1:]]
        # The first way is the likelier, so another must be clearly better.
        kind, scene, fit, anchors = min(
            trials, key=lambda t: (sum(t[2].ranks), t[2].loss * (1 if t is trials[0] else 1.5))
        )
        if thorough or kind != self.components[0]:
            self.components = [kind]
        return self._enlarged(team, scene, fit, anchors)

    def _search(self, team: Team, scene: Scene, thorough: bool) -> tuple[Fit, Sequence[Tensor] | None]:
        problem = scene.problem if thorough else replace(scene.problem, effort=0)
        plan = replace(team.plan, tolerance=max(team.plan.tolerance, problem.floor))
        if not problem.action.decouples:  # Further modes hardly change the paths, and cost less afterwards.
            plan = replace(
                plan,
                max_size=min(
                    plan.max_size, max(CANVAS_SIZE, (1 + len(problem.home)) * max(1, len(team.members)))
                ),
            )
        if team.paths is None:
            return discover(problem, self._record.lengths, plan), None
        anchors = torch.stack([scene.anchor_for(path) for path in team.paths.unbind(1)])
        return along(problem, problem.group.compose(team.paths, anchors), plan), anchors.unbind()

    def _enlarged(self, team: Team, scene: Scene, fit: Fit, anchors: Sequence[Tensor] | None) -> list[Placed]:
        """Return a search's frames on the samples, in the order of the team's ranks."""
        if anchors is None:
            frames = coasted(stilled(fit), self._record.lengths).frames
            if len(frames) > 1 and fit.problem.action.decouples:
                frames = with_modes(
                    frames,
                    localised(
                        fit.problem.action,
                        Fit(fit.problem, frames).mode_gram,
                        all_modes(frames),
                        max(fit.error, SEARCH_TOLERANCE),
                    ),
                )
            frames = in_order(frames, team.plan.ranks)
            return [scene.enlarged(frame, fit.error) for frame in frames]
        return [scene.enlarged(frame, fit.error, a) for frame, a in zip(fit.frames, anchors, strict=True)]
