"""What the learned models share: their checks, their forecasts, and how they are saved."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.roms.base import ReducedModel
from equirom.roms.conditions import Start
from equirom.roms.learned.coordinates import Operators, Principal
from equirom.roms.learned.linear.affine import advance_affine
from equirom.roms.learned.linear.delays import advance_delays
from equirom.roms.learned.nonlinear.field import advance_field
from equirom.roms.learned.nonlinear.search import Options
from equirom.roms.learned.record import Record

FEWEST_STEPS = 5
ADVANCES = {"affine": advance_affine, "delays": advance_delays, "field": advance_field}


class LearnedModel(ReducedModel):
    """A model whose fit ends in `operators`, which one of the functions in `ADVANCES` follows.

    Attributes
    ----------
    operators, form
        What was learned, and the key of the function that forecasts with it.
    terms
        The kinds of term that the dynamics have, in words.
    """

    conditioned = True

    def __init__(
        self, basis: SteerableBasis, regularisation: float | None, delays: bool | None, coupling: bool | None
    ) -> None:
        super().__init__(basis)
        if isinstance(regularisation, bool) or not isinstance(regularisation, Real | None):
            raise TypeError(f"regularisation must be a number, or None to choose it, got {regularisation!r}")
        if regularisation is not None and not 0 <= float(regularisation) < math.inf:
            raise ValueError(f"regularisation must be finite and at least 0, or None, got {regularisation}")
        for name, flag in (("delays", delays), ("coupling", coupling)):
            if not isinstance(flag, bool | None):
                raise TypeError(f"{name} must be True, False, or None to choose, got {flag!r}")
        self.regularisation = None if regularisation is None else float(regularisation)
        self.delays, self.coupling = delays, coupling
        self.operators: Operators = {}
        self.form, self.terms = "affine", ["affine"]

    def advance(self, state: State, times: Tensor) -> State:
        if len(state) != 1:
            raise ValueError(f"state must have one row, got {state}; pick one, as in state[-1]")
        return self.advance_many([Start(state, state, self._conditions_for(state))], times)[0]

    def advance_many(self, starts: Sequence[Start], times: Tensor) -> list[State]:
        if not self.operators:
            raise ValueError("the model is not fitted; call fit(data) first")
        for start in starts:
            self._check_conditions(start, times)
        return ADVANCES[self.form](self.operators, self._groups(starts[0].state), starts, times)

    def config(self) -> dict[str, Any]:
        options = {"regularisation": self.regularisation, "delays": self.delays, "coupling": self.coupling}
        return super().config() | options

    def export(self) -> dict[str, Any]:
        return super().export() | {"operators": self.operators, "form": self.form, "terms": self.terms}

    def _groups(self, state: State) -> list[Group]:
        return [self.basis.frame_group(k) for k in range(len(state.frame_poses))]

    def _options(self, degrees: Sequence[int], choose: bool, ridges: Sequence[float]) -> Options:
        """Return what a search may try. Unless it is to `choose`, terms that were not asked for are left out."""
        memories, couplings = (
            [flag] if flag is not None else [False, True] if choose else [False]
            for flag in (self.delays, self.coupling)
        )
        return Options(
            degrees, memories, couplings, ridges if self.regularisation is None else [self.regularisation]
        )

    def _record(self, states: Sequence[State], principal: Principal) -> Record:
        """Return the record of `states`. Unless `fit` made them, their basis and conditions are unknown."""
        own, grid, lengths = states is self.states, self._grid, []
        if own and grid is not None:
            ends = [
                (float(x[-1] - x[0]), len(x))
                for x, wraps in zip(grid.axes, grid.periodic, strict=True)
                if wraps
            ]
            lengths = [abs(extent) * count / (count - 1) for extent, count in ends]
        conditions = self.conditions if len(self.conditions) == len(states) else []
        return Record(
            states, conditions, self._groups(states[0]), principal, self.decode if own else None, lengths
        )

    def _require_enough(self, record: Record, options: Options, always: bool = False) -> None:
        """Refuse data that cannot show the terms that were asked for."""
        if options.plain and not always:
            return
        if False not in options.couplings and not record.pairs:
            raise ValueError("coupling needs two frames that move in the same group; leave coupling out")
        steps, shortest = len(record.line.unbroken), min(map(len, record.runs))
        if steps < FEWEST_STEPS or (False not in options.memories and shortest <= FEWEST_STEPS):
            raise ValueError(
                f"too few snapshots: these dynamics need {FEWEST_STEPS} steps from one snapshot to the next, and "
                f"delays need them in every trajectory, but got {[len(rows) for rows in record.runs]} snapshots; "
                "give more, or use 'opinf' with its defaults"
            )

    def _require_found(self, record: Record, options: Options) -> None:
        """Refuse to pass off affine dynamics for the terms that were asked for."""
        if self.form == "affine" and not options.plain and record.signals.size:
            self.operators = {}
            raise ValueError(
                "every model with the terms that were asked for is too large, or blows up on the held-out "
                "snapshots; raise regularisation, give more snapshots, or leave the terms to be chosen"
            )

    def _check_conditions(self, start: Start, times: Tensor) -> None:
        """Refuse parameters and inputs that are missing, or whose effect training cannot have shown."""
        given, span = start.conditions, torch.cat([start.state.times, times])
        needed = "condition_axes" in self.operators and bool(self.operators["condition_axes"].numel())
        if not needed and given.parameters is None and not given.driven:
            return
        trained = self.conditions[0] if self.conditions else type(given)()
        counts = [0 if part is None else part.shape[-1] for part in (trained.parameters, trained.samples)]
        if not needed:  # Only what was given is checked.
            counts = [counts[0] * (given.parameters is not None), counts[1] * given.driven]
        given.require(counts[0], counts[1], span if needed else None)
        if counts[0]:
            values = torch.stack(
                [c.parameters for c in (given, *self.conditions) if c.parameters is not None]
            )
            unseen = (values[2:] == values[1]).all(0) & ~values[0].isclose(values[1], 1e-6, 0)
            if unseen.any():
                i = int(unseen.nonzero()[0])
                raise ValueError(
                    f"parameter {i} is {values[0, i]:g}, but all training trajectories had {values[1, i]:g}, "
                    "so its effect is unknown; fit to trajectories with several values of it"
                )
