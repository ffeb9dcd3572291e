"""The training trajectories as one table of signals, with the scale on which their errors matter."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.roms.base import joined
from equirom.roms.conditions import Conditions
from equirom.roms.learned.coordinates import (
    Operators,
    Principal,
    as_operators,
    frame_columns,
    plain_poses,
    travel,
    whole_periods,
)
from equirom.roms.learned.linear.flow import OUTLIER, ROUND_OFF, Array, quantile
from equirom.roms.learned.linear.poses import commutes
from equirom.roms.learned.smoothing import Smooth, despiked, mended, noise_level, smoothed, trust_in
from equirom.roms.learned.timeline import Timeline

MOST_ROWS, FEWEST_ROWS = 2400, 24  # In all, and per trajectory where they allow it.
SMOOTH = 0.25  # Rows are skipped while the amplitudes change by less than this share of their spread.
MOST_DIRECTIONS, FAINT = 48, 1e-7
DEVELOPING = 0.5  # The error of a path over a march, in units of one step's commutator.
MOST_COUPLED = 6  # Frames.
COLD = 0.1  # As a share of the error of steady motion.
PROBES = 3  # Rows at which the fields' response to a change of state is measured.


class Record:
    """Amplitudes and developed paths on the rows of a `Timeline`. Long trajectories are cut to an excerpt.

    Parameters
    ----------
    states, conditions, groups, principal
        The trajectories, their parameters and inputs if any, each frame's group, and the amplitudes' axes.
    decode, lengths
        The basis's `decode`, and its grid's periods. Without `decode`, poses count relative to their moves.

    Attributes
    ----------
    y, spreads
        The whitened amplitudes `(row, n)`, and the factors that turn them into shares of the norm.
    poses
        `(row, p_k)` for each frame.
    runs
        The rows of each trajectory.
    condition_rows, varying
        The parameters and inputs on each row, and which of them vary.
    """

    def __init__(
        self,
        states: Sequence[State],
        conditions: Sequence[Conditions],
        groups: Sequence[Group],
        principal: Principal,
        decode: Callable[[State], Tensor] | None = None,
        lengths: Sequence[float] = (),
    ) -> None:
        self.groups, self.principal, self._decode, self._lengths = list(groups), principal, decode, lengths
        n = min(MOST_DIRECTIONS, int((principal.spreads > FAINT).sum()))
        self.spreads = principal.spreads[:n]
        parts = np.split(principal.y[:, :n], np.cumsum([len(state) for state in states])[:-1])
        chosen = _excerpt([part * self.spreads for part in parts])
        self.states = [states[i][rows] for i, rows in chosen]
        self.conditions = [conditions[i] if conditions else Conditions() for i, _ in chosen]
        self.y = np.vstack([parts[i][rows] for i, rows in chosen])
        self.line, self._all = Timeline(self.states, _interior(self.conditions)), joined(self.states)
        self.runs = np.split(np.arange(len(self.y)), np.flatnonzero(self.line.starts)[1:])
        self.poses = [path.detach() for path in plain_poses(self._all)]
        tables = zip(self.conditions, self.states, strict=True)
        self.condition_rows = np.vstack([given.table(state.times).numpy() for given, state in tables])
        self.varying = np.ptp(self.condition_rows, axis=0) > 1e-12 * abs(self.condition_rows).max(0)

    @cached_property
    def _moves(self) -> Array:
        """`∫ξ dt` over each step, `(pair, dim)`, as the poses have it."""
        times, frames = torch.from_numpy(self.line.times), zip(self.groups, self.poses, strict=True)
        moves = [
            torch.cat([travel(group.continuous, path[rows], times[rows]) for rows in self.runs]).numpy()
            for group, path in frames
        ]
        return np.hstack([np.zeros((len(self.line.pairs), 0)), *moves])

    @cached_property
    def path(self) -> Array:
        """`∫ξ dt` of all frames, `(row, dim)`, without the jumps that wrapped or wrong poses cause."""
        moves, steps = self._moves, self.line.steps[:, None]
        if not moves.size:
            return self.line.accumulate(moves)
        excess = moves - quantile((moves / steps).T, 0.5) * steps
        if (abs(excess) > OUTLIER * quantile(abs(excess).T) + ROUND_OFF * abs(moves).sum(0)).any():
            moves = moves - whole_periods(excess, self.periods)
            smooth = [g.continuous is g for g in self.groups for _ in range(g.continuous.dim)]
            parts = np.split(moves / steps, np.cumsum([len(rows) - 1 for rows in self.runs])[:-1])
            moves = np.where(smooth, np.vstack([despiked(part) for part in parts]) * steps, moves)
        return self.line.accumulate(moves)

    @cached_property
    def signals(self) -> Array:
        """`y` and `path` side by side, with rows that are not trusted mended."""
        return np.hstack([mended(self.y, self.line.times, self.runs, self.trust), self.path])

    @cached_property
    def noise(self) -> Array:
        """The size of the white noise in each of the `signals`. It is 0 where there are too few rows to tell."""
        return noise_level(self.signals, self.line.times, self.runs)

    @cached_property
    def smooth(self) -> Smooth:
        """The signals with their noise averaged, against which forecasts are judged."""
        return smoothed(self.signals, self.line.times, self.runs, self.noise)

    @cached_property
    def doubt(self) -> Array:
        """The error that even the true dynamics would show in each signal: noise, and that of developing paths."""
        rows, logs = self.line.pairs, [self._moves[:, :0]]
        for group, path in zip(self.groups, self.poses, strict=True):
            logs.append(group.continuous.log(group.continuous.between(path[rows], path[rows + 1])).numpy())
        commutators = quantile(abs(np.hstack(logs) - self._moves).T, 0.5)
        return np.hypot(self.smooth.noise, np.append(0 * self.spreads, DEVELOPING * commutators))

    @cached_property
    def trust(self) -> Array:
        """A weight for each row, which is small where the amplitudes jump out of line with the rows around it."""
        return trust_in(self.y * self.spreads, self.line.times, self.runs)

    @cached_property
    def metric(self) -> Array:
        """The matrix that turns an error of the `signals` into one whose norm is that of the fields' error."""
        n, size = len(self.spreads), self.signals.shape[1]
        metric = np.zeros((size, size))
        metric[:n, :n] = np.diag(self.spreads)
        for k, columns in enumerate(frame_columns(self.groups)):
            metric[n:, n:][columns, columns] = self._sensitivity(k, np.diff(self.path[:, columns], axis=0))
        return metric

    @cached_property
    def periods(self) -> Array:
        """For each velocity, the move that leaves the fields as they are, or 0 if there is none."""
        periods = np.zeros(self._moves.shape[1])
        if self._decode is None:
            return periods
        for k, columns in enumerate(frame_columns(self.groups)):
            if not (dim := columns.stop - columns.start) or not commutes(self.groups[k].continuous):
                continue
            for length in sorted(set(self._lengths), reverse=True):
                # A part of the period shows that this frame has any say in the fields.
                moves = torch.cat([torch.eye(dim), torch.eye(dim) / math.e]).double() * length
                whole, part = self._responses(k, moves, 1).norm(dim=1).chunk(2)
                periods[columns][(whole < 1e-4 * part).numpy()] = length
        return periods

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The frames that can sense each other: those in the same group."""
        groups, pairs = [group.continuous for group in self.groups], []
        moving = [k for k, group in enumerate(groups) if group.dim][:MOST_COUPLED]
        for k, j in itertools.combinations(moving, 2):
            if repr(groups[k]) == repr(groups[j]):
                pairs += [(k, j)] if commutes(groups[k]) else [(k, j), (j, k)]
        return pairs

    @cached_property
    def cold_error(self) -> float:
        """The error that a model with a memory is charged, for a start from one row of a new trajectory.

        The trials cannot show it, as they all have a history. New starts are the point of several trajectories.
        """
        marches, values = self.line.marches, self.smooth.values
        changes = values[marches.rows[:, 1:]] - values[marches.rows[:, :1]]
        leads = self.line.times[marches.rows[:, 1:]] - self.line.times[marches.rows[:, :1]]
        changes[..., len(self.spreads) :] -= leads[..., None] * self.path[-1] / self.line.steps.sum()
        return COLD * float(marches.score(self.error(changes))) * (len(self.runs) > 1)

    def error(self, differences: Array) -> Array:
        """Return the relative error of the fields, for differences `(..., signal)`."""
        return np.asarray(np.linalg.norm(differences @ self.metric, axis=-1))

    def operators(self, n: int) -> Operators:
        """Return what every forecast needs to turn states into signals, with `n` directions of amplitude."""
        weights = np.linalg.norm(self.metric, axis=1)
        # A path that does not show in the fields still needs a scale.
        weights = np.where(weights > 0, weights, 1 / (abs(self.signals).max(0) + 1))
        shared = {
            "span": self.line.span,
            "step": self.line.typical,
            "periods": self.periods,
            "drift": self.path[-1] / self.line.steps.sum(),
            "weights": np.delete(weights, slice(n, len(self.spreads))),
        }
        return self.principal.operators(n) | as_operators(shared)

    def _probes(self, count: int) -> State:
        rows = [(2 * i + 1) * len(self._all) // (2 * count) for i in range(count)]
        state = self._all[rows]
        amplitudes = state.amplitudes.detach().to(torch.promote_types(state.amplitudes.dtype, torch.float64))
        return State(amplitudes, [path.detach().double() for path in state.frame_poses], state.times)

    def _responses(self, k: int, moves: Tensor, count: int) -> Tensor:
        """Return the change of `count` fields under each move of frame `k`, relative to that of doubling them."""
        assert self._decode is not None
        state, group = self._probes(count), self.groups[k]
        variants = [state, State(1.01 * state.amplitudes, list(state.frame_poses), state.times)]
        for move in moves:
            poses = list(state.frame_poses)
            poses[k] = group.nearest(group.continuous.step(poses[k], move.to(poses[k])))
            variants.append(State(state.amplitudes, poses, state.times))
        with torch.no_grad():
            fields = self._decode(joined(variants)).reshape(len(variants), -1).cpu()
        changes = (fields[1:] - fields[0]) / fields.abs().max().clamp_min(1e-300)
        changes = (torch.view_as_real(changes).flatten(1) if changes.is_complex() else changes).double()
        return changes[1:] / max(100 * float(changes[0].norm()), 1e-300)

    def _sensitivity(self, k: int, moves: Array) -> Array:
        """Return frame `k`'s block of the metric."""
        moves, group = abs(moves[self.line.pairs]), self.groups[k]
        if not moves.any():
            return np.zeros((group.continuous.dim,) * 2)
        if self._decode is None:
            return np.eye(moves.shape[1]) / float(10 * moves.mean(0).max())
        nudges = moves.max(0) if group.continuous is not group else moves.mean(0) / 10
        changes = self._responses(k, torch.from_numpy(np.diag(nudges)), PROBES).numpy()
        values, axes = np.linalg.eigh(changes @ changes.T)
        return np.asarray(axes * np.sqrt(values.clip(0)) / np.where(nudges > 0, nudges, np.inf)[:, None])


def _interior(conditions: Sequence[Conditions]) -> int | None:
    """Return the trajectory to hold out whole, if there are enough parameter values: the one in their midst."""
    values = np.array([c.parameters.tolist() for c in conditions if c.parameters is not None])
    if not len(values) or len(np.unique(values, axis=0)) < values.shape[1] + 3:
        return None
    return int(np.linalg.norm((values - values.mean(0)) / (values.std(0) + 1e-300), axis=1).argmin())


def _excerpt(runs: Sequence[Array]) -> list[tuple[int, slice]]:
    """Return trajectories and their rows, about `MOST_ROWS` in all: thinned while smooth, and then the last."""
    total = sum(map(len, runs))
    if total <= MOST_ROWS:
        return [(i, slice(None)) for i in range(len(runs))]
    count = min(len(runs), MOST_ROWS // min(FEWEST_ROWS, total // len(runs)))
    chosen, most = [], MOST_ROWS // count
    for i in (np.arange(count) * len(runs) // count).tolist():
        y, stride = runs[i], 1
        while len(y) > stride * most and (
            np.square(y[2 * stride :] - y[: -2 * stride]).sum() <= SMOOTH**2 * np.square(y).sum()
        ):
            stride *= 2
        chosen.append((i, slice(len(y) - 1 - stride * min(most - 1, (len(y) - 1) // stride), None, stride)))
    return chosen
