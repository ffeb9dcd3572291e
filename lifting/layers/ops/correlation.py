"""Correlation on a grid, with strides that keep its centre."""

import torch
from torch import Tensor

from equirom.lifting.layers.base import autocasting
from equirom.lifting.layers.ops.tiles import tiled, worth_tiles


def convolve(
    values: Tensor, kernel: Tensor, stride: int = 1, padding: list[int] | None = None, step: int = 1
) -> Tensor:
    """Call torch's convolution for any number of axes, with as many groups as the kernel's shape implies."""
    dim = values.ndim - 2
    function = (torch.conv1d, torch.conv2d, torch.conv3d)[dim - 1]
    return function(values, kernel, None, stride, padding or 0, step, values.shape[1] // kernel.shape[1])


def leftover(size: int, stride: int) -> int:
    """Return the length of an axis that lies outside `⌈size / stride⌉` samples, `stride` apart."""
    return (size - 1) % stride


def correlate(values: Tensor, kernel: Tensor, step: int = 1, stride: int = 1) -> Tensor:
    """Correlate `(B, C, *space)`, extended by zero, with a centred kernel whose nodes are `step` apart.

    With a stride, the samples lie symmetrically about the centre. Where that puts them between two pixels,
    they are the mean of both. Starting at the first pixel instead would break equivariance at even sizes.
    """
    kernel = kernel if autocasting(values) else kernel.to(values.dtype)
    padding = [step * (size // 2) for size in kernel.shape[2:]]
    if stride == 1:
        if step == 1 and not autocasting(values) and worth_tiles(values, kernel):
            return tiled(values, kernel)
        return convolve(values, kernel, 1, padding, step)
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
    return planes.unflatten(1, score.shape[1:3])


def mix(matrix: Tensor, score: Tensor, axes: int) -> Tensor:
    """Apply `matrix` at every point, to the `axes` axes after the batch, which become one."""
    columns = score.flatten(axes + 1).flatten(1, axes)
    # With a batch axis on the matrix, torch multiplies in place of transposing the score.
    return torch.bmm(matrix.expand(len(score), -1, -1), columns).unflatten(2, score.shape[axes + 1 :])


def extend(values: Tensor, indices: list[Tensor]) -> Tensor:
    """Read planes `(B, P, *space)` at indices `(P or 1, n_a)` along each axis. Edge values hold beyond it."""
    flat = flat_indices(indices, list(values.shape[2:]))
    read = values.flatten(2).gather(2, flat.expand(*values.shape[:2], -1))
    return read.unflatten(2, [index.shape[-1] for index in indices])


def flat_indices(indices: list[Tensor], shape: list[int]) -> Tensor:
    """Return the places `(..., n_0 n_1 ⋯)` in a flat plane of all combinations of clamped indices `(..., n_a)`."""
    flat = indices[0].clamp(0, shape[0] - 1)
    for index, size in zip(indices[1:], shape[1:], strict=True):
        flat = (flat[..., None] * size + index.clamp(0, size - 1)[..., None, :]).flatten(-2)
    return flat
