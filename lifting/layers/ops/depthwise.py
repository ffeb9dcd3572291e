"""Correlation of each channel with its own kernel, with a gradient for the kernels that is fast on a processor.

Torch's own gradient takes ten times as long as the correlation, once a kernel is wider than 3.
"""

import math
from typing import Any

import torch
from torch import Tensor

from equirom.lifting.layers.ops.plain import convolve, flat_indices, run_rows


@torch.library.custom_op("equirom::depthwise", mutates_args=())
def depthwise(values: Tensor, kernel: Tensor, padding: list[int], step: int) -> Tensor:
    """Correlate `(B, C, *space)`, padded with zeros, with `(C, 1, *size)`, whose nodes are `step` apart."""
    return convolve(values, kernel, 1, padding, step).contiguous()


@torch.library.custom_op("equirom::depthwise_slope", mutates_args=(), device_types="cpu")
def depthwise_slope(values: Tensor, slope: Tensor, sizes: list[int], padding: list[int], step: int) -> Tensor:
    """Return the gradient for the kernel of `depthwise`, from the gradient `slope` for its result."""
    from equirom.lifting.layers.ops.loops import lagged_products

    space, results = values.shape[2:], slope.shape[2:]
    shape = [n + 2 * pad for n, pad in zip(space, padding, strict=True)]
    # Where each row of either array starts in a padded plane.
    rows = [torch.arange(n) + pad for n, pad in zip([*space[:-1], 1], padding, strict=True)]
    slope_rows = [torch.arange(n) for n in [*results[:-1], 1]]
    lags = [step * torch.arange(size) for size in sizes]
    sums = values.new_empty(*values.shape[:2], math.prod(sizes))
    own = [*(x.contiguous().flatten(2) for x in (values, slope)), sums]
    shared = [
        *(flat_indices(indices, shape) for indices in (rows, slope_rows, lags)),
        torch.tensor(math.prod(shape)),
    ]
    run_rows(lagged_products, [x.flatten(0, 1) for x in own], shared)
    return sums.sum(0).view(-1, 1, *sizes)


@depthwise.register_fake
def _(values: Tensor, kernel: Tensor, padding: list[int], step: int) -> Tensor:
    axes = zip(values.shape[2:], kernel.shape[2:], padding, strict=True)
    return values.new_empty(*values.shape[:2], *(n + 2 * pad - step * (k - 1) for n, k, pad in axes))


@depthwise_slope.register_fake
def _(values: Tensor, slope: Tensor, sizes: list[int], padding: list[int], step: int) -> Tensor:
    return values.new_empty(values.shape[1], 1, *sizes)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.padding, ctx.step = inputs[-2:]


def _adjoint(ctx: Any, slope: Tensor, kernel: Tensor) -> Tensor:
    padding = [ctx.step * (k - 1) - pad for k, pad in zip(kernel.shape[2:], ctx.padding, strict=True)]
    result: Tensor = depthwise(slope, kernel.flip(list(range(2, kernel.ndim))), padding, ctx.step)
    return result


def _backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
    (values, kernel), needs = ctx.saved_tensors, ctx.needs_input_grad
    return (
        _adjoint(ctx, slope, kernel) if needs[0] else None,
        depthwise_slope(values, slope, list(kernel.shape[2:]), ctx.padding, ctx.step) if needs[1] else None,
        None,
        None,
    )


def _slope_backward(ctx: Any, kernel: Tensor) -> tuple[Tensor | None, ...]:
    values, slope = ctx.saved_tensors
    return _adjoint(ctx, slope, kernel), depthwise(values, kernel, ctx.padding, ctx.step), None, None, None


depthwise.register_autograd(_backward, setup_context=_keep)
depthwise_slope.register_autograd(_slope_backward, setup_context=_keep)
