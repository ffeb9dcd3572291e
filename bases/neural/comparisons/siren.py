"""A sine network (Sitzmann et al.) with two hidden layers, whose weights differ from row to row."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from equirom.bases.neural.samples import Chance


@dataclass(frozen=True)
class Siren:
    """The sizes of the input, of each hidden layer and of the output. Weights are flat, `(row, weight)`."""

    inputs: int
    width: int
    outputs: int

    @property
    def _shapes(self) -> list[tuple[int, int]]:
        """Each layer's matrix has a last row of biases."""
        return [(self.inputs + 1, self.width), (self.width + 1, self.width), (self.width + 1, self.outputs)]

    def initial(self, frequency: float, chance: Chance) -> Tensor:
        """Return weights `(weight,)` whose first layer has up to this many radians per unit of input."""
        bounds = frequency / self.inputs, math.sqrt(6 / self.width) / 2, 0.1 / self.width
        pairs = zip(self._shapes, bounds, strict=True)
        return torch.cat([bound * (2 * chance.uniform(*shape).flatten() - 1) for shape, bound in pairs])

    def _layers(self, weights: Tensor, inputs: Tensor) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """Return each layer's matrix, its inputs with a last 1, and its sums."""
        parts = weights.split([math.prod(shape) for shape in self._shapes], 1)
        matrices = [part.unflatten(1, shape) for part, shape in zip(parts, self._shapes, strict=True)]
        fed, sums = list[Tensor](), list[Tensor]()
        for matrix in matrices:
            fed.append(torch.nn.functional.pad(sums[-1].sin() if sums else inputs, (0, 1), value=1))
            sums.append(fed[-1] @ matrix)
        return matrices, fed, sums

    def values(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """Return `(row, output, point)` for inputs `(row, point, input)`."""
        return self._layers(weights, inputs)[2][-1].mT

    def jacobian(self, weights: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return `values`, and their derivatives `(row, output, point, weight)`."""
        matrices, fed, sums = self._layers(weights, inputs)
        back, parts = torch.eye(self.outputs).to(inputs)[None, :, None], list[Tensor]()
        for i in reversed(range(len(matrices))):
            parts.insert(0, (fed[i][:, None, :, :, None] * back[..., None, :]).flatten(3))
            if i:
                back = (back @ matrices[i][:, None, :-1].mT) * sums[i - 1].cos()[:, None]
        return sums[-1].mT, torch.cat(parts, 3)
