"""Proper orthogonal decomposition: the steerable basis in which nothing moves."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.finish.standing import weighted_pod
from equirom.bases.fitting.search.scouting import completed
from equirom.bases.modal import MAX_SIZE, TOLERANCE, ModalBasis, magnitude, signed
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.lie.translation import Trivial
from equirom.groups.low_rank import leading_svd, tail_energies
from equirom.groups.tensors import chunks

SPARE = 8  # This many singular values past a rank show whether it has reached the noise.
FLAT = 1.15


class POD(ModalBasis):
    """The leading singular vectors of the snapshots, or with gaps or weights the modes that fit best. Any grid will do.

    Parameters
    ----------
    group
        Has no effect. It lets this basis stand in for a steerable one.
    ranks
        The number of modes, or a list to add up. If left out, it is chosen as below.
    offset
        Whether to take out the mean snapshot, which the rank does not count.
    tolerance
        The relative error at which to stop adding modes. The noise floor stops them too.
    max_size
        The most modes to choose.
    """

    def __init__(
        self,
        group: Group | None = None,
        ranks: int | Sequence[int] | None = None,
        *,
        offset: bool = False,
        tolerance: float = TOLERANCE,
        max_size: int = MAX_SIZE,
    ) -> None:
        if not isinstance(group, Group | None):
            raise TypeError(f"group must be a Group or None, got {group!r}; give the ranks as ranks=")
        super().__init__(ranks, offset, tolerance, max_size)
        self.group = Trivial()

    def fit_encode(self, data: Snapshots | Sequence[Snapshots]) -> list[State]:
        runs = self._training_runs(data)
        like, record = (
            runs[0].fields,
            Record.of(runs) if any(run.sample_weights() is not None for run in runs) else None,
        )
        if record is None:
            matrix, scale = snapshot_matrix(runs)
        else:
            record = record.in_units([record.fields.shape[1]], math.inf)
            matrix, scale = completed(record)[0].flatten(1), float(record.scales.max())
        mean = matrix.mean(0) if self.offset else None
        centred = matrix if mean is None else matrix - mean
        left, values, right = leading_svd(centred, sum(self._wanted or [self.max_size]))
        rank = len(values) if self._wanted else self._rank(centred, left, values, right)
        if record is not None:
            frame = weighted_pod(record, matrix, rank, self.offset).frames[0]
            mean = frame.amplitudes[0, 0] * frame.modes[0] if self.offset else None
            left, triangle = torch.linalg.qr(frame.amplitudes[:, self.offset :])
            inner, values, right = leading_svd(triangle @ frame.modes[self.offset :], rank)
            left = left @ inner
        amplitudes, modes = signed(left[:, :rank] * values[:rank] * scale, right[:rank])
        self.grid, self.modes = runs[0].grid, [modes.to(like.dtype).reshape(rank, *like.shape[1:])]
        self.offsets = [] if mean is None else [(mean * scale).to(like.dtype).view(like.shape[1:])]
        parts = amplitudes.to(like.dtype).split([len(run) for run in runs])
        return [State(part, (), run.times) for part, run in zip(parts, runs, strict=True)]

    def _rank(self, matrix: Tensor, left: Tensor, values: Tensor, right: Tensor) -> int:
        tails = tail_energies(matrix, left, values, right)
        used = torch.arange(len(values), device=values.device)
        rows, columns = matrix.shape[0] - used, matrix.shape[1] - used
        # The largest singular value that white noise with the remaining energy would have.
        ceiling = tails[:-1] * (rows.rsqrt() + columns.rsqrt()) ** 2
        noise = (values.square() < FLAT * ceiling) & (rows.minimum(columns) > SPARE)
        wanted = (tails[:-1] > self.tolerance**2 * tails[0]) & ~noise
        return max(1, int(wanted.cumprod(0).sum()))

    def encode(self, data: Snapshots) -> State:
        self._check_data(data)
        modes = self.modes[0].flatten(1).to(data.fields.device)
        dtype = torch.promote_types(modes.dtype, data.fields.dtype)
        fields, modes, weights = (
            data.known_fields().flatten(1).to(dtype),
            modes.to(dtype),
            data.sample_weights(),
        )
        fields = fields - self.offsets[0].flatten().to(fields) if self.offsets else fields
        if weights is None:
            return State(fields @ modes.mH, (), data.times)
        weights, found = (weights / weights.max()).expand(data.fields.shape).flatten(1), []
        for rows in chunks(len(data), modes.numel()):
            weighted = modes.conj() * weights[rows, None]
            inverse = torch.linalg.pinv(weighted @ modes.T.to(weighted), hermitian=True)
            found.append((inverse @ (weighted @ fields[rows, :, None].to(weighted)))[..., 0])
        return State(torch.cat(found).to(dtype), (), data.times)

    def decode(self, state: State) -> Tensor:
        self._check_state(state, frames=0)
        dtype = torch.promote_types(self.modes[0].dtype, state.amplitudes.dtype)
        fields: Tensor = torch.tensordot(
            state.amplitudes.to(dtype), self.modes[0].to(state.amplitudes.device, dtype), 1
        )
        return fields + self.offsets[0].to(fields) if self.offsets else fields


def snapshot_matrix(runs: Sequence[Snapshots]) -> tuple[Tensor, float]:
    """Return all snapshots as rows in double precision, and the factor that they were divided by."""
    matrix = (
        runs[0].fields.flatten(1) if len(runs) == 1 else torch.cat([run.fields.flatten(1) for run in runs])
    )
    matrix, scale = matrix.to(torch.promote_types(matrix.dtype, torch.float64)), magnitude(runs)
    return (matrix, 1.0) if 1e-100 < scale < 1e100 else (matrix / scale, scale)


def pod_errors(data: Snapshots, most: int) -> Tensor:
    """Return the relative error of POD with 0, 1, ... modes, up to `most` or all of them."""
    matrix, _ = snapshot_matrix([data])
    tails = tail_energies(matrix, *leading_svd(matrix, most))
    return (tails / tails[0].clamp_min(1e-300)).sqrt()
