"""One group's small view of complete snapshots, and the way between its frames and those that fit the samples."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from equirom.bases.fitting.data.coarsening import coarsened
from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish import canvases
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.problem import Carrier, Problem
from equirom.bases.fitting.search.growth import frame_along
from equirom.bases.fitting.search.sketching import narrowed, search_sketch
from equirom.bases.fitting.search.tracking import unwrap
from equirom.groups.base import Group
from equirom.groups.canvas.action import CanvasAction
from equirom.groups.canvas.directions import Directions
from equirom.groups.canvas.matching import Matcher
from equirom.groups.canvas.samples import Rendered
from equirom.groups.canvas.segments import centre_of, outlines
from equirom.groups.canvas.splines import filtered
from equirom.groups.fields.action import FieldAction
from equirom.groups.fields.components import SCALARS, Components
from equirom.groups.grid import Grid
from equirom.groups.tensors import energy

REFINEMENT = (
    3.5,
    2.3,
)  # The last canvas is this much finer than the search needs, for small and large records.
QUIET = 0.01  # An edge is empty below this share of the fields' root mean square.
SAMPLES_PER_NODE = 8
EFFORT = 1  # Every step costs more on a canvas, and restarts have no whitening to vary.


def own_action(group: Group, record: Record, components: Components) -> FieldAction | None:
    """Return the group's own action on these snapshots, if frames can be searched for with it."""
    if components != SCALARS:
        return None
    action = group.action(record.grid, record.level.expand(record.fields.shape[1:]))
    return action if action.searchable else None


def coefficients(group: Group, action: FieldAction, record: Record, fields: Tensor | None = None) -> Problem:
    """Return a complete record, or other `fields` in its units, as a problem in an action's coefficients."""
    data = record.level.new_empty(len(record.fields), action.size)
    for rows in record.pieces():
        data[rows] = action.analyse(record.values(rows) if fields is None else fields[rows])
    widths = data.real.new_ones(group.continuous.dim)  # Sketches measure their own.
    return Problem(group.continuous, action, widths, True, data, record.timeline, action.noise(data))


class Scene(ABC):
    """A search problem, in which all frames share one group."""

    problem: Problem

    @abstractmethod
    def enlarged(self, frame: Frame, error: float, anchor: Tensor | None = None) -> tuple[Carrier, Frame]:
        """Return a frame that was found to this `error` as one that is fitted to the samples.

        Its poses become `g anchor⁻¹`. By default the anchor is whichever suits the refinement.
        """

    @abstractmethod
    def reduced(self, carrier: Carrier, frame: Frame) -> tuple[Frame, Tensor]:
        """Undo `enlarged`, and return the anchor too."""

    def anchor_for(self, path: Tensor) -> Tensor:
        """Return the anchor for a frame whose poses `(time, p)` are known."""
        return self.problem.home


class OwnScene(Scene):
    """The sketch that a group's own action makes."""

    def __init__(
        self, group: Group, action: FieldAction, record: Record, fields: Tensor, tolerance: float
    ) -> None:
        whole = coefficients(group, action, record, fields)
        self._sketch = search_sketch(whole, whole.data, tolerance)
        self.problem, self._action = narrowed(whole, self._sketch), Rendered(action, fields.shape[1:])

    def enlarged(self, frame: Frame, error: float, anchor: Tensor | None = None) -> tuple[Carrier, Frame]:
        carrier = Carrier(self.problem.group, self._action, self.problem.widths, self.problem.moving)
        return carrier, replace(frame, modes=self._sketch.extend(frame.modes))

    def reduced(self, carrier: Carrier, frame: Frame) -> tuple[Frame, Tensor]:
        return Frame(frame.poses, frame.amplitudes, self._sketch.restrict(frame.modes)), self.problem.home


class CanvasScene(Scene):
    """A coarse grid, on which any Lie group moves a canvas about the origin."""

    def __init__(self, group: Group, record: Record, fields: Tensor, components: Components) -> None:
        lie = group.continuous
        self._directions = Directions(lie, record.grid, fields.device)
        self._coarse = coarse = coarsened(fields, record.grid, bool(len(self._directions.others)))
        self._matcher = matcher = Matcher(
            Directions(lie, coarse.grid, fields.device), coarse.fields, components
        )
        data, known = coarse.fields.flatten(1), record.known()
        self._large = record.is_large
        self._samples = len(data) * (1 if known is None else float(known.double().mean()))
        self.problem = Problem(
            lie,
            matcher,
            matcher.typical_widths,
            True,
            data,
            record.timeline,
            coarse.floor**2 * float(energy(data)) / data.numel(),
            floor=coarse.floor,
            effort=EFFORT,
        )

    def _unshifted(self, pose: Tensor, point: Tensor) -> Tensor:
        """Return the element that is `pose`, less the shift that it gives to `point`."""
        group = self.problem.group
        return group.compose(self._directions.shift(-group.act(pose, point)), pose)

    def enlarged(self, frame: Frame, error: float, anchor: Tensor | None = None) -> tuple[Carrier, Frame]:
        matcher, coarse = self._matcher, self._coarse
        if anchor is None:
            anchor = self._unshifted(frame.poses[0], canvases.centroid(matcher, frame))
        spacing = coarse.finest.maximum(coarse.needed / REFINEMENT[self._large])
        # Where few samples are known, a fine canvas would leave most of its nodes undecided.
        sparse = coarse.finest * (SAMPLES_PER_NODE / self._samples) ** (1 / len(spacing))
        spacing = (
            spacing.maximum(sparse.minimum(coarse.needed / 1.3))
            if self._samples < len(frame.poses)
            else spacing
        )
        return canvases.enlarged(
            matcher, frame, anchor, self._directions, spacing, error, self.problem.moving
        )

    def reduced(self, carrier: Carrier, frame: Frame) -> tuple[Frame, Tensor]:
        action, group, matcher = carrier.action, self.problem.group, self._matcher
        assert isinstance(action, CanvasAction)
        middle = frame.poses[len(frame.poses) // 2]
        undo = self._unshifted(middle, canvases.centroid(action, frame))
        poses, modes = group.compose(frame.poses, group.inverse(undo)), frame.modes
        if self._coarse.blur.any():
            waves = torch.meshgrid(
                *(torch.fft.fftfreq(n).to(poses) for n in action.canvas.shape), indexing="ij"
            )
            phases = math.tau * torch.stack(waves, -1) * self._coarse.blur / action.cells.steps
            modes = filtered(modes.unflatten(1, action.shape), (-energy(phases, -1) / 2).exp()).flatten(1)
        gain = torch.linalg.det(matcher.cells.affine(poses)[0]).abs().sqrt()[:, None]
        return Frame(poses, frame.amplitudes * gain, action.redraw(modes, undo, matcher)), group.inverse(undo)

    def anchor_for(self, path: Tensor) -> Tensor:
        problem, matcher, group = self.problem, self._matcher, self.problem.group
        # On a periodic grid the frame lies in the window at the identity. Elsewhere it need only be in view.
        seen = path[energy(problem.data, 1).argsort()[len(path) * 3 // 4]]
        anchor = problem.home if self._directions.periods.all() else group.between(seen, problem.home)
        mode = frame_along(problem, group.compose(path, anchor), problem.data, 1).modes[0]
        power = energy(mode.view(matcher.shape), 0)
        place = centre_of(power * outlines(mode.view(matcher.shape), matcher.canvas)[0], matcher.canvas)
        return group.compose(anchor, self._directions.shift(matcher.point_at(place)))


class ClosedScene(OwnScene):
    """The sketch of an open window as if it were periodic, for structures that never touch its edges."""

    def __init__(
        self, group: Group, action: FieldAction, record: Record, fields: Tensor, tolerance: float
    ) -> None:
        super().__init__(group, action, record, fields, tolerance)
        self._directions = Directions(group.continuous, record.grid, fields.device)

    def enlarged(self, frame: Frame, error: float, anchor: Tensor | None = None) -> tuple[Carrier, Frame]:
        """Return the frame on a canvas that is the window at the frame's strongest moment."""
        problem, poses = self.problem, unwrap(self.problem, frame.poses)
        pose, whole = poses[energy(frame.field(), 1).argmax()], self._sketch.extend(frame.modes)
        action, modes = canvases.from_samples(
            self._directions, self._action.render(self._action.at(pose).apply(whole)), SCALARS
        )
        poses = problem.group.compose(poses, problem.group.inverse(pose))
        return Carrier(problem.group, action, problem.widths, problem.moving), Frame(
            poses, frame.amplitudes, modes
        )


def closed_scene(
    group: Group, record: Record, fields: Tensor, tolerance: float, doubt: float
) -> Scene | None:
    """Return the stronger search of a periodic grid, if the open one has nothing at its edges that says no."""
    grid = record.grid
    circle = Grid(*grid.axes, periodic=True)
    if (
        all(grid.periodic)
        or own_action(group, record, SCALARS)
        or not all(map(grid.is_even, range(grid.ndim)))
    ):
        return None
    if (action := own_action(group, replace(record, grid=circle), SCALARS)) is None:
        return None
    scene, power = ClosedScene(group, action, record, fields, tolerance), energy(fields) / fields.numel()
    edges = [fields.movedim(2 + i, 0)[[0, -1]] for i in range(grid.ndim) if not grid.periodic[i]]
    quiet = (QUIET**2 + doubt**2) * power + 1.5 * scene.problem.noise
    return scene if all(energy(edge) / edge.numel() <= quiet for edge in edges) else None


def scene_of(group: Group, record: Record, fields: Tensor, components: Components, tolerance: float) -> Scene:
    """Return the scene in which to search `fields`, which are complete and in the record's units."""
    if (action := own_action(group, record, components)) is not None:
        return OwnScene(group, action, record, fields, tolerance)
    return CanvasScene(group, record, fields, components)
