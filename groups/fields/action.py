"""How a group moves sampled fields: everything that fitting needs to know about it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from equirom.groups.tensors import energy

MIN_RIDGE = 1e-11  # Above the round-off of sums over a million snapshots.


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
    """The elements at which a correlation is sampled.

    Attributes
    ----------
    shape, wraps
        The length of each axis of the samples, and whether its ends meet.
    spans
        The extent along each Lie algebra direction.
    poses
        Maps fractional indices `(..., len(shape))` to elements.
    inner
        The number of leading axes along which only the highest score counts as a peak.
    """

    shape: tuple[int, ...]
    wraps: tuple[bool, ...]
    spans: Tensor
    poses: Callable[[Tensor], Tensor]
    inner: int = 0


class FieldAction(ABC):
    """A group's action on the fields of one grid, in whichever coordinates make it cheap.

    A field `(channel, *space)` is held as a vector of `size` coefficients with the same L2 norm.
    The coefficients of a real field are real, and those of a complex field are complex.
    The actions in `equirom.groups.canvas` take such coefficients to plain samples instead.
    """

    size: int
    decouples = False  # Whether `mode_gram` is exact.
    searchable = False  # Whether it has a `lattice` and a `correlator`.
    home: Tensor | None = None  # The pose of a frame that stands still, if that is not the identity.

    @abstractmethod
    def analyse(self, fields: Tensor) -> Tensor:
        """Return the coefficients `(..., size)` of fields `(..., channel, *space)`."""

    @abstractmethod
    def synthesise(self, coefficients: Tensor) -> Tensor:
        """Return the fields with these coefficients."""

    def render(self, moved: Tensor) -> Tensor:
        """Return the fields `(..., channel, *space)` that the results of a motion stand for."""
        return self.synthesise(moved)

    @abstractmethod
    def at(self, g: Tensor) -> Motion:
        """Return the operators `L_g` for elements `(..., p)`."""

    @abstractmethod
    def generators(self, coefficients: Tensor) -> Tensor:
        """Return `d/ds L_exp(s e_i) f` at 0 for each Lie algebra direction, `(..., dim, size)`."""

    @property
    def lattice(self) -> Lattice:
        """The elements at which `correlator` samples."""
        raise TypeError(f"{type(self).__name__} cannot be searched")

    def correlator(self, templates: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the map from fields to `Σ_j |⟨L_g template_j, f⟩|²`, `(time, *lattice.shape)`, up to a factor."""
        raise TypeError(f"{type(self).__name__} cannot be searched")

    def views(self) -> list["FieldAction"]:
        """Return this action with each lattice that is worth searching."""
        return [self]

    def clarity(self, coefficients: Tensor) -> Tensor:
        """Return how well each snapshot shows its structures, `(time,)`."""
        return energy(coefficients, 1)

    def pieces(self, coefficients: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
        """Cut one snapshot into `count` structures, each a pose and a template, if this action can."""
        return []

    def excerpts(self, coefficients: Tensor) -> list[Tensor]:
        """Return templates `(1, size)` of what these snapshots show."""
        return list(coefficients[:, None])

    def detectors(self, coefficients: Tensor) -> list[Tensor]:
        """Return sets of templates that locate structures in these fields without knowing their shape."""
        return []

    def shortest(self, velocity: Tensor) -> Tensor:
        """Return the smallest Lie algebra vector that moves fields as `velocity` does."""
        return velocity

    def nearest_copy(self, g: Tensor, h: Tensor) -> Tensor:
        """Return the element nearest to `g` that moves fields as `h` does, where `shortest` cannot find it."""
        return h

    def tamed(self, g: Tensor, fallback: Tensor) -> Tensor:
        """Return `g`, with `fallback` in place of any element too extreme to compute with."""
        return g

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

    def mode_gram(
        self, motions: Sequence[Motion], amplitudes: Sequence[Tensor], weights: Tensor | None = None
    ) -> Tensor:
        """Return the normal matrix of all frames' modes, as a sum over the snapshots given.

        The default ignores the overlap between frames, and so only makes a preconditioner.
        Only an action that ends in samples is given their `weights`, `(time or 1, sample)`.
        """
        gram: Tensor = torch.block_diag(*(a.mH @ a for a in amplitudes))
        return gram

    def mode_product(self, matrix: Tensor, modes: Tensor) -> Tensor:
        """Apply a matrix shaped like `mode_gram`, such as its inverse, to modes `(mode, size)`."""
        return matrix @ modes

    def mode_solver(self, gram: Tensor, ridge: float) -> Callable[[Tensor], Tensor]:
        """Return the inverse of `gram` plus a ridge, for modes `(mode, size)` with orthonormal amplitudes."""
        inverse = torch.linalg.inv(gram + (ridge + MIN_RIDGE) * torch.eye(gram.shape[-1]).to(gram))
        return lambda gradient: self.mode_product(inverse, gradient)

    def width_range(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and the greatest width along each direction."""
        spans = self.lattice.spans
        return spans / spans.new_tensor(self.lattice.shape) / 2, spans / 4

    def widths(self, coefficients: Tensor) -> Tensor:
        """Return how far along each direction these fields move before they look different, `(dim,)`."""
        rows = coefficients[:: math.ceil(len(coefficients) / 16)]
        slopes = self.generators(rows)
        tiny = torch.finfo(rows.dtype).tiny
        # Weighing by the slope itself keeps a large invariant part, such as a mean, out of the estimate.
        directions = range(slopes.shape[1])
        bends = torch.stack([energy(self.generators(slopes[:, i])[:, i]) for i in directions])
        widths = (3 * energy(slopes, -1).sum(0) / bends.clamp_min(tiny)).sqrt()
        return widths.clamp(*self.width_range(rows))


class Sketch(NamedTuple):
    """The action on a subspace, and the maps of coefficients into it and back."""

    action: FieldAction
    restrict: Callable[[Tensor], Tensor]
    extend: Callable[[Tensor], Tensor]
