"""Adaptive time stepping of amplitudes and poses: `a' = f(t, a, g)` and `g_k' = g_k ξ_k(t, a, g)`.

Each step runs in the chart `g = g₀ exp(u)` (Munthe-Kaas), so poses stay on their groups, and moving
the initial poses of an equivariant field moves its solution in the same way.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.roms.charts import Chart
from equirom.roms.collocation import STAGES, Array, Attempt, Collocation, Flags

# Maps times `(..., batch)`, amplitudes `(..., batch, mode)` and one `(..., batch, p_k)` per frame to the
# amplitudes' rates, and to the body velocities of all frames side by side, `(..., batch, Σ dim_k)`.
VectorField = Callable[[Tensor, Tensor, list[Tensor]], tuple[Tensor, Tensor]]
# Maps a row of the batch, its time, its amplitudes `(1, mode)` and its poses to a better state, or to None.
Revision = Callable[[int, float, Tensor, list[Tensor]], tuple[Tensor, list[Tensor]] | None]

TOLERANCE = 1e-6
GROWTH_LIMIT = 1e12
MAX_STEPS = 1_000_000
FLOOR = 1e-3  # Errors are relative to the amplitudes, down to this share of their scale.
PATIENCE = 300  # Attempts in a row that may be too short ever to arrive.
SHORTEST = 1e-13  # Relative to the time elapsed.


class BlowUpError(ValueError):
    """A forecast could not be continued.

    Attributes
    ----------
    time, row
        How far it came, and from which initial state of the batch.
    """

    time: float
    row: int


class Paths(NamedTuple):
    """Solutions in double precision: `(batch, time, mode)`, `(batch, time, p_k)` and `(batch, time)`."""

    amplitudes: Tensor
    poses: list[Tensor]
    times: Tensor

    def states(self, like: State) -> list[State]:
        """Return one state per row, with the dtypes of `like`."""
        parts = [self.amplitudes.to(like.amplitudes)]
        parts += [path.to(pose) for path, pose in zip(self.poses, like.frame_poses, strict=True)]
        if (lost := ~torch.cat(parts, -1).isfinite().all(-1).cpu()).any():
            row, column = lost.nonzero()[0].tolist()
            cause = f"the state overflows {like.amplitudes.dtype}; fit the model in double precision"
            raise _error(float(self.times[row, column]), row, len(lost), cause)
        return [State(a, poses, times) for times, a, *poses in zip(self.times, *parts, strict=True)]


def integrate(
    field: VectorField,
    groups: Sequence[Group],
    start: State,
    times: Tensor,
    *,
    tolerance: float = TOLERANCE,
    scale: float | None = None,
    widths: Tensor | None = None,
    longest: float = math.inf,
    limit: float = GROWTH_LIMIT,
    max_steps: int = MAX_STEPS,
    strict: bool = True,
    advice: str = "",
    revise: Revision | None = None,
) -> Paths:
    """Follow a vector field, stiff or not, from each row of `start`. Gradients flow through the result.

    Parameters
    ----------
    field
        A `VectorField`. It gets double precision, always all rows, and one leading axis of trial states.
    groups
        One per frame. A discrete subgroup moves in its parent, and the results snap to its elements.
    start
        The batch of initial states, each at its own time. Every row takes its own steps.
    times
        `(time,)`, or `(batch, time)`, in any order and on either side of the start.
    tolerance
        The error per step, relative to the largest amplitude and to `widths`. A field that computes in
        single precision needs 1e-4 or more.
    scale
        The size of typical amplitudes. By default it is that of the initial ones.
    widths
        For each velocity, a move that matters as much as a doubling of the amplitudes. By default 1.
    longest
        The longest step. Set it where a brief input might be stepped over.
    limit, max_steps
        A row has blown up once it exceeds `limit` times `scale`, or cannot arrive in `max_steps` attempts.
    strict
        Whether a blow-up raises `BlowUpError`. If not, the rest of that row is NaN, for scoring models.
    advice
        What the error suggests where amplitudes grow or steps shrink.
    revise
        Called for each row after each of its steps.
    """
    chart = Chart(groups, start)
    if not all(part.isfinite().all() for part in (chart.amplitudes, *chart.poses)):
        raise ValueError(f"initial must be finite, but {start} holds NaN or infinity; drop those rows")
    times = times.detach().to("cpu", torch.float64).expand(len(start), -1)
    leads = (times - start.times[:, None]).numpy()
    rows, columns = np.nonzero(leads == 0)
    origins = torch.cat([chart.origin(), *chart.poses], -1)
    found = [(rows * leads.shape[1] + columns, origins[rows])]
    for sign in (1, -1):
        if (sign * leads > 0).any():
            with np.errstate(all="ignore"):  # A trial step may overflow, and is then rejected.
                run = _Run(field, Chart(groups, start), start.times.numpy(), sign, tolerance, scale, widths)
                for row, cause in run.march(sign * leads, found, longest, limit, max_steps, revise):
                    if strict:
                        time = float(start.times[row] + sign * run.elapsed[row])
                        raise _error(time, row, len(start), _explain(cause, sign, advice))
    places, values = zip(*found, strict=True)
    amplitudes, poses = chart.reached(torch.cat(values))
    index = torch.as_tensor(np.concatenate(places), device=origins.device)

    def arranged(part: Tensor) -> Tensor:
        whole = part.new_full((leads.size, part.shape[1]), math.nan).index_copy(0, index, part)
        return whole.view(*leads.shape, part.shape[1])

    return Paths(arranged(amplitudes), [arranged(path) for path in poses], times)


class _Run:
    """All rows on their way in one direction of time."""

    def __init__(
        self,
        field: VectorField,
        chart: Chart,
        began: Array,
        sign: int,
        tolerance: float,
        scale: float | None,
        widths: Tensor | None,
    ) -> None:
        self.field, self.chart, self.began, self.sign, self.tolerance = field, chart, began, sign, tolerance
        self.method, self.elapsed = Collocation(chart.amplitudes.device), np.zeros(len(began))
        self.scale = np.maximum(chart.sizes(), scale or 0)
        self.scale[self.scale == 0] = 1
        self.widths = np.ones(chart.dim) if widths is None else widths.numpy(force=True)

    def _tensor(self, values: Array | Flags) -> Tensor:
        return torch.as_tensor(values, device=self.chart.amplitudes.device)

    def _rates(self, later: Array, increments: Tensor) -> Tensor:
        times = self._tensor(self.began + self.sign * (self.elapsed + later))
        return self.chart.rates(increments, *self.field(times, *self.chart.at(increments)))

    def _units(self) -> Tensor:
        """Return the size against which each unknown's error counts, `(batch, n)`."""
        sizes = np.maximum(self.chart.sizes(), FLOOR * self.scale)[:, None]
        columns = sizes.repeat(self.chart.amplitudes.shape[1], 1), self.widths[None].repeat(len(sizes), 0)
        return self._tensor(np.hstack(columns))

    @torch.no_grad()
    def _linearise(self, units: Tensor, later: Array, centre: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rates in `units` and their Jacobian, by differences, `centre` away from the origin."""
        nudge, size = min(max(self.tolerance, 1e-7), 1e-4), units.shape[1]
        nudges = nudge * torch.eye(size + 1).to(units)[:, None, 1:] * units
        rates = self._rates(later[None].repeat(size + 1, 0), centre + nudges) / units
        return rates[0], ((rates[1:] - rates[0]) / nudge).permute(1, 2, 0).nan_to_num(0, 0, 0)

    def _attempt(self, step: Array, guess: Tensor, jacobian: Tensor, units: Tensor) -> Attempt:
        signed = self._tensor(self.sign * step[:, None])

        def slope(fractions: Array, increments: Tensor) -> Tensor:
            return signed * self._rates(fractions[:, None] * step, increments)

        jacobian = signed[..., None] * jacobian * units[:, None] / units[..., None]
        return self.method.attempt(slope, guess, jacobian, self.tolerance * units, step > 0)

    def march(
        self,
        leads: Array,
        found: list[tuple[Any, Tensor]],
        longest: float,
        limit: float,
        max_steps: int,
        revise: Revision | None,
    ) -> Iterator[tuple[int, str]]:
        """Add the flat indices of positive `leads`, and their values, to `found`. Yield each row that fails."""
        chart, method, ends = self.chart, self.method, leads.max(1)
        units, alive = self._units(), ends > 0
        rates, jacobian = self._linearise(units, self.elapsed, 0 * units)
        speeds = rates.abs().amax(1).numpy(force=True)
        yield from ((int(row), "start") for row in np.flatnonzero(alive & ~np.isfinite(speeds)))
        alive &= np.isfinite(speeds)
        step = first = np.minimum(0.2 / speeds, ends / 8)
        # The last polynomial, where it began and how long it is. It suggests the next stages.
        guide, since, length = units.new_zeros(STAGES, *units.shape), self.elapsed, np.ones_like(ends)
        crawling, stale, steady = np.zeros(len(ends)), True, np.ones_like(alive)
        for count in range(1, max_steps + 1):
            if not alive.any():
                return
            step, left = np.minimum(step, longest), ends - self.elapsed
            last = 1.05 * step >= left
            step, units = np.where(alive, np.where(last, left, step), 0), self._units()
            weights = method.weights(
                (self.elapsed - since + np.append(0, method.nodes)[:, None] * step) / length
            )
            guess = torch.einsum("ibs,sbn->ibn", self._tensor(weights[1:] - weights[0]), guide)
            if stale:
                if count > 1:
                    jacobian = self._linearise(units, method.nodes[STAGES // 2] * step, guess[STAGES // 2])[1]
                jacobian = jacobian * units[..., None] / units[:, None]
            stages, error, finite, iterations = self._attempt(step, guess, jacobian, units)
            taken = alive & (error <= 1)
            factor = np.clip(0.85 * error ** (-1 / (STAGES + 1)), 0.2, np.where(steady, 4, 1))
            factor = np.where(np.isfinite(error), factor, 0.4)
            if stages.requires_grad and not finite.all():  # One NaN would spoil the gradients of all rows.
                taken, factor = taken & False, np.minimum(factor, 1)
            stale, steady = iterations > 3 or stages.requires_grad or bool((alive & ~taken).any()), taken
            solved = alive & np.isfinite(error)
            guide = stages.detach().where(self._tensor(solved)[:, None], 0)
            since, length = self.elapsed, np.where(solved, step, 1)
            if taken.any():
                after = np.where(taken, np.where(last, ends, self.elapsed + step), self.elapsed)
                rows, columns = np.nonzero((leads > self.elapsed[:, None]) & (leads <= after[:, None]))
                if len(rows):
                    weights = method.weights((leads[rows, columns] - self.elapsed[rows]) / step[rows])
                    moves = torch.einsum("rs,srn->rn", self._tensor(weights), stages[:, rows])
                    found.append((rows * leads.shape[1] + columns, chart.record(rows, moves)))
                chart.move(stages[-1].where(self._tensor(taken)[:, None], 0))
                self.elapsed = after
                for row in np.flatnonzero(taken & (after < ends)).tolist() if revise else ():
                    time = float(self.began[row] + self.sign * after[row])
                    if revise and (better := revise(row, time, *chart.state(slice(row, row + 1)))):
                        chart.replace(row, *better)
                        guide[:, row], stale = 0, True
            step, growth = step * factor, chart.sizes() / self.scale
            crawling = np.where(step * (max_steps - count) < left, crawling + 1, 0)
            stalled = (
                (crawling > PATIENCE) | (step < SHORTEST * (self.elapsed + first)) | (count == max_steps)
            )
            failed = alive & ((growth > limit) | (stalled & (self.elapsed < ends)))
            for row in np.flatnonzero(failed).tolist():
                grown = f"the amplitudes have grown to {growth[row]:.2g} times their usual size"
                yield row, grown if growth[row] > min(10, limit) else "stall" if finite[row] else "nan"
            alive &= ~failed & (self.elapsed < ends)


def _explain(cause: str, sign: int, advice: str) -> str:
    if cause == "start":
        return "the dynamics give NaN or infinity at the initial state; start where they are defined"
    if cause == "nan":
        return "the dynamics give NaN or infinity just beyond it; the state may have left their domain"
    if cause == "stall":
        cause = (
            "the steps have become too short to arrive, so the dynamics are singular or noisy there, "
            "or the times too far away"
        )
    elif sign < 0:
        cause += ", as dissipative dynamics do backward in time"
    else:
        cause += ", so the reduced dynamics are unstable there"
    return f"{cause}; {advice or 'ask for times nearer the initial state'}"


def _error(time: float, row: int, rows: int, cause: str) -> BlowUpError:
    which = f" from initial state {row}" if rows > 1 else ""
    error = BlowUpError(f"the forecast{which} blows up at time {time:.6g}: {cause}")
    error.time, error.row = time, row
    return error
