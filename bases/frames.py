"""A fitted frame as it is kept: its group, its modes, and the grid that they lie on."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish.canvases import from_samples
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.problem import Carrier
from equirom.bases.modal import signed
from equirom.groups.base import Group
from equirom.groups.canvas.action import CanvasAction
from equirom.groups.canvas.directions import Directions
from equirom.groups.canvas.samples import SampleAction
from equirom.groups.fields.action import FieldAction
from equirom.groups.fields.components import SCALARS, Components, as_components, as_json
from equirom.groups.grid import Grid
from equirom.groups.low_rank import leading_svd


@dataclass(frozen=True, eq=False)
class FrameModes:
    """The modes of one frame at the identity.

    Attributes
    ----------
    modes
        `(rank, channel, *canvas.shape)`.
    offset
        The part `(channel, *canvas.shape)` that always has amplitude 1, if there is one.
    canvas
        The grid of these values, between which the frame is a B-spline and beyond which it is zero.
        None means the grid of the data, on which the group's own action moves them.
    centre
        The point whose image decides which copy of a periodic axis the frame is seen in.
    """

    group: Group
    modes: Tensor
    offset: Tensor | None = None
    canvas: Grid | None = None
    centre: Tensor | None = None
    components: Components = SCALARS
    _actions: dict[Any, FieldAction] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, group: Group, carrier: Carrier, frame: Frame, scales: Tensor, grid: Grid
    ) -> tuple["FrameModes", Tensor]:
        """Return a frame of a fit in the data's units, with orthonormal modes, and its amplitudes."""
        action, size = carrier.action, float(scales.max())
        shapes = action.synthesise(frame.modes) * (scales / size)
        offset = shapes[0] * (frame.amplitudes[0, 0] * size) if frame.offset else None
        free, cell, layout = shapes[frame.offset :], 1.0, dict[str, Any]()
        if isinstance(action, CanvasAction):
            cell = float(action.cells.steps.prod() / grid.weights().median()) ** 0.5
            layout = {
                "canvas": action.canvas,
                "centre": action.point_at(action.centre).cpu(),
                "components": action.components,
            }
        basis, triangle = torch.linalg.qr(frame.amplitudes[:, frame.offset :])
        left, values, right = leading_svd(triangle @ free.flatten(1), len(free))
        amplitudes, modes = signed(basis @ (left * values * size * cell), right / cell)
        return cls(group, modes.view_as(free), offset, **layout), amplitudes

    @classmethod
    def restored(cls, stored: dict[str, Any], grid: Grid) -> "FrameModes":
        """Undo `exported`."""
        if "components" in stored:
            return replace(cls(**stored), components=as_components(stored["components"]))
        # Format 1 held every frame on the data's grid, without a channel axis for a single channel.
        group, modes = stored["group"], stored["modes"]
        modes = modes.view(len(modes), -1, *grid.shape)
        if group.action(grid, modes[0]).searchable:
            return cls(group, modes)
        action, coefficients = from_samples(Directions(group.continuous, grid, modes.device), modes, SCALARS)
        return cls(group, action.synthesise(coefficients), None, action.canvas)

    def exported(self) -> dict[str, Any]:
        """Return what a model file holds."""
        parts = {name: getattr(self, name) for name in ("group", "modes", "offset", "canvas", "centre")}
        return parts | {"components": as_json(self.components)}

    def to(self, dtype: torch.dtype) -> "FrameModes":
        """Return the frame in another precision."""
        return replace(
            self, modes=self.modes.to(dtype), offset=None if self.offset is None else self.offset.to(dtype)
        )

    def shapes(self, like: Tensor) -> Tensor:
        """Return any offset and then the modes, with the dtype and on the device of `like`."""
        return (self.modes if self.offset is None else torch.cat([self.offset[None], self.modes])).to(like)

    def weights(self, amplitudes: Tensor) -> Tensor:
        """Return the factors of `shapes`, for amplitudes `(time, rank)`."""
        return amplitudes if self.offset is None else torch.nn.functional.pad(amplitudes, (1, 0), value=1)

    def action(self, grid: Grid, like: Tensor) -> FieldAction:
        """Return the action that shows this frame on `grid`, the data's, in the dtype and on the device of `like`."""
        key = (like.dtype, like.device, torch.is_inference_mode_enabled())
        if key not in self._actions:
            like = like.new_empty(()).expand(self.modes.shape[1], *grid.shape)
            if self.canvas is not None:
                directions = Directions(self.group.continuous, grid, like.device)
                action: FieldAction = CanvasAction(
                    directions, self.canvas, like, self.components, self.centre
                )
            else:
                action = (
                    self.group.action(grid, like) if self.group.continuous.dim else SampleAction(like.shape)
                )
            self._actions[key] = action
        return self._actions[key]

    def placed(
        self, action: FieldAction, record: Record, poses: Tensor, amplitudes: Tensor
    ) -> tuple[Carrier, Frame, Tensor]:
        """Return the frame in the units of a record, with amplitudes of at most 1, and what they were divided by."""
        weights = self.weights(amplitudes.to(record.level))
        sizes = weights.abs().amax(0).clamp_min(1e-9 * weights.abs().max() + 1e-300)
        modes = action.analyse(
            self.shapes(record.level) * sizes.view(-1, *[1] * record.level.ndim) / record.scales
        )
        carrier = Carrier(self.group.continuous, action, action.widths(modes), moving=True)
        return carrier, Frame(poses.to(record.scales), weights / sizes, modes, self.offset is not None), sizes

    def at_identity(self, grid: Grid) -> Tensor:
        """Return `shapes` as they lie on the data's grid at the identity."""
        shapes = self.shapes(self.modes)
        if self.canvas is None:
            return shapes
        action = self.action(grid, shapes)
        return action.render(action.at(self.group.identity().to(shapes.device)).apply(action.analyse(shapes)))
