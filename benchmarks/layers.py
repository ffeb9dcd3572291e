"""Measure the layers: `python benchmarks/layers.py [accuracy] [speed] [memory]`.

The setting is 8 orientations, 16 → 16 channels and 8 scores of 64², in float32. Times are the least of several
calls, as ratios within the run. `accuracy` needs scikit-image for its picture, and `speed` times e2cnn if it is
installed.
"""

import argparse
import multiprocessing
import resource
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from lift import error, timed
from scipy import ndimage
from torch import Tensor, nn

import equirom as er
from equirom.lifting import Convection, Diffusion, Dilation, GroupConv, Lift, PDELayer, Pool

KERNEL = er.kernel("cake", orientations=8)
GROUP, CHANNELS, SHAPE = KERNEL.subgroup, 16, (8, 16, 8, 64, 64)
convolution = partial(GroupConv, GROUP, CHANNELS, CHANNELS)
LAYERS: dict[str, Callable[[], nn.Module]] = {
    "GroupConv 5": partial(convolution, 5),
    "GroupConv 11": partial(convolution, 11),
    "GroupConv 5, separable": partial(convolution, 5, separable=True),
    "PDELayer": partial(PDELayer, GROUP, CHANNELS, CHANNELS),
    "PDELayer, wide": lambda: widened(PDELayer(GROUP, CHANNELS, CHANNELS)),
}
PARTS = {kind.__name__: partial(kind, GROUP, CHANNELS) for kind in (Convection, Diffusion, Dilation)}
SHRINKING = {"GroupConv 5, stride 2": partial(convolution, 5, stride=2), "Pool": partial(Pool, GROUP)}


def widened(layer: PDELayer) -> PDELayer:
    """Cut the metrics to a tenth of those that the layer starts with, so that every tap can win."""
    for step in (layer.dilation, layer.erosion):
        step.log_metric.detach().sub_(np.log(10))
    return layer


def radii(side: int) -> np.ndarray:
    return np.hypot(*(np.indices((side, side)) - (side - 1) / 2)) / (side / 2)


def smooth_scores(side: int = 64) -> dict[str, Tensor]:
    """Return three inputs that are blurred by 2 pixels and tapered, from the smoothest to the roughest."""
    from skimage.data import camera

    taper = (1 + np.cos(np.pi * np.clip((radii(side) - 0.6) / 0.25, 0, 1))) / 2
    blur, lift = partial(ndimage.gaussian_filter, sigma=2, axes=(-2, -1)), Lift(KERNEL, real=True)
    crops = blur(camera()[::2, ::2] / 255).reshape(4, side, 4, side).swapaxes(1, 2).reshape(1, -1, side, side)
    noise = blur(np.random.default_rng(0).normal(size=(1, *SHAPE[1:3], side, side)))
    noise *= taper / noise.std()
    scores = {
        "camera": lift(crops * taper),
        "lifted noise": lift(noise[:, :, 0]),
        "noise": torch.tensor(noise),
    }
    return {name: score.float() for name, score in scores.items()}


def eighth_turn(score: Tensor) -> Tensor:
    return torch.from_numpy(ndimage.rotate(score.roll(1, 2), 45, (-2, -1), reshape=False, order=5))


def quarter_turn(score: Tensor) -> Tensor:
    return score.roll(2, 2).rot90(1, (-2, -1))


@torch.no_grad()
def accuracy() -> None:
    scores = smooth_scores()
    turned = {name: eighth_turn(score) for name, score in scores.items()}
    print(f"Equivariance: 90° on white noise, worst of 64² and 63 × 48; 45° on {', '.join(scores)}")
    for name, build in (LAYERS | PARTS | SHRINKING).items():
        torch.manual_seed(0)
        layer, noises = build(), [torch.randn(2, *SHAPE[1:3], *space) for space in ((64, 64), (63, 48))]
        errors = [max(error(layer(quarter_turn(x)), quarter_turn(layer(x))) for x in noises)]
        for kind, score in scores.items() if name not in SHRINKING else ():
            inside = (..., torch.from_numpy(radii(score.shape[-1]) < 0.85))
            errors.append(error(layer(turned[kind])[inside], eighth_turn(layer(score))[inside]))
        print(f"  {name:24}", *(f"{value:.1e}" for value in errors), flush=True)


def times(layer: Callable[[Tensor], Tensor], score: Tensor) -> np.ndarray:
    """Return the time of a forward pass, and of one with gradients for the weights and the input."""
    leaf = score.clone().requires_grad_()
    with torch.no_grad():
        forward = timed(lambda: layer(score))
    return np.array([forward, timed(lambda: layer(leaf).backward(score))])


def peer_times(size: int, score: Tensor) -> np.ndarray:
    """Time e2cnn: forward in evaluation mode, where its kernel is ready, and with backward in training mode."""
    from e2cnn import gspaces
    from e2cnn import nn as e2

    space = gspaces.Rot2dOnR2(SHAPE[2])
    field = e2.FieldType(space, [space.regular_repr] * CHANNELS)
    layer = e2.R2Conv(field, field, size, padding=size // 2, initialize=False)
    nn.init.normal_(layer.weights, std=0.01)

    def run(x: Tensor) -> Tensor:
        if layer.training != torch.is_grad_enabled():
            layer.train(torch.is_grad_enabled())
        return layer(e2.GeometricTensor(x, field)).tensor

    return times(run, score.flatten(1, 2))


def speed() -> None:
    score, width = torch.randn(SHAPE), CHANNELS * SHAPE[2]
    yardstick, peers = times(nn.Conv2d(width, width, 5, padding=2), score.flatten(1, 2)), {}
    if find_spec("e2cnn"):
        with warnings.catch_warnings(action="ignore"):
            peers = {size: peer_times(size, score) for size in (5, 11)}
    print("Time in Conv2d(128, 128, 5), and speed against e2cnn: forward / with backward")
    for name, build in (LAYERS | PARTS).items():
        layer = build()
        seconds = times(layer, score)
        line = f"  {name:24} built in {1e3 * timed(build):3.0f} ms  " + "{:.2f} / {:.2f}".format(
            *seconds / yardstick
        )
        if peers and isinstance(layer, GroupConv):
            line += "  {:.1f} / {:.1f}".format(*peers[layer.kernel_size] / seconds)
        print(line, flush=True)


def peak(size: int) -> float:
    """Return the growth of a fresh process's peak memory in a pass with backward, in units of the score."""
    layer, score = PDELayer(GROUP, CHANNELS, CHANNELS, size), torch.randn(SHAPE, requires_grad=True)
    layer(score[:1, :, :, :8, :8].detach()).sum().backward()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    layer(score).backward(score.detach())
    return 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / score.nbytes


def memory() -> None:
    print("Peak memory of PDELayer with backward, in scores")
    for size in (3, 5, 9):
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            print(f"  kernel_size {size}: {pool.apply(peak, (size,)):.1f}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    for part in arguments.parts:
        parts[part]()
