"""The interface of a reduced model: a basis, and dynamics for its states."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.snapshots import Snapshots, trajectories
from equirom.bases.state import State
from equirom.groups.archive import write_archive
from equirom.groups.grid import Grid
from equirom.groups.storage import Storable
from equirom.groups.tensors import as_vector
from equirom.roms.conditions import Conditions, Start, input_batch, parameter_batch, stacked
from equirom.roms.sensitivity import tied_to_field


class ReducedModel(Storable, ABC):
    """Forecasts fields by advancing the state of any basis in time.

    Attributes
    ----------
    basis
        After `fit`, the model's own copy of the fitted basis.
    states
        The state of each training trajectory.
    conditions
        The parameters and inputs of each training trajectory. They are set before `fit_dynamics` runs.
    conditioned
        Whether `advance_many` heeds parameters and inputs. If not, `forecast` refuses them.
    """

    kind = "model"
    conditioned: ClassVar[bool] = False

    def __init__(self, basis: SteerableBasis) -> None:
        if not isinstance(basis, SteerableBasis):
            raise TypeError(f"basis must be a SteerableBasis, such as basis('steerable_pod'), got {basis!r}")
        self.basis = basis
        self.states: list[State] = []
        self.conditions: list[Conditions] = []
        self._grid: Grid | None = None
        self._points: Tensor | None = None  # Those of scattered training data, unless they change.

    @abstractmethod
    def fit_dynamics(self, states: Sequence[State]) -> None:
        """Learn how states change, from the states of the training trajectories."""

    @abstractmethod
    def advance(self, state: State, times: Tensor) -> State:
        """Return the states reached from `state`, which has one row, at increasing float64 `times`.

        Times before that of `state` ask for the past.
        """

    def advance_many(self, starts: Sequence[Start], times: Tensor) -> list[State]:
        """Return what `advance` does, for each of several starts, whose own times may differ.

        Override this to advance them together, or to use their history, parameters or inputs.
        """
        return [self.advance(start.state, times) for start in starts]

    def fit(self, data: Snapshots | Sequence[Snapshots]) -> Self:
        """Fit the basis and then the dynamics, to one trajectory or several."""
        runs = trajectories(data)
        if self.conditioned:
            _require_same_conditions(runs)
        states, points = self.basis.fit_encode(data), runs[0].points
        # Refitting the basis for another model must not change this one.
        self.basis, self.states = copy.deepcopy(self.basis), states
        self.conditions = [_conditions_of(run) for run in runs]
        self._grid = runs[0].grid if points is None else None
        self._points = points if points is not None and points.ndim == 2 else None
        try:
            self.fit_dynamics(states)
        except Exception:
            self.states = []  # Dynamics from an earlier fit must not run on the new basis.
            raise
        return self

    @property
    def fitted_grid(self) -> Grid:
        """The grid of the training data."""
        self._require_fitted()
        if self._grid is None:
            raise ValueError("the model was fitted to scattered points, so it has no grid")
        return self._grid

    @property
    def state(self) -> State:
        """The state of the training data, or of its first trajectory."""
        self._require_fitted()
        return self.states[0]

    def encode(self, data: Snapshots) -> State:
        """Return the state of snapshots that the model need not have seen."""
        return self.basis.encode(data)

    def decode(self, state: State) -> Tensor:
        """Return the fields of a state."""
        return self.basis.decode(state)

    def forecast(self, times: Any, initial: Any = None, *, parameters: Any = None, inputs: Any = None) -> Any:
        """Return the `State` at `times`, in the order given, or a list of them for a batch.

        Parameters
        ----------
        times
            In the units of the training times.
        initial
            Where to start: `Snapshots` or a `State`, at their own times, or one bare field, at the
            earliest of `times`. By default it is the training state. Times from the last row of
            `initial` onward are reached from that row, and all others from its first row.
            A list of these, or two or more fields `(batch, ...)`, make a batch.
        parameters
            `(parameter,)`, or `(batch, parameter)`. By default, those that come with `initial`.
        inputs
            One row for each of `times`, as `(time, input)` or `(batch, time, input)`, or a function
            of one time, or a list of functions. By default, those that come with `initial`.
        """
        self._require_fitted()
        if not self.conditioned and (parameters is not None or inputs is not None):
            raise ValueError(
                f"{type(self).__name__} takes no parameters or inputs; use 'opinf', or omit them"
            )
        unique, order = as_vector(times, "times").unique(return_inverse=True)
        given = {
            "initial": self._initial_batch(initial, unique[:1]),
            "parameters": ([None], False) if parameters is None else parameter_batch(parameters),
            "inputs": ([None], False) if inputs is None else input_batch(inputs, order),
        }
        sizes = {name: len(items) for name, (items, batched) in given.items() if batched}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"the batches must have one size, got {sizes}; give one entry per forecast")
        count, members = max(sizes.values(), default=1), []
        columns = [items if batched else items * count for items, batched in given.values()]
        for (known, conditions), own, controls in zip(*columns, strict=True):
            conditions = conditions if own is None else replace(conditions, parameters=own)
            if controls is not None:
                conditions = conditions.with_inputs(controls, unique).reaching(known.times)
            members.append((known, conditions))
        states = [state[order] for state in self._advance_members(members, unique)]
        return states if sizes else states[0]

    def predict(
        self, times: Any, initial: Any = None, *, parameters: Any = None, inputs: Any = None
    ) -> Tensor:
        """Return the fields at `times`, shaped like the training snapshots. See `forecast`.

        A batch has one more axis in front.
        """
        # A subclass may override forecast without these two arguments.
        options = {"parameters": parameters, "inputs": inputs}
        found = self.forecast(times, initial, **{k: v for k, v in options.items() if v is not None})
        if isinstance(found, State):
            return self.decode(found)
        fields: Tensor = self.decode(joined(found)).unflatten(0, (len(found), -1))
        return fields

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically. `equirom.load` opens it."""
        self._require_fitted()
        write_archive(self, path)

    def config(self) -> dict[str, Any]:
        return {"basis": self.basis}

    def export(self) -> dict[str, Any]:
        conditions = [[c.parameters, c.times, c.samples] for c in self.conditions]
        return {"states": self.states, "grid": self._grid, "points": self._points, "conditions": conditions}

    def restore(self, exported: dict[str, Any]) -> None:
        self._grid, self._points = exported.pop("grid"), exported.pop("points", None)
        saved = exported.pop("conditions", [()] * len(exported["states"]))
        self.conditions = [Conditions(*parts) for parts in saved]
        super().restore(exported)

    def _require_fitted(self) -> None:
        if not self.states:
            raise ValueError("the model is not fitted; call fit(data) first")

    def _advance_members(self, members: Sequence[tuple[State, Conditions]], times: Tensor) -> list[State]:
        """Return each member's states, from one call of `advance_many` per set of times."""
        requests: dict[tuple[int, int], list[tuple[int, Start]]] = {}
        for i, (known, conditions) in enumerate(members):
            split = int((times < known.times[-1]).sum()) if len(known) > 1 else 0
            for row, span in ((0, (0, split)), (-1, (split, len(times)))):
                if span[0] < span[1]:
                    requests.setdefault(span, []).append((i, Start(known[row], known, conditions)))
        parts: list[list[State]] = [[] for _ in members]
        for span in sorted(requests):
            owners, starts = zip(*requests[span], strict=True)
            for i, state in zip(owners, self.advance_many(starts, times[slice(*span)].clone()), strict=True):
                parts[i].append(state)
        return [joined(own, times) for own in parts]

    def _initial_batch(self, initial: Any, earliest: Tensor) -> tuple[list[Any], bool]:
        """Return the known rows and the conditions of each start, and whether they form a batch."""
        if initial is None:
            return [(self.state, self.conditions[0])], False
        if isinstance(initial, State | Snapshots):
            return [self._known(initial)], False
        listed = isinstance(initial, list | tuple)
        if listed and not initial:
            raise ValueError("initial is an empty list; give at least one state, or leave it out")
        if listed and any(isinstance(item, State | Snapshots) for item in initial):
            return [start for item in initial for start in self._initial_batch(item, earliest)[0]], True
        fields, shape = stacked(initial, "initial"), self.decode(self.state[0]).shape[1:]
        if shape not in (fields.shape, fields.shape[1:]) or not fields.numel():
            raise ValueError(
                f"initial must be one field of shape {tuple(shape)}, on the training grid, or a batch of them, "
                f"got {tuple(fields.shape)}; resample it, or give Snapshots or a State"
            )
        if self._grid is None and self._points is None:
            raise ValueError(
                "initial must be Snapshots with their points, because the training points change"
            )
        # One at a time, because a basis may take the rows of Snapshots for a smooth trajectory.
        starts = [self._known(self._encode_field(field, earliest)) for field in fields.reshape(-1, 1, *shape)]
        return starts, fields.shape != shape and (listed or len(fields) > 1)

    def _encode_field(self, field: Tensor, time: Tensor) -> State:
        state = self.encode(Snapshots(field, self._grid, time, points=self._points))
        return tied_to_field(self.basis, state, field)

    def _known(self, initial: State | Snapshots) -> tuple[State, Conditions]:
        """Return the state of `initial`, with its own conditions or those that training leaves no doubt of."""
        if isinstance(initial, Snapshots):
            state = self.encode(initial)
            return state, self._conditions_for(state, _conditions_of(initial))
        layouts = [
            (s.amplitudes.shape[1], [g.shape[1] for g in s.frame_poses]) for s in (initial, self.state)
        ]
        if layouts[0] != layouts[1] or not len(initial):
            raise ValueError(f"initial is {initial}, but this model has {self.state}; use its encode")
        return initial, self._conditions_for(initial)

    def _conditions_for(self, state: State, own: Conditions | None = None) -> Conditions:
        """Return `own`, or those of the one training trajectory that `state` ends in, plus shared parameters."""
        if own is None and any(c.parameters is not None or c.driven for c in self.conditions):
            last = state.amplitudes[-1].detach().cpu()
            sources = [
                conditions
                for run, conditions in zip(self.states, self.conditions, strict=False)
                if (run.amplitudes.cpu()[run.times == state.times[-1]] == last).all(1).any()
            ]
            own = sources[0] if len(sources) == 1 else None
        own = own or Conditions()
        values = [c.parameters for c in self.conditions if c.parameters is not None]
        if own.parameters is None and values and all(torch.equal(p, values[0]) for p in values):
            return replace(own, parameters=values[0])
        return own


def joined(states: Sequence[State], times: Tensor | None = None) -> State:
    """Return the rows of several states as one, at their own times unless others are given."""
    paths = zip(*(state.frame_poses for state in states), strict=True)
    return State(
        torch.cat([state.amplitudes for state in states]),
        [torch.cat(path) for path in paths],
        torch.cat([state.times for state in states]) if times is None else times,
    )


def _conditions_of(run: Snapshots) -> Conditions:
    return Conditions(run.parameters, None if run.inputs is None else run.times, run.inputs)


def _require_same_conditions(runs: Sequence[Snapshots]) -> None:
    for name in ("parameters", "inputs"):
        counts = [0 if (given := getattr(run, name)) is None else given.shape[-1] for run in runs]
        if len(set(counts)) > 1:
            raise ValueError(
                f"every trajectory needs the same number of {name}, got {counts}; give each its own"
            )
