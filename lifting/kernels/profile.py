"""Slices over a cyclic group, tabulated so that they cost a few operations at each pixel."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from equirom.groups import Cyclic, PointMass, slice_over
from equirom.groups.discrete.planar import angles

WALL = 1e-10  # A point this near to a jump, in radians, gets the mean of the two sides.
NEGLIGIBLE = 3e-15


class Profile:
    """An even function on the circle whose `order` translates sum to 1, as a polynomial on each half step.

    Parameters
    ----------
    phi
        A slice over `Cyclic(order)` of something of mass 1.
    order
        The number of translates.
    terms
        The Chebyshev terms in each polynomial. With one term, the function may jump between half steps.
    """

    def __init__(self, phi: Callable[[Tensor], Tensor], order: int, terms: int) -> None:
        nodes = torch.from_numpy(np.polynomial.chebyshev.chebpts1(terms))
        places = angles(order).mT + (nodes[:, None] + 1) * math.pi / (2 * order)
        table = torch.linalg.solve(_chebyshev(nodes, terms).mT, phi(places[..., None]))
        table = table[: int((table.abs().amax(1) > NEGLIGIBLE).nonzero().max()) + 1]
        # Whatever the quadrature left over is shared out, so that the sum is 1 to rounding.
        table = table - table.mean(1, keepdim=True)
        table[0] += 1 / order
        # Row r is the half step that starts at step r. Two turns are listed, so that no index needs wrapping.
        self._table: Tensor = table.mT.repeat(2, 1)
        self.order, self._jumps = order, terms == 1

    def __call__(self, angle: Tensor) -> Tensor:
        """Return the function at angles `(...)`."""
        return self._sides(self._one, angle)

    def translates(self, angle: Tensor) -> Tensor:
        """Return the function at `angle - 2πj / order` for each `j`, `(order, ...)`."""
        return self._sides(self._all, angle.flatten()).reshape(self.order, *angle.shape)

    def _sides(self, evaluate: Callable[[Tensor], Tensor], angle: Tensor) -> Tensor:
        if not self._jumps:
            return evaluate(angle)
        wall = max(WALL, 8 * torch.finfo(angle.dtype).eps)
        return (evaluate(angle - wall) + evaluate(angle + wall)) / 2

    def _locate(self, angle: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each angle's row of the table, its side of the nearest step, and the Chebyshev polynomials."""
        place = angle * (self.order / math.tau)
        step = place.detach().round()
        offset = place - step
        side = torch.ones_like(step).copysign_(offset.detach())
        step -= (step / self.order).floor_().mul_(self.order)
        row = (side * step).add_(self.order).nan_to_num_().long()
        return row, side.long(), _chebyshev(4 * side * offset - 1, self._table.shape[1])

    def _one(self, angle: Tensor) -> Tensor:
        row, _, basis = self._locate(angle)
        return (self._table.to(angle)[row] * basis.movedim(0, -1)).sum(-1)

    def _all(self, angle: Tensor) -> Tensor:
        row, side, basis = self._locate(angle)
        rows = torch.addcmul(row, side, -torch.arange(self.order, device=row.device)[:, None])
        return (self._table.to(angle) @ basis).gather(0, rows)


def spline(order: int, degree: int, overlap: int = 1) -> Profile:
    """Return the B-spline whose knots are `overlap` steps apart, by slicing `degree + 1` times."""
    # A wide B-spline is a sum of narrow ones, weighted by the convolution powers of a box.
    masses = (np.polynomial.Polynomial(np.ones(overlap) / overlap) ** (degree + 1)).coef
    places = (np.arange(len(masses)) - (len(masses) - 1) / 2) * math.tau / order
    turns = Cyclic(order)
    profile = Profile(slice_over(PointMass(places[:, None], masses), turns), order, 1)
    for terms in range(2, degree + 2):
        profile = Profile(_sliced_again(profile, turns), order, terms)
    return profile


def von_mises(order: int, kappa: float) -> Profile:
    """Return the slice of the von Mises profile `exp(κ cos θ) / I₀(κ)`."""
    peak = 1 / float(torch.special.i0e(torch.tensor(kappa, dtype=torch.float64)))
    phi = slice_over(lambda g: peak * torch.exp(-2 * kappa * torch.sin(g[..., 0] / 2) ** 2), Cyclic(order))
    # The profile is 1/√κ wide, and a polynomial needs about four terms for each such width.
    return Profile(phi, order, 14 + math.ceil(4 * math.sqrt(kappa) * math.pi / order))


def _sliced_again(profile: Profile, turns: Cyclic) -> Callable[[Tensor], Tensor]:
    # Slicing the table, not the slice, keeps the cost from multiplying with each degree.
    return slice_over(lambda g: turns.order * profile(g[..., 0]), turns, breakpoints=angles(2 * turns.order))


def _chebyshev(x: Tensor, terms: int) -> Tensor:
    """Return the first Chebyshev polynomials at `x`, `(terms, ...)`."""
    rows, twice = [torch.ones_like(x), x], 2 * x
    while len(rows) < terms:
        rows.append((twice * rows[-1]).sub_(rows[-2]))
    return torch.stack(rows[:terms])
