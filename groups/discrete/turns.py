"""Finding, from `act`, the whole turns that a group's `log` keeps."""

import math

import torch
from torch import Tensor

from equirom.groups.base import Group
from equirom.groups.discrete.words import RESOLUTION, Words
from equirom.groups.lie.base import LieGroup
from equirom.groups.slicing.algebra import TRIAL_LENGTHS, other_axes, turns

MAX_SPACE_DIM = 8
BEND = 0.75  # The cosine of a step that is long enough to measure well, and still far from half a turn.


class Wrapped(LieGroup):
    """A group with a `log` that drops whole turns, whose lengths `periods` gives by velocity axis."""

    def __init__(self, group: LieGroup, periods: dict[int, float]) -> None:
        self.group, self.periods, self.space_dim = group, periods, group.space_dim

    def identity(self) -> Tensor:
        return self.group.identity()

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        return self.group.compose(g, h)

    def inverse(self, g: Tensor) -> Tensor:
        return self.group.inverse(g)

    def act(self, g: Tensor, points: Tensor) -> Tensor:
        return self.group.act(g, points)

    def exp(self, velocity: Tensor) -> Tensor:
        return self.group.exp(velocity)

    def log(self, g: Tensor) -> Tensor:
        for axis, period in self.periods.items():
            count = (self.group.log(g.detach())[..., axis, None] / period).round()
            g = self.group.step(g, -period * count * torch.eye(self.group.dim).to(g)[axis])
        return self.group.log(g)

    @property
    def components(self) -> Tensor:
        return self.group.components

    def component(self, g: Tensor) -> Tensor:
        return self.group.component(g)

    def __repr__(self) -> str:
        return repr(self.group)


def trial_points(group: Group) -> Tensor:
    """Return scattered points `(point, d)`, of the least dimension that the group acts on."""
    errors = []
    for dim in [group.space_dim] if group.space_dim else range(1, MAX_SPACE_DIM + 1):
        points = torch.randn(dim + 3, dim, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
        try:
            if group.act(group.identity().double()[None], points).shape == points.shape:
                return points
        except Exception as error:
            errors.append(f"; with d = {dim} it raised {error!r}")
    raise ValueError(f"act must map points (n, d) to points (n, d){''.join(errors[:3])}")


def dropping_turns(group: LieGroup) -> LieGroup:
    """Return `group`, wrapped if a velocity axis turns points at a steady rate and `log` does not show it."""
    eye, periods = torch.eye(group.dim, dtype=torch.float64), {}
    steps = eye.new_tensor(TRIAL_LENGTHS) / 8
    for axis in other_axes(group, list(turns(group, list(range(group.dim))))):
        times = steps[:, None] * torch.arange(4)
        first, middle, last = _motion(group, group.exp(times[..., None] * eye[axis])).diff(dim=1).unbind(1)
        # On a circle, the chords on both sides of one add up to 2 cos(step angle) times that one.
        cosines = ((first + last) * middle).sum(-1) / (2 * middle.square().sum(-1))
        for i in (cosines.abs() < BEND).nonzero()[:1, 0]:
            period = float(math.tau * steps[i] / cosines[i].acos())
            if _motion(group, group.exp(period * eye[axis])).norm() < RESOLUTION * middle[i].norm():
                periods[axis] = period
    return Wrapped(group, periods) if periods else group


def refuse_kept_turns(words: Words, table: Tensor) -> None:
    """Make sure that no power of a row of `table` brings all points back while `log` sees a distance."""
    for g in table:
        powers = words.powers(g)[1:]
        motions = _motion(words.group, powers).norm(dim=-1)
        for i in (motions < RESOLUTION * motions[:1]).nonzero()[:1, 0]:
            raise ValueError(
                f"the log of {words.group} keeps whole turns: {powers[i].tolist()} moves no point, but its "
                "log is not zero; make log return the least velocity, such as an angle in [-π, π]"
            )


def _motion(group: LieGroup, g: Tensor) -> Tensor:
    """Return how elements `(..., p)` displace the trial points, `(..., point * d)`."""
    points = trial_points(group)
    return (group.act(g[..., None, :], points) - points).flatten(-2)
