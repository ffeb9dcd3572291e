"""Damped Gauss-Newton steps for parameters that all snapshots share, and a few that each has to itself."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

Point = TypeVar("Point")
FIRST_DAMPING, LEAST_DAMPING, RETRIES = 1e-3, 1e-10, 6


def as_real(columns: Tensor) -> Tensor:
    """Return fields `(..., row, channel, point)` as `(..., row, real number)`."""
    return (
        torch.view_as_real(columns.resolve_conj()).flatten(-2) if columns.is_complex() else columns
    ).flatten(-2)


def with_phases(columns: Tensor) -> Tensor:
    """Return the derivatives by real parts and then by imaginary ones, from those by numbers like the fields."""
    return torch.cat([columns, 1j * columns]) if columns.is_complex() else columns


def like_fields(step: Tensor, like: Tensor) -> Tensor:
    """Undo `with_phases` along the last axis of a step."""
    return torch.complex(*step.chunk(2, -1)) if like.is_complex() else step


def solved(matrix: Tensor, right: Tensor) -> Tensor:
    """Solve positive definite systems. One that has lost that property to round-off gives zeros."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    return torch.cholesky_solve(right, factor).where(failed[..., None, None] == 0, 0).nan_to_num(0, 0, 0)


class Normal(NamedTuple):
    """The normal equations: `gram (P, P)`, `slope (P,)`, `cross (row, P, L)`, `own (row, L, L)`, `pull (row, L)`.

    `metric (P,)` and `own_metric (row, L)` are what the damping multiplies.
    """

    gram: Tensor
    slope: Tensor
    metric: Tensor
    cross: Tensor
    own: Tensor
    pull: Tensor
    own_metric: Tensor

    def tied(self, ties: Tensor) -> "Normal":
        """Return the equations for the coefficients `c` of rows' steps `ties @ c`, as those of a single row."""
        size = ties.shape[1] * self.own.shape[1]
        return self._replace(
            cross=torch.einsum("tb,tpl->pbl", ties, self.cross).reshape(1, -1, size),
            own=torch.einsum("tbc,tlm->blcm", ties[:, :, None] * ties[:, None], self.own).reshape(
                1, size, size
            ),
            pull=(ties.T @ self.pull).view(1, size),
            own_metric=(ties.square().T @ self.own_metric).view(1, size),
        )

    def step(self, damping: float) -> tuple[Tensor, Tensor]:
        """Return the shared step and that of each row, by the Schur complement."""
        gram = self.gram + (damping * self.metric).diag()
        if not self.own.shape[1]:
            return solved(gram, self.slope[:, None])[:, 0], self.pull
        own = self.own + (damping * self.own_metric).diag_embed()
        parts = solved(own, torch.cat([self.cross.mT, self.pull[..., None]], 2))
        reduced = self.cross.transpose(0, 1).flatten(1) @ parts.flatten(0, 1)
        shared = solved(gram - reduced[:, :-1], self.slope[:, None] - reduced[:, -1:])[:, 0]
        return shared, parts[..., -1] - parts[..., :-1] @ shared


def descend(
    start: Point,
    loss: float,
    linearise: Callable[[Point], Normal],
    attempt: Callable[[Point, Tensor, Tensor], tuple[Point, float]],
) -> Iterator[tuple[Point, float]]:
    """Yield the points and losses of Levenberg-Marquardt, until no step gains.

    `attempt` returns the point that a shared step and the rows' steps lead to, and its loss.
    """
    damping = FIRST_DAMPING
    while True:
        normal = linearise(start)
        for _ in range(RETRIES):
            trial, reached = attempt(start, *normal.step(damping))
            if reached < loss:
                break
            damping *= 6
        else:
            return
        start, loss, damping = trial, reached, max(damping / 5, LEAST_DAMPING)
        yield start, loss
