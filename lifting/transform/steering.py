"""A kernel's planes, all moved by one element of the continuous group."""

from typing import Any

import torch
from torch import Tensor

from equirom.groups import DiscreteSubgroup
from equirom.groups.tensors import as_tensor
from equirom.lifting.kernel import LiftingKernel, linear_parts


def as_move(kernel: LiftingKernel, angle: Any) -> Tensor:
    """Return an element of the subgroup's parent. A number is a velocity along the axis that turns."""
    parent, move = kernel.subgroup.continuous, as_tensor(angle, "angle").detach()
    if move.is_complex() or not move.isfinite().all():
        raise ValueError(f"angle must be real and finite, got {angle}")
    move = move.to("cpu", torch.float64)
    if move.shape == parent.identity().shape:
        return move
    axes = torch.eye(parent.dim, dtype=torch.float64)
    if parent.dim > 1:
        steps = linear_parts(parent, parent.exp(axes), kernel.dim)
        axes = axes[(steps - steps.mT).flatten(1).norm(dim=1) > 1e-9]
    if move.ndim or len(axes) != 1:
        allowed = "a number or " if len(axes) == 1 else ""
        raise ValueError(
            f"angle must be {allowed}one element of {parent}, of shape {tuple(parent.identity().shape)}; "
            f"got shape {tuple(move.shape)}"
        )
    return parent.exp(move * axes[0])


class Steered(LiftingKernel):
    """The planes of the elements `move h`, for each `h` in the subgroup of `kernel`."""

    def __init__(self, kernel: LiftingKernel, move: Tensor) -> None:
        self.kernel, self.matrix = kernel, linear_parts(kernel.subgroup, move, kernel.dim)

    @property
    def subgroup(self) -> DiscreteSubgroup:
        return self.kernel.subgroup

    @property
    def dim(self) -> int:
        return self.kernel.dim

    @property
    def planes(self) -> int:
        return self.kernel.planes

    @property
    def directions(self) -> Tensor:
        return self.kernel.directions

    def fourier(self, frequencies: Tensor) -> Tensor:
        return self.kernel.fourier(frequencies @ self.matrix.to(frequencies))

    def responses(self, frequencies: Tensor) -> Tensor:
        return self.kernel.responses(frequencies @ self.matrix.to(frequencies))
