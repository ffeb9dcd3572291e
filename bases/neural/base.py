"""What the bases that are made of networks share."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.neural.layout import Layout
from equirom.bases.neural.parameters import ParameterNetwork
from equirom.bases.neural.samples import all_samples
from equirom.bases.pod import POD
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.grid import Grid
from equirom.groups.lie.base import LieGroup
from equirom.groups.tensors import energy

LATENT_SIZE = 4


def as_seed(value: Any) -> int:
    """Return `value`, after making sure that it can seed a generator."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"seed must be a whole number, got {value!r}")
    if not 0 <= int(value) < 1 << 63:
        raise ValueError(f"seed must be from 0 to 2⁶³ - 1, got {value}")
    return int(value)


def as_tolerance(value: Any) -> float:
    """Return `value`, after making sure that it is a relative error."""
    return POD(tolerance=value).tolerance


def latent_size(group: Group | None, ranks: int | Sequence[int] | None) -> int:
    """Return the sum of `ranks`, for a basis that takes a group only to stand in for a steerable one."""
    return sum(POD(group, ranks).config()["ranks"] or [LATENT_SIZE])


def require_latents(state: State, size: int) -> None:
    """Refuse anything but a state of `size` real amplitudes and no frames."""
    if not isinstance(state, State):
        raise TypeError(f"state must be a State, such as encode returns, got {type(state).__name__}")
    if state.amplitudes.shape[1] != size or state.frame_poses or state.amplitudes.is_complex():
        raise ValueError(
            f"the basis has {size} real amplitudes and no frames, but got {state}; use its encode"
        )


@contextmanager
def interruptible(has_model: Callable[[], bool]) -> Iterator[None]:
    """End training at Ctrl-C with a warning, unless `has_model()` says that there is nothing to keep yet."""
    try:
        yield
    except KeyboardInterrupt:
        if not has_model():
            raise
        warnings.warn("training was interrupted, so this is the best model up to then", stacklevel=1)


class CoordinateBasis(SteerableBasis):
    """A basis whose fields can be evaluated at any points, with a parameter network that gives its states.

    Attributes
    ----------
    error
        The relative error on the training data, in their weights.
    """

    def _configure(self, domain: Grid | None, seed: int, progress: bool | None) -> None:
        if not isinstance(domain, Grid | None):
            raise TypeError(
                f"domain must be a Grid, such as Grid(x, periodic=True), got {type(domain).__name__}"
            )
        self.domain, self.seed, self._progress, self.error = domain, as_seed(seed), progress, 0.0
        self._layout: Layout | None = None
        self._schedule: ParameterNetwork | None = None
        self._trained: list[State] = []

    @property
    def layout(self) -> Layout:
        """The place and the kind of the training data."""
        if self._layout is None:
            raise ValueError("the basis is not fitted; call fit(data) first")
        return self._layout

    def state_at(self, times: Any, parameters: Any = None) -> State:
        """Return what the parameter network gives at `times`, by default for the first trajectory's `parameters`.

        It interpolates the training states. Far beyond them it is linear in time: use a model to forecast.
        """
        like = self.layout.like
        assert self._schedule is not None
        state = self._schedule.state(times, parameters, self._lie_groups(), self._trained[0].amplitudes)
        poses = [self.frame_group(k).nearest(g) for k, g in enumerate(state.frame_poses)]
        return State(state.amplitudes.to(like.device), poses, state.times)

    def _lie_groups(self) -> list[LieGroup]:
        return [self.frame_group(k).continuous for k in range(len(self._trained[0].frame_poses))]

    def _finish(self, runs: Sequence[Snapshots], layout: Layout, states: list[State]) -> list[State]:
        """Record a fit, once `decode` has its networks."""
        self._layout, self._trained = layout, states
        self._schedule = ParameterNetwork.fitted(states, [run.parameters for run in runs], self._lie_groups())
        level, scales = layout.units(runs)
        loss = total = 0.0
        for state, run in zip(states, runs, strict=True):
            start = 0
            for part in all_samples([run], level, scales):
                fields = self._evaluate(state[start : (start := start + len(part))], part.points)
                heaviest = 1.0 if run.weights is None else float(run.weights.max())
                loss += heaviest * float(energy((fields / scales[:, None] - part.values) * part.roots))
                total += heaviest * float(part.energies().sum())
        self.error = math.sqrt(loss / total) if total else 0.0
        return states

    @abstractmethod
    def _evaluate(self, state: State, points: Tensor) -> Tensor:
        """Return the fields `(time, channel, point)` at points `(time, point, axis)`, in double precision."""

    def _dtype(self, given: Tensor) -> torch.dtype:
        return torch.promote_types(self.layout.like.dtype, given.dtype)

    def _exported(self) -> dict[str, Any]:
        if self._layout is None or self._schedule is None:
            return {}
        return {
            "layout": self._layout.exported(),
            "schedule": vars(self._schedule),
            "trained": self._trained,
            "error": self.error,
        }

    def _restore(self, exported: dict[str, Any]) -> None:
        self._layout, self._schedule = Layout(*exported["layout"]), ParameterNetwork(**exported["schedule"])
        self._trained, self.error = exported["trained"], exported["error"]
