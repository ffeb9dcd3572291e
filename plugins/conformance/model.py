"""Checks of `ReducedModel`."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from equirom.bases import Snapshots
from equirom.groups import DiscreteSubgroup, Group
from equirom.plugins.conformance.basis import FIT, STEERING, moving_pulse, precisions, small_move
from equirom.plugins.conformance.report import ROUND_OFF, Checklist, NotApplicableError, Report, difference
from equirom.plugins.conformance.samples import Samples
from equirom.plugins.conformance.saving import reloaded
from equirom.roms import ReducedModel
from equirom.roms.charts import brackets

TRAINING_SHARE = 2 / 3
FORECAST = 5e-2  # Standing still errs by three times as much on the default data.
TIME_STEPPING = 1e-3  # Two routes to one time may take different steps.


class ModelCase:
    """A copy of a model, fitted to the earlier snapshots."""

    def __init__(
        self, model: ReducedModel, data: Snapshots | None, dtype: torch.dtype, unsaved: dict[str, Any]
    ) -> None:
        self._template, self._given, self._dtype, self.unsaved = model, data, dtype, unsaved
        self.carried = data is None and getattr(model, "rhs", False) is None

    @cached_property
    def parts(self) -> tuple[Snapshots, Snapshots]:
        """The training snapshots, and the later ones."""
        data = moving_pulse(self._template.basis.group, self._dtype) if self._given is None else self._given
        split = round(TRAINING_SHARE * len(data))
        return data[:split], data[split:]

    @property
    def later(self) -> Tensor:
        """The times after the training ones."""
        return self.parts[1].times

    def require_steady_motion(self) -> None:
        """Skip a check that compares times, if the default pulse can only jump from element to element."""
        if self._given is None and isinstance(self._template.basis.group, DiscreteSubgroup):
            raise NotApplicableError("a discrete group cannot carry the default pulse steadily; give data")

    @cached_property
    def model(self) -> ReducedModel:
        """The fitted model."""
        model = copy.deepcopy(self._template)
        if self.carried:
            vars(model)["rhs"] = carrier(model.basis.group, self._dtype)
        if callable(rhs := getattr(model, "rhs", None)):
            self.unsaved = {"rhs": rhs} | self.unsaved
        if model.fit(copy.deepcopy(self.parts[0])) is not model:
            raise TypeError("fit must return self")
        return model


def carrier(group: Group, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    """Return the right-hand side of the equation that `moving_pulse` solves."""
    if not len(group.identity()):
        return lambda u: 0 * u
    samples = Samples(group, dtype)
    grid, velocity = samples.grids[0], 2 * samples.gentle_directions[0]
    lie = group.for_grid(grid).continuous
    return lambda u: lie.transform_generators(u, grid).movedim(-1 - grid.ndim, -1) @ velocity.to(u)


CHECKS = Checklist[ModelCase]()


def check_model(model: ReducedModel, data: Snapshots | None = None, **unsaved: Any) -> Report:
    """Check a reduced model: forecasts, their consistency and equivariance, saving and loading.

    Parameters
    ----------
    model
        Unfitted. Only copies of it are fitted.
    data
        Snapshots whose last third the model should forecast to 5%. By default, a pulse that the group of
        its basis moves at a constant velocity. A model whose `rhs` is None is given the equation of that.
    **unsaved
        What `load` must be given because a file cannot hold it, such as a function.
    """
    if not isinstance(model, ReducedModel):
        raise TypeError(f"model must be a ReducedModel, such as model('opinf', basis), got {model!r}")
    cases = {dtype: ModelCase(model, data, dtype, unsaved) for dtype in precisions(data)}
    return Report(f"model {type(model).__name__}", CHECKS.run(cases))


@CHECKS.add(FIT)
def reconstruction(case: ModelCase) -> float:
    """Decoding the model's state gives the training fields."""
    return difference(case.model.decode(case.model.state), case.parts[0].fields)


@CHECKS.add(0.0)
def times(case: ModelCase) -> float:
    """advance returns a state at the times asked for."""
    return difference(case.model.advance(case.model.state[-1], case.later.clone()).times, case.later)


@CHECKS.add(TIME_STEPPING)
def start(case: ModelCase) -> float:
    """Advancing a state to its own time changes nothing."""
    model, state = case.model, case.model.state[-1]
    return difference(model.decode(model.advance(state, state.times)), model.decode(state))


@CHECKS.add(FORECAST)
def forecast(case: ModelCase) -> float:
    """Predictions match snapshots from after the training ones."""
    case.require_steady_motion()
    return difference(case.model.predict(case.later), case.parts[1].fields)


@CHECKS.add(FORECAST)
def past(case: ModelCase) -> float:
    """Times before that of the initial state give the past."""
    case.require_steady_motion()
    training = case.parts[0]
    return difference(case.model.predict(training.times, case.model.state[-1]), training.fields)


@CHECKS.add(TIME_STEPPING)
def restart(case: ModelCase) -> float:
    """A forecast that is stopped and resumed ends as one that is not."""
    case.require_steady_motion()
    model, middle = case.model, len(case.later) // 2
    whole = model.forecast(case.later)
    return difference(model.predict(case.later[middle:], whole[middle]), model.decode(whole[middle:]))


@CHECKS.add(STEERING)
def equivariance(case: ModelCase) -> float:
    """Moving the initial poses by g moves the forecast by g."""
    model, state, group = case.model, case.model.state[-1], case.model.basis.group
    g = small_move(group, state)
    if case.carried and brackets(group.continuous) is not None:
        raise NotApplicableError("the default pulse's equation singles out a direction; give data and rhs")
    expected = model.decode(model.forecast(case.later, state).moved(group, g))
    return difference(model.predict(case.later, state.moved(group, g)), expected)


@CHECKS.add(ROUND_OFF)
def save_and_load(case: ModelCase) -> float:
    """A model built from its config() and export() predicts as before."""
    expected = case.model.predict(case.later)
    return difference(reloaded(case.model, **case.unsaved).predict(case.later), expected)
