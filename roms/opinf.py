"""Operator inference: learned polynomial dynamics of amplitudes and pose velocities. See docs/dynamics.md."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch

from equirom.bases.base import SteerableBasis
from equirom.bases.state import State
from equirom.roms.learned.coordinates import Principal
from equirom.roms.learned.linear.affine import fit_affine
from equirom.roms.learned.model import LearnedModel
from equirom.roms.learned.nonlinear.regression import RIDGES
from equirom.roms.learned.selection import improve
from equirom.roms.learned.timeline import Timeline

DEGREES = (1, 2, 3)


class OperatorInference(LearnedModel):
    """Learns `a' = f` and, for each frame, the body velocity `ξ` in `g' = g ξ`.

    Both are polynomials of the amplitudes, and as far as forecasts of held-out data gain by it, depend on the
    past, on the relative poses `g_k⁻¹ g_l`, and on parameters and inputs. No pose appears on its own, so
    moving the initial poses moves the forecast in the same way.

    Parameters
    ----------
    basis
        Any basis, with or without frames.
    regularisation
        Directions in which the amplitudes vary by less than this share of their norm are held constant, and
        all others are fitted. It is also the ridge of nonlinear terms, which must then be asked for. If left
        out, the directions, the ridge and a limit on growth are chosen by forecast error.
    degree
        1, 2 or 3. If left out, it is chosen.
    delays, coupling
        Whether the dynamics have a memory, and whether they depend on relative poses. If left out, it is chosen.

    Attributes
    ----------
    terms
        After `fit`, the kinds of term that the dynamics have, such as `["quadratic", "inputs"]`.
    """

    def __init__(
        self,
        basis: SteerableBasis,
        regularisation: float | None = None,
        *,
        degree: int | None = None,
        delays: bool | None = None,
        coupling: bool | None = None,
    ) -> None:
        super().__init__(basis, regularisation, delays, coupling)
        if isinstance(degree, bool) or not isinstance(degree, Integral | None):
            raise TypeError(f"degree must be a whole number, or None to choose it, got {degree!r}")
        if degree is not None and degree not in DEGREES:
            raise ValueError(f"degree must be 1, 2 or 3, or None to choose it, got {degree}")
        self.degree = None if degree is None else int(degree)

    @np.errstate(all="ignore")  # A candidate may overflow, and then loses.
    @torch.no_grad()
    def fit_dynamics(self, states: Sequence[State]) -> None:
        line, choose = Timeline(states), self.regularisation is None
        principal = Principal(states, self.regularisation or 0)
        affine = fit_affine(states, self._groups(states[0]), principal, line, choose)
        degrees = [self.degree] if self.degree else DEGREES if choose else [1]
        options = self._options(degrees, choose, RIDGES)
        record = self._record(states, principal)
        self._require_enough(record, options)
        # The affine dynamics stand if the search is interrupted.
        self.form, self.operators, self.terms = "affine", affine.operators, ["affine"]
        if (choice := improve(record, affine, options)) is not None:
            self.form, self.operators, self.terms = choice
        self._require_found(record, options)

    def config(self) -> dict[str, Any]:
        return super().config() | {"degree": self.degree}
