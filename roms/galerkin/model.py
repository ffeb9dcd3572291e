"""Galerkin projection of a known equation on any basis. See docs/galerkin.md."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.snapshots import Snapshots, trajectories
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.roms.base import ReducedModel, joined
from equirom.roms.charts import Chart, as_complex
from equirom.roms.conditions import Conditions, Start
from equirom.roms.galerkin.collisions import Collisions, Row
from equirom.roms.galerkin.precomputed import WANTED, Check, precompute
from equirom.roms.galerkin.projection import (
    GridProjection,
    Projection,
    Scales,
    measure,
    most_precise,
    reaches,
    steady_weights,
)
from equirom.roms.galerkin.rhs import RightHandSide, arguments, extras_at
from equirom.roms.galerkin.small import SmallSystem, small_system
from equirom.roms.solvers.equation import Equation
from equirom.roms.stepping import integrate

TOLERANCE = 1e-5
SINGLE_TOLERANCE, SINGLE_DAMPING = 1e-4, 1e-5  # Where the basis or rhs works in single precision only.
SAMPLES = 7  # Training states at which the equations are measured and checked.
TIMED_STEPS = 4  # With time or inputs in the equation, a step spans at most this many samples.
SMALL_BATCH = 8  # Larger batches share the cost of each call well enough.
REST = 0.2  # The least time between two looks for a collision, in training steps.
ADVICE = "check the sign and the units of rhs, give the basis more modes, or ask for nearer times"


class _Prepared(NamedTuple):
    projection: Projection
    scales: Scales
    tolerance: float
    collisions: Collisions | None
    small: SmallSystem | None
    precomputed: bool
    rhs: Any


class Galerkin(ReducedModel):
    """Chooses the rates of all amplitudes and poses that fit `u_t = F(u)` best: `(J*J) q' = J* F(u)`.

    Parameters
    ----------
    basis
        Any basis. With no frames, this is POD-Galerkin.
    rhs
        `F`, as a torch or NumPy function from fields `(..., *space)` or `(..., channel, *space)` to their
        rates. It is given `t`, `parameters` and `inputs` if it has arguments of those names. Or an
        `Equation`, which is saved with the model and lets it precompute the projection.
    slices
        Whether the pose of a single frame follows from a template, by the method of slices.
    template
        The index of the training snapshot that is the template.
    tolerance
        The relative error of one time step.
    precompute
        Whether steps may not touch the grid. By default they do not where that is possible.
    """

    conditioned = True

    def __init__(
        self,
        basis: SteerableBasis,
        rhs: Callable[..., Any] | Equation | dict[str, Any] | None = None,
        *,
        slices: bool = False,
        template: int = 0,
        tolerance: float = TOLERANCE,
        precompute: bool | None = None,
    ) -> None:
        super().__init__(basis)
        rhs = Equation(**rhs) if isinstance(rhs, dict) and "rates" in rhs else rhs  # As a file holds it.
        if not (rhs is None or isinstance(rhs, Equation) or callable(rhs)):
            raise TypeError(f"rhs must be a function from fields to du/dt, or an Equation, got {rhs!r}")
        if callable(rhs):
            arguments(rhs)
        if not isinstance(slices, bool) or not isinstance(precompute, bool | None):
            raise TypeError(f"slices and precompute must be True or False, got {slices!r} and {precompute!r}")
        if not isinstance(template, Integral) or (template and not slices):
            raise ValueError(f"template must be the index of a snapshot, with slices=True, got {template!r}")
        if not isinstance(tolerance, Real) or not 1e-12 <= tolerance <= 0.1:
            raise ValueError(f"tolerance must be a relative error from 1e-12 to 0.1, got {tolerance!r}")
        self.rhs: Callable[..., Any] | Equation | None = rhs
        self.slices: bool = slices
        self.template: int = int(template)
        self.tolerance: float = float(tolerance)
        self.precompute: bool | None = precompute
        self.weights: Tensor | None = None
        self._prepared: _Prepared | None = None

    @property
    def precomputed(self) -> bool:
        """Whether a time step costs nothing that grows with the grid."""
        return self._ready().precomputed

    def fit(self, data: Snapshots | Sequence[Snapshots]) -> Self:
        if self.rhs is None:
            raise ValueError("galerkin needs the equation; give it as model('galerkin', basis, rhs=f)")
        self.weights = steady_weights(trajectories(data)[0])
        return super().fit(data)

    def fit_dynamics(self, states: Sequence[State]) -> None:
        self._prepared = None
        self._ready()

    def forecast(self, times: Any, initial: Any = None, *, parameters: Any = None, inputs: Any = None) -> Any:
        self._ready()
        for name, given in (("parameters", parameters), ("inputs", inputs)):
            if given is not None and name not in self._asked():
                raise ValueError(
                    f"{name}= would have no effect, because rhs takes no {name}; give it that argument"
                )
        return super().forecast(times, initial, parameters=parameters, inputs=inputs)

    def advance(self, state: State, times: Tensor) -> State:
        if len(state) != 1:
            raise ValueError(f"state must have one row, got {state}; pick one, as in state[-1]")
        return self.advance_many([Start(state, state, self._known(state)[1])], times)[0]

    def advance_many(self, starts: Sequence[Start], times: Tensor) -> list[State]:
        projection, scales, tolerance, collisions, small, *_ = self._ready()
        first = joined([start.state for start in starts])
        if first.amplitudes.is_complex() != self.state.amplitudes.is_complex():
            raise TypeError(
                f"initial has amplitudes of type {first.amplitudes.dtype}; use the model's encode"
            )
        conditions, asked = [start.conditions for start in starts], self._asked()
        for start in starts:
            self._require(start.conditions, torch.cat([start.state.times, times]))

        def field(times: Tensor, amplitudes: Tensor, poses: list[Tensor]) -> tuple[Tensor, Tensor]:
            rows, extras = amplitudes.flatten(0, 1), extras_at(conditions, times.cpu(), asked)
            rates = scales.solve(*projection(rows, [pose.flatten(0, 1) for pose in poses], extras), rows)
            change, velocities = rates.unflatten(0, times.shape).tensor_split(
                [rates.shape[1] - len(scales.widths)], -1
            )
            return as_complex(change) if rows.is_complex() else change, velocities

        timed = bool(asked.keys() & {"t", "time"}) or (
            "inputs" in asked and any(c.driven for c in conditions)
        )
        if small is not None and not timed and len(starts) <= SMALL_BATCH:
            amplitudes, poses = Chart(self._groups(), first).state()
            rates = field(first.times[None], amplitudes[None], [pose[None] for pose in poses])[0]
            # The right-hand side may hold tensors that want gradients.
            if not any(part.requires_grad for part in (rates, *poses)) and rates.isfinite().all():
                extras = extras_at(conditions, first.times[None], asked)
                found = [
                    small.advance(s.state, times, extras.rows([i]), tolerance) for i, s in enumerate(starts)
                ]
                if len(states := [state for state in found if state is not None]) == len(starts):
                    return states

        revised = [math.inf] * len(starts)

        def revise(row: int, time: float, amplitudes: Tensor, poses: list[Tensor]) -> Row | None:
            if collisions is None or abs(time - revised[row]) < REST * collisions.step:
                return None
            revised[row] = time
            extras = extras_at(conditions[row : row + 1], times.new_tensor([[time]]), asked)
            return collisions.revise(amplitudes, poses, extras)

        # A forcing that is still zero gives the steps no warning.
        clocks = [c.times for c in conditions if c.times is not None and "inputs" in asked]
        clocks += [self.state.times] if timed else []
        gaps = [float(clock.diff().median()) for clock in clocks if len(clock) > 1]
        paths = integrate(
            field,
            self._groups(),
            first,
            times,
            tolerance=tolerance,
            scale=scales.amplitude,
            widths=scales.widths,
            longest=TIMED_STEPS * min(gaps, default=math.inf),
            advice=ADVICE + (", or leave slices off, which fail at their border" if self.slices else ""),
            revise=revise if collisions else None,
        )
        return paths.states(first)

    def config(self) -> dict[str, Any]:
        equation = self.rhs.config() if isinstance(self.rhs, Equation) else None
        options = {name: getattr(self, name) for name in ("slices", "template", "tolerance", "precompute")}
        return super().config() | {"rhs": equation} | options

    def export(self) -> dict[str, Any]:
        return super().export() | {"weights": self.weights}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the prepared equations out of copies, which would otherwise share their closures."""
        return vars(self) | {"_prepared": None}

    def _groups(self) -> list[Group]:
        return [self.basis.frame_group(k) for k in range(len(self.state.frame_poses))]

    def _asked(self) -> dict[str, bool]:
        """Return the extras that the right-hand side takes, and whether it needs each."""
        if isinstance(self.rhs, Equation):
            return {name: True for name in ("parameters", "inputs") if getattr(self.rhs, name)}
        return {} if self.rhs is None else arguments(self.rhs)[1]

    def _require(self, conditions: Conditions, times: Tensor) -> None:
        """Raise an error unless the right-hand side can be given what it asks for over these times."""
        asked, trained = self._asked(), self.conditions[0]
        for name, given in (("parameters", conditions.parameters is not None), ("inputs", conditions.driven)):
            if asked.get(name) and not given:
                raise ValueError(
                    f"rhs takes {name}, but none are known; give {name}= to Snapshots or to the forecast"
                )
        if "parameters" in asked and trained.parameters is not None:
            Conditions(conditions.parameters).require(len(trained.parameters), 0, times)
        if "inputs" in asked and conditions.driven:
            count = (trained if trained.driven else conditions).inputs(times[:1]).shape[1]
            conditions.require(
                0 if conditions.parameters is None else len(conditions.parameters), count, times
            )

    def _ready(self) -> _Prepared:
        self._require_fitted()
        if self.rhs is None:
            raise ValueError("a file cannot hold the function rhs; open the model with load(path, rhs=f)")
        if self._prepared is None or self._prepared.rhs is not self.rhs:
            with torch.inference_mode(False), torch.no_grad():
                self._prepared = self._prepare(self.rhs)
        return self._prepared

    def _prepare(self, rhs: Any) -> _Prepared:
        state, groups = self.state, [group.continuous for group in self._groups()]
        if self.slices and (
            sum(g.dim > 0 for g in groups) != 1 or not -len(state) <= self.template < len(state)
        ):
            raise ValueError(
                f"slices=True needs one moving frame, and a template among its snapshots, but got {state} and "
                f"template={self.template}; give the basis one rank, as in ranks=[4], or leave slices off"
            )
        self._require(self.conditions[0], state.times)
        samples = state[torch.linspace(0, len(state) - 1, min(SAMPLES, len(state))).round().long()]
        extras = extras_at(self.conditions[:1], samples.times[:, None], self._asked())
        samples, fields = most_precise(self.basis, samples)
        function = rhs
        if isinstance(rhs, Equation):
            if len(rhs.rates) != (channels := fields[0].numel() // math.prod(self.fitted_grid.shape)):
                raise ValueError(
                    f"rhs gives rates for {list(rhs.rates)}, but the fields have {channels} channels"
                )
            (function := rhs.on(self.fitted_grid))(fields[:1], *extras.rows([0])[1:])
        template = state[self.template].amplitudes if self.slices else None
        rates, training = RightHandSide(function, fields, extras), joined(self.states)
        space = GridProjection(self.basis, rates, samples, self.weights, template)
        sizes = (
            samples,
            extras,
            float(training.amplitudes.abs().max()) or 1.0,
            reaches(groups, self._some_points()),
        )
        projection: Projection = space
        scales, obstacle = measure(space, *sizes), "rhs is not an Equation"
        if isinstance(rhs, Equation) and self.precompute is not False:
            if isinstance(found := precompute(function, space, groups, training, extras, scales), str):
                obstacle = found
            else:
                (projection, space), obstacle = found, ""
                scales = measure(space, *sizes)
        if obstacle and self.precompute:
            raise ValueError(
                f"the projection cannot be precomputed, because {obstacle}; leave precompute out"
            )
        collisions = None
        if len(groups) > 1 and len(scales.widths) and not self.slices and len(state) > 1:
            step = float(state.times.diff().median())
            collisions = Collisions(space, projection, scales, groups, training, step, self._grid)
        precise = all(torch.finfo(dtype).bits == 64 for dtype in (rates.dtype, fields.dtype))
        tolerance = self.tolerance if precise else max(self.tolerance, SINGLE_TOLERANCE)
        scales = scales if precise else scales._replace(damping=max(scales.damping, SINGLE_DAMPING))
        small = None
        if precise and not extras.inputs.numel() and not self._asked().keys() & {"t", "time"}:
            # The check leaves the training states, where rhs may fail. That only rules out the shortcut.
            with suppress(Exception), np.errstate(all="ignore"):
                trial = small_system(space, projection, self._groups(), scales, self._grid)
                if trial and (
                    space is not projection or Check(space, groups, extras, scales)(trial) < WANTED
                ):
                    small = trial
        return _Prepared(projection, scales, tolerance, collisions, small, not obstacle, rhs)

    def _some_points(self) -> Tensor | None:
        if self._grid is None:
            return self._points
        return torch.cartesian_prod(*(x[:: math.ceil(len(x) / 8)] for x in self._grid.axes)).view(
            -1, self._grid.ndim
        )
