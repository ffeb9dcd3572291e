"""Measuring how far any network is from commuting with a group."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from equirom.groups import DiscreteSubgroup, Grid, Group, LieGroup
from equirom.groups.discrete.turns import trial_points
from equirom.groups.tensors import as_count, as_tensor
from equirom.lifting.kernel import linear_parts
from equirom.lifting.layers.base import Layer
from equirom.lifting.layers.fibre import SAME, Chart, Fibre, interpolation, plane_weights
from equirom.lifting.lift import Lift
from equirom.lifting.options import as_number

SIDES = {1: 256, 2: 64, 3: 24}
BLUR = 2.0  # Pixels.
TAPER = (0.6, 0.85)  # Shares of the half width. The error is taken within the second.
BUMP_WIDTH = 1.5  # Planes.
GENERIC_STEP = 0.5
CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


def equivariance_error(
    module: Callable[[Tensor], Tensor],
    group: Group,
    inputs: Any = None,
    *,
    angle: float | None = None,
    elements: Any = None,
) -> float:
    """Return the greatest `|module(L_g x) - L_g module(x)| / |L_g module(x)|` over some elements `g`.

    The input and the result may each be images `(B, C, *space)` or a score `(B, C, N, *space)`, and the
    result may have another size, or be invariant features `(B, ...)`. Elements act about the centre. The norms
    are taken within 0.85 of the half width, and on the planes that stay in an infinite subgroup's window.
    A module is run in evaluation mode without gradients, and is left as it was.

    Parameters
    ----------
    module
        A torch module or a function.
    group
        The subgroup of the scores. If only images go in and out, any group that acts linearly will do.
    inputs
        A tensor, which should be smooth and vanish near its edges unless `g` maps the grid to itself. Or a
        shape, for seeded noise that is blurred by 2 pixels and tapered. By default the shape is read from
        the module's first layers.
    angle
        Any angle in radians, from axis 0 toward axis 1. Between a subgroup's angles, the fibre is interpolated.
    elements
        Elements of the group's parent, `(..., p)`, in place of `angle`. By default they are generators.
    """
    if not callable(module):
        raise TypeError(f"module must be a torch module or a function, got {module!r}")
    if not isinstance(group, DiscreteSubgroup | LieGroup):
        raise TypeError(
            f"group must be a group such as kernel.subgroup or equirom.group('so2'), got {group!r}"
        )
    action = _Action(group)
    moves, errors = action.chosen(angle, elements), []
    if drawn := inputs is None or isinstance(inputs, tuple):
        x = action.noise(_input_shape(module, action) if inputs is None else inputs)
        like = next(module.parameters(), None) if isinstance(module, torch.nn.Module) else None
        x = x.to(torch.get_default_dtype()) if like is None else x.to(like)
    else:
        x = as_tensor(inputs, "inputs")
    if x.ndim - action.dim not in (2, 3):
        raise ValueError(
            f"inputs must be images (B, C, *space) or a score (B, C, N, *space) with {action.dim} axes of space, "
            f"got shape {tuple(x.shape)}"
        )
    with _evaluating(module):
        for g in moves:
            kept = x * action.staying(group.inverse(g), x)
            kept = kept * action.taper(g, x) if drawn else kept
            found, plain = module(action.moved(g, kept)), module(kept.clone())
            if not isinstance(plain, Tensor):
                raise TypeError(f"module must return one tensor, got a {type(plain).__name__}; wrap it")
            expected, seen = action.moved(g, as_tensor(plain, "the result")), action.seen(g, plain)
            if (size := (expected * seen).norm()) == 0:
                raise ValueError(
                    "module returned only zeros, which have no relative error; give other inputs"
                )
            errors.append(((found - expected) * seen).norm() / size)
    return float(torch.stack(errors).max())


class _Action:
    """How a group moves images, scores and invariant features."""

    def __init__(self, group: DiscreteSubgroup | LieGroup) -> None:
        self.group, self.dim = group, trial_points(group).shape[-1]
        self.fibre = Fibre(group) if isinstance(group, DiscreteSubgroup) else None

    def chosen(self, angle: Any, elements: Any) -> Tensor:
        """Return the elements to try, `(count, p)`."""
        parent = self.group.continuous
        if angle is not None and elements is not None:
            raise ValueError("give angle or elements, not both")
        if angle is not None:
            return self._turn(as_number(angle, "angle", -math.inf))[None]
        if elements is not None:
            given = parent.check(elements, "elements").double().cpu()
            if given.numel() == 0 or not given.isfinite().all():
                raise ValueError(
                    f"elements must hold at least one element, and be finite, got {given.tolist()}"
                )
            return given.reshape(-1, given.shape[-1])
        if self.fibre is None:
            steps = parent.exp(GENERIC_STEP * torch.eye(parent.dim, dtype=torch.float64))
            return torch.cat([steps, parent.components[1:]])
        return _generators(self.fibre) if self.fibre.subgroup.finite else self.fibre.subgroup.letters

    def _turn(self, angle: float) -> Tensor:
        parent, wanted = self.group.continuous, torch.eye(self.dim, dtype=torch.float64)
        if self.dim > 1:
            cos, sin = math.cos(GENERIC_STEP), math.sin(GENERIC_STEP)
            wanted[:2, :2] = wanted.new_tensor([[cos, -sin], [sin, cos]])
            for axis in torch.eye(parent.dim, dtype=torch.float64):
                if linear_parts(parent, parent.exp(GENERIC_STEP * axis), self.dim).allclose(
                    wanted, atol=SAME
                ):
                    return parent.exp(angle * axis)
        raise ValueError(
            f"angle needs a group that turns axis 0 toward axis 1, got {self.group}; give elements"
        )

    def noise(self, shape: Sequence[int]) -> Tensor:
        """Return smooth noise. A score is smooth along its fibre too."""
        shape = [as_count(size, "each size of inputs") for size in shape]
        x = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        if x.ndim < self.dim + 2:
            return x
        for axis in range(-self.dim, 0):
            gains = (-0.5 * (BLUR * math.tau * torch.fft.rfftfreq(shape[axis], dtype=x.dtype)) ** 2).exp()
            x = torch.fft.irfft(torch.fft.rfft(x.movedim(axis, -1)) * gains, shape[axis]).movedim(-1, axis)
        if x.ndim == self.dim + 3:
            chart = Chart(fibre := self._fibre_of(x))
            weights = (-0.5 * (chart.velocities / chart.spacing).square().sum(1)).exp()
            x = _mixed(plane_weights(weights / weights.sum(), fibre.products[:, chart.rows]), x)
        return x / x.square().mean().sqrt()

    def taper(self, g: Tensor, x: Tensor) -> Tensor:
        """Return a window that keeps `x` away from the edges, both before and after `g` moves it."""
        fall = (self._radii(g, x) - TAPER[0]) / (TAPER[1] - TAPER[0])
        return ((1 + (math.pi * fall.clamp(0, 1)).cos()) / 2).to(x)

    def moved(self, g: Tensor, x: Tensor) -> Tensor:
        """Return `L_g x`."""
        if not self._spatial(x):
            return x
        grid = Grid(*(torch.arange(n, dtype=torch.float64) - (n - 1) / 2 for n in x.shape[-self.dim :]))
        precise = x.to(torch.promote_types(x.dtype, torch.float64))
        if x.ndim == self.dim + 3:
            precise = _mixed(self._planes(g, x), precise)
        return self.group.transform(g.to(x.device), precise, grid).to(x.dtype)

    def staying(self, g: Tensor, x: Tensor) -> Tensor | int:
        """Return which planes `h` of a score have their source `g⁻¹h` in the window, shaped to multiply `x`."""
        if x.ndim != self.dim + 3:
            return 1
        return self._planes(g, x).any(1).view(-1, *[1] * self.dim).to(x.device)

    def seen(self, g: Tensor, x: Tensor) -> Tensor | int:
        """Return where `L_g x` is known and away from the edges."""
        if not self._spatial(x):
            return 1
        return (self._radii(self.group.inverse(g), x) < TAPER[1]).to(x.device) * self.staying(g, x)

    def _spatial(self, x: Tensor) -> bool:
        return x.ndim - self.dim in (2, 3) and min(x.shape[-self.dim :]) > 1

    def _radii(self, g: Tensor, x: Tensor) -> Tensor:
        """Return the greater of `|p|` and `|g p|` for each pixel `p`, in units of the least half width."""
        space = x.shape[-self.dim :]
        axes = [torch.arange(n, dtype=torch.float64) - (n - 1) / 2 for n in space]
        points = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1) / (min(space) / 2)
        radii: Tensor = torch.stack([points, points @ linear_parts(self.group, g, self.dim).T]).norm(dim=-1)
        return radii.amax(0)

    def _fibre_of(self, score: Tensor) -> Fibre:
        if self.fibre is None or self.fibre.planes != score.shape[2]:
            raise ValueError(
                f"group must be the subgroup of the score, which has {score.shape[2]} planes, got {self.group}"
            )
        return self.fibre

    def _planes(self, g: Tensor, score: Tensor) -> Tensor:
        """Return the matrix `(N, N)` that reads each plane `h` at `g⁻¹h`, with zero rows beyond the window."""
        chart = Chart(fibre := self._fibre_of(score))
        sources = self.group.compose(self.group.inverse(g).expand_as(fibre.table), fibre.table)
        gaps = self.group.between(*torch.broadcast_tensors(fibre.table, sources[:, None]))
        velocities = chart.parent.log(gaps)[..., chart.axes]
        lengths = (
            (velocities / chart.spacing).norm(dim=-1).masked_fill(chart.parent.component(gaps) != 0, math.inf)
        )
        length, nearest = lengths.min(1)
        weights = interpolation(velocities[torch.arange(fibre.planes), nearest], *chart.cardinals(BUMP_WIDTH))
        weights = weights * (length > SAME)[:, None]  # A member moves planes exactly.
        matrix = plane_weights(weights, fibre.products[nearest][:, chart.rows])
        return matrix.where((length < 1 - SAME)[:, None], 0)


def _mixed(matrix: Tensor, score: Tensor) -> Tensor:
    return (matrix.to(score) @ score.flatten(3)).view(score.shape)


def _generators(fibre: Fibre) -> Tensor:
    """Return elements that generate a finite subgroup, taking the shortest first."""
    near = Chart(fibre).rows.tolist()
    reached, chosen = torch.tensor(near[:1]), list[int]()
    for row in [*near, *range(fibre.planes)]:
        if row not in reached:
            chosen.append(row)
            for _ in range(fibre.planes):
                reached = torch.cat([reached, fibre.products[reached][:, chosen].flatten()]).unique()
    return fibre.table[chosen or near[:1]]


def _input_shape(module: Any, action: _Action) -> tuple[int, ...]:
    """Read the kind of input from the first layer that shows it, and its channels from the first that has any."""
    parts = module.modules() if isinstance(module, torch.nn.Module) else []
    layers = [part for part in parts if isinstance(part, (Layer, Lift, *CONVOLUTIONS))]
    if not layers:
        raise ValueError(
            "inputs is needed, since module has no layer that shows it; give a tensor or a shape"
        )
    channels = next((count for part in layers if (count := getattr(part, "in_channels", None))), 1)
    fibre = [layers[0].planes] if isinstance(layers[0], Layer) and not layers[0].takes_images else []
    # Even sizes show faults of striding, but only at odd ones do whole shears and dilations keep the grid.
    side = SIDES[action.dim] + (action.fibre is not None and not action.fibre.subgroup.finite)
    return (2 if action.dim < 3 else 1, channels, *fibre, *[side] * action.dim)


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()} if isinstance(module, torch.nn.Module) else {}
    try:
        if modes:
            module.eval()
        with torch.no_grad():
            yield
    finally:
        for part, training in modes.items():
            part.training = training
