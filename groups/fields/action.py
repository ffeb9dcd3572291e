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

    @abstractmethod
    def rows(self, index: slice | Tensor) -> "Motion":
        """Return the operators at some indices of the first batch axis."""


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
    decouples = False  # Whether `mode_gram` is exact.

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
        """Estimate the energy of white noise in one coefficient of `(time, size)` fields.

        Zero means that noise cannot be told from structure in these coordinates.
        """
        return 0.0

    def sketch(self, coefficients: Tensor, tolerance: float, limit: int) -> "Sketch":
        """Return a small invariant subspace that holds most of these fields.

        It should miss no more than `tolerance` of their norm, noise apart, unless that takes more
        than about `limit` coefficients per channel. The default keeps everything.
        """
        return Sketch(self, lambda full: full, lambda part: part)

    def whitening(self, coefficients: Tensor, floor: float, noise: float) -> Tensor | None:
        """Return gains `(size,)` that commute with the action and even out the power of these fields.

        Power below `floor` of the largest, or near `noise`, is not evened out. None means that
        the action has no such filter.
        """
        return None

    def mode_gram(self, motions: Sequence[Motion], amplitudes: Sequence[Tensor]) -> Tensor:
        """Return the normal matrix of all frames' modes, as a sum over the snapshots given.

        The default ignores the overlap between frames, and so only makes a preconditioner.
        """
        gram: Tensor = torch.block_diag(*(a.mH @ a for a in amplitudes))
        return gram

    def mode_product(self, matrix: Tensor, modes: Tensor) -> Tensor:
        """Apply a matrix shaped like `mode_gram`, such as its inverse, to modes `(mode, size)`."""
        return matrix @ modes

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


class Sketch(NamedTuple):
    """The action on a subspace, and the maps of coefficients into it and back."""

    action: FieldAction
    restrict: Callable[[Tensor], Tensor]
    extend: Callable[[Tensor], Tensor]
