"""Five small networks of one shape, from prepared photographs `(B, 3, H, W)` to logits `(B, 1, H, W)`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

import equirom as er
from equirom.lifting import GroupConv, Lift, LiftingConv, PDELayer, Pool, Project, ScoreNorm

KERNEL = er.kernel("cake", orientations=8)
GROUP = KERNEL.subgroup
COLOURS = 3
LEVELS = 3  # Each has half the resolution of the one before.


class Level(nn.Module):
    """One level of a U-shaped network, which adds the result of the coarser levels between two blocks."""

    def __init__(
        self, block: Callable[..., nn.Module], pool: nn.Module, inputs: int, width: int, levels: int
    ):
        super().__init__()
        self.first, self.last = block(inputs, width), block(width, width)
        self.coarser = (
            nn.Sequential(pool, Level(block, pool, width, width, levels - 1)) if levels > 1 else None
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        if self.coarser is not None:
            # On even sizes this keeps the centre, as pooling does, and so it keeps equivariance.
            coarse = self.coarser(x).flatten(1, -3)
            x = x + nn.functional.interpolate(coarse, scale_factor=2, mode="bilinear").view(x.shape)
        return x + self.last(x)


class CakeLift(nn.Module):
    """The fixed lift, with its answers to ridges and to edges as separate channels."""

    def __init__(self) -> None:
        super().__init__()
        self.lift = Lift(KERNEL, padding=8)

    def forward(self, images: Tensor) -> Tensor:
        score = self.lift(images)
        return torch.cat([score.real, score.imag], 1) * KERNEL.planes


def plain_block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def group_block(inputs: int, outputs: int) -> nn.Module:
    convolution = GroupConv(GROUP, inputs, outputs, 5, separable=True, bias=False)
    return nn.Sequential(convolution, ScoreNorm(GROUP, outputs), nn.ReLU(inplace=True))


def pde_block(inputs: int, outputs: int) -> nn.Module:
    return PDELayer(GROUP, inputs, outputs)


def plain_network(width: int = 9) -> nn.Module:
    body = Level(plain_block, nn.MaxPool2d(2), width, width, LEVELS)
    return nn.Sequential(plain_block(COLOURS, width), body, nn.Conv2d(width, 1, 1))


def lifted_network(block: Callable[..., nn.Module], width: int, fixed: bool) -> nn.Module:
    lift = CakeLift() if fixed else LiftingConv(GROUP, COLOURS, 2 * COLOURS, 7, bias=False)
    body = Level(block, Pool(GROUP), 2 * COLOURS, width, LEVELS)
    return nn.Sequential(lift, body, Project(GROUP), nn.Conv2d(width, 1, 1))


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "cnn": plain_network,
    "gcnn-learned": partial(lifted_network, group_block, 9, fixed=False),
    "gcnn-cake": partial(lifted_network, group_block, 9, fixed=True),
    "pde-learned": partial(lifted_network, pde_block, 8, fixed=False),
    "pde-cake": partial(lifted_network, pde_block, 8, fixed=True),
}
