"""The lift of a kernel whose planes are windows in space."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.lifting.kernel import WindowKernel
from equirom.lifting.transform.memory import empty
from equirom.lifting.transform.operator import Operator


class WindowBank(Operator):
    """The lift as products in space. `move` is an element of the subgroup's parent that shifts the windows."""

    diagonal = True

    def __init__(
        self, kernel: WindowKernel, shape: Sequence[int], real: bool, like: Tensor, move: Tensor | None = None
    ) -> None:
        axes = [math.tau / n * torch.arange(n, dtype=torch.float64, device=like.device) for n in shape]
        points = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
        if move is not None:
            points = kernel.subgroup.act(kernel.subgroup.inverse(move.to(points)), points)
        windows = kernel.windows(points).to(like.dtype)
        for axis in range(1, windows.ndim):
            if (windows == (first := windows.narrow(axis, 0, 1))).all():
                windows = first.clone()
        self.windows, self.nbytes = windows, windows.nbytes
        self.dtype = like.dtype if real else like.dtype.to_complex()

    def forward(self, images: Tensor) -> Tensor:
        score = empty((len(images), len(self.windows), *images.shape[1:]), self.dtype, images.device)
        return torch.mul(images[:, None].to(self.dtype), self.windows.to(self.dtype), out=score)

    def adjoint(self, score: Tensor) -> Tensor:
        images = score.real.new_zeros(len(score), *score.shape[2:])
        for plane, window in zip(score.real.unbind(1), self.windows, strict=True):
            images.addcmul_(plane, window)
        return images

    @property
    def gains(self) -> Tensor:
        return self.windows.square().sum(0)

    def precondition(self, images: Tensor, damping: float) -> Tensor:
        return images / (self.gains + damping)
