"""Correlation of each channel with its own kernel, and its gradients, in compiled loops.

On a processor, torch's own route copies the score into another layout and back, and its gradient for a kernel
wider than 3 takes ten times as long as the correlation.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from equirom.lifting.layers.ops.plain import flat_indices, run_rows
from equirom.lifting.transform.memory import empty


def _shrunk(values: Tensor, sizes: Sequence[int], padding: list[int], step: int) -> list[int]:
    """Return the sizes in space of the result."""
    return [n + 2 * pad - step * (k - 1) for n, k, pad in zip(values.shape[2:], sizes, padding, strict=True)]


def _layout(values: Tensor, sizes: Sequence[int], padding: list[int], step: int) -> list[Tensor]:
    """Return where rows of values, rows of results and taps lie in a flat padded plane, and its length."""
    space, results = values.shape[2:], _shrunk(values, sizes, padding, step)
    shape = [n + 2 * pad for n, pad in zip(space, padding, strict=True)]
    rows = [torch.arange(n) + pad for n, pad in zip([*space[:-1], 1], padding, strict=True)]
    result_rows, lags = [torch.arange(n) for n in [*results[:-1], 1]], [step * torch.arange(k) for k in sizes]
    return [
        *(flat_indices(indices, shape) for indices in (rows, result_rows, lags)),
        torch.tensor(math.prod(shape)),
    ]


def _items(*tensors: Tensor) -> list[Tensor]:
    return [x.contiguous().flatten(2).flatten(0, 1) for x in tensors]


@torch.library.custom_op("equirom::depthwise", mutates_args=(), device_types="cpu")
def depthwise(values: Tensor, kernel: Tensor, padding: list[int], step: int) -> Tensor:
    """Correlate `(B, C, *space)`, padded with zeros, with `(C, 1, *size)`, whose nodes are `step` apart."""
    from equirom.lifting.layers.ops.loops import lagged_sums

    sizes = kernel.shape[2:]
    result = empty([*values.shape[:2], *_shrunk(values, sizes, padding, step)], values.dtype, values.device)
    kernels = kernel.flatten(1).expand(len(values), -1, -1)
    run_rows(lagged_sums, _items(values, kernels, result), _layout(values, sizes, padding, step))
    return result


@torch.library.custom_op("equirom::depthwise_slope", mutates_args=(), device_types="cpu")
def depthwise_slope(values: Tensor, slope: Tensor, sizes: list[int], padding: list[int], step: int) -> Tensor:
    """Return the gradient for the kernel of `depthwise`, from the gradient `slope` for its result."""
    from equirom.lifting.layers.ops.loops import lagged_products

    sums = values.new_empty(*values.shape[:2], math.prod(sizes))
    run_rows(lagged_products, _items(values, slope, sums), _layout(values, sizes, padding, step))
    return sums.sum(0).view(-1, 1, *sizes)


@depthwise.register_fake
def _(values: Tensor, kernel: Tensor, padding: list[int], step: int) -> Tensor:
    return values.new_empty(*values.shape[:2], *_shrunk(values, kernel.shape[2:], padding, step))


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
