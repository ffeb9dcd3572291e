"""Sharing out the waves that look alike from several frames.

The mean is such a wave if amplitudes are constant, and so is any wave across two frames' relative
velocity. Every share fits the training data, but only the one that leaves each frame's background
empty fits other poses and amplitudes.
"""

from functools import partial

import torch
from torch import Tensor

from equirom.bases.fitting.refine import conjugate_gradients
from equirom.groups.fields.action import FieldAction

SHRINK = 0.3  # The level that counts as background falls by this factor in each round.
ROUND_OFF = 1e-14


def localised(action: FieldAction, gram: Tensor, modes: Tensor, error: float) -> Tensor:
    """Return the sparsest modes among those that the data, fitted to `error`, cannot tell from `modes`.

    The method is iteratively reweighted least squares, in the null space of the modes' normal matrix.
    """
    values, vectors = torch.linalg.eigh(gram)
    undecided = values < max(0.1 * min(error**2, 1e-3), ROUND_OFF, -3 * float(values.min()))
    if not undecided.any():
        return modes
    project = partial(action.mode_product, (vectors * undecided[..., None, :]) @ vectors.mH)

    def weigh(weights: Tensor, change: Tensor) -> Tensor:
        return project(action.analyse(weights * action.synthesise(change)))

    fields = action.synthesise(modes)
    peak = level = float(fields.abs().max())
    while (level := SHRINK * level) > peak * max(0.1 * error, 1e-11):
        normal = partial(weigh, level**2 / (fields.abs().square() + level**2))
        modes = modes - project(conjugate_gradients(normal, normal(modes), project, 8))
        fields = action.synthesise(modes)
    return modes
