"""Correlation on a grid, with strides that keep its centre."""

import torch
from torch import Tensor

from equirom.lifting.layers.base import autocasting
from equirom.lifting.layers.ops.depthwise import depthwise
from equirom.lifting.layers.ops.plain import convolve, transformed
from equirom.lifting.layers.ops.tiles import tiled, worth_tiles


def leftover(size: int, stride: int) -> int:
    """Return the length of an axis that lies outside `⌈size / stride⌉` samples, `stride` apart."""
    return (size - 1) % stride


def _routed(values: Tensor, kernel: Tensor) -> bool:
    """Tell whether to leave torch's own route. Accelerators and half precision have fast routes built in."""
    return (
        values.device.type == "cpu"
        and values.dtype in (torch.float32, torch.float64)
        and not autocasting(values)
        and not transformed(values, kernel)
    )


def slide(values: Tensor, kernel: Tensor, padding: list[int], step: int = 1) -> Tensor:
    """Return `convolve` at every pixel, by the faster route."""
    if kernel.shape[:2] == (values.shape[1], 1) and _routed(values, kernel):
        result: Tensor = depthwise(values, kernel, padding, step)
        return result
    return convolve(values, kernel, 1, padding, step)


def correlate(values: Tensor, kernel: Tensor, step: int = 1, stride: int = 1) -> Tensor:
    """Correlate `(B, C, *space)`, extended by zero, with a centred kernel whose nodes are `step` apart.

    With a stride, the samples lie symmetrically about the centre. Where that puts them between two pixels,
    they are the mean of both. Starting at the first pixel instead would break equivariance at even sizes.
    """
    kernel = kernel if autocasting(values) else kernel.to(values.dtype)
    padding = [step * (size // 2) for size in kernel.shape[2:]]
    if stride == 1:
        if step == 1 and _routed(values, kernel) and worth_tiles(values, kernel):
            result: Tensor = tiled(values, kernel)
            return result
        return slide(values, kernel, padding, step)
    spare = [leftover(size, stride) for size in values.shape[2:]]
    margins = [width - extra // 2 for width, extra in zip(padding, spare, strict=True)]
    values = torch.nn.functional.pad(values, [margin for margin in reversed(margins) for _ in range(2)])
    for axis, extra in enumerate(spare, 2):
        if extra % 2:
            length = values.shape[axis] - 1
            values = (values.narrow(axis, 0, length) + values.narrow(axis, 1, length)) / 2
    return convolve(values, kernel, stride, None, step)


def correlate_planes(score: Tensor, kernels: Tensor, step: int = 1, stride: int = 1) -> Tensor:
    """Correlate each plane of `(B, C, N, *space)` with its own kernel, `(C, N, *size)`."""
    planes = correlate(score.flatten(1, 2), kernels.flatten(0, 1)[:, None], step, stride)
    return torch.unflatten(planes, 1, score.shape[1:3])
