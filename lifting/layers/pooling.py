"""Normalising a score, shrinking it in space, and reducing its fibre."""

import torch
from torch import Tensor
from torch.nn import functional

from equirom.groups import DiscreteSubgroup
from equirom.groups.tensors import as_count
from equirom.lifting.layers.base import Layer, as_choice
from equirom.lifting.layers.ops.correlation import leftover


class ScoreNorm(Layer):
    """Batch normalisation with one mean, variance, gain and bias for all planes of a channel.

    `eps`, `momentum` and `affine` are those of `torch.nn.BatchNorm1d`, which is the attribute `norm`.
    """

    def __init__(
        self,
        subgroup: DiscreteSubgroup,
        channels: int,
        *,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
    ) -> None:
        super().__init__(subgroup, as_count(channels, "channels"))
        self.norm = torch.nn.BatchNorm1d(channels, eps, momentum, affine)

    def forward(self, score: Tensor) -> Tensor:
        """Return the normalised score."""
        self.check(score, self.norm.running_mean)
        normalised: Tensor = self.norm(score.flatten(2))
        return normalised.view(score.shape)


class Pool(Layer):
    """The maximum or the mean over blocks of pixels, which shrinks an axis of `n` to `⌈n / size⌉`.

    The blocks lie symmetrically about the centre. Where blocks of `size` cannot, they are one pixel wider
    and overlap: size 2 takes blocks of 2 on an even axis, and of 3 on an odd one.
    """

    shown = ("size", "mode")

    def __init__(self, subgroup: DiscreteSubgroup, size: int = 2, mode: str = "max") -> None:
        super().__init__(subgroup)
        self.size, self.mode = as_count(size, "size"), as_choice(mode, "mode", ("max", "mean"))

    def forward(self, score: Tensor) -> Tensor:
        """Return the smaller score."""
        self.check(score)
        widths, pads = [], []
        for length in score.shape[3:]:
            missing = self.size - 1 - leftover(length, self.size)
            widths.append(min(self.size + (1 if missing % 2 else 0), length))
            pads.append((missing + 1) // 2 if length > self.size else 0)
        planes = score.flatten(1, 2)
        if self.mode == "max":
            pooled = getattr(functional, f"max_pool{self.dim}d")(planes, widths, self.size, pads)
        else:
            average = getattr(functional, f"avg_pool{self.dim}d")
            precise = planes.to(torch.promote_types(planes.dtype, torch.float32))
            pooled = average(precise, widths, self.size, pads, count_include_pad=False).to(planes.dtype)
        result: Tensor = pooled.unflatten(1, score.shape[1:3])
        return result


class Project(Layer):
    """The "max", "mean" or "sum" over the fibre, from a score `(B, C, N, *space)` to images `(B, C, *space)`."""

    shown = ("mode",)

    def __init__(self, subgroup: DiscreteSubgroup, mode: str = "max") -> None:
        super().__init__(subgroup)
        self.mode = as_choice(mode, "mode", ("max", "mean", "sum"))

    def forward(self, score: Tensor) -> Tensor:
        """Return the images."""
        self.check(score)
        if self.mode == "max":
            return score.amax(2)
        return score.mean(2) if self.mode == "mean" else score.sum(2)
