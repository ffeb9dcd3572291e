"""A neural vector field for amplitudes and pose velocities. See docs/dynamics.md."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from equirom.bases.base import SteerableBasis
from equirom.bases.progress import Progress
from equirom.bases.state import State
from equirom.groups.tensors import as_count
from equirom.roms.learned.coordinates import Principal
from equirom.roms.learned.linear.affine import fit_affine
from equirom.roms.learned.model import LearnedModel
from equirom.roms.learned.nonlinear.network import add_network, shoot, train_hidden
from equirom.roms.learned.nonlinear.regression import RIDGES, Regression
from equirom.roms.learned.nonlinear.search import (
    FINAL_SLACK,
    Candidate,
    Options,
    finalists,
    structures,
    tuned,
)
from equirom.roms.learned.nonlinear.structure import Blueprint
from equirom.roms.learned.selection import Baseline, baseline_of, terms_of
from equirom.roms.learned.timeline import MARGIN, Timeline

ROUND, PATIENCE = 40, 2  # L-BFGS steps between held-out forecasts, and rounds without gain before stopping.
SHOOTING_STEPS = 15
GAIN = 0.95  # The factor by which an error must fall to count.


class NeuralODE(LearnedModel):
    """Learns `a'` and each frame's body velocity `ξ`, in `g' = g ξ`, as an affine map plus a network.

    The network sees the amplitudes, the parameters and inputs, and as far as forecasts of held-out data gain
    by it, the recent rates of change and the relative poses `g_k⁻¹ g_l`. No pose appears on its own, so moving
    the initial poses moves the forecast in the same way. Ctrl-C ends the training and keeps the best model so far.

    Parameters
    ----------
    basis
        Any basis, with or without frames.
    regularisation
        The ridge on the last layer, relative to the features. If left out, it is chosen by forecast error.
    width, depth
        The size and the number of hidden layers.
    steps
        The most optimiser steps. Training ends sooner once held-out forecasts stop improving.
    delays, coupling
        Whether the network sees rates, and whether it sees relative poses. If left out, it is chosen.
    seed
        For the first weights. The same seed gives the same model.
    progress
        Whether to draw a progress bar. By default it appears on a terminal or in a notebook.

    Attributes
    ----------
    terms
        After `fit`, the kinds of term that the dynamics have. There is no "network" among them if none
        forecasts better than the affine map alone.
    """

    def __init__(
        self,
        basis: SteerableBasis,
        regularisation: float | None = None,
        *,
        width: int = 40,
        depth: int = 1,
        steps: int = 400,
        delays: bool | None = None,
        coupling: bool | None = None,
        seed: int = 0,
        progress: bool | None = None,
    ) -> None:
        super().__init__(basis, regularisation, delays, coupling)
        self.width, self.depth, self.steps = (
            as_count(width, "width"),
            as_count(depth, "depth"),
            as_count(steps, "steps"),
        )
        if isinstance(seed, bool) or not isinstance(seed, Integral):
            raise TypeError(f"seed must be a whole number, got {seed!r}")
        if not 0 <= int(seed) < 2**63:
            raise ValueError(f"seed must be from 0 to 2**63 - 1, got {seed}")
        if not isinstance(progress, bool | None):
            raise TypeError(f"progress must be True, False or None, got {progress!r}")
        self.seed: int = int(seed)
        self.progress: bool | None = progress

    @np.errstate(all="ignore")  # A candidate may overflow, and then loses.
    @torch.no_grad()
    def fit_dynamics(self, states: Sequence[State]) -> None:
        line, principal = Timeline(states), Principal(states)
        options = self._options([1], True, RIDGES[1:])
        record = self._record(states, principal)
        self._require_enough(record, options, always=True)
        affine = fit_affine(states, self._groups(states[0]), principal, line, choose=True)
        self.form, self.operators, self.terms = "affine", affine.operators, ["affine"]
        if (baseline := baseline_of(record, affine, options)) is None:
            return
        with Progress(math.ceil(self.steps / ROUND) + 3, self.progress) as progress:
            try:
                self._train(Blueprint(record, affine), options, baseline, progress)
            except KeyboardInterrupt:
                warnings.warn("training was interrupted, so this is the best model up to then", stacklevel=1)
                return
        self._require_found(record, options)

    def _train(self, blueprint: Blueprint, options: Options, baseline: Baseline, progress: Progress) -> None:
        """Choose the network's inputs, and train it. Each better model is adopted as soon as it is found."""
        goal, conditioned = baseline.goal, bool(blueprint.record.varying.any())
        best = _Best(self, baseline.bar, baseline, progress)
        progress.stage("Choosing the network's inputs")
        progress.report(baseline.error)
        wanted = [
            s
            for s in structures(blueprint, baseline.worth, options)
            if s.coupling < 2 and s.mixing == conditioned
        ]
        bare = finalists((Regression(blueprint, s) for s in wanted), options.ridges, best.score, goal)
        for plain in bare[:1]:
            if best.offer(plain, plain.coefficients):
                best.offer(plain, plain.final(), final=True)
                best.score = max(best.score, goal) / MARGIN  # A network must do clearly better than none.
        if max(best.score, best.cold_error) > goal:
            widths = [self.width] * self.depth
            networks = (add_network(Regression(blueprint, s), widths, self.seed) for s in wanted)
            for first in finalists(networks, options.ridges, math.inf, goal)[:1]:
                self._train_network(first, options, best, goal)

    def _train_network(self, first: Candidate, options: Options, best: "_Best", goal: float) -> None:
        regression, line, layers = first.regression, first.regression.line, first.regression.field.layers
        candidate, winner, least, idle = first, None, math.inf, 0
        for done in range(0, self.steps + ROUND, ROUND):
            if best.offer(candidate, candidate.coefficients):
                winner = candidate, [layer.clone() for layer in layers]
            idle, least = 0 if candidate.score < GAIN * least else idle + 1, min(least, candidate.score)
            if done >= self.steps or idle >= PATIENCE or least <= goal:
                break
            best.progress.stage("Training the network")
            train_hidden(candidate, line.kept_steps, min(ROUND, self.steps - done))
            candidate = tuned(regression, candidate.ridge, options.ridges)
        if winner is None:
            return
        candidate = winner[0]
        for layer, saved in zip(layers, winner[1], strict=True):
            layer.copy_(saved)
        best.progress.stage("Training on forecasts")
        shooting = best.offer(
            candidate, shoot(candidate, candidate.coefficients, line.kept_steps, SHOOTING_STEPS)
        )
        best.progress.stage("Training on all snapshots")
        if candidate is not first:
            train_hidden(candidate, line.unbroken, min(ROUND, self.steps))
        final = candidate.final()
        best.offer(
            candidate,
            shoot(candidate, final, line.unbroken, SHOOTING_STEPS) if shooting else final,
            final=True,
        )

    def config(self) -> dict[str, Any]:
        sizes = {"width": self.width, "depth": self.depth, "steps": self.steps, "seed": self.seed}
        return super().config() | sizes


@dataclass
class _Best:
    """Keeps a model at the best dynamics so far."""

    model: NeuralODE
    score: float
    baseline: Baseline
    progress: Progress
    memory: bool = False
    cold_error: float = 0.0

    def offer(self, candidate: Candidate, coefficients: Tensor, final: bool = False) -> bool:
        """Adopt these coefficients if they forecast better, or about as well where they have seen all rows."""
        regression, score = candidate.regression, candidate.score
        if coefficients is not candidate.coefficients:
            score = float(regression.scores(coefficients[None])[0])
        # Only a memory that takes the place of none is charged for it.
        charge = score if self.memory else max(score, regression.cold_error)
        better = charge < (FINAL_SLACK if final else GAIN) * self.score
        better |= self.memory and not regression.structure.memory and score < self.cold_error
        if better := better and regression.stays(coefficients, self.baseline.proven(score)):
            learned = {
                "form": "field",
                "operators": regression.operators(coefficients),
                "terms": terms_of(regression),
            }
            # In one call, so that an interrupt cannot fall between the three.
            vars(self.model).update(learned)
            self.score = self.score if final else score
            self.memory, self.cold_error = regression.structure.memory, regression.cold_error
        self.progress.report(self.score)
        return better
