"""Operator inference: learned affine dynamics of amplitudes and pose velocities. See docs/dynamics.md."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.state import State
from equirom.roms.base import ReducedModel
from equirom.roms.linear_flow import (
    MOST,
    ROUND_OFF,
    Array,
    flow,
    flow_and_integral,
    identify,
    limit_growth,
    quantile,
)
from equirom.roms.pose_flow import commutes, fit_path, follow, jumps, stride

KEPT = 0.7  # The share of each trajectory that candidates are fitted to.
HELD_TRIALS, KEPT_TRIALS = 96, 32  # Forecasts that score a candidate, by where they end.
MARGIN = 1.3  # A simpler candidate wins if its error is within this factor of the least.
STILL = 1e-4  # Amplitudes that vary by less than this share of their norm count as constant.
QUIET, QUIET_HANDICAP = 0.05, 3.0  # Below this share, the handicap of anything but constants.
REACH = 4.0  # How far a bounded forecast may stray, in units of the training data's range.
NEUTRAL = 1e-4  # The growth rate, per training span, that round-off can give a polynomial drift.
# Growth ceiling, slowest rate and handicap of dynamics that stay bounded, may drift, and may grow.
REGIMES = ((0.0, 1.0, 1.0), (NEUTRAL, 0.0, 1.5), (math.inf, 0.0, 6.0))
SUBSTEPS = 8  # Per training step, on a group that does not commute.
CORRECTIONS = 3


class OperatorInference(ReducedModel):
    """Learns `a' = c + A a` and, for each frame, the body velocity `ξ = b + B a` in `g' = g ξ`.

    No pose appears on the right, so moving the initial poses moves the forecast in the same way.

    Parameters
    ----------
    basis
        Any basis, with or without frames.
    regularisation
        Directions in which the amplitudes vary by less than this share of their norm are held constant,
        and all others are fitted. If left out, the directions and a limit on growth are chosen by
        forecast error on the later part of the training data.

    Attributes
    ----------
    operators
        After `fit`, the dynamics in whitened coordinates `y = [(a / scale - mean) @ whiten, 1]`, with time
        in units of `span`: `y' = y @ generator`, and `y @ velocities` holds the `ξ` of all frames.
    """

    def __init__(self, basis: SteerableBasis, regularisation: float | None = None) -> None:
        super().__init__(basis)
        if isinstance(regularisation, bool) or not isinstance(regularisation, Real | None):
            raise TypeError(f"regularisation must be a number, or None to choose it, got {regularisation!r}")
        if regularisation is not None and not 0 <= float(regularisation) < math.inf:
            raise ValueError(f"regularisation must be finite and at least 0, or None, got {regularisation}")
        self.regularisation = None if regularisation is None else float(regularisation)
        self.operators: dict[str, Tensor] = {}

    @np.errstate(all="ignore")  # A candidate may overflow, and then loses.
    def fit_dynamics(self, states: Sequence[State]) -> None:
        line = _Timeline(states)
        x = np.vstack([_real(state.amplitudes) for state in states])
        scale = abs(x).max(initial=0) or 1.0
        x = x / scale
        mean, norm = x.mean(0), math.sqrt(np.square(x).sum(1).mean()) or 1.0
        u, sizes, axes = np.linalg.svd((x - mean) / math.sqrt(len(x)), full_matrices=False)
        precision = 8 * torch.finfo(states[0].amplitudes.dtype).eps
        n = int((sizes > norm * max(precision, ROUND_OFF, self.regularisation or 0)).sum())
        y, spreads = u[:, :n] * math.sqrt(len(x)), sizes[:n] / norm
        if self.regularisation is None:
            core = _choose_generator(y, spreads, line)
            n = max(len(core) - 1, int((spreads > STILL).sum()))
        else:
            core = identify(_affine(y), line.times, line.pairs) if len(line.pairs) else np.zeros((1, 1))
        generator, used = np.zeros((n + 1, n + 1)), [*range(len(core) - 1), n]
        generator[np.ix_(used, used)] = core
        velocities = [
            self._fit_velocities(k, states, _affine(y[:, :n]), spreads[:n], generator, line)
            for k in range(len(states[0].frame_poses))
        ]
        operators = {
            "scale": scale,
            "mean": mean,
            "whiten": axes[:n].T / sizes[:n],
            "colour": axes[:n] * sizes[:n, None],
            "generator": generator,
            "velocities": np.hstack([np.zeros((n + 1, 0)), *velocities]),
            "span": line.span,
            "step": quantile(line.steps) / SUBSTEPS if len(line.steps) else 1.0,
        }
        self.operators = {name: torch.tensor(np.array(value, order="C")) for name, value in operators.items()}

    def _fit_velocities(
        self, k: int, states: Sequence[State], y: Array, spreads: Array, generator: Array, line: "_Timeline"
    ) -> Array:
        """Return `(n + 1, dim)` for frame `k`, from a fit of its developed path to the integral of `y`."""
        frames, n = 1, len(spreads)
        group = self.basis.frame_group(k).continuous
        if not len(line.pairs) or not group.dim:
            return np.zeros((n + 1, frames * group.dim))
        poses = torch.cat(
            [state.frame_poses[k][:, None].detach().to("cpu", torch.float64) for state in states]
        )
        moves = group.log(group.between(poses[line.pairs], poses[line.pairs + 1])).flatten(1).numpy()
        abelian, discrete = commutes(group), group is not self.basis.frame_group(k)
        # The flow gives the integral over a step, and the trapezoid rule adds what the flow missed.
        ends, areas = flow_and_integral(generator, y[line.pairs], line.steps)
        design = line.accumulate(areas + line.steps[:, None] / 2 * (y[line.pairs + 1] - ends))
        ranks = _ranks(spreads, line.kept_pairs.size - 1) if self.regularisation is None else [n]
        masks = _affine(np.arange(n) < np.array(ranks)[:, None])
        forecasts = flow_and_integral(generator, y[line.origins], line.leads)[1] if len(ranks) > 1 else None

        def fit(moves: Array) -> Array:
            unit = abs(moves).sum() or 1.0
            path, breaks = line.accumulate(moves / unit), line.starts.copy()
            if not discrete:
                breaks[line.pairs[jumps(moves / unit, line.steps, abelian)] + 1] = True
            pieces, best = breaks.cumsum(), 0
            whole = pieces[line.origins] == pieces[line.targets]
            if forecasts is not None and whole.any():
                slopes = fit_path(design[line.kept], path[line.kept], pieces[line.kept], masks)
                errors = abs(slopes @ forecasts.T - (path[line.targets] - path[line.origins]))[:, whole]
                scores = np.sort(errors)[:, : math.ceil(MOST * whole.sum())].mean(1)  # Wrong poses sort last.
                best = _simplest(scores, spreads, ROUND_OFF)
            return np.asarray(unit * fit_path(design, path, pieces, masks[[best]])[0])

        velocities = np.column_stack([fit(column) for column in moves.T])
        if not abelian and velocities[:-1].any():
            # The logarithm of a move is ∫ξ dt plus commutators, which the fit so far can estimate.
            fractions = np.linspace(0, 1, 2 * SUBSTEPS + 1)
            sums = np.stack(
                [flow_and_integral(generator, y[line.pairs], f * line.steps)[1] for f in fractions]
            )
            for _ in range(CORRECTIONS):
                totals = (sums @ velocities).reshape(*sums.shape[:2], frames, -1)
                product, *rest = stride(group, totals[:-1:2], totals[1::2], totals[2::2])
                for part in rest:
                    product = group.compose(product, part)
                commutators = (group.log(product).numpy() - totals[-1]).reshape(moves.shape)
                velocities = np.column_stack([fit(column) for column in (moves - commutators).T])
        return velocities

    @np.errstate(all="ignore")  # Overflow is reported below, with its time.
    def advance(self, state: State, times: Tensor) -> State:
        if not self.operators:
            raise ValueError("the model is not fitted; call fit(data) first")
        _require_finite(state, "initial")
        op = {name: value.numpy() for name, value in self.operators.items()}
        if len(state) != 1:
            raise ValueError(f"state must have one row, got {state}; pick one, as in state[-1]")
        durations, x = (times - state.times[0]).numpy() / op["span"], _real(state.amplitudes)
        if x.shape[1] != len(op["mean"]):
            raise ValueError(
                f"initial has {state.amplitudes.shape[1]} amplitudes of type {state.amplitudes.dtype}, which "
                "differs from the training states in number or in being complex; use the model's encode"
            )
        start = _affine((x / op["scale"] - op["mean"]) @ op["whiten"])

        def evolve(durations: Array) -> tuple[Array, Array]:
            return flow_and_integral(op["generator"], start.repeat(len(durations), 0), durations)

        def distance(velocity: Array, durations: Array) -> Array:
            return evolve(durations)[1] @ velocity

        y, areas = evolve(durations)
        amplitudes = torch.from_numpy(x + (y - start)[:, :-1] @ op["colour"] * op["scale"])
        if state.amplitudes.is_complex():
            amplitudes = torch.complex(*amplitudes.chunk(2, 1))
        amplitudes, paths = amplitudes.to(state.amplitudes), []
        _require_no_overflow(amplitudes, times, durations, "the learned amplitudes grow")
        for k, pose in enumerate(state.frame_poses):
            group = self.basis.frame_group(k).continuous
            first = sum(self.basis.frame_group(j).continuous.dim for j in range(k))
            velocity = op["velocities"][:, first : first + group.dim]
            if velocity[:-1].any() and not commutes(group):
                motion = follow(group, partial(distance, velocity), durations, float(op["step"]))
            else:
                motion = group.exp(torch.from_numpy(areas @ velocity))
            path = self.basis.frame_group(k).nearest(group.compose(pose.detach().to(motion), motion)).to(pose)
            _require_no_overflow(path, times, durations, f"the pose of frame {k} grows")
            paths.append(path)
        return State(amplitudes, paths, times)

    def config(self) -> dict[str, Any]:
        return super().config() | {"regularisation": self.regularisation}

    def export(self) -> dict[str, Any]:
        return super().export() | {"operators": self.operators}


class _Timeline:
    """The rows of all trajectories end to end, split into those kept for fitting and those held out."""

    def __init__(self, states: Sequence[State]) -> None:
        if not states:
            raise ValueError("states is empty; give the State of at least one trajectory")
        for state in states:
            _require_finite(state, "states")
            if (state.times.diff() <= 0).any():
                raise ValueError(f"states must have increasing times, but {state} does not; sort its rows")
        times = np.concatenate([(state.times - state.times[0]).numpy() for state in states])
        self.span = times.max() or 1.0
        self.times, self.starts, rows = times / self.span, times == 0, np.arange(len(times))
        self.pairs = np.flatnonzero(~self.starts[1:])  # Each of these rows is followed by its successor.
        self.steps = np.diff(self.times)[self.pairs]
        self.first = np.maximum.accumulate(rows * self.starts)
        self.kept = np.concatenate([np.arange(len(state)) < KEPT * len(state) for state in states])
        if self.kept.all():  # The trajectories are too short to split, so hold out the last ones.
            self.kept = self.starts | (rows < KEPT * (len(rows) - 1))
        self.kept_pairs = self.pairs[self.kept[self.pairs + 1]]
        # Trials start from many rows, so that no one noisy row decides. A few cover the kept rows,
        # because a transient may be over before the held-out ones begin.
        held = _spread(np.flatnonzero(~self.kept), HELD_TRIALS)
        self.targets = np.concatenate([held, _spread(self.kept_pairs + 1, KEPT_TRIALS)])
        earliest = self.first[self.targets]
        earliest[: len(held)] = np.maximum.accumulate(rows * self.kept)[held]
        scatter = np.arange(len(earliest)) * (math.sqrt(5) - 1) / 2 % 1
        self.origins = earliest + (scatter**2 * (self.targets - earliest) / 2).astype(int)
        self.leads = self.times[self.targets] - self.times[self.origins]

    def accumulate(self, changes: Array) -> Array:
        """Return the running sum, on every row, of one change per step."""
        padded = np.zeros((len(self.times), *changes.shape[1:]))
        padded[self.pairs + 1] = changes
        return padded.cumsum(0)


def _choose_generator(y: Array, spreads: Array, line: _Timeline) -> Array:
    """Return the generator for as many leading columns of `y` as the trials call for."""
    still = np.zeros((1, 1))
    ranks = _ranks(spreads, len(line.kept_pairs) - 1)[1:]
    if not ranks or np.linalg.norm((y - y[line.first]) * spreads, axis=1).max() < STILL:
        return still

    def score(generator: Array) -> float:
        forecast, rank = y[line.origins], len(generator) - 1
        forecast[:, :rank] = flow(generator, _affine(forecast[:, :rank]), line.leads)[:, :-1]
        return float(np.linalg.norm((forecast - y[line.targets]) * spreads, axis=1).mean())

    candidates, scores = [(still, 0.0, 0.0)], [score(still)]
    for rank in ranks:
        fitted = identify(_affine(y[:, :rank]), line.times, line.kept_pairs)
        for ceiling, slowest, handicap in REGIMES:
            limited = limit_growth(fitted, ceiling, slowest)
            candidates.append((limited, ceiling, slowest))
            scores.append(handicap * score(limited))
    slack, probes = min(STILL, 100 * min(scores)), np.linspace(0, 2, HELD_TRIALS) ** 2
    while best := _simplest(np.array(scores), spreads, slack):
        generator, ceiling, slowest = candidates[best]
        # The final fit faces no trials, so it may not grow much faster than the one that did.
        ceiling = min(ceiling, 2 * max(np.linalg.eigvals(generator).real.max(), NEUTRAL))
        rank = len(generator) - 1
        final = limit_growth(identify(_affine(y[:, :rank]), line.times, line.pairs), ceiling, slowest)
        # Stable eigenvalues still allow a large transient.
        future = flow(final, _affine(y[[-1] * len(probes), :rank]), probes)[:, :-1]
        if ceiling or abs(future * spreads[:rank]).max() <= REACH * abs(y * spreads).max():
            return final
        # Losing a bounded candidate is no evidence for growth.
        bar, scores[best] = MARGIN * scores[best] + slack, math.inf
        scores = [math.inf if c[1] and s > bar else s for c, s in zip(candidates, scores, strict=True)]
    return still


def _ranks(spreads: Array, most: int) -> list[int]:
    """Return the ranks worth trying: all small ones, then ever sparser, and those before a steep drop."""
    most = max(0, min(most, len(spreads)))
    drops = np.argsort(spreads[1:] / spreads[:-1])[:2] + 1
    ladder = [*range(5), *(m << k for k in range(1, most.bit_length()) for m in (3, 4)), *drops.tolist()]
    return sorted({min(rank, most) for rank in [*ladder, most]})


def _simplest(scores: Array, spreads: Array, slack: float) -> int:
    """Return the index of the first score that is not clearly worse than the least."""
    if spreads[0] < QUIET:  # Coefficients learned from so little variation carry over badly to other states.
        scores = np.concatenate([scores[:1], QUIET_HANDICAP * scores[1:]])
    return int(np.argmax(scores <= MARGIN * np.nanmin(scores) + slack))


def _spread(rows: Array, count: int) -> Array:
    return rows[np.arange(count) * len(rows) // count] if len(rows) else rows


def _affine(y: Array) -> Array:
    return np.column_stack([y, np.ones(len(y))])


def _real(amplitudes: Tensor) -> Array:
    """Return amplitudes as float64, with any imaginary parts as further columns."""
    parts = torch.cat([amplitudes.real, amplitudes.imag], 1) if amplitudes.is_complex() else amplitudes
    return parts.to("cpu", torch.float64).numpy(force=True)


def _require_finite(state: State, name: str) -> None:
    if not all(part.isfinite().all() for part in (state.amplitudes, *state.frame_poses)):
        raise ValueError(f"{name} must be finite, but {state} holds NaN or infinity; drop those rows")


def _require_no_overflow(values: Tensor, times: Tensor, durations: Array, cause: str) -> None:
    if (lost := ~values.isfinite().all(1).cpu().numpy()).any():
        time = times[int(np.where(lost, abs(durations), np.inf).argmin())]
        raise ValueError(
            f"the forecast overflows {values.dtype} at time {time:g}, because {cause} without bound "
            "toward it; ask for times nearer the initial state"
        )
