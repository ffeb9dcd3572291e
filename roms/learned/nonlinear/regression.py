"""Fitting a vector field's coefficients to the integral of its equation, and scoring them by forecasts.

The change of state over a window of rows is regressed on the integral of the features, which needs no
derivative of the data. Between rows the state is first interpolated, and then taken from the model itself.
Training takes fixed Runge-Kutta steps from row to row, so a candidate that blows up costs no more than any other.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from equirom.roms.conditions import interpolate
from equirom.roms.learned.coordinates import Operators, as_operators, frame_columns
from equirom.roms.learned.linear.affine import REACH
from equirom.roms.learned.linear.flow import ROUND_OFF, Array
from equirom.roms.learned.nonlinear.structure import Blueprint, Structure
from equirom.roms.learned.timeline import trimmed_mean

RIDGES = (1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)  # Relative to the root-mean-square design.
LAGS = (1, 6)  # Rows per window. Long windows average noise, and short ones hold more detail.
TURN, MOST_SUBSTEPS = 0.3, 5  # The change of a whitened variable per Runge-Kutta step.
CORRECTIONS = 6
PROBE_STEPS, PROBE_RUNS = 400, 8


class Regression:
    """One structure on the training data. A flat state is `(y, w, paths)`, and time is in units of the span.

    Attributes
    ----------
    field, centre, priors
        The features, the coefficients that they are expected to have, and how far those may be off.
    flat, launches
        The flat state of each row, and the one that a forecast from that row would start with.
    """

    def __init__(self, blueprint: Blueprint, structure: Structure) -> None:
        self.record, self.line, self.structure = blueprint.record, blueprint.record.line, structure
        self.field, self.priors = blueprint.build(structure)
        op, used, n = self.field.op, blueprint.columns(structure.rank), structure.rank
        signals = torch.from_numpy(self.record.smooth.values[:, used])
        memories = [signals[:, :0]] * 2
        if structure.memory:
            memories = [
                (torch.from_numpy(s[:, used]) - op["memory_mean"]) @ op["memory_axes"]
                for s in blueprint.slopes
            ]
        self.flat, self.launches = (torch.cat([signals[:, :n], w, signals[:, n:]], 1) for w in memories)
        self.centre = blueprint.centre(structure, (len(self.priors), self.flat.shape[1]))
        self._places = np.delete(np.arange(self.flat.shape[1]), slice(n, self.field.size))
        self._used, self._columns = used, frame_columns(self.record.groups)
        self.steps = torch.zeros(len(self.flat), 1, dtype=torch.float64)
        self.steps[self.line.unbroken, 0] = torch.from_numpy(np.diff(self.line.times)[self.line.unbroken])
        changes = self.flat.diff(dim=0)[self.line.unbroken, : self.field.size].square().mean(0).sqrt()
        self.substeps = min(MOST_SUBSTEPS, max(1, math.ceil(max(changes.tolist(), default=0) / TURN)))

    @cached_property
    def conditions(self) -> Tensor:
        """The scaled conditions at every quarter substep after each row, `(4 substeps + 1, row, condition)`."""
        fractions = torch.linspace(0, 1, 4 * self.substeps + 1, dtype=torch.float64)[:, None]
        if not self.field.op["condition_axes"].shape[1]:
            return fractions.new_zeros(len(fractions), len(self.flat), 0)
        parts = []
        for given, state, rows in zip(
            self.record.conditions, self.record.states, self.record.runs, strict=True
        ):
            times = state.times + fractions * self.steps[rows, 0] * self.line.span
            parts.append(self.field.conditions(given, times.flatten()).unflatten(0, times.shape))
        return torch.cat(parts, 1)

    @property
    def cold_error(self) -> float:
        """The error that this structure is charged for its memory. See `Record.cold_error`."""
        return self.record.cold_error if self.structure.memory else 0.0

    @cached_property
    def importance(self) -> Tensor:
        """The fields' error per unit error in each entry of a flat state, over a few steps."""
        weights, n = self.field.op["weights"], self.structure.rank
        memory = (
            (torch.from_numpy(self._rates_of_memory) * weights).norm(dim=1) * LAGS[-1] * self.line.typical
        )
        return torch.cat([weights[:n], memory, weights[n:]])

    def variables(
        self, flat: Tensor, anchors: Sequence[Tensor], origin: Tensor, conditions: Tensor
    ) -> Tensor:
        """Return the field's variables, where the poses were `anchors` when the flat state was `origin`."""
        poses = self._moved(anchors, flat - origin)
        return self.field.variables(
            flat[..., : self.field.size], poses, conditions.expand(*flat.shape[:-1], -1)
        )

    def nodes(self, coefficients: Tensor | None = None) -> Tensor:
        """Return the variables at every half substep after each row, `(2 substeps + 1, row, variable)`."""
        fractions = torch.linspace(0, 1, 2 * self.substeps + 1, dtype=torch.float64)[:, None]
        knots, anchors = torch.from_numpy(self.line.times), self._anchors(slice(None))
        if coefficients is None:
            times = [knots[rows] + fractions * self.steps[rows, 0] for rows in self.record.runs]
            arcs = zip(self.record.runs, times, strict=True)
            flat = torch.cat(
                [interpolate(knots[r], self.flat[r], t.flatten()).view(*t.shape, -1) for r, t in arcs], 1
            )
        else:
            flat = torch.stack(self._cross(coefficients, self.flat, anchors, self.steps, self.conditions))
            flat = flat + fractions[..., None] * (self.flat.roll(-1, 0) - flat[-1]) * (self.steps > 0)
        return self.variables(flat, anchors, self.flat, self.conditions[::2])

    @cached_property
    def first_nodes(self) -> Tensor:
        """The nodes to begin with. Where rows are too far apart to interpolate, the affine fit may know better."""
        if self.substeps > 2 and self.centre[1:].any():
            nodes, rows = self.nodes(self.centre), self.line.unbroken
            moves = self.record.error(np.diff(self.record.signals, axis=0)[rows])
            if self.misfit(self.areas(nodes), self.centre, 1, rows) < 0.1 * trimmed_mean(moves):
                return nodes
        return self.nodes()

    def areas(self, nodes: Tensor) -> Tensor:
        """Return the integral of the features over the step after each row, by Simpson's rule."""
        rule = 2 + 2 * (torch.arange(len(nodes)) % 2).double()
        rule[[0, -1]] = 1
        return torch.einsum("n,nrf->rf", rule / rule.sum(), self.field.features(nodes)) * self.steps

    def windows(self, areas: Tensor, lag: int, rows: Array) -> tuple[Tensor, Tensor]:
        """Return the features' integrals, and the changes of state, over up to `lag` steps from each of `rows`."""
        ends = np.zeros(len(self.flat), int)
        for stretch in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
            ends[stretch] = np.minimum(stretch + lag, stretch[-1:] + 1)
        sums = torch.nn.functional.pad(areas, (0, 0, 1, 0)).cumsum(0)
        return sums[ends[rows]] - sums[rows], self.flat[ends[rows]] - self.flat[rows]

    def solve(self, areas: Tensor, lag: int, rows: Array, ridges: Sequence[float]) -> Tensor:
        """Return coefficients `(ridge, feature, flat)` from the steps after `rows`. The constant goes unpenalised."""
        design, target = self.windows(areas, lag, rows)
        trust = self.trust(areas, lag, rows)
        changes = ridge_solutions(
            design * trust * self.priors, (target - design @ self.centre) * trust, ridges
        )
        return self.centre + changes * self.priors[:, None]

    def trust(self, areas: Tensor, lag: int, rows: Array) -> Tensor:
        """Return the weight of each window: little if it is long, or if its ends jump out of line."""
        lengths = self.windows(areas[:, :1], lag, rows)[0]
        weights = (lag * self.line.typical / lengths).clamp_max(1) ** 2
        ends = np.minimum(rows + lag, len(self.flat) - 1)
        return (
            weights * torch.from_numpy(np.minimum(self.record.trust[rows], self.record.trust[ends]))[:, None]
        )

    def misfit(self, areas: Tensor, coefficients: Tensor, lag: int, rows: Array) -> Array:
        """Return for each set of coefficients the fields' error after `lag` steps that follow the data."""
        design, target = self.windows(areas, lag, rows)
        errors, size = (design @ coefficients - target).numpy(), self.field.size
        signals = np.zeros((*errors.shape[:-1], self.record.signals.shape[1]))
        signals[..., self._used] = errors[..., self._places]
        sizes = np.linalg.norm(self.record.spreads[self.structure.rank :]) * min(1, lag * self.line.typical)
        sizes = sizes + self.record.error(signals)
        if self.structure.memory:  # A wrong rate turns into an error as time passes.
            signals[..., self._used] = errors[..., self.structure.rank : size] @ self._rates_of_memory
            sizes = sizes + self.record.error(signals) * design[:, 0].numpy() / 2
        return np.nan_to_num(trimmed_mean(sizes), nan=np.inf)

    def settle(self, rows: Array, lag: int, ridge: float) -> Tensor:
        """Return nodes that lie on the arcs of the model that they lead to."""
        nodes = self.first_nodes
        best, least = nodes, math.inf
        for _ in range(CORRECTIONS):
            if not (areas := self.areas(nodes)).isfinite().all():
                break
            coefficients = self.solve(areas, lag, rows, [ridge])
            error = float(self.misfit(areas, coefficients, lag, rows)[0])
            if error < 1.2 * least:
                best = nodes
            if not ROUND_OFF < error < 0.8 * least:
                break
            least, nodes = error, self.nodes(coefficients[0])
        return best

    def march(self, coefficients: Tensor, rows: Array, starts: Tensor) -> Tensor:
        """Return the flat states `(..., march, lead, flat)` along `rows`, for coefficients `(..., feature, flat)`."""
        flat = starts[rows[:, 0]].expand(*coefficients.shape[:-2], -1, -1)
        anchors, reached = self._anchors(rows[:, 0]), []
        for now in torch.from_numpy(rows[:, :-1].T.copy()):
            ahead = self._cross(coefficients, flat, anchors, self.steps[now], self.conditions[::2, now])[-1]
            anchors, flat = self._moved(anchors, ahead - flat), ahead
            reached.append(flat)
        return torch.stack(reached, -2)

    def scores(self, coefficients: Tensor) -> Array:
        """Return the forecast error of each set of coefficients, on the timeline's marches."""
        marches, signals = self.line.marches, self.record.smooth.values
        reached = self.march(coefficients, marches.rows, self.launches).numpy()
        forecast = np.broadcast_to(
            signals[marches.rows[:, :1]], (*reached.shape[:-1], signals.shape[1])
        ).copy()
        forecast[..., self._used] = reached[..., self._places]
        return marches.score(self.record.error(forecast - signals[marches.rows[:, 1:]]))

    def stays(self, coefficients: Tensor, proven: bool) -> bool:
        """Return whether amplitudes stay near their range for three spans from both ends of the data.

        A `proven` field may leave it, and only has to get from the first row to the last.
        """
        runs = self.record.runs[:: math.ceil(len(self.record.runs) / PROBE_RUNS)] * (1 if proven else 2)
        ends = np.array([rows[0 if proven or 2 * i < len(runs) else -1] for i, rows in enumerate(runs)])
        flat, anchors, n = self.launches[ends], self._anchors(ends), self.structure.rank
        # A forecast starts from a noisy row, which may tip it either way.
        noise = torch.from_numpy(
            (self.record.y - self.record.smooth.values[:, : len(self.record.spreads)])[ends, :n]
        )
        flat = flat + torch.nn.functional.pad(torch.stack([noise, -noise]), (0, flat.shape[1] - n))
        usual_conditions = torch.stack([self.conditions[0, rows].mean(0) for rows in runs])
        conditions = usual_conditions.expand(2 * self.substeps + 1, -1, -1)
        spreads, peak = torch.from_numpy(self.record.spreads[:n]), flat.new_zeros(())
        step, spans = flat.new_full((1, 1), self.line.typical), self.line.times[runs[0][-1]] if proven else 3
        for _ in range(
            min(int(spans / self.line.typical), PROBE_STEPS // self.substeps) if self.field.size else 0
        ):
            ahead = self._cross(coefficients, flat, anchors, step, conditions)[-1]
            anchors, flat = self._moved(anchors, ahead - flat), ahead
            peak = peak.maximum((flat[..., :n] * spreads).norm(dim=-1).max())
        usual = float((self.flat[:, :n] * spreads).norm(dim=1).max()) or 1.0
        return bool(flat.isfinite().all() and (proven or peak <= REACH * usual))

    def operators(self, coefficients: Tensor) -> Operators:
        """Return all that a forecast needs."""
        op = {name: value.detach().clone() for name, value in self.field.op.items()}
        if self.structure.memory:
            known = self.variables(self.flat, self._anchors(slice(None)), self.flat, self.conditions[0])
            times = np.concatenate([state.times for state in self.record.states])
            op |= as_operators({"library": known.numpy(), "library_times": times})
        return op | {"coefficients": coefficients.detach().clone()}

    @cached_property
    def _rates_of_memory(self) -> Array:
        metric = self.record.metric[np.ix_(self._used, self._used)]
        turn = np.linalg.pinv(metric) @ self.field.op["memory_axes"].numpy()
        return np.asarray(np.linalg.pinv(turn) @ np.linalg.pinv(metric))

    def _anchors(self, rows: Array | slice) -> list[Tensor]:
        return [path[rows] for path in self.record.poses] if self.field.pairs else []

    def _moved(self, anchors: Sequence[Tensor], change: Tensor) -> list[Tensor]:
        if not anchors:
            return []
        frames = zip(self.field.groups, anchors, self._columns, strict=True)
        return [group.step(pose, change[..., self.field.size :][..., own]) for group, pose, own in frames]

    def _cross(
        self, coefficients: Tensor, flat: Tensor, anchors: Sequence[Tensor], steps: Tensor, conditions: Tensor
    ) -> list[Tensor]:
        """Return the states across one row, in as many Runge-Kutta steps as `conditions` has midpoints."""
        count, states = len(conditions) // 2, [flat]
        h = steps / count

        def rates(state: Tensor, stage: int) -> Tensor:
            if anchors:  # A group's methods may refuse NaN.
                state = state.nan_to_num(1e100).clamp(-1e100, 1e100)
            return self.field.features(self.variables(state, anchors, flat, conditions[stage])) @ coefficients

        for i in range(count):
            states.append(_runge_kutta(rates, states[-1], h, 2 * i))
        return states


def ridge_solutions(design: Tensor, target: Tensor, ridges: Sequence[float]) -> Tensor:
    """Return `(ridge, column, output)` for a design whose first column goes unpenalised."""
    first, rest = design[:, :1], design[:, 1:]
    along = first.T / first.square().sum()
    means, level = along @ rest, along @ target
    left, values, right = torch.linalg.svd(rest - first @ means, full_matrices=False)
    gains = values / (
        values.square() + (design.new_tensor(ridges).clamp_min(1e-13)[:, None] * first.norm()) ** 2
    )
    slopes = (right.T * gains[:, None]) @ (left.T @ (target - first @ level))
    return torch.cat([level - means @ slopes, slopes], 1)


def _runge_kutta(rates: Callable[[Tensor, int], Tensor], state: Tensor, h: Tensor, stage: int) -> Tensor:
    k1 = rates(state, stage)
    k2 = rates(state.addcmul(h, k1, value=0.5), stage + 1)
    k3 = rates(state.addcmul(h, k2, value=0.5), stage + 1)
    k4 = rates(state.addcmul(h, k3), stage + 2)
    return state.addcmul(h, (k1 + k4).add(k2 + k3, alpha=2), value=1 / 6)
