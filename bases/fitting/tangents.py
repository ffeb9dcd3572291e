"""How a fit changes with each snapshot's own unknowns: amplitudes, and poses if they may move."""

from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.groups.tensors import chunks

MAX_POSE_STEP = 1.5  # In widths. A linearised shift means nothing further out.


def as_real(values: Tensor) -> Tensor:
    """View complex columns as twice as many real ones."""
    return torch.view_as_real(values).flatten(-2) if values.is_complex() else values


def from_real(columns: Tensor, like: Tensor) -> Tensor:
    """Undo `as_real`, for values that are complex if `like` is."""
    return torch.complex(columns[:, ::2], columns[:, 1::2]) if like.is_complex() else columns


def freedoms(fit: Fit) -> list[int]:
    """Return the number of pose unknowns of each frame."""
    carriers = map(fit.problem.carrier, range(len(fit.frames)))
    return [len(carrier.widths) if fit.problem.moving and carrier.moving else 0 for carrier in carriers]


def developed(fit: Fit) -> list[Tensor]:
    """Return each frame's unrolled path `(time, unknown)`, which is empty if it may not move."""
    return [
        fit.problem.carrier(k).develop(frame.poses) if dim else frame.poses[:, :0]
        for k, (frame, dim) in enumerate(zip(fit.frames, freedoms(fit), strict=True))
    ]


class Tangents:
    """The Jacobian of a fit with respect to a real `(time, unknown)` array.

    Each frame takes a run of columns: its free amplitudes (real and imaginary parts, if complex), and
    then its pose offsets in widths.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, problem = fit, fit.problem
        self._dims, self._parts = freedoms(fit), 2 if problem.data.is_complex() else 1
        self._free = [frame.rank - frame.offset for frame in fit.frames]
        self._atoms = []  # Per frame: the free modes, and then the derivative of all along each direction.
        for k, frame in enumerate(fit.frames):
            atoms, carrier = frame.modes[frame.offset :], problem.carrier(k)
            if self._dims[k]:
                slopes = carrier.action.generators(frame.modes) * carrier.widths[:, None]
                atoms = torch.cat([atoms, slopes.transpose(0, 1).flatten(0, 1)])
            self._atoms.append(atoms)
        self._columns = [
            n for free, dim in zip(self._free, self._dims, strict=True) for n in (free * self._parts, dim)
        ]
        kinds = torch.tensor([False, True] * len(fit.frames)).repeat_interleave(torch.tensor(self._columns))
        self.is_pose = kinds.to(problem.data.device)

    def _split(self, step: Tensor) -> list[tuple[Tensor, Tensor]]:
        parts = step.split(self._columns, dim=1)
        amplitudes = [from_real(a, self.fit.problem.data) for a in parts[::2]]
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
        for frame, atoms, free, field in zip(self.fit.frames, self._atoms, self._free, fields, strict=True):
            products = field @ atoms.mH
            slides = products[:, free:].unflatten(1, (-1, frame.rank)) * frame.amplitudes.conj()[:, None]
            columns += [as_real(products[:, :free]), slides.real.sum(-1)]
        return torch.cat(columns, dim=1)

    def _unmoved(self, k: int, atoms: Tensor, rows: slice) -> list[Tensor]:
        """Return frame `k`'s tangents before they are moved, `(unknown, time or 1, size)`, in two parts."""
        frame, free = self.fit.frames[k], self._free[k]
        modes, slopes = atoms[:free, None], atoms[free:].unflatten(0, (-1, frame.rank))
        if self._parts == 2:
            modes = torch.stack([modes, 1j * modes], dim=1).flatten(0, 1)
        return [modes] * bool(free) + ([frame.amplitudes[rows] @ slopes] if self._dims[k] else [])

    def gram(self, ridge: float) -> Tensor:
        """Return each snapshot's normal matrix, `(time, unknown, unknown)`."""
        fit, width = self.fit, len(self.is_pose)
        count, size = fit.problem.data.shape
        blocks = []
        for rows in chunks(count, width * size // 2):
            motions = [motion.rows(rows) for motion in fit.motions]
            tangents = [
                motions[k].apply(part)
                for k, atoms in enumerate(self._atoms)
                for part in self._unmoved(k, atoms, rows)
            ]
            blocks.append(_products(fit.problem.weighed(torch.cat(tangents), rows)))
        gram, start = torch.cat(blocks), 0
        for k, atoms in enumerate(self._atoms if ridge else []):
            span = slice(start, start := start + sum(self._columns[2 * k : 2 * k + 2]))
            if fit.problem.action.decouples:  # Such motions keep lengths, so the frame's own block serves.
                gram[:, span, span] *= 1 + ridge
            elif len(atoms):
                parts = self._unmoved(k, torch.linalg.qr(atoms.mH, mode="r").R.mH, slice(None))
                gram[:, span, span] += ridge * _products(torch.cat([x.expand(-1, count, -1) for x in parts]))
        return gram

    def values(self) -> Tensor:
        """Return the unknowns themselves, with poses unrolled."""
        pairs = zip(
            (as_real(f.amplitudes[:, f.offset :]) for f in self.fit.frames), developed(self.fit), strict=True
        )
        return torch.cat([part for pair in pairs for part in pair], dim=1)

    def advance(self, step: Tensor) -> list[Frame]:
        """Return the frames after a step."""
        problem, frames = self.fit.problem, []
        for k, (frame, (change, offset)) in enumerate(zip(self.fit.frames, self._split(step), strict=True)):
            bounded = offset.clamp(-MAX_POSE_STEP, MAX_POSE_STEP)
            poses = problem.carrier(k).step(frame.poses, bounded) if self._dims[k] else frame.poses
            change = torch.nn.functional.pad(change, (1, 0)) if frame.offset else change
            frames.append(Frame(poses, frame.amplitudes + change, frame.modes, frame.offset))
        return frames


def _products(tangents: Tensor) -> Tensor:
    """Return the real inner products `(time, unknown, unknown)` of `(unknown, time, size)`."""
    stacked = as_real(tangents.resolve_conj()).transpose(0, 1)
    return stacked @ stacked.mT


def damping_scale(gram: Tensor) -> Tensor:
    """Return a positive curvature for each unknown, as a diagonal matrix."""
    curvature = gram.diagonal(dim1=1, dim2=2).mean(0)
    return torch.diag(curvature + 1e-14 * curvature.max() + 1e-100)
