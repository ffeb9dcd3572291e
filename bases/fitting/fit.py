"""A candidate solution of a problem: its residual, and the operators that improve it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from equirom.bases.fitting.frame import Frame, shares
from equirom.bases.fitting.problem import Problem
from equirom.groups.fields.action import FieldAction, Motion
from equirom.groups.tensors import chunks, energy

MAX_RIDGE = 0.03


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
        weights = () if problem.roots is None else (problem.weights,)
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


def pieces(problem: Problem, frames: Sequence[Frame]) -> Iterator[Fit]:
    """Yield the fit of a few snapshots at a time."""
    for rows in chunks(*problem.data.shape):
        yield Fit(problem.part(rows), [frame.rows(rows) for frame in frames])
