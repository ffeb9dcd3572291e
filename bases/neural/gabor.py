"""The coordinate network of a frame: one hidden layer of Gabor units, and a linear output layer.

A unit is `exp(-qᵀAq / 2)` times the cosine or the sine of `ω·q`, where `q` is the input less the unit's centre.
Along a periodic axis, `q` runs along the tangent of a circle, and the envelope also falls along its normal.
Inputs are in cells of the samples, so the limits below mean the same for all data.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

NARROWEST = 0.6  # In cells. With the Nyquist limit on `ω`, it keeps units from hiding between samples.
FAINTEST = 140.0  # The largest `qᵀAq`. Products of smaller envelopes would be denormal, which is slow.


@dataclass(frozen=True)
class GaborNetwork:
    """Maps points to the channels of each of a frame's modes.

    Attributes
    ----------
    centres, frequencies
        `(unit, axis)`.
    precisions
        `A`, `(unit, axis, axis)`.
    weights
        The output layer, `(mode, channel, 2 * unit)`: cosines, then sines.
    periods
        One per axis, or 0 where the network does not repeat.
    """

    centres: Tensor
    precisions: Tensor
    frequencies: Tensor
    weights: Tensor
    periods: tuple[float, ...]

    def __len__(self) -> int:
        return len(self.centres)

    def to(self, device: torch.device) -> "GaborNetwork":
        """Return the network on a device."""
        tensors = self.centres, self.precisions, self.frequencies, self.weights
        return GaborNetwork(*(part.to(device) for part in tensors), self.periods)  # type: ignore[call-arg,arg-type]

    def widened(self, other: "GaborNetwork", units: list[int]) -> "GaborNetwork":
        """Return the network with some units of another, whose output weights are 0."""
        weights = torch.nn.functional.pad(self.weights.unflatten(2, (2, len(self))), (0, len(units)))
        return GaborNetwork(
            torch.cat([self.centres, other.centres[units]]),
            torch.cat([self.precisions, other.precisions[units]]),
            torch.cat([self.frequencies, other.frequencies[units]]),
            weights.flatten(2),
            self.periods,
        )

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The entries of `A` that are free."""
        return [(i, j) for i in range(len(self.periods)) for j in range(i + 1)]

    def natural_steps(self) -> Tensor:
        """Return the change of each hidden parameter that alters its unit thoroughly, `(kind, unit)`."""
        widths = self.precisions.diagonal(dim1=1, dim2=2).rsqrt().T
        return torch.stack([*widths, *(1 / (widths[i] * widths[j]) for i, j in self.pairs), *1 / widths])

    def stepped(self, step: Tensor, widest: float) -> "GaborNetwork":
        """Return the network after a step `(kind, unit)` of its centres, precisions and frequencies."""
        dim, change = len(self.periods), torch.zeros_like(self.precisions)
        for (i, j), part in zip(self.pairs, step[dim:-dim], strict=True):
            change[:, i, j] = change[:, j, i] = part
        # Along a geodesic of positive matrices, a precision cannot pass through zero.
        root = torch.linalg.cholesky(self.precisions)
        inverse = torch.linalg.inv(root)
        logs, axes = torch.linalg.eigh(inverse @ change @ inverse.mT)
        half = root @ (axes * (logs.clamp(-2, 2) / 2).exp()[:, None])
        values, axes = torch.linalg.eigh(half @ half.mT)
        return replace(
            self,
            centres=self.centres + step[:dim].T,
            precisions=axes * values.clamp(widest**-2, NARROWEST**-2)[:, None] @ axes.mT,
            frequencies=(self.frequencies + step[-dim:].T).clamp(-math.pi, math.pi),
        )


class Activations:
    """The hidden layer at points `(row, point, axis)`. Arrays have the units first.

    Attributes
    ----------
    hidden
        `(2 * unit, row, point)`.
    """

    def __init__(self, network: GaborNetwork, points: Tensor) -> None:
        self._network, self._along, self._across = network, list[Tensor](), dict[int, Tensor]()
        self._matrix = network.precisions.permute(1, 2, 0)[..., None, None]
        self._waves = network.frequencies.T[..., None, None]
        for i, period in enumerate(network.periods):
            x, centre = points[..., i].contiguous(), network.centres[:, i, None, None]
            if not period:
                self._along.append(x - centre)
                continue
            radius = period / math.tau
            sine, cosine = (x / radius).sin(), (x / radius).cos()
            rise, run = radius * (centre / radius).sin(), radius * (centre / radius).cos()
            self._along.append(torch.addcmul(sine * run, cosine, -rise))
            self._across[i] = torch.addcmul(torch.addcmul(radius + 0 * run, cosine, -run), sine, -rise)
        self._pulls = [_dot(list(row), self._along) for row in self._matrix]
        normals = [self._matrix[i, i] * part for i, part in self._across.items()]
        exponent = _dot([*self._pulls, *normals], [*self._along, *self._across.values()])
        envelope, phase = (exponent.clamp_max(FAINTEST) / -2).exp(), _dot(list(self._waves), self._along)
        self.hidden = torch.cat([envelope * phase.cos(), envelope * phase.sin()])

    @cached_property
    def modes(self) -> Tensor:
        """The network's output, `(mode, row, channel, point)`."""
        weights = self._network.weights
        modes: Tensor = torch.tensordot(weights, self.hidden.to(weights.dtype), 1)
        return modes.transpose(1, 2)

    def derivatives(self, amplitudes: Tensor, every: bool) -> list[Tensor]:
        """Return how the sum of the modes, with `(row, mode)` amplitudes, changes with each unit's parameters.

        Each is `(unit, row, channel, point)`: by the centre, and with `every` by the precision and the
        frequency too. Those by the centres add up to minus the gradient in space.
        """
        network = self._network
        first, second = torch.einsum("tr,rcm->mtc", amplitudes, network.weights)[..., None].chunk(2)
        cosine, sine = self.hidden[:, :, None].chunk(2)
        even, odd = _dot([cosine, sine], [first, second]), _dot([cosine, sine], [second, -first])
        along, found = [part[:, :, None] for part in self._along], []
        across = {i: part[:, :, None] for i, part in self._across.items()}
        for i, period in enumerate(network.periods):
            slope = _dot([even, odd], [self._pulls[i][:, :, None], -self._waves[i, ..., None]])
            if period:
                bend = across[i] * (math.tau / period)
                slope = _dot([slope, even], [1 - bend, self._matrix[i, i, ..., None] * bend * along[i]])
            found.append(slope)
        if not every:
            return found
        for i, j in network.pairs:
            square = (
                along[i] * along[j] + across[i].square() if i == j and i in across else along[i] * along[j]
            )
            found.append(even * square.mul_(-0.5 if i == j else -1))
        return found + [odd * part for part in along]


def _dot(left: list[Tensor], right: list[Tensor]) -> Tensor:
    total = left[0] * right[0]
    for a, b in zip(left[1:], right[1:], strict=True):
        total = torch.addcmul(total, a, b)
    return total
