"""How a group moves sampled fields: everything that fitting needs to know about it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from equirom.groups.tensors import energy


class Motion(ABC):
    """The operators `L_g` for a batch of elements, ready to apply to coefficients `(..., n)`."""

    @abstractmethod
    def apply(self, coefficients: Tensor) -> Tensor:
        """Return `L_g f`."""

    @abstractmethod
    def adjoint(self, coefficients: Tensor) -> Tensor:
        """Return `L_g* f`, with the exact adjoint of `apply`."""


class Lattice(NamedTuple):
    """The elements `exp(origin + spacing * index)`, for the indices of an array of this shape."""

    shape: tuple[int, ...]
    origin: Tensor
    spacing: Tensor
    wraps: bool


class FieldAction(ABC):
    """A group's action on the fields of one grid, in whichever coordinates make it cheap.

    A field `(channel, *space)` is held as a vector of `size` coefficients with the same L2 norm.
    The coefficients of a real field are real, and those of a complex field are complex.
    """

    size: int
    decouples = False  # Whether `separator` is exact.

    @abstractmethod
    def analyse(self, fields: Tensor) -> Tensor:
        """Return the coefficients `(..., size)` of fields `(..., channel, *space)`."""

    @abstractmethod
    def synthesise(self, coefficients: Tensor) -> Tensor:
        """Return the fields with these coefficients."""

    @abstractmethod
    def at(self, g: Tensor) -> Motion:
        """Return the operators `L_g` for elements `(..., p)`."""

    @abstractmethod
    def generators(self, coefficients: Tensor) -> Tensor:
        """Return `d/ds L_exp(s e_i) f` at 0 for each Lie algebra direction, `(..., dim, size)`."""

    @property
    @abstractmethod
    def lattice(self) -> Lattice:
        """The elements at which `correlate` samples."""

    @abstractmethod
    def correlate(self, coefficients: Tensor, templates: Tensor) -> Tensor:
        """Return `Σ_j |⟨L_g template_j, f⟩|²` on the lattice, `(time, *lattice.shape)`, up to a factor."""

    def detectors(self, coefficients: Tensor) -> list[Tensor]:
        """Return sets of templates that locate structures in these fields without knowing their shape."""
        return []

    def shortest(self, velocity: Tensor) -> Tensor:
        """Return the smallest Lie algebra vector that moves fields as `velocity` does."""
        return velocity

    def noise(self, coefficients: Tensor) -> float:
        """Estimate the energy of white noise in one coefficient of `(time, size)` fields."""
        # Few coefficients carry a structure, and the median of a chi-square is near its mean.
        median = energy(coefficients, 0).median() / len(coefficients)
        return float(median) / (1 - 2 / (9 * len(coefficients))) ** 3

    def sketch(self, coefficients: Tensor, tolerance: float, limit: int) -> tuple["FieldAction", Tensor]:
        """Return the action on an invariant subspace, and the fields' coefficients in it.

        The subspace should have at most about `limit` coefficients, and miss no more than `tolerance`
        of the fields' norm apart from noise. The default keeps everything.
        """
        return self, coefficients

    def separator(
        self, motions: Sequence[Motion], amplitudes: Sequence[Tensor], ridge: float
    ) -> Callable[[Tensor], Tensor]:
        """Return a solver for the normal equations of all frames' modes, `(mode, size)`.

        The default ignores the overlap between frames, and so is only a preconditioner.
        """
        inverse = torch.linalg.inv(self._own_gram(amplitudes, ridge))
        return lambda gradient: inverse @ gradient

    @staticmethod
    def _own_gram(amplitudes: Sequence[Tensor], ridge: float) -> Tensor:
        """Return the block diagonal of the normal equations, for motions that keep norms."""
        gram: Tensor = torch.block_diag(*(a.mH @ a for a in amplitudes))  # type: ignore[no-untyped-call]
        return (1 + ridge) * gram

    def widths(self, coefficients: Tensor) -> Tensor:
        """Return how far along each direction these fields move before they look different, `(dim,)`."""
        rows = coefficients[:: math.ceil(len(coefficients) / 16)]
        slopes = self.generators(rows)
        tiny = torch.finfo(rows.dtype).tiny
        # Weighing by the slope itself keeps a large invariant part, such as a mean, out of the estimate.
        directions = range(slopes.shape[1])
        bends = torch.stack([energy(self.generators(slopes[:, i])[:, i]) for i in directions])
        widths = (3 * energy(slopes, -1).sum(0) / bends.clamp_min(tiny)).sqrt()
        spacing = self.lattice.spacing.abs()
        return widths.clamp(spacing / 2, spacing * spacing.new_tensor(self.lattice.shape) / 4)
