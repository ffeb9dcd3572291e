"""Sharing out the waves that look alike from several frames.

The mean is such a wave if amplitudes are constant, and so is any wave across two frames' relative
velocity. Every share fits the training data, but only the one that leaves each frame's background
empty fits other poses and amplitudes.
"""

from functools import partial

import torch
from torch import Tensor

from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import all_modes, with_modes
from equirom.bases.fitting.placement import best_amplitudes
from equirom.bases.fitting.refine import conjugate_gradients
from equirom.groups.fields.action import FieldAction
from equirom.groups.tensors import energy

DOUBTS = (30, 3, 0.1)  # Directions weaker than these multiples of the loss are tried as undecided,
PRICE = 0.3  # until the change adds no more than this share to the loss.
SHRINK = 0.3  # The level that counts as background falls by this factor in each round.
RIDGE = 1e-6
ROUND_OFF = 1e-14


def localised(action: FieldAction, gram: Tensor, modes: Tensor, error: float) -> Tensor:
    """Return the sparsest modes among those that data of unit norm, fitted to `error`, cannot tell apart."""
    if not action.decouples:
        return modes
    values, vectors = torch.linalg.eigh(gram)
    floor = max(ROUND_OFF, -3 * float(values.min()))
    for doubt in DOUBTS:
        undecided = values < max(doubt * min(error, 0.01) ** 2, floor)
        if not undecided.any():
            break
        change = _sparsest(action, modes, vectors, undecided, error) - modes
        added = float((change.conj() * action.mode_product(gram, change)).real.sum())
        if added <= PRICE * error**2 + 2 * floor * float(energy(change)):
            return modes + change
    return modes


def steadied(fit: Fit) -> Fit:
    """Return the fit with empty backgrounds and amplitudes to match, if that costs little.

    Opposite backgrounds in two frames let tiny wiggles of their amplitudes fit a little of the residual.
    Those wiggles then make the backgrounds look decided.
    """
    if fit.error**2 < ROUND_OFF or not fit.problem.action.decouples:
        return fit
    values, vectors = torch.linalg.eigh(fit.mode_gram)
    undecided = values < DOUBTS[0] * min(fit.error, 0.01) ** 2
    if not undecided.any():
        return fit
    modes = _sparsest(fit.problem.action, all_modes(fit.frames), vectors, undecided, fit.error)
    frames = best_amplitudes(fit.problem, with_modes(fit.frames, modes))
    trial = Fit(fit.problem, [frame.balanced() for frame in frames], fit.motions)
    return trial if trial.loss < (1 + PRICE) * fit.loss else fit


def _sparsest(action: FieldAction, modes: Tensor, vectors: Tensor, undecided: Tensor, error: float) -> Tensor:
    """Change modes along the `undecided` eigenvectors, by iteratively reweighted least squares."""
    project = partial(action.mode_product, (vectors * undecided[..., None, :]) @ vectors.mH)

    def weigh(weights: Tensor, change: Tensor) -> Tensor:
        # The ridge keeps round-off out of coefficients that belong to no real field.
        return project(action.analyse(weights * action.synthesise(change))) + RIDGE * change

    fields = action.synthesise(modes)
    peak = level = float(fields.abs().max())
    while (level := SHRINK * level) > peak * max(0.1 * error, 1e-11):
        normal = partial(weigh, level**2 / (fields.abs().square() + level**2))
        modes = modes - project(conjugate_gradients(normal, normal(modes) - RIDGE * modes, project, 8))
        fields = action.synthesise(modes)
    return action.analyse(fields)
