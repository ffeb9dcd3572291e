"""Which frequencies go to the plane of their direction, and which are shared by all planes."""

import math
from typing import Any

import torch
from torch import Tensor

from equirom.lifting.options import as_number, as_whole

WINDOW_ORDER = 8
REACH = 4  # In units of sigma.
UNDERFLOW = 200  # exp is slow where its result is subnormal, and long before that it is negligible.


def flat_gaussian(x: Tensor, order: int) -> Tensor:
    """Return `Q(order + 1, x) = exp(-x) Σ_{k ≤ order} xᵏ/k!`, whose first derivatives vanish at 0."""
    x = x.clamp(max=min(UNDERFLOW, -0.9 * math.log(torch.finfo(x.dtype).tiny)))
    series = one = x.new_ones(())
    for k in range(order, 0, -1):
        series = torch.addcmul(one, series, x, value=1 / k)
    return series * torch.exp(-x)


def squared_radius(frequencies: Tensor) -> Tensor:
    """Return `|ω|²`, `(...)`."""
    first, *others = frequencies.unbind(-1)
    return sum((part * part for part in others), first * first)


class Band:
    """The band in which planes are directional. Outside it they share equally, so nothing is lost.

    Parameters
    ----------
    sigma
        The width in samples of the blur that all planes share, or None to share frequency zero alone.
    flatness
        The order of that blur. 0 is the Gaussian `exp(-σ²|ω|²/2)`. Higher orders have the same area along
        a line through zero but are flatter there, which shortens the kernel's tails.
    window
        The radius, as a share of the Nyquist frequency, beyond which planes share again, or None.
    """

    def __init__(self, sigma: float | None, flatness: int, window: float | None) -> None:
        self.sigma = None if sigma is None else as_number(sigma, "sigma", 0.1)
        self.flatness = as_whole(flatness, "flatness", 0, WINDOW_ORDER)
        self.window = None if window is None else as_number(window, "window", 0.01)

    @property
    def reach(self) -> int:
        """The distance in samples beyond which the shared blur is negligible."""
        return math.ceil(REACH * (self.sigma or 16))

    def above(self, square: Tensor) -> Tensor:
        """Return the share of each squared radius that the blur leaves."""
        if self.sigma is None:
            return (square > 0).to(square)
        area = math.gamma(self.flatness + 1.5) / (math.gamma(1.5) * math.factorial(self.flatness))
        return 1 - flat_gaussian(square * ((area * self.sigma) ** 2 / 2), self.flatness)

    def below(self, square: Tensor) -> Tensor:
        """Return the share of each squared radius that the window lets through."""
        if self.window is None:
            return torch.ones_like(square)
        return flat_gaussian(square * ((WINDOW_ORDER + 0.5) / (math.pi * self.window) ** 2), WINDOW_ORDER)

    def blend(self, directional: Tensor, frequencies: Tensor, planes: int) -> Tensor:
        """Return `directional` inside the band, and `1 / planes` outside it."""
        square = squared_radius(frequencies)
        return torch.lerp(
            square.new_full((), 1 / planes), directional, self.above(square) * self.below(square)
        )

    def config(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {"sigma": self.sigma, "flatness": self.flatness, "window": self.window}
