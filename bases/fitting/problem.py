"""The least-squares problem `u(t) ≈ Σ_k L_{g_k(t)} Σ_j a_kj(t) φ_kj`, and a candidate solution of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from equirom.bases.fitting.timeline import Timeline
from equirom.groups.fields.action import FieldAction, Motion
from equirom.groups.lie.base import LieGroup
from equirom.groups.tensors import chunks, energy

EXACT = 1e-13  # A relative error at which round-off takes over.
MAX_RIDGE = 0.03


@dataclass(frozen=True)
class Frame:
    """Poses `(time, p)`, amplitudes `(time, rank)` and modes `(rank, size)`.

    With `offset`, the first amplitude is a constant that the fit leaves alone.
    """

    poses: Tensor
    amplitudes: Tensor
    modes: Tensor
    offset: bool = False

    @property
    def rank(self) -> int:
        return len(self.modes)

    def field(self) -> Tensor:
        """Return the frame's coefficients as it sees them, before it is moved."""
        return self.amplitudes @ self.modes

    def rows(self, index: slice | Tensor) -> "Frame":
        """Return the frame at some of the times."""
        return Frame(self.poses[index], self.amplitudes[index], self.modes, self.offset)

    def terms(self, index: slice | list[int]) -> "Frame":
        """Return the frame with some of its modes."""
        return Frame(self.poses, self.amplitudes[:, index], self.modes[index])

    def split(self, ranks: Sequence[int]) -> list["Frame"]:
        """Return frames on this path that share out its modes."""
        parts = zip(self.amplitudes.split(list(ranks), 1), self.modes.split(list(ranks)), strict=True)
        return [Frame(self.poses, *part) for part in parts]

    def balanced(self) -> "Frame":
        """Return the same field from orthonormal amplitudes and orthogonal modes, strongest first."""
        amplitudes, triangle = torch.linalg.qr(self.amplitudes)
        modes = triangle @ self.modes
        if len(free := modes[self.offset :]) > 1:
            turn = torch.linalg.eigh(free @ free.mH).eigenvectors.flip(1)
            turn = torch.block_diag(turn.new_ones(1, 1), turn) if self.offset else turn
            amplitudes, modes = amplitudes @ turn, turn.mH @ modes
        return Frame(self.poses, amplitudes.contiguous(), modes, self.offset)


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


class Fit:
    """Frames, and what they leave of a problem's data."""

    converged = True  # False if the refinement that made it ran out of steps.

    def __init__(self, problem: Problem, frames: Sequence[Frame], motions: Sequence[Motion] | None = None):
        self.problem, self.frames = problem, list(frames)
        self.motions = list(motions or (problem.carrier(k).action.at(f.poses) for k, f in enumerate(frames)))
        self.residual = problem.data - self.superpose([f.field() for f in frames]) if frames else problem.data
        self.loss = float(energy(self.residual))

    @property
    def ranks(self) -> list[int]:
        return [frame.rank for frame in self.frames]

    @property
    def paths(self) -> Tensor:
        """The poses of all frames, `(time, frame, p)`."""
        return torch.stack([frame.poses for frame in self.frames], dim=1)

    @property
    def error(self) -> float:
        """The relative L2 error."""
        return float((self.loss / self.problem.energy) ** 0.5)

    @property
    def ridge(self) -> float:
        """The weight of the frames' own energy in the objective. It vanishes as the fit becomes exact."""
        structured = self.loss - min(self.problem.noise * self.problem.data.numel(), 0.9 * self.loss)
        return self.problem.caution * min(MAX_RIDGE, structured / self.problem.energy)

    def superpose(self, fields: Sequence[Tensor]) -> Tensor:
        """Move one field per frame by that frame's poses, add them up, and weigh the sum."""
        total = self.motions[0].apply(fields[0])
        for motion, field in zip(self.motions[1:], fields[1:], strict=True):
            total += motion.apply(field)
        return self.problem.weighed(total)

    def overlap(self, fields: Sequence[Tensor], ridge: float) -> list[Tensor]:
        """Apply the normal operator to one field per frame."""
        total = self.problem.weighed(self.superpose(fields))
        return [m.adjoint(total).add_(f, alpha=ridge) for m, f in zip(self.motions, fields, strict=True)]

    def pull(self, ridge: float) -> list[Tensor]:
        """Return the direction of steepest descent for each frame's field."""
        residual = self.problem.weighed(self.residual)
        return [
            motion.adjoint(residual).addmm_(frame.amplitudes, frame.modes, alpha=-ridge)
            for motion, frame in zip(self.motions, self.frames, strict=True)
        ]

    def from_modes(self, modes: Tensor) -> list[Tensor]:
        """Return each frame's field, with other modes, laid end to end, in place of its own."""
        return [f.amplitudes @ part for f, part in zip(self.frames, shares(self.frames, modes), strict=True)]

    def onto_modes(self, fields: Sequence[Tensor]) -> Tensor:
        """Apply the adjoint of `from_modes`."""
        return torch.cat(
            [(f.amplitudes.mH @ field).flatten() for f, field in zip(self.frames, fields, strict=True)]
        )

    @cached_property
    def mode_grams(self) -> list[tuple[FieldAction, list[int], Tensor]]:
        """Each action, the frames that share it, and the normal matrix of their modes."""
        problem, members = self.problem, dict[FieldAction, list[int]]()
        for k in range(len(self.frames)):
            members.setdefault(problem.carrier(k).action, []).append(k)
        weights = () if problem.roots is None else (problem.roots.square(),)
        return [
            (
                action,
                ks,
                action.mode_gram(
                    [self.motions[k] for k in ks], [self.frames[k].amplitudes for k in ks], *weights
                ),
            )
            for action, ks in members.items()
        ]

    @property
    def mode_gram(self) -> Tensor:
        """The normal matrix of the modes, where all frames share one action."""
        return self.mode_grams[0][2]

    def mode_solver(self, ridge: float) -> Callable[[Tensor], Tensor]:
        """Return the inverse of the modes' normal matrix, or a preconditioner for it. See `from_modes`."""
        solvers = [(ks, action.mode_solver(gram, ridge)) for action, ks, gram in self.mode_grams]
        if len(solvers) == 1:
            return lambda gradient: solvers[0][1](gradient.view(sum(self.ranks), -1)).flatten()

        def solve(gradient: Tensor) -> Tensor:
            parts = shares(self.frames, gradient)
            for ks, inverse in solvers:
                solved = inverse(torch.cat([parts[k] for k in ks])).split([self.ranks[k] for k in ks])
                for k, part in zip(ks, solved, strict=True):
                    parts[k] = part
            return torch.cat([part.flatten() for part in parts])

        return solve

    def contribution(self, k: int) -> Tensor:
        """Return the part of the data that frame `k` explains."""
        return self.problem.weighed(self.motions[k].apply(self.frames[k].field()))

    def without(self, *dropped: int) -> "Fit":
        """Return the fit of the other frames."""
        kept = [k for k in range(len(self.frames)) if k not in dropped]
        return Fit(self.problem, [self.frames[k] for k in kept], [self.motions[k] for k in kept])


def shares(frames: Sequence[Frame], values: Tensor) -> list[Tensor]:
    """Split values that are laid end to end into tensors shaped like the frames' modes."""
    parts = values.split([frame.modes.numel() for frame in frames])
    return [part.view(frame.modes.shape) for frame, part in zip(frames, parts, strict=True)]


def nudged(frames: Sequence[Frame], change: Tensor) -> list[Frame]:
    """Return the frames with a change, laid end to end, added to their modes."""
    return [replace(f, modes=f.modes + part) for f, part in zip(frames, shares(frames, change), strict=True)]


def with_modes(frames: Sequence[Frame], modes: Tensor) -> list[Frame]:
    """Return the frames with their shares of `modes`, `(mode, size)`."""
    parts = modes.split([frame.rank for frame in frames])
    return [replace(frame, modes=part) for frame, part in zip(frames, parts, strict=True)]


def all_modes(frames: Sequence[Frame]) -> Tensor:
    """Return the modes of all frames, `(mode, size)`."""
    return torch.cat([frame.modes for frame in frames])


def in_order(frames: Sequence[Frame], ranks: Sequence[int] | None) -> list[Frame]:
    """Return balanced frames in the order of these ranks, and otherwise strongest first."""
    left = sorted(frames, key=lambda frame: -round(float(energy(frame.modes)), 9))
    return [left.pop([frame.rank for frame in left].index(rank)) for rank in ranks or []] or left


def pieces(problem: Problem, frames: Sequence[Frame]) -> Iterator[Fit]:
    """Yield the fit of a few snapshots at a time."""
    for rows in chunks(*problem.data.shape):
        yield Fit(problem.part(rows), [frame.rows(rows) for frame in frames])
