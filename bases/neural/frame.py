"""A frame of the neural field: a coordinate network that is evaluated at `g⁻¹x`."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from equirom.bases.neural.gabor import Activations, GaborNetwork
from equirom.groups.base import Group
from equirom.groups.canvas.directions import Directions
from equirom.groups.fields.cells import ALGEBRA_STEP, Cells, slope
from equirom.groups.fields.components import SCALARS, Components, as_components, as_json
from equirom.groups.grid import Grid

MARGIN = 0.05  # Beyond the box in which it was seen, a frame falls to zero within this share of the window.


class Geometry:
    """How a group moves the points of a window, and the channels at them.

    Attributes
    ----------
    cell
        The finest length that the samples resolve along each axis, in which networks take their inputs.
    extent
        The window's length along each axis, in cells.
    periods
        Those of the networks, in cells. They repeat with the window only if the group does nothing but shift.
    wraps
        Otherwise, the periods by which a point is first brought nearest to the frame's centre.
    straight
        Whether the group's maps are affine, as far as it does more than shift.
    """

    def __init__(self, group: Group, window: Grid, cell: Tensor, components: Components) -> None:
        self.group, self.lie, self.window = group, group.continuous, window
        self.cell, self.components, self.dim = cell, components, self.lie.dim
        lengths = cell.new_tensor([window.period(axis) for axis in range(window.ndim)])
        self.extent, self._axes = lengths / cell, torch.eye(self.dim).to(cell)
        self.directions = Directions(self.lie, window, cell.device) if self.dim else None
        repeats, self.wraps, self.straight = cell.new_tensor(window.periodic), 0 * cell, True
        if self.directions is not None and (len(self.directions.others) or len(self.lie.components) > 1):
            repeats, self.wraps = 0 * cell, self.directions.periods
            trials = self.lie.exp(0.1 * self._axes)
            self.straight = bool(Cells(self.lie, window, cell.device).affine(trials)[2].all())
        self.periods = tuple((self.extent * repeats).tolist())

    @property
    def unwrapped(self) -> "Geometry":
        """The same, for points that are given in the frame's own coordinates."""
        geometry = copy.copy(self)
        geometry.wraps = 0 * self.wraps
        return geometry

    def pulled(self, poses: Tensor, points: Tensor, centre: Tensor) -> Tensor:
        """Return `g⁻¹x` for poses `(row, p)` and points `(row, point, axis)`."""
        if self.wraps.any():
            gaps = points - self.lie.act(poses, centre)[:, None]
            points = points - (gaps / self.wraps.where(self.wraps > 0, torch.inf)).round() * self.wraps
        return self.lie.act(self.lie.inverse(poses)[:, None], points)

    def velocities(self, points: Tensor) -> Tensor:
        """Return the velocity of points `(row, point, axis)` along each direction, `(dim, row, point, axis)`."""
        if not self.straight:
            return slope(
                lambda s: self.lie.act(self.lie.exp(s * self._axes)[:, None, None], points), ALGEBRA_STEP
            )
        base, rates = self._flows
        return base[:, None, None] + points @ rates[:, None]

    @cached_property
    def _flows(self) -> tuple[Tensor, Tensor]:
        spokes = (self.cell * self.extent).diag()
        probes = torch.cat([0 * spokes[:1], spokes])
        flows = slope(
            lambda s: self.lie.act(self.lie.exp(s * self._axes)[:, None], probes) - probes, ALGEBRA_STEP
        )
        return flows[:, 0], (flows[:, 1:] - flows[:, :1]) / spokes.diag()[:, None]

    def mixing(self, poses: Tensor, points: Tensor) -> Tensor | None:
        """Return `ρ` for poses `(..., p)` at a frame's points, `(..., point or 1, channel, channel)`, if it mixes."""
        if self.components == SCALARS or not self.dim:
            return None
        steps = self.cell * self.extent if self.straight else self.cell / 16
        around = 0 * steps[None, None] if self.straight else points[..., None, :]
        rates = slope(lambda s: self.lie.act(poses[..., None, None, :], around + s * steps.diag()), 1.0)
        return self.components.matrices(rates.mT / steps)

    def mixing_rates(self, points: Tensor) -> Tensor:
        """Return the derivative of `mixing` at the identity, `(dim, row or 1, point or 1, channel, channel)`."""

        def mixing(step: float) -> Tensor:
            matrices = self.mixing(self.lie.exp(step * self._axes)[:, None], points)
            assert matrices is not None
            return matrices

        return slope(mixing, ALGEBRA_STEP)


@dataclass(frozen=True)
class Frame:
    """The modes of one frame.

    Attributes
    ----------
    centre
        The point whose image decides which copy of a periodic axis the frame is seen in.
    offset
        Whether the network's first mode always has amplitude 1.
    box
        The corners `(2, axis)` of the region in which training saw the frame. None while it trains.
    """

    geometry: Geometry
    network: GaborNetwork
    centre: Tensor
    offset: bool
    box: Tensor | None = None

    @property
    def rank(self) -> int:
        """The number of free amplitudes."""
        return len(self.network.weights) - self.offset

    def factors(self, amplitudes: Tensor) -> Tensor:
        """Return the factor of each of the network's modes, for amplitudes `(row, rank)`."""
        return torch.nn.functional.pad(amplitudes, (1, 0), value=1) if self.offset else amplitudes

    def to(self, device: torch.device) -> "Frame":
        """Return the frame on a device."""
        if device == self.centre.device:
            return self
        own, box = self.geometry, None if self.box is None else self.box.to(device)
        geometry = Geometry(own.group, own.window, own.cell.to(device), own.components)
        return Frame(geometry, self.network.to(device), self.centre.to(device), self.offset, box)

    def with_weights(self, weights: Tensor) -> "Frame":
        """Return the frame with another output layer."""
        return replace(self, network=replace(self.network, weights=weights))

    def exported(self) -> dict[str, Any]:
        """Return what a model file holds."""
        own, network = self.geometry, self.network
        return {
            "geometry": [own.group, own.window, own.cell, as_json(own.components)],
            "network": [network.centres, network.precisions, network.frequencies, network.weights],
            "placement": [self.centre, self.offset, self.box],
        }

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "Frame":
        """Undo `exported`."""
        group, window, cell, components = stored["geometry"]
        geometry = Geometry(group, window, cell, as_components(components))
        centres, precisions, frequencies, weights = stored["network"]
        network = GaborNetwork(centres, precisions, frequencies, weights, geometry.periods)
        return cls(geometry, network, *stored["placement"])


class View:
    """A frame at poses `(row, p)`, seen from points `(row, point, axis)`. Fields are `(..., row, channel, point)`.

    Attributes
    ----------
    points
        `g⁻¹x`.
    """

    def __init__(self, frame: Frame, poses: Tensor, points: Tensor) -> None:
        self.frame, geometry = frame, frame.geometry
        self.points = geometry.pulled(poses, points, frame.centre)
        self._mixing = geometry.mixing(poses, self.points)

    @cached_property
    def layer(self) -> Activations:
        """The hidden layer."""
        return Activations(self.frame.network, self.points / self.frame.geometry.cell)

    @cached_property
    def _fading(self) -> tuple[Tensor, Tensor] | None:
        """The factor `(row, 1, point)` that ends the frame beyond its box, and its logarithm's gradient."""
        box, geometry = self.frame.box, self.frame.geometry
        if box is None or all(geometry.periods):
            return None
        margins = (MARGIN * geometry.extent).clamp_min(2) * geometry.cell
        excess = (
            (self.points - self.points.clamp(*box)) / margins * (margins.new_tensor(geometry.periods) == 0)
        )
        if not excess.any():
            return None
        return (-4 * excess**4).sum(-1).exp()[:, None], -16 * excess**3 / margins

    def turned(self, fields: Tensor, back: bool = False) -> Tensor:
        """Return `ρ` times fields in the frame's own channels, or its transpose times them."""
        if self._mixing is None:
            return fields
        matrices = (self._mixing.mT if back else self._mixing).permute(3, 0, 2, 1)
        parts = (
            matrix * part[..., None, :] for matrix, part in zip(matrices, fields.unbind(-2), strict=True)
        )
        total: Tensor = sum(parts, start=next(parts))
        return total

    def _shown(self, fields: Tensor) -> Tensor:
        return self.turned(fields if self._fading is None else fields * self._fading[0])

    @cached_property
    def modes(self) -> Tensor:
        """The moved modes, with any offset first."""
        return self._shown(self.layer.modes)

    def field(self, amplitudes: Tensor) -> Tensor:
        """Return the frame's field for amplitudes `(row, rank)`."""
        return combined(self.modes, self.frame.factors(amplitudes))

    def slides(self, amplitudes: Tensor, derivatives: list[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """Return the field's derivative along each direction of the group, and a bound on its square.

        The bound is what a direction would change if it always ran across the field's contours.
        `derivatives` are those of the layer, if they are at hand.
        """
        geometry, factors = self.frame.geometry, self.frame.factors(amplitudes)
        if not geometry.dim:
            return self.modes[:0], self.modes[:0].real
        parts = (derivatives or self.layer.derivatives(factors, False))[: len(geometry.cell)]
        descents = torch.stack([part.sum(0) for part in parts], -1)
        own = combined(self.layer.modes, factors)
        if self._fading is not None:
            descents = descents - own[..., None] * (self._fading[1] * geometry.cell)[:, None]
        velocities = geometry.velocities(self.points)[:, :, None] / geometry.cell
        slides = (velocities * descents).sum(-1)
        bounds = velocities.square().sum(-1) * descents.abs().square().sum(-1)
        if self._mixing is not None:
            rates = geometry.mixing_rates(self.points).permute(0, 1, 3, 4, 2)
            slides = slides + (rates * own[:, None]).sum(3)
        return self._shown(slides), bounds


def combined(modes: Tensor, factors: Tensor) -> Tensor:
    """Return the sum of modes `(mode, row, channel, point)` with factors `(row, mode)`."""
    return (modes * factors.T[:, :, None, None]).sum(0)
