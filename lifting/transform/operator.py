"""A lift at one size and precision, as a linear map that autograd can pass through."""

import cmath
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap

Map = Callable[[Tensor], Tensor]


class Operator(ABC):
    """A real-linear map `A` from images `(batch, *space)` to scores `(batch, N, *space)`.

    Attributes
    ----------
    diagonal
        Whether `precondition` is the exact inverse of `A*A`.
    nbytes
        The memory that it holds.
    """

    diagonal: bool
    nbytes: int

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """Return `A f`."""

    @abstractmethod
    def adjoint(self, score: Tensor) -> Tensor:
        """Return `A* U`, for the real part of the sum over samples and planes."""

    @property
    @abstractmethod
    def gains(self) -> Tensor:
        """The eigenvalues of `A*A`, away from any boundary."""

    @abstractmethod
    def precondition(self, images: Tensor, damping: float) -> Tensor:
        """Divide each component of the images by its gain plus `damping`."""


class _Linear(torch.autograd.Function):
    """Applies a linear map. Its derivatives of every order are the map and its adjoint, so nothing is kept."""

    @staticmethod
    def forward(values: Tensor, there: Map, back: Map, name: str | None) -> Tensor:
        # Here the values are a plain tensor, even under torch.func.
        if name and not cmath.isfinite(values.sum().item()):
            raise ValueError(_not_finite(values, name))
        return there(values)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.there, ctx.back = inputs[1:3]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return linear(gradient, ctx.back, ctx.there), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return linear(tangent, ctx.there, ctx.back)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], values: Tensor, *others: Any) -> tuple[Tensor, int]:
        stacked = values.movedim(axes[0], 0)
        return linear(stacked.flatten(0, 1), *others).unflatten(0, stacked.shape[:2]), 0


def linear(values: Tensor, there: Map, back: Map, name: str | None = None) -> Tensor:
    """Return `there(values)`, differentiably. `back` is its adjoint, and both treat axis 0 as a batch.

    If the values have a `name`, they must be finite.
    """
    watched = values.requires_grad or debug_unwrap(values) is not values or unpack_dual(values)[1] is not None
    # Recording a step costs a tenth of a small lift, so it is skipped when nothing is being differentiated.
    result: Tensor = (_Linear.apply if watched else _Linear.forward)(values, there, back, name)
    return result


def _not_finite(values: Tensor, name: str) -> str:
    if count := int((~values.isfinite()).sum()):
        return (
            f"{name} must be finite, but {count} of {values.numel()} values are NaN or infinite; fill them in "
            "first, as torch.nan_to_num does"
        )
    return f"the values of {name} are so large that their sum overflows {values.dtype}; scale them down"
