"""The action that carries a spline on a canvas to the points of the data, for any Lie group and any grid."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from equirom.groups.canvas.directions import Directions
from equirom.groups.canvas.splines import Probes, evaluate, filtered, gains
from equirom.groups.fields.action import FieldAction, Motion
from equirom.groups.fields.cells import Cells
from equirom.groups.fields.components import SCALARS, Components
from equirom.groups.fields.interpolation import mix
from equirom.groups.grid import Grid
from equirom.groups.tensors import energy

MAX_STRETCH = 1e3  # A search never scales a frame by more than this.
FAINT = 1e-3  # Nodes seen less than this share of the most are updated as if they were seen this much.
SHARPEST = 3e-3  # The same for the gain of short waves. Both keep what the data leave open smooth.


def taps_for(axes: int) -> int:
    """Return the spline's degree plus one. A point costs this to the power of the number of axes."""
    return {1: 8, 2: 6}.get(axes, 4)


class Placement(Motion):
    """`ρ(g) φ(g⁻¹x)` at the window's points, for a batch of elements."""

    def __init__(self, action: "CanvasAction", g: Tensor) -> None:
        self._action, cells = action, action.cells
        flat = g.reshape(g.shape[:-1].numel(), g.shape[-1]).double()
        self._maps = torch.arange(len(flat), device=g.device).view(g.shape[:-1])
        inverse = cells.group.inverse(flat)
        matrix, offset, straight = cells.affine(inverse)
        anchors = cells.move(flat, action.centre[None])[:, 0] if action.periods.any() else offset
        self._probes = Probes(action.points[None], matrix, offset, anchors, action.periods)
        self._mixing = None if action.components == SCALARS else action.mixing(flat)
        self._gain = torch.linalg.det(matrix).abs().sqrt() if action.isometric else None
        if not straight.all():
            indices = cells.move(inverse, self._probes.copies(slice(None)))
            self._probes = Probes(
                indices, cells.eye.expand_as(matrix), 0 * offset, offset, 0 * action.periods
            )

    def apply(self, coefficients: Tensor) -> Tensor:
        return self._run(coefficients, adjoint=False)

    def adjoint(self, coefficients: Tensor) -> Tensor:
        return self._run(coefficients, adjoint=True)

    def rows(self, index: slice | Tensor) -> "Placement":
        part = copy.copy(self)
        part._maps = self._maps[index]
        return part

    def coverage(self, weights: Tensor | None) -> Tensor:
        """Return how much of the samples, weighted by `(time or 1, point)`, falls on each node, `(time, node)`."""
        action, maps = self._action, self._maps
        source = action.points.new_ones(1, len(action.points)) if weights is None else weights
        rows = torch.arange(len(source), device=maps.device).expand(len(maps))
        seen = evaluate(source[:, None], rows, self._probes, maps, action.canvas.shape, action.taps, True)
        return seen[:, 0] if self._gain is None else seen[:, 0] * self._gain[maps, None].square()

    def _run(self, values: Tensor, adjoint: bool) -> Tensor:
        action, own = self._action, values.shape[:-1]
        rows = torch.arange(own.numel(), device=values.device).view(own)
        rows, maps = torch.broadcast_tensors(rows, self._maps)
        batch, rows, maps = rows.shape, rows.flatten(), maps.flatten()
        source = values.reshape(own.numel(), action.shape[0], values.shape[-1] // action.shape[0])
        if self._mixing is not None and not adjoint:
            source = mix(self._mixing[maps], source[rows, None])[:, 0]
            rows = torch.arange(len(rows), device=rows.device)
        result = evaluate(source, rows, self._probes, maps, action.canvas.shape, action.taps, adjoint)
        if self._mixing is not None and adjoint:
            result = mix(self._mixing[maps].mT, result[:, None])[:, 0]
        if self._gain is not None:
            result = result * self._gain[maps, None, None].to(result.real.dtype)
        return result.reshape(*batch, result.shape[1:].numel())


class CanvasAction(FieldAction):
    """Takes B-spline coefficients on `canvas` to the flattened samples `(channel, *window.shape)`.

    The spline vanishes beyond the canvas, so nothing wraps around an open axis. Along a periodic axis
    that the group shifts, each point stands for its copy that is nearest to the moved `centre`.

    Parameters
    ----------
    directions
        The group, and how it moves the window.
    canvas
        An evenly spaced grid, in the coordinates that the window has at the identity.
    like
        A field with the channels, dtype and device to be moved.
    components
        How the channels mix.
    centre
        A point of the canvas. By default it is the middle.
    isometric
        Whether to divide by the root of each map's change of volume, so that moving keeps the energy.
    taps
        The spline's degree plus one, if not that of `taps_for`.
    """

    def __init__(
        self,
        directions: Directions,
        canvas: Grid,
        like: Tensor,
        components: Components = SCALARS,
        centre: Tensor | None = None,
        isometric: bool = False,
        taps: int | None = None,
    ) -> None:
        self.directions, self.canvas, self.components, self.isometric = (
            directions,
            canvas,
            components,
            isometric,
        )
        self.shape, self.taps = (len(like), *canvas.shape), taps or taps_for(canvas.ndim)
        self.size, self.cells = math.prod(self.shape), Cells(directions.group, canvas, like.device)
        self.centre = self.cells.centre if centre is None else self.index_of(centre)
        self.points = self.index_of(directions.window.points().flatten(0, -2))
        self.periods = directions.periods / self.cells.steps.abs()

    def index_of(self, points: Tensor) -> Tensor:
        """Return the fractional indices of points `(..., axis)` on the canvas."""
        return points.to(self.cells.steps) / self.cells.steps + self.cells.origin

    def point_at(self, indices: Tensor) -> Tensor:
        """Return the points at fractional indices `(..., axis)`."""
        return (indices - self.cells.origin) * self.cells.steps

    @cached_property
    def _gains(self) -> Tensor:
        return gains(self.canvas.shape, self.taps, self.points.device)

    def analyse(self, fields: Tensor) -> Tensor:
        """Return the coefficients of the spline through values `(..., channel, *canvas.shape)`."""
        return filtered(fields, 1 / self._gains).flatten(-len(self.shape))

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return filtered(coefficients.unflatten(-1, self.shape), self._gains)

    def render(self, moved: Tensor) -> Tensor:
        return torch.unflatten(moved, -1, (self.shape[0], *self.directions.window.shape))

    def at(self, g: Tensor) -> Placement:
        return Placement(self, g)

    def redraw(self, coefficients: Tensor, g: Tensor, target: "CanvasAction") -> Tensor:
        """Return `L_g φ` as coefficients on the canvas of `target`, for one element."""
        onto = Directions(self.directions.group, target.canvas, self.points.device)
        action = CanvasAction(
            onto, self.canvas, self.points.new_empty(self.shape[0]), self.components, taps=self.taps
        )
        return target.analyse(action.render(action.at(g).apply(coefficients)))

    def mixing(self, g: Tensor) -> Tensor:
        """Return `ρ` for elements `(element, p)`, `(element, node or 1, channel, channel)`."""
        return self.components.matrices(self.cells.jacobians(g))

    @cached_property
    def _slopes(self) -> list[Tensor]:
        return [gains(self.canvas.shape, self.taps, self.points.device, a) for a in range(self.canvas.ndim)]

    @cached_property
    def _rates(self) -> Tensor:
        """The rate at which each direction mixes and scales the channels, `(dim, node or 1, channel, channel)`."""

        def factors(g: Tensor) -> Tensor:
            plain = torch.eye(self.shape[0]).to(g).expand(len(g), 1, -1, -1)
            volume = torch.linalg.det(self.cells.affine(g)[0]).abs()[:, None, None, None]
            mixing = plain if self.components == SCALARS else self.mixing(g)
            return mixing * volume.rsqrt() if self.isometric else mixing

        return self.cells.rate(factors)

    def generators(self, coefficients: Tensor) -> Tensor:
        fields = coefficients.reshape(-1, *self.shape)
        slopes = torch.stack([filtered(fields, gain).flatten(2) for gain in self._slopes])
        flows = torch.einsum("ancp,dpa->ndcp", slopes, self.cells.velocities.to(slopes))
        turns = mix(self._rates, fields.expand(len(self._rates), *fields.shape)).transpose(0, 1)
        total = turns.flatten(2) - self.analyse(flows.unflatten(-1, self.canvas.shape))
        return total.reshape(*coefficients.shape[:-1], len(self._rates), self.size)

    def shortest(self, velocity: Tensor) -> Tensor:
        return self.directions.shortest(velocity)

    def nearest_copy(self, g: Tensor, h: Tensor) -> Tensor:
        return self.directions.nearest_copy(g, h, self.point_at(self.centre))

    def tamed(self, g: Tensor, fallback: Tensor) -> Tensor:
        cells = self.cells
        spokes = self.point_at(torch.cat([cells.centre[None], cells.centre + cells.eye]))
        images = cells.group.act(g[..., None, :], spokes) / cells.steps
        stretches = (images[..., 1:, :] - images[..., :1, :]).norm(dim=-1)
        wild = ~(stretches.log().abs() < math.log(MAX_STRETCH)).all(-1, keepdim=True)
        return torch.where(wild, fallback, g)

    def at_points(self, index: Tensor) -> "CanvasAction":
        """Return the action onto some of the window's points, by their flat indices."""
        part = copy.copy(self)
        part.points = self.points[index]
        return part

    def width_range(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Return the steps that move these fields' points by half a cell, and by their own spread."""
        mass = energy(coefficients.reshape(-1, math.prod(self.canvas.shape)), 0) + 1e-300
        mass, indices = mass / mass.sum(), self.cells.indices()
        spread = (mass @ (indices - mass @ indices).square().sum(-1)).sqrt().clamp_min(1)
        speeds = (self.cells.velocities.square().sum(-1) @ mass).sqrt()
        speeds = speeds.where(speeds > 1e-9, 1)
        return 0.5 / speeds, 2 * spread / speeds

    def mode_gram(
        self, motions: Sequence[Motion], amplitudes: Sequence[Tensor], weights: Tensor | None = None
    ) -> Tensor:
        """Return one matrix per node, `(node, mode, mode)`. It ignores the overlap of nodes and of frames."""
        weights = None if weights is None else weights.unflatten(1, (self.shape[0], -1)).mean(1)
        total, start = sum(a.shape[1] for a in amplitudes), 0
        gram = amplitudes[0].new_zeros(math.prod(self.canvas.shape), total, total)
        for motion, a in zip(motions, amplitudes, strict=True):
            assert isinstance(motion, Placement)
            span, products = slice(start, start := start + a.shape[1]), a.conj()[:, :, None] * a[:, None]
            gram[:, span, span] = torch.tensordot(motion.coverage(weights).T.to(a), products, 1)
        return gram

    def mode_solver(self, gram: Tensor, ridge: float) -> Callable[[Tensor], Tensor]:
        floor = FAINT * gram.diagonal(dim1=1, dim2=2).real.amax(0) + ridge + 1e-100
        factor = torch.linalg.cholesky(gram + floor.diag())
        root = torch.linalg.solve_triangular(factor, torch.eye(len(floor)).to(gram), upper=False)
        sharpen = 1 / (gains(self.canvas.shape, 2 * self.taps, gram.device).real + SHARPEST + ridge)

        def solve(gradient: Tensor) -> Tensor:
            half = torch.einsum("pij,jcp->icp", root, gradient.view(len(floor), self.shape[0], -1))
            half = filtered(half.unflatten(2, self.canvas.shape), sharpen).flatten(2)
            return torch.einsum("pji,jcp->icp", root.conj(), half).reshape(gradient.shape)

        return solve
