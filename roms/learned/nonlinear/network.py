"""Training the network of a vector field.

Its last layer is linear, so a ridge regression gives it exactly, and L-BFGS moves only the hidden layers
(variable projection). Shooting then corrects the last layer for the errors that build up along a forecast.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from equirom.roms.learned.linear.flow import Array
from equirom.roms.learned.nonlinear.regression import Regression
from equirom.roms.learned.nonlinear.search import Candidate

PRIOR = 0.25  # The expected size of the last layer's weights, as for a linear term.
GAIN = 0.7  # The spread of a unit's input at the start, which keeps the first network smooth.
DECAY = 1.0  # On the hidden weights, per row and against the logarithm of the misfit.
SHOT, MOST_SHOTS = 10, 96  # Rows per forecast in shooting, and forecasts.


def add_network(regression: Regression, widths: Sequence[int], seed: int) -> Regression:
    """Give a structure hidden layers with seeded random weights, and return it."""
    # The first nodes may come from the affine fit, which must be evaluated before there are layers.
    generator, count = torch.Generator().manual_seed(seed), regression.first_nodes.shape[-1]
    for i, (inputs, outputs) in enumerate(itertools.pairwise([count - 1, *widths])):
        layer = torch.randn(inputs + 1, outputs, generator=generator, dtype=torch.float64)
        layer[1:] *= (GAIN if i == 0 else 1.5) / math.sqrt(max(inputs, 1))
        layer[0] *= GAIN
        regression.field.op[name := f"layer{i:03}"] = layer
        regression.field.layers.append(regression.field.op[name])
    regression.priors = torch.cat([regression.priors, regression.priors.new_full([widths[-1]], PRIOR)])
    regression.centre = torch.nn.functional.pad(regression.centre, (0, 0, 0, widths[-1]))
    return regression


def train_hidden(candidate: Candidate, rows: Array, steps: int) -> None:
    """Move the hidden layers so that the steps after `rows` obey the equation better."""
    regression, lag, ridge = candidate.regression, candidate.lag, candidate.ridge
    nodes, weights, layers = regression.settle(rows, 1, ridge), regression.importance, regression.field.layers

    def loss() -> Tensor:
        areas = regression.areas(nodes)
        # At the last layer's optimum, its own change adds nothing to the gradient.
        coefficients = regression.solve(areas.detach(), lag, rows, [ridge])[0]
        design, target = regression.windows(areas, lag, rows)
        trust = regression.trust(areas.detach(), lag, rows)
        changes = ((coefficients - regression.centre) / regression.priors[:, None])[1:]
        penalty = ridge * (design[:, :1].detach() * trust).norm() * changes
        misfit = (torch.cat([(design @ coefficients - target) * trust, penalty]) * weights).square().sum()
        return (misfit + 1e-300).log() + DECAY / len(rows) * sum(layer.square().sum() for layer in layers)

    _minimise(loss, layers, steps)


def shoot(candidate: Candidate, coefficients: Tensor, rows: Array, steps: int) -> Tensor:
    """Return the last layer that makes short forecasts over the steps after `rows` more accurate."""
    regression = candidate.regression
    following = np.arange(len(regression.flat))
    following[rows] += 1
    columns = [rows[:: math.ceil(len(rows) / MOST_SHOTS)]]
    for _ in range(SHOT):
        columns.append(following[columns[-1]])
    shots = np.stack(columns, 1)
    trust = regression.record.trust[shots]
    weights = (
        torch.from_numpy((np.diff(shots) > 0) * trust[:, :1] * trust[:, 1:])[..., None]
        * regression.importance
    )
    # In these coordinates each unknown changes a forecast by about as much as any other.
    design = regression.windows(regression.areas(regression.first_nodes), 1, rows)[0] * regression.priors
    _, values, axes = torch.linalg.svd(design, full_matrices=False)
    floor = max(candidate.ridge, 1e-4) * design[:, 0].norm()
    basis: Tensor = regression.priors[:, None] * axes.T / (values.square() + floor**2).sqrt()
    shares = coefficients.new_zeros(basis.shape[1], coefficients.shape[1])

    def errors(coefficients: Tensor) -> Tensor:
        reached = regression.march(coefficients, shots, regression.flat)
        return ((reached - regression.flat[shots[:, 1:]]) * weights).square().sum()

    unit: Tensor = errors(coefficients).sqrt() / SHOT / regression.importance
    if unit.isfinite().all():
        _minimise(lambda: errors(coefficients + basis @ shares * unit).log(), [shares], steps)
        return coefficients + basis @ shares * unit
    return coefficients


def _minimise(loss: Callable[[], Tensor], tensors: Sequence[Tensor], steps: int) -> None:
    """Lower a logarithmic loss by L-BFGS, changing `tensors` in place."""
    from scipy.optimize import minimize

    def place(values: Array) -> None:
        for tensor, part in zip(
            tensors, torch.from_numpy(values).split([t.numel() for t in tensors]), strict=True
        ):
            tensor.detach().copy_(part.view_as(tensor))

    def evaluate(values: Array) -> tuple[float, Array]:
        place(values)
        with torch.enable_grad():
            value = loss()
            slope = torch.cat([part.flatten() for part in torch.autograd.grad(value, tensors)])
        # A step into a blow-up must look bad, and not undefined, for the line search to back out of it.
        return (
            (value.item(), slope.numpy())
            if slope.isfinite().all() and value.isfinite()
            else (1e2, 0 * values)
        )

    first = torch.cat([tensor.flatten() for tensor in tensors]).numpy()
    try:
        for tensor in tensors:
            tensor.requires_grad_(True)
        place(
            minimize(
                evaluate, first, jac=True, method="L-BFGS-B", options={"maxiter": steps, "maxfun": 2 * steps}
            ).x
        )
    finally:
        for tensor in tensors:
            tensor.requires_grad_(False)
