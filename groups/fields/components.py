"""How the components of a field mix when it is moved."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

RANKS = {"scalar": 0, "vector": 1}


@runtime_checkable
class Components(Protocol):
    """A representation `ρ` of the invertible matrices that a group's maps have as their derivative."""

    def shape(self, dim: int) -> tuple[int, ...]:
        """Return the component axes of a field in `dim` dimensions, which precede its space axes."""

    def matrices(self, jacobian: Tensor) -> Tensor:
        """Return `ρ(J)` on the flattened components, `(..., channel, channel)`, for `J` `(..., dim, dim)`."""


def split_scale(jacobian: Tensor) -> tuple[Tensor, Tensor]:
    """Return `s`, `(..., 1, 1)`, and `J / s`, which keeps volumes."""
    scale = torch.linalg.det(jacobian).abs()[..., None, None] ** (1 / jacobian.shape[-1])
    return scale, jacobian / scale


@dataclass(frozen=True)
class Tensors:
    """Cartesian tensors: `ρ(J) = s^weight (J / s)^⊗rank`, where `s^dim = |det J|`.

    Parameters
    ----------
    rank
        The number of component axes: 0 for scalars, 1 for vectors.
    weight
        How values grow with the scale. With 0 they only turn, just as a scalar keeps its values.
        A displacement has weight 1, and a density has weight `-dim`.
    """

    rank: int = 0
    weight: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.rank, bool) or not isinstance(self.rank, Integral):
            raise TypeError(f"the rank of components must be a whole number, got {self.rank!r}")
        if self.rank < 0 or not math.isfinite(self.weight):
            raise ValueError(f"components need a rank of at least 0 and a finite weight, got {self}")

    def shape(self, dim: int) -> tuple[int, ...]:
        """Return one axis of length `dim` per rank."""
        return (dim,) * self.rank

    def matrices(self, jacobian: Tensor) -> Tensor:
        """Return `ρ(J)`, `(..., dim^rank, dim^rank)`."""
        scale, turn = split_scale(jacobian)
        product: Tensor = scale**self.weight
        for _ in range(self.rank):
            product = (
                (product[..., :, None, :, None] * turn[..., None, :, None, :]).flatten(-4, -3).flatten(-2)
            )
        return product


SCALARS = Tensors()


@dataclass(frozen=True)
class Stacked:
    """Several kinds of components, flattened and laid end to end along one channel axis."""

    parts: tuple[Components, ...]

    def shape(self, dim: int) -> tuple[int, ...]:
        """Return the one channel axis."""
        return (sum(math.prod(part.shape(dim)) for part in self.parts),)

    def matrices(self, jacobian: Tensor) -> Tensor:
        """Return the parts' matrices along the diagonal."""
        (size,), start = self.shape(jacobian.shape[-1]), 0
        result = jacobian.new_zeros(*jacobian.shape[:-2], size, size)
        for block in (part.matrices(jacobian) for part in self.parts):
            span = slice(start, start := start + block.shape[-1])
            result[..., span, span] = block
        return result


def as_components(value: Any) -> Components:
    """Return the components meant by a rank, "scalar", "vector", e3nn `Irreps`, or a list of these."""
    if isinstance(value, dict):
        return Tensors(**value)
    if isinstance(value, list):
        return Stacked(tuple(map(as_components, value)))
    if isinstance(value, Components):
        return value
    if isinstance(value, str) and value in RANKS:
        return Tensors(RANKS[value])
    if not isinstance(value, str | tuple):  # e3nn's `Irreps` are tuples.
        return Tensors(value)
    from equirom.groups.fields.irreps import Spherical

    return Spherical(value)


def as_json(components: Components) -> Any:
    """Return plain values from which `as_components` builds these components again."""
    if isinstance(components, Stacked):
        return [as_json(part) for part in components.parts]
    if isinstance(components, Tensors):
        return {"rank": int(components.rank), "weight": float(components.weight)}
    if (irreps := getattr(components, "irreps", None)) is None:
        raise TypeError(f"components={components!r} could not be saved; give ranks, Tensors or irreps")
    return str(irreps)
