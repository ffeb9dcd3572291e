"""Tables of periodic functions of relative shifts, read by B-splines at a cost that ignores their size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.fft import next_fast_len
from torch import Tensor

TAPS = 8
OVERSAMPLING = 3  # Nodes per highest wavenumber. The spectra have fallen far by then.
# Row p, column j: the coefficient of xᵖ in the weight of node j - 3, for a point x in [0, 1).
PIECES = [
    [
        math.comb(TAPS - 1, p)
        * sum((-1) ** i * math.comb(TAPS, i) * (TAPS - 1 - j - i) ** (TAPS - 1 - p) for i in range(TAPS - j))
        / math.factorial(TAPS - 1)
        for j in range(TAPS)
    ]
    for p in range(TAPS)
]


class Axis(NamedTuple):
    """The nodes of one variable: `length` of them from node `first`, where one period holds `nodes`."""

    period: float
    band: int
    nodes: int
    first: int
    length: int

    @classmethod
    def covering(cls, period: float, band: int, values: Tensor | None) -> "Axis":
        """Return an axis for wavenumbers up to `band`: over a whole period, or over `values` and a margin."""
        nodes = next_fast_len(OVERSAMPLING * band + 1)
        first, count = 0, nodes + 1
        if values is not None:
            low, high = (float(end) for end in (values * nodes / period).aminmax())
            margin = TAPS / 2 + (high - low) / 8
            first, count = math.floor(low - margin), min(count, math.ceil(high - low + 2 * margin) + 1)
        return cls(period, band, nodes, first - (TAPS // 2 - 1), count + TAPS - 1)

    def sample(self, series: Tensor, dim: int) -> Tensor:
        """Return the spline coefficients of `Σ_k c_k exp(-2πi k r / period)`, for `k` from `-band` to `band`."""
        orders = torch.arange(-self.band, self.band + 1, device=series.device)
        series = series.movedim(dim, -1)
        padded = series.new_zeros(*series.shape[:-1], self.nodes)
        padded[..., orders] = series / torch.sinc(orders.double() / self.nodes) ** TAPS
        kept = torch.arange(self.first, self.first + self.length, device=series.device) % self.nodes
        values: Tensor = torch.fft.fft(padded)[..., kept]
        return values.movedim(-1, dim)


class Spline:
    """Functions of one variable per axis, from coefficients `(*nodes, function)`."""

    def __init__(self, axes: Sequence[Axis], coefficients: Tensor) -> None:
        self.coefficients, self._pieces = coefficients.flatten(0, -2), coefficients.new_tensor(PIECES)
        rows = [[a.nodes / a.period, a.first + TAPS // 2 - 1, a.nodes, a.length - TAPS + 1] for a in axes]
        self._density, self._first, self._nodes, self._cells = coefficients.new_tensor(rows).T
        self._powers = torch.arange(TAPS, device=coefficients.device)
        self._strides = self._powers.new_tensor(
            [math.prod(a.length for a in axes[i + 1 :]) for i in range(len(axes))]
        )
        self._stencil = (
            torch.cartesian_prod(*[self._powers] * len(axes)).view(-1, len(axes)) * self._strides
        ).sum(1)

    def __call__(self, points: Tensor) -> Tensor | None:
        """Return the values `(row, function)` at `(row, axis)`, or None if a point lies beyond the table."""
        places = (points * self._density - self._first) % self._nodes
        if not (places < self._cells).all():
            return None
        cells = places.detach().floor()
        weights, *others = ((places - cells)[..., None] ** self._powers @ self._pieces).unbind(1)
        for other in others:
            weights = (weights[:, :, None] * other[:, None]).flatten(1)
        nodes = (cells.long() * self._strides).sum(1, keepdim=True) + self._stencil
        return torch.nn.functional.embedding_bag(
            nodes, self.coefficients, mode="sum", per_sample_weights=weights
        )
