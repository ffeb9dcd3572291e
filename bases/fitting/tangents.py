"""How a fit changes with each snapshot's own unknowns: amplitudes, and poses if they may move."""

from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.bases.fitting.problem import Fit, Frame
from equirom.groups.tensors import chunks

MAX_POSE_STEP = 1.5  # In widths. A linearised shift means nothing further out.


def as_real(values: Tensor) -> Tensor:
    """View complex columns as twice as many real ones."""
    return torch.view_as_real(values).flatten(-2) if values.is_complex() else values


class Tangents:
    """The Jacobian of a fit with respect to a real `(time, unknown)` array.

    Each frame takes a run of columns: its amplitudes (real and imaginary parts, if complex), and then
    its pose offsets in widths.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, problem = fit, fit.problem
        self._dim = len(problem.widths) if problem.moving else 0
        self._parts = 2 if problem.data.is_complex() else 1
        self._atoms = []  # Per frame: the modes, and then their derivative along each direction.
        for frame in fit.frames:
            atoms = frame.modes[None]
            if problem.moving:
                slopes = problem.action.generators(frame.modes) * problem.widths[:, None]
                atoms = torch.cat([atoms, slopes.transpose(0, 1)])
            self._atoms.append(atoms.flatten(0, 1))
        self._columns = [n for rank in fit.ranks for n in (rank * self._parts, self._dim)]
        kinds = torch.tensor([False, True] * len(fit.frames)).repeat_interleave(torch.tensor(self._columns))
        self.is_pose = kinds.to(problem.data.device)

    def _split(self, step: Tensor) -> list[tuple[Tensor, Tensor]]:
        parts = step.split(self._columns, dim=1)
        amplitudes = [torch.complex(a[:, ::2], a[:, 1::2]) if self._parts == 2 else a for a in parts[::2]]
        return list(zip(amplitudes, parts[1::2], strict=True))

    def apply(self, step: Tensor) -> list[Tensor]:
        """Return the change of each frame's unmoved field."""
        fields = []
        for frame, atoms, (change, offset) in zip(
            self.fit.frames, self._atoms, self._split(step), strict=True
        ):
            slides = (offset[:, :, None] * frame.amplitudes[:, None]).flatten(1)
            fields.append(torch.cat([change, slides], dim=1) @ atoms)
        return fields

    def adjoint(self, fields: Sequence[Tensor]) -> Tensor:
        """Apply the adjoint of `apply`."""
        columns = []
        for frame, atoms, field in zip(self.fit.frames, self._atoms, fields, strict=True):
            products = (field @ atoms.mH).unflatten(1, (-1, frame.rank))
            slides = (products[:, 1:] * frame.amplitudes.conj()[:, None]).real.sum(-1)
            columns += [as_real(products[:, 0]), slides]
        return torch.cat(columns, dim=1)

    def gram(self, ridge: float) -> Tensor:
        """Return each snapshot's normal matrix, `(time, unknown, unknown)`."""
        fit, width = self.fit, len(self.is_pose)
        count, size = fit.problem.data.shape
        blocks = []
        for rows in chunks(count, width * size // 2):
            tangents = []
            for frame, atoms, motion in zip(fit.frames, self._atoms, fit.motions, strict=True):
                modes, slopes = atoms[: frame.rank, None], atoms[frame.rank :].view(-1, frame.rank, size)
                if self._parts == 2:
                    modes = torch.stack([modes, 1j * modes], dim=1).flatten(0, 1)
                moved = motion.rows(rows)
                tangents.append(moved.apply(modes))
                if self._dim:
                    tangents.append(moved.apply(frame.amplitudes[rows] @ slopes))
            stacked = as_real(torch.cat(tangents)).transpose(0, 1)
            blocks.append(stacked @ stacked.mT)
        owner = torch.arange(len(self._columns)).repeat_interleave(torch.tensor(self._columns)) // 2
        gram = torch.cat(blocks)
        return gram * (1 + ridge * (owner[:, None] == owner).to(gram))

    def values(self) -> Tensor:
        """Return the unknowns themselves, with poses unrolled."""
        problem = self.fit.problem
        columns = [(as_real(f.amplitudes), problem.develop(f.poses)[:, : self._dim]) for f in self.fit.frames]
        return torch.cat([part for pair in columns for part in pair], dim=1)

    def advance(self, step: Tensor) -> list[Frame]:
        """Return the frames after a step."""
        problem, frames = self.fit.problem, []
        for frame, (change, offset) in zip(self.fit.frames, self._split(step), strict=True):
            bounded = offset.clamp(-MAX_POSE_STEP, MAX_POSE_STEP)
            poses = problem.step(frame.poses, bounded) if self._dim else frame.poses
            frames.append(Frame(poses, frame.amplitudes + change, frame.modes))
        return frames


def damping_scale(gram: Tensor) -> Tensor:
    """Return a positive curvature for each unknown, as a diagonal matrix."""
    curvature = gram.diagonal(dim1=1, dim2=2).mean(0)
    return torch.diag(curvature + 1e-14 * curvature.max() + 1e-100)
