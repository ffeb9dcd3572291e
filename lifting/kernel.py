"""The interface of a lifting kernel."""

import inspect
import os
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from equirom.groups import DiscreteSubgroup, Group, Storable
from equirom.groups.archive import write_archive
from equirom.groups.discrete.base import fallback
from equirom.groups.discrete.turns import trial_points
from equirom.groups.tensors import as_tensor

SNAP = 1e-13  # Matrix entries this near to a whole number are that number, so quarter turns are exact.


def linear_parts(group: Group, elements: Tensor, dim: int) -> Tensor:
    """Return the matrices `(..., d, d)` by which `elements`, `(..., p)`, move differences of points."""
    points = torch.cat([elements.new_zeros(1, dim), torch.eye(dim).to(elements)])
    g = elements[..., None, :].expand(*elements.shape[:-1], dim + 1, -1)
    moved = group.act(g, points.expand(*g.shape[:-1], dim).contiguous())
    matrices = (moved[..., 1:, :] - moved[..., :1, :]).mT
    return torch.where((matrices - matrices.round()).abs() < SNAP, matrices.round(), matrices)


class LiftingKernel(Storable, ABC):
    """A kernel `k`, whose copies under a discrete point group give the planes of a score.

    The plane of the element `h` is `U_h(x) = ∫ conj k(h⁻¹(y - x)) f(y) dy / |det h|`, which has the Fourier
    transform `conj k̂(hᵀω) f̂(ω)`. A subclass supplies `subgroup`, as an attribute or a property, and
    `fourier`. The rest is optional. A kernel does not change once it is built.

    Attributes
    ----------
    sums_to_one
        Whether the planes add up to the image.
    reach
        The distance in samples beyond which the kernel is negligible. It sets the padding.
    min_size
        The fewest samples along an axis on which the kernel makes sense: one number, or one for each axis.
    axial
        Whether `directions` holds vectors such that, if mirroring grid axes permutes them, it permutes the
        responses alike. That holds when each plane's response is symmetric about its vector.
    summed
        The planes that `Lift.project` adds up.
    """

    kind = "kernel"
    sums_to_one: bool = False
    axial: bool = False
    reach: int = 32
    min_size: int | tuple[int, ...] = 4
    summed: slice = slice(None)
    _lookup_options: dict[str, Any] | None = None  # What it was asked for with, if it was built by name.

    @fallback
    def subgroup(self) -> DiscreteSubgroup:
        """The point group. Plane `j` belongs to row `j` of its `table`."""
        raise TypeError(f"{type(self).__name__} must define subgroup, a DiscreteSubgroup")

    @abstractmethod
    def fourier(self, frequencies: Tensor) -> Tensor:
        """Return `k̂`, real or complex, `(...)`, at frequencies `(..., d)` in radians per sample."""

    @fallback
    def dim(self) -> int:
        """The number of space axes. By default it is the least that the subgroup acts on."""
        return self.subgroup.space_dim or trial_points(self.subgroup).shape[-1]

    @property
    def planes(self) -> int:
        """The length `N` of the fibre axis."""
        return len(self.subgroup.table)

    @property
    def matrices(self) -> Tensor:
        """The subgroup's elements as matrices, `(N, d, d)`."""
        return linear_parts(self.subgroup, self.subgroup.table, self.dim)

    def responses(self, frequencies: Tensor) -> Tensor:
        """Return the factor by which each plane multiplies `f̂`, `(N, ...)`: `conj k̂(hᵀω)` for each `h`.

        Override it where the planes share work, or where the ends of an infinite subgroup's window take
        over what lies beyond them.
        """
        frequencies = self.check(frequencies)
        moved = frequencies.reshape(-1, self.dim) @ self.matrices.to(frequencies)
        values = self.fourier(moved)
        if not isinstance(values, Tensor) or values.shape != moved.shape[:-1]:
            raise ValueError(
                f"{type(self).__name__}.fourier must map frequencies (..., {self.dim}) to a tensor (...), but "
                f"it mapped {tuple(moved.shape)} to {getattr(values, 'shape', type(values).__name__)}"
            )
        return values.conj().resolve_conj().reshape(len(moved), *frequencies.shape[:-1])

    @property
    def directions(self) -> Tensor:
        """Rows `(N, m)` that show which planes need not be computed twice.

        Planes with equal rows are equal, and planes with opposite rows have responses that are each
        other's at `-ω`. A kernel that is symmetric about an axis returns the images of that axis.
        """
        return self.matrices.flatten(1)

    def representation(self, g: Tensor) -> Tensor | None:
        """Return the matrices `(..., N, N)` by which elements mix the planes, or None if they permute them."""
        return None

    def check(self, frequencies: Any) -> Tensor:
        """Return `frequencies` as a tensor of floats, after making sure that it is `(..., d)`."""
        tensor = as_tensor(frequencies, "frequencies")
        if tensor.is_complex() or tensor.shape[-1:] != (self.dim,):
            raise ValueError(
                f"frequencies must be real, of shape (..., {self.dim}), got {tensor.dtype} {tuple(tensor.shape)}"
            )
        return tensor

    def saved_config(self) -> dict[str, Any]:
        """Return `config()`. A kernel that defines none is saved with the options of its look-up."""
        if type(self).config is not Storable.config:
            return self.config()
        if self._lookup_options is None and (names := inspect.signature(type(self)).parameters):
            raise TypeError(
                f"cannot save {type(self).__name__} without its {', '.join(names)}; return them from config(), "
                "or build the kernel by name"
            )
        return self._lookup_options or {}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the kernel to a file that `equirom.load` opens."""
        write_archive(self, path)

    def __repr__(self) -> str:
        shown = {key: value for key, value in self.config().items() if not isinstance(value, Tensor | None)}
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in shown.items())})"


class WindowKernel(LiftingKernel):
    """A kernel whose subgroup shifts a periodic axis, so that its planes are windows in space."""

    reach = 0

    @abstractmethod
    def windows(self, points: Tensor) -> Tensor:
        """Return each plane's weight, `(N, ...)`, at points `(..., d)`. Each axis runs from 0 to 2π."""

    def fourier(self, frequencies: Tensor) -> Tensor:
        """Return 1: the image is weighted, and not filtered."""
        return torch.ones_like(self.check(frequencies)[..., 0])
