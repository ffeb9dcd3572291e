"""The least-squares problem `u(t) ≈ Σ_k L_{g_k(t)} Σ_j a_kj(t) φ_kj`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from equirom.bases.fitting.timeline import Timeline
from equirom.groups.fields.action import FieldAction
from equirom.groups.lie.base import LieGroup
from equirom.groups.tensors import energy

EXACT = 1e-13  # A relative error at which round-off takes over.


@dataclass(frozen=True)
class Carrier:
    """How a frame moves.

    Attributes
    ----------
    widths
        The size of a typical structure along each Lie algebra direction: the unit of all pose errors.
    moving
        Whether poses may change.
    """

    group: LieGroup
    action: FieldAction
    widths: Tensor
    moving: bool

    @property
    def home(self) -> Tensor:
        """The pose of a frame that stands still."""
        return self.group.identity().to(self.widths) if self.action.home is None else self.action.home

    def offsets(self, g: Tensor, h: Tensor) -> Tensor:
        """Return the shortest way from `g` to `h`, in widths."""
        gap = self.group.between(g, self.action.nearest_copy(g, h))
        return self.action.shortest(self.group.log(gap)) / self.widths

    def toward(self, g: Tensor, h: Tensor) -> Tensor:
        """Return the least element `s` for which `g s` moves fields as `h` does."""
        gap = self.group.principal(self.group.between(g, self.action.nearest_copy(g, h)))
        velocity = self.group.log(gap)
        return self.group.step(gap, self.action.shortest(velocity) - velocity)

    def step(self, g: Tensor, offsets: Tensor) -> Tensor:
        """Return `g` advanced by `offsets`, in widths."""
        return self.action.tamed(self.group.step(g, offsets * self.widths), g)

    def develop(self, path: Tensor) -> Tensor:
        """Return a path `(time, ..., p)` unrolled into the Lie algebra, in widths."""
        return self.group.develop(path) / self.widths


@dataclass(frozen=True)
class Problem(Carrier):
    """Snapshots as coefficients `(time, size)`, and how frames move through them.

    While frames are searched for, they all move as the problem itself says.

    Attributes
    ----------
    noise
        The energy of white noise in one coefficient.
    caution
        Times the squared error, the price of frames' own energy. It keeps them from cancelling each other.
    gains
        The filter that has been applied to the data, if any.
    floor
        The relative error that even the right frames would leave, because the data were simplified.
    effort
        The most rounds of repairs, and of restarts after the first, that a search may take.
    carriers
        One per frame, if the frames move in ways of their own. The data are then plain samples.
    roots
        The roots of the samples' weights, `(time or 1, size)`. The data have been multiplied by them.
    report
        Called with the error after each step of the solver.
    """

    data: Tensor
    timeline: Timeline
    noise: float
    caution: float = 1.0
    gains: Tensor | None = None
    floor: float = 0.0
    effort: int = 5
    carriers: tuple[Carrier, ...] = ()
    roots: Tensor | None = None
    report: Callable[[float], None] = lambda error: None

    @cached_property
    def energy(self) -> float:
        return max(float(energy(self.data)), 1e-300)

    @property
    def weights(self) -> Tensor | None:
        """The weights of the samples, if they have any."""
        return None if self.roots is None else self.roots.square()

    def carrier(self, k: int) -> Carrier:
        """Return how frame `k` moves."""
        return self.carriers[k] if self.carriers else self

    def weighed(self, samples: Tensor, rows: slice = slice(None)) -> Tensor:
        """Multiply samples `(..., time, size)` by the roots of their weights."""
        return samples if self.roots is None else samples * self._roots(rows)

    def _roots(self, rows: slice | Tensor) -> Tensor:
        assert self.roots is not None
        return self.roots if len(self.roots) == 1 else self.roots[rows]

    def part(self, rows: slice | Tensor) -> "Problem":
        """Return the problem at some of the times, for work that needs no timeline."""
        return replace(self, data=self.data[rows], roots=None if self.roots is None else self._roots(rows))

    def rows(self, index: slice | Tensor) -> "Problem":
        """Return the problem at some of the times."""
        return replace(self.part(index), timeline=Timeline(self.timeline.times[index]))

    def whitened(self, floor: float) -> "Problem":
        """Return the problem with its spectrum evened out: the same exact solution, but other local minima."""
        if (gains := self.action.whitening(self.data, floor, self.noise)) is None:
            return self
        data, noise = self.data * gains, self.noise * float(gains.square().mean())
        return replace(self, data=data, widths=self.action.widths(data), noise=noise, gains=gains)

    def standing(self) -> Tensor:
        """Return the path that stays at home."""
        return self.home.repeat(len(self.data), 1)

    def distances(self, paths: Tensor, others: Tensor) -> Tensor:
        """Return how far each of `paths` strays from each of `others`, in widths and up to an offset."""
        shapes = (self.develop(x)[:: max(1, len(x) // 50)].transpose(0, 1) for x in (paths, others))
        first, second = ((x - x.mean(1, keepdim=True)).flatten(1) / x.shape[1] ** 0.5 for x in shapes)
        distances: Tensor = torch.cdist(first, second)
        return distances

    def roughness(self, paths: Tensor) -> Tensor:
        """Return the mean squared third difference of paths `(time, path, p)`, where about 1 is smooth."""
        developed = self.develop(paths)
        total = self.timeline.roughness(developed.flatten(1)).view(developed.shape[1:]).mean(1)
        return total / self.timeline.least_roughness

    def smooth(self, paths: Tensor, spans: Tensor | float, weights: Tensor, passes: int = 3) -> Tensor:
        """Smooth paths `(time, path, p)` over `spans` steps, bridging times whose weight is 0.

        Each pass after the first gives less weight to poses far from the trend.
        """
        developed = change = self.develop(paths)
        _, count, dim = developed.shape
        columns = torch.as_tensor(spans).to(developed).expand(count).repeat_interleave(dim)
        trust = weights = weights.to(developed).view(len(paths), -1).expand(-1, count)
        for _ in range(passes):
            smooth = self.timeline.smooth(developed.flatten(1), trust.repeat_interleave(dim, 1), columns)
            change = smooth.view_as(developed) - developed
            trust = weights / (1 + 8 * change.square().sum(-1))
        return self.step(paths, change)
