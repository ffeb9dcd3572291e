"""The interface of a reduced model: a basis, and dynamics for its states."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.snapshots import Snapshots, trajectories
from equirom.bases.state import State
from equirom.groups.grid import Grid
from equirom.groups.storage import Storable
from equirom.groups.tensors import as_tensor, as_vector
from equirom.roms.archive import write_archive


class ReducedModel(Storable, ABC):
    """Forecasts fields by advancing the state of any basis in time.

    Attributes
    ----------
    basis
        After `fit`, the model's own copy of the fitted basis.
    states
        The state of each training trajectory.
    """

    kind = "model"

    def __init__(self, basis: SteerableBasis) -> None:
        if not isinstance(basis, SteerableBasis):
            raise TypeError(f"basis must be a SteerableBasis, such as basis('steerable_pod'), got {basis!r}")
        self.basis = basis
        self.states: list[State] = []
        self._grid: Grid | None = None

    @abstractmethod
    def fit_dynamics(self, states: Sequence[State]) -> None:
        """Learn how states change, from the states of the training trajectories."""

    @abstractmethod
    def advance(self, state: State, times: Tensor) -> State:
        """Return the states reached from `state`, which has one row, at increasing float64 `times`.

        Times before that of `state` ask for the past.
        """

    def fit(self, data: Snapshots | Sequence[Snapshots]) -> Self:
        """Fit the basis and then the dynamics, to one trajectory or several."""
        grid = trajectories(data)[0].grid
        states = self.basis.fit_encode(data)
        # Refitting the basis for another model must not change this one.
        self.basis, self.states, self._grid = copy.deepcopy(self.basis), states, grid
        self.fit_dynamics(states)
        return self

    @property
    def fitted_grid(self) -> Grid:
        """The grid of the training data."""
        return self._require_fitted()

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

    def forecast(self, times: Any, initial: Any = None) -> State:
        """Return the states at `times`, in the order given.

        Parameters
        ----------
        times
            In the units of the training times.
        initial
            Where to start: `Snapshots` or a `State`, at their own times, or one bare field, at the
            earliest of `times`. By default it is the training state. Times from the last row of
            `initial` onward are reached from that row, and all others from its first row.
        """
        unique, order = as_vector(times, "times").unique(return_inverse=True)
        start = self._starting_state(initial, unique[:1])
        late = unique >= start.times[-1]
        parts = [
            self.advance(start[row], unique[rows]) for row, rows in ((0, ~late), (-1, late)) if rows.any()
        ]
        paths = zip(*(part.frame_poses for part in parts), strict=True)
        amplitudes = torch.cat([part.amplitudes for part in parts])
        return State(amplitudes, [torch.cat(path) for path in paths], unique)[order]

    def predict(self, times: Any, initial: Any = None) -> Tensor:
        """Return the fields at `times`, shaped like the training snapshots. See `forecast`."""
        return self.decode(self.forecast(times, initial))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically. `equirom.load` opens it."""
        self._require_fitted()
        write_archive(self, path)

    def config(self) -> dict[str, Any]:
        return {"basis": self.basis}

    def export(self) -> dict[str, Any]:
        return {"states": self.states, "grid": self._grid}

    def restore(self, exported: dict[str, Any]) -> None:
        self._grid = exported.pop("grid")
        super().restore(exported)

    def _require_fitted(self) -> Grid:
        if self._grid is None:
            raise ValueError("the model is not fitted; call fit(data) first")
        return self._grid

    def _starting_state(self, initial: Any, earliest: Tensor) -> State:
        grid = self.fitted_grid
        if initial is None:
            return self.state
        if isinstance(initial, Snapshots):
            return self.encode(initial)
        if isinstance(initial, State):
            layouts = [
                (s.amplitudes.shape[1], [g.shape[1] for g in s.frame_poses]) for s in (initial, self.state)
            ]
            if layouts[0] != layouts[1]:
                raise ValueError(f"initial is {initial}, but this model has {self.state}; use its encode")
            return initial
        field, shape = as_tensor(initial, "initial"), self.decode(self.state[0]).shape
        if field.shape not in (shape, shape[1:]):
            raise ValueError(
                f"initial must be one field of shape {tuple(shape[1:])}, got {tuple(field.shape)}"
            )
        return self.encode(Snapshots(field.reshape(shape), grid, earliest))
