"""Actions that end in plain samples without resampling: a group's own, and those that move nothing."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from equirom.groups.fields.action import FieldAction, Motion

UNSEEN = 1e-6  # A sample is never trusted to be seen less than this share of the most.


class Mapped(Motion):
    """A motion followed by a fixed linear map. `inner` is None if nothing moves."""

    def __init__(self, action: "SampleAction", inner: Motion | None, batch: torch.Size) -> None:
        self._action, self.inner, self._batch = action, inner, batch

    def apply(self, coefficients: Tensor) -> Tensor:
        moved = self.inner.apply(coefficients) if self.inner else self._expanded(coefficients)
        return self._action.to_samples(moved)

    def adjoint(self, coefficients: Tensor) -> Tensor:
        pulled = self._action.from_samples(coefficients)
        return self.inner.adjoint(pulled) if self.inner else self._expanded(pulled)

    def rows(self, index: slice | Tensor) -> "Mapped":
        return Mapped(
            self._action, self.inner and self.inner.rows(index), torch.empty(self._batch)[index].shape
        )

    def _expanded(self, values: Tensor) -> Tensor:
        return values.expand(*np.broadcast_shapes(self._batch, values.shape[:-1]), -1).clone()


class SampleAction(FieldAction):
    """Modes are samples `(channel, *space)` like the data, and stand still."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape, self.size = tuple(shape), math.prod(shape)

    def to_samples(self, coefficients: Tensor) -> Tensor:
        """Return the flattened samples of the fields with these coefficients."""
        return self.synthesise(coefficients).flatten(-len(self.shape))

    def from_samples(self, samples: Tensor) -> Tensor:
        """Apply the adjoint of `to_samples`."""
        return self.analyse(samples.unflatten(-1, self.shape))

    def analyse(self, fields: Tensor) -> Tensor:
        return fields.flatten(-len(self.shape))

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return torch.unflatten(coefficients, -1, self.shape)

    def render(self, moved: Tensor) -> Tensor:
        return torch.unflatten(moved, -1, self.shape)

    def at(self, g: Tensor) -> Mapped:
        return Mapped(self, None, g.shape[:-1])

    def generators(self, coefficients: Tensor) -> Tensor:
        return coefficients.new_zeros(*coefficients.shape[:-1], 0, self.size)

    def widths(self, coefficients: Tensor) -> Tensor:
        return coefficients.real.new_zeros(0)

    def mode_gram(
        self, motions: Sequence[Motion], amplitudes: Sequence[Tensor], weights: Tensor | None = None
    ) -> Tensor:
        """Return the diagonal alone, `(mode, size or 1)`."""
        powers = torch.cat(list(amplitudes), dim=1).abs().square().T
        if weights is None or len(weights) == 1:
            return powers.sum(1, keepdim=True) * (1 if weights is None else self._shares(weights))
        return powers @ self._shares(weights)

    def _shares(self, weights: Tensor) -> Tensor:
        """Return the mean weight of the samples that each coefficient stands for."""
        return weights

    def mode_solver(self, gram: Tensor, ridge: float) -> Callable[[Tensor], Tensor]:
        diagonal = gram + ridge + UNSEEN * gram.amax(1, keepdim=True) + 1e-100
        return lambda gradient: gradient / diagonal


class Uniform(SampleAction):
    """A mode is one value per channel, the same at every point."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__(shape)
        self.size, self._root = shape[0], math.sqrt(math.prod(shape[1:]))

    def analyse(self, fields: Tensor) -> Tensor:
        return fields.flatten(1 - len(self.shape)).sum(-1) / self._root

    def synthesise(self, coefficients: Tensor) -> Tensor:
        levels = (coefficients / self._root)[..., *[None] * (len(self.shape) - 1)]
        return levels.expand(*coefficients.shape, *self.shape[1:]).contiguous()

    def _shares(self, weights: Tensor) -> Tensor:
        return torch.unflatten(weights, 1, (self.size, -1)).mean(2)


class Rendered(SampleAction):
    """Modes are the coefficients of another action, which moves them."""

    def __init__(self, inner: FieldAction, shape: Sequence[int]) -> None:
        super().__init__(shape)
        self.inner, self.size = inner, inner.size

    def analyse(self, fields: Tensor) -> Tensor:
        return self.inner.analyse(fields)

    def synthesise(self, coefficients: Tensor) -> Tensor:
        return self.inner.synthesise(coefficients)

    def at(self, g: Tensor) -> Mapped:
        return Mapped(self, self.inner.at(g), g.shape[:-1])

    def generators(self, coefficients: Tensor) -> Tensor:
        return self.inner.generators(coefficients)

    def shortest(self, velocity: Tensor) -> Tensor:
        return self.inner.shortest(velocity)

    def widths(self, coefficients: Tensor) -> Tensor:
        return self.inner.widths(coefficients)

    def mode_gram(
        self, motions: Sequence[Motion], amplitudes: Sequence[Tensor], weights: Tensor | None = None
    ) -> Tensor:
        """Return the inner action's matrix, as if each snapshot's weight were spread evenly."""
        roots = 1 if weights is None else weights.mean(1, keepdim=True).sqrt()
        inner = [motion.inner for motion in motions if isinstance(motion, Mapped) and motion.inner]
        return self.inner.mode_gram(inner, [roots * a for a in amplitudes])

    def mode_solver(self, gram: Tensor, ridge: float) -> Callable[[Tensor], Tensor]:
        return self.inner.mode_solver(gram, ridge)
