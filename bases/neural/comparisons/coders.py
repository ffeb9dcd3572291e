"""The encoder and the decoder of an autoencoder, linear or convolutional, and how each pair is trained."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from equirom.bases.neural.samples import Chance
from equirom.groups.grid import Grid
from equirom.groups.tensors import chunks, energy

Keeper = Callable[[list[Tensor], float], bool]  # Takes weights and their relative error; True stops training.
KERNEL, COARSEST, DENSE = 5, 8, 32
MEMORY = 30  # Of L-BFGS.


class Coder(ABC):
    """Maps real fields `(batch, channel, *grid.shape)` to `size` latents and back, for given weights."""

    def __init__(self, grid: Grid, channels: int, size: int, width: int) -> None:
        self.grid, self.channels, self.size, self.width = grid, channels, size, width

    @abstractmethod
    def encode(self, weights: Sequence[Tensor], fields: Tensor) -> Tensor:
        """Return the latents `(batch, size)`."""

    @abstractmethod
    def decode(self, weights: Sequence[Tensor], latents: Tensor) -> Tensor:
        """Return the fields."""

    @abstractmethod
    def train(self, fields: Tensor, steps: int, chance: Chance, keep: Keeper) -> None:
        """Start from random weights, and offer those of each step to `keep`."""


class Linear(Coder):
    """One matrix each way. They take turns to be the least-squares solution, with no SVD of the data."""

    def encode(self, weights: Sequence[Tensor], fields: Tensor) -> Tensor:
        return fields.flatten(1) @ weights[0]

    def decode(self, weights: Sequence[Tensor], latents: Tensor) -> Tensor:
        return (latents @ weights[1]).view(len(latents), self.channels, *self.grid.shape)

    def train(self, fields: Tensor, steps: int, chance: Chance, keep: Keeper) -> None:
        matrix = fields.flatten(1)
        encoder, total, before = (
            chance.normal(matrix.shape[1], self.size),
            float(energy(matrix)) or 1,
            math.inf,
        )
        for _ in range(steps):
            # Orthonormal rows span the same best decoder, and make its transpose the best encoder.
            encoder = torch.linalg.qr(matrix.T @ torch.linalg.qr(matrix @ encoder).Q).Q
            error = math.sqrt(float(energy(matrix - matrix @ encoder @ encoder.T)) / total)
            if keep([encoder, encoder.T], error) or error > (1 - 1e-13) * before:
                break
            before = error


class Convolutional(Coder):
    """Strided convolutions and two dense layers, and their mirror image. Periodic axes are padded as such."""

    def __init__(self, grid: Grid, channels: int, size: int, width: int) -> None:
        if grid.ndim > 3:
            raise ValueError(f"convolutions take at most 3 axes, got {grid.ndim}; pass linear=True")
        super().__init__(grid, channels, size, width)
        self._shapes = [grid.shape]
        while len(self._shapes) < 2 or max(self._shapes[-1]) > COARSEST:
            self._shapes.append(tuple(-(-n // 2) for n in self._shapes[-1]))
        self._depth, self._kernel = len(self._shapes) - 1, KERNEL if grid.ndim == 1 else 3

    def _initial(self, chance: Chance) -> list[Tensor]:
        """Return a matrix or a kernel, and then a bias, for each layer."""
        window, flat = [self._kernel] * self.grid.ndim, self.width * math.prod(self._shapes[-1])
        widths = [self.channels, *[self.width] * self._depth]
        down = [(b, a, *window) for a, b in pairwise(widths)]
        up = [(self.width, self.width, *window)] * self._depth + [(self.channels, self.width, *window)]
        shapes = [*down, (DENSE, flat), (self.size, DENSE), (DENSE, self.size), (flat, DENSE), *up]
        layers = (
            (chance.normal(*s) * math.sqrt(2 / math.prod(s[1:])), 0.1 * chance.normal(s[0])) for s in shapes
        )
        return [part.float() for layer in layers for part in layer]

    def _convolved(self, fields: Tensor, kernel: Tensor, bias: Tensor, stride: int) -> Tensor:
        reach = self._kernel // 2
        for axis in (axis + 2 for axis, wraps in enumerate(self.grid.periodic) if wraps):
            count = fields.shape[axis]
            fields = fields.index_select(
                axis, torch.arange(-reach, count + reach, device=fields.device) % count
            )
        convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[self.grid.ndim - 1]
        return convolve(fields, kernel, bias, stride, [0 if wraps else reach for wraps in self.grid.periodic])

    def encode(self, weights: Sequence[Tensor], fields: Tensor) -> Tensor:
        parts = iter(weights)
        for _ in range(self._depth):
            fields = functional.gelu(self._convolved(fields, next(parts), next(parts), 2))
        hidden = functional.gelu(functional.linear(fields.flatten(1), next(parts), next(parts)))
        return functional.linear(hidden, next(parts), next(parts))

    def decode(self, weights: Sequence[Tensor], latents: Tensor) -> Tensor:
        parts = iter(weights[2 * self._depth + 4 :])
        for _ in range(2):
            latents = functional.gelu(functional.linear(latents, next(parts), next(parts)))
        fields = latents.unflatten(1, (self.width, *self._shapes[-1]))
        for shape in reversed(self._shapes[:-1]):
            fields = functional.interpolate(fields, shape)
            fields = functional.gelu(self._convolved(fields, next(parts), next(parts), 1))
        return self._convolved(fields, next(parts), next(parts), 1)

    def train(self, fields: Tensor, steps: int, chance: Chance, keep: Keeper) -> None:
        from scipy.optimize import minimize

        first, fields, done = self._initial(chance), fields.float(), False
        total, sizes = float(energy(fields)) or 1, [part.numel() for part in first]

        @torch.enable_grad()
        def objective(vector: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            nonlocal done
            flat, loss = torch.from_numpy(vector).to(fields).requires_grad_(), 0.0
            for rows in chunks(len(fields), fields[0].numel()):
                weights = [part.view_as(like) for part, like in zip(flat.split(sizes), first, strict=True)]
                part = (
                    self.decode(weights, self.encode(weights, fields[rows])) - fields[rows]
                ).square().sum() / total
                part.backward()
                loss += part.item()
            done = keep([part.detach() for part in weights], math.sqrt(loss)) or done
            assert flat.grad is not None
            return loss, flat.grad.double().cpu().numpy()

        def check(_: object) -> None:
            if done:
                raise StopIteration

        options = {"maxiter": steps, "maxfun": 2 * steps, "maxcor": MEMORY, "ftol": 0, "gtol": 0}
        start = torch.cat([part.flatten() for part in first]).double().cpu().numpy()
        minimize(objective, start, jac=True, method="L-BFGS-B", callback=check, options=options)  # type: ignore[call-overload]
