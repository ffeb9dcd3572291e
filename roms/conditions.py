"""What a forecast needs besides its model: where it starts, its parameters and its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.tensors import as_tensor

SLACK = 1e-9  # The share of their span by which times may lie outside the samples of the inputs.


@dataclass(frozen=True)
class Conditions:
    """The parameters and inputs of one trajectory, in float64 on the CPU, with their gradients kept.

    Attributes
    ----------
    parameters
        `(parameter,)`, or None.
    times, samples
        The inputs `(time, input)` at increasing times, or None.
    function
        In place of samples: maps one time, as a float, to the inputs.
    """

    parameters: Tensor | None = None
    times: Tensor | None = None
    samples: Tensor | None = None
    function: Callable[[float], Any] | None = None

    @property
    def driven(self) -> bool:
        """Whether there are inputs."""
        return self.samples is not None or self.function is not None

    def inputs(self, times: Tensor) -> Tensor:
        """Return the inputs `(time, input)`. Samples are joined by cubic arcs, and held beyond their ends."""
        if self.function is not None:
            values = [_as_real(self.function(time), "inputs(t)").reshape(-1) for time in times.tolist()]
            return torch.stack(values)
        if self.times is None or self.samples is None:
            return times.new_zeros(len(times), 0)
        return interpolate(self.times, self.samples, times)

    def table(self, times: Tensor) -> Tensor:
        """Return the parameters followed by the inputs, `(time, parameter + input)`."""
        parameters = times.new_zeros(0) if self.parameters is None else self.parameters
        return torch.cat([parameters.expand(len(times), -1), self.inputs(times)], 1)

    def require(self, parameters: int, inputs: int, times: Tensor | None) -> None:
        """Raise an error unless there are this many parameters, and this many inputs that cover any `times`."""
        if (count := 0 if self.parameters is None else len(self.parameters)) != parameters:
            raise ValueError(
                f"the model was fitted with {parameters} parameters, but got {count}; "
                "give parameters= as (parameter,), or as (batch, parameter)"
            )
        if times is None and self.function is not None and inputs:
            return  # A function is only called at times that the forecast covers.
        if (count := self.inputs(torch.zeros(1).double() if times is None else times[:1]).shape[1]) != inputs:
            raise ValueError(
                f"the model was fitted with {inputs} inputs, but got {count}; "
                "give inputs= as (time, input) with one row per time, or as a function of time"
            )
        if times is not None and self.function is None and self.times is not None:
            first, last = float(self.times[0]), float(self.times[-1])
            if (times - times.clamp(first, last)).abs().max() > SLACK * (last - first):
                raise ValueError(
                    f"the inputs are known from time {first:g} to {last:g}, but the forecast runs from "
                    f"{times.min():g} to {times.max():g}; give inputs= for these times"
                )

    def with_inputs(self, inputs: Any, times: Tensor) -> "Conditions":
        """Return these conditions with a function as inputs, or with new samples over increasing `times`."""
        if callable(inputs):
            return Conditions(self.parameters, function=inputs)
        if self.times is None or self.samples is None or self.samples.shape[1] != inputs.shape[1]:
            return replace(self, times=times, samples=inputs)
        before, after = self.times < times[0], self.times > times[-1]
        return Conditions(
            self.parameters,
            torch.cat([self.times[before], times, self.times[after]]),
            torch.cat([self.samples[before], inputs, self.samples[after]]),
        )

    def reaching(self, times: Tensor) -> "Conditions":
        """Return these conditions with the first and the last input held out to all of `times`."""
        if self.times is None or self.samples is None:
            return self
        knots = torch.cat([self.times, times[(times < self.times[0]) | (times > self.times[-1])]]).unique()
        return replace(self, times=knots, samples=self.inputs(knots))


@dataclass(frozen=True)
class Start:
    """Where one forecast of a batch begins.

    Attributes
    ----------
    state
        The row to advance.
    known
        All the rows that were given, for models with a memory. `state` is the first or the last.
    conditions
        The parameters and inputs of this forecast.
    """

    state: State
    known: State
    conditions: Conditions = field(default_factory=Conditions)


def interpolate(knots: Tensor, values: Tensor, times: Tensor) -> Tensor:
    """Return a cubic curve through `values`, `(knot, n)`, at `times`. It is held beyond its ends.

    The slope at a knot is that of the parabola through it and its neighbours.
    """
    if len(knots) == 1:
        return values.expand(len(times), -1)
    times = times.clamp(knots[0], knots[-1])
    left = (torch.searchsorted(knots, times.detach(), right=True) - 1).clamp_max(len(knots) - 2)
    near = (left + torch.arange(-1, 3)[:, None]).clamp(0, len(knots) - 1)
    widths, rises = knots[near].diff(dim=0)[..., None], values[near].diff(dim=0)
    slopes, s = rises / widths.where(widths > 0, 1), (times - knots[left])[:, None] / widths[1]
    bends = (slopes[::2] - slopes[1]) * widths[1] ** 2 / (widths[::2] + widths[1]) * (widths[::2] > 0)
    # An end interval continues its neighbour's parabola. A jump beside a long interval must not throw it far.
    extent = (values.amax(0) - values.amin(0)).detach()
    leaving, arriving = bends.where(widths[::2] > 0, -bends.flip(0)).clamp(-extent, extent)
    curve: Tensor = values[left] + s * rises[1] + s * (1 - s) * ((1 - s) * leaving - s * arriving)
    return curve


def parameter_batch(parameters: Any) -> tuple[list[Tensor], bool]:
    """Return the parameters of each forecast, and whether they were given as a batch."""
    values = _as_real(parameters, "parameters")
    if values.ndim > 2 or not values.numel():
        raise ValueError(
            f"parameters must have shape (parameter,) or (batch, parameter), got {tuple(values.shape)}"
        )
    return list(torch.atleast_2d(values)), values.ndim == 2


def input_batch(inputs: Any, order: Tensor) -> tuple[list[Any], bool]:
    """Return the inputs of each forecast, and whether they were given as a batch.

    Row `i` of an array belongs to the time of rank `order[i]`, and the rows come back sorted by time.
    """
    if callable(inputs):
        return [inputs], False
    if isinstance(inputs, list | tuple) and inputs and all(map(callable, inputs)):
        return list(inputs), True
    values = _as_real(inputs, "inputs")
    shaped = values[:, None] if values.ndim == 1 else values
    if shaped.ndim not in (2, 3) or shaped.shape[-2] != len(order):
        raise ValueError(
            f"inputs must have one row per time, as ({len(order)}, input) or (batch, {len(order)}, input), "
            f"or be a function of time, got shape {tuple(values.shape)}"
        )
    rows = order.new_empty(int(order.max()) + 1).scatter_(0, order, torch.arange(len(order)))
    return list(shaped.reshape(-1, *shaped.shape[-2:])[:, rows]), values.ndim == 3


def stacked(value: Any, name: str) -> Tensor:
    """Return `value` as a tensor. Unlike a plain conversion, a list of tensors keeps its gradients."""
    if isinstance(value, Sequence) and any(isinstance(item, Tensor) for item in value):
        items = [stacked(item, name) for item in value]
        if len(shapes := {tuple(item.shape) for item in items}) > 1:
            raise ValueError(f"the entries of {name} must have one shape, got {sorted(shapes)}")
        return torch.stack(items)
    return as_tensor(value, name)


def _as_real(value: Any, name: str) -> Tensor:
    tensor = stacked(value, name)
    if tensor.is_complex() or not tensor.isfinite().all():
        raise ValueError(f"{name} must be real and finite, but holds complex values, NaN or infinity")
    return tensor.to("cpu", torch.float64)
