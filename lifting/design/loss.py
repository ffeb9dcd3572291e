"""The reconstruction, localisation and smoothness losses of a tabulated kernel, and their minimum."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array
from torch import Tensor

from equirom.groups.tensors import chunks
from equirom.lifting.design.orbits import Orbits
from equirom.lifting.design.table import Table

NEGLIGIBLE = 1e-9  # Interpolation weights below this are the rounding of a point that lies on a node.
SETTLED = 1e-11  # The fall of the loss in one step, relative to the penalties' weights, that ends the search.
WARM_SMOOTHNESS, WARM_STEPS = 0.1, 60

Array = NDArray[np.float64]


class Loss:
    """`reconstruction + localisation · variance + smoothness · mean |∇k̂|²`, on a table's values.

    The variance is the mean squared distance from the frequency `target`, `(d,)`, under `p ∝ |k̂|^power`.
    """

    def __init__(self, table: Table, orbits: Orbits, target: Tensor, power: int) -> None:
        self.volume, edges, stiffness = (part.numpy() for part in table.measure())
        self.cost, self.power = orbits.squared_distance(table.nodes, target, target).numpy(), power
        self.orbit_sum = _orbit_sum(table, orbits.neighbours)
        # Planes that share a target could trade energy at no cost, and the random start would decide how.
        twins = orbits.stabiliser(target)
        self.symmetry = _orbit_sum(table, twins) / len(twins)
        places = np.tile(np.arange(len(stiffness)), 2), edges.ravel()
        weights = np.outer([1, -1], np.sqrt(stiffness)).ravel()
        self.gradient = csr_array((weights, places), shape=(len(stiffness), len(self.volume)))
        self._adjoints = self.orbit_sum.T, self.gradient.T, self.symmetry.T

    def terms(self, values: Array) -> tuple[Array, Array]:
        """Return the three unweighted losses, `(3,)`, and their gradients, `(3, nodes)`."""
        miss, slopes = self.orbit_sum @ values - 1, self.gradient @ values
        rate = self.volume * values ** (self.power - 1)
        mass = max(rate @ values, np.finfo(float).tiny)
        variance = (rate * values) @ self.cost / mass
        gradients = [
            2 * (self._adjoints[0] @ (self.volume * miss)),
            self.power * rate * (self.cost - variance) / mass,
            2 * (self._adjoints[1] @ slopes),
        ]
        return np.array([self.volume @ miss**2, variance, slopes @ slopes]), np.stack(gradients)

    def minimise(
        self, localisation: float, smoothness: float, signed: bool, seed: int, iterations: int
    ) -> tuple[Array, bool]:
        """Return the values that L-BFGS reaches from uniform noise, and whether it converged."""
        count = self.orbit_sum.sum() / len(self.volume)
        values = np.random.default_rng(seed).uniform(0, 2 / count, len(self.volume))
        # The variance is not convex. Smoothing the noise away first keeps it from freezing into speckle.
        for penalty, steps in (
            (max(smoothness, localisation * WARM_SMOOTHNESS), WARM_STEPS),
            (smoothness, iterations),
        ):
            # Rings differ a thousandfold in volume. In these units all values are about equally stiff.
            curvature = self.volume * count * (1 + localisation * self.cost)
            unit = (curvature + penalty * self.gradient.power(2).sum(0)) ** -0.5
            weights = np.array([1, localisation, penalty]) / min(1, localisation + penalty or 1)
            result = minimize(
                self._objective,
                values / unit,
                (unit, weights),
                jac=True,
                method="L-BFGS-B",
                bounds=None if signed else Bounds(0, np.inf),
                options={"maxiter": steps, "maxfun": 4 * steps, "ftol": SETTLED, "gtol": 0, "maxcor": 5},
            )
            values = self.symmetry @ (result.x * unit)
        return values, result.status != 1

    def _objective(self, scaled: Array, unit: Array, weights: Array) -> tuple[float, Array]:
        terms, gradients = self.terms(np.asarray(self.symmetry @ (scaled * unit)))
        return float(weights @ terms), np.asarray(self._adjoints[2] @ (weights @ gradients)) * unit


def _orbit_sum(table: Table, maps: Tensor) -> csr_array:
    """Return the matrix that takes values to their sum over the orbit of each node."""
    size = len(table.nodes)
    total = csr_array((size, size))
    for part in chunks(len(maps), size):
        nodes, weights = table.stencil(table.nodes @ maps[part])
        used = weights > NEGLIGIBLE
        places = torch.arange(size)[:, None].expand_as(nodes)[used].numpy(), nodes[used].numpy()
        total = total + csr_array((weights[used].numpy(), places), shape=total.shape)
    return total
