"""One step of Radau IIA collocation, for a batch of small systems `y' = f(t, y)`.

The method is L-stable, so stiffness does not limit its steps, and all of its stages go to `f` in one
call. See Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial import legendre
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float64]
Flags = NDArray[np.bool_]
# Maps fractions of the step `(node,)` and increments `(node, batch, n)` to their rates per whole step.
Slope = Callable[[Array, Tensor], Tensor]

STAGES = 5  # Odd, so that one eigenvalue is real. The order is 9 at the end of a step and 5 within it.
MAX_ITERATIONS = 10
SETTLED = 0.05  # The error that Newton's method may leave, in tolerances.
DEFECT, NOISE = 3.0, 1e-4  # The defect that it may leave, unless its corrections are down to noise.


class Attempt(NamedTuple):
    """The increments at the stages `(stage, batch, n)`, and how each row fared."""

    stages: Tensor
    error: Array  # In tolerances. Infinite where Newton's method failed.
    finite: Flags  # Whether `f` was finite wherever it was asked.
    iterations: int


class Collocation:
    """The coefficients of the method, on one device."""

    def __init__(self, device: torch.device) -> None:
        self.nodes = (1 + legendre.legroots([0] * (STAGES - 1) + [-1, 1]).real) / 2
        self._powers = np.arange(1, STAGES + 1)
        self._to_powers = np.linalg.inv(self.nodes[:, None] ** self._powers)
        # The defect at the start sees kinks. The one between nodes also sees the error of interpolating
        # stiff components, which are right at the nodes however long the step is.
        self._points = np.append(self.nodes, [0, self.nodes[STAGES // 2 - 1 : STAGES // 2 + 1].mean()])
        slopes = self._powers * self._points[:, None] ** (self._powers - 1) @ self._to_powers
        roots, vectors = np.linalg.eig(slopes[:STAGES])
        half = np.argsort(roots.imag)[STAGES // 2 :]  # The real root, and one of each conjugate pair.
        parts = (
            self.weights(self._points),
            slopes,
            roots[half],
            np.linalg.inv(vectors)[half],
            vectors[:, half] * np.where(np.arange(len(half)), 2, 1),
        )
        self._values, self._slopes, self._roots, self._split, self._join = (
            torch.tensor(part, device=device) for part in parts
        )

    def weights(self, fractions: Array) -> Array:
        """Return the weights `(..., stage)` that give the increment at these fractions of a step."""
        return np.asarray(fractions[..., None] ** self._powers @ self._to_powers)

    def attempt(self, slope: Slope, guess: Tensor, jacobian: Tensor, units: Tensor, active: Flags) -> Attempt:
        """Solve for one step by Newton's method with a fixed Jacobian.

        Parameters
        ----------
        slope, guess
            The equation, and the stages to start from.
        jacobian
            That of `slope`, `(batch, n, n)`, for unknowns measured in `units`.
        units
            The tolerated error of each unknown, `(batch, n)`.
        active
            The rows that take this step.
        """
        eye = torch.eye(guess.shape[-1], device=guess.device)
        inverses = torch.linalg.inv_ex(self._roots[:, None, None, None] * eye - jacobian)[0].nan_to_num()
        stages, going, failed = guess, active.copy(), np.zeros_like(active)
        finite, previous = np.ones_like(active), np.full(len(active), np.nan)
        before = previous
        for iteration in range(1, MAX_ITERATIONS + 1):
            rates = slope(self._points, mix(self._values, stages))
            defects = (rates - mix(self._slopes, stages)) / units
            parts = mix(self._split, defects[:STAGES].to(inverses))
            change = mix(self._join, (inverses @ parts[..., None])[..., 0]).real
            size, defect = _largest(change), _largest(defects[:STAGES])
            ratio = size / previous
            lost = going & (~np.isfinite(size) | ((ratio >= 1) & (size > 1)))
            if lost.any():
                finite &= np.isfinite(_largest(rates)) | ~lost
            failed |= lost
            if (still := failed | ~active).any():
                change = change.masked_fill(torch.as_tensor(still, device=change.device)[:, None], 0)
            stages = stages + change * units
            # A derivative starts from no guess, so it needs a second pass even where the value does not.
            if iteration > 1 or not stages.requires_grad:
                left = np.where(ratio < 0.5, ratio / (1 - ratio), 1) * size
                # A Jacobian from near a singularity can shrink the corrections of defects that stay large.
                sound = (defect * np.fmin(defect / before, 1) < DEFECT) | (size < NOISE)
                going &= ~((left < SETTLED) & sound)
                failed |= going & (iteration > 2) & (size * ratio ** (MAX_ITERATIONS - iteration) > 1)
            going &= ~failed
            if not going.any():
                break
            previous, before = size, defect
        with torch.no_grad():
            moved = (jacobian @ mix(self._values[STAGES:], change)[..., None])[..., 0]
            defects = defects[STAGES:] + moved - mix(self._slopes[STAGES:], change)
            error = _largest((inverses[0].real @ defects[..., None])[..., 0])
        return Attempt(stages, np.where(failed | going | np.isnan(error), np.inf, error), finite, iteration)


def mix(matrix: Tensor, stages: Tensor) -> Tensor:
    """Apply a matrix along the first axis of `(stage, batch, n)`."""
    return (matrix @ stages.flatten(1)).view(len(matrix), *stages.shape[1:])


def _largest(values: Tensor) -> Array:
    return np.asarray(abs(values.numpy(force=True)).max((0, 2)))
