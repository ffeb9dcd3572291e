"""Small operations on tensors, which layers and their faster routes share."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor
from torch.autograd import forward_ad

WORTH_THREADS = 1 << 17  # Entries of the score.


def transformed(*tensors: Tensor) -> bool:
    """Tell whether `torch.func` or forward mode is watching, which would lose their way in a custom operator."""
    return not torch.compiler.is_compiling() and any(
        torch.func.debug_unwrap(x) is not x or forward_ad.unpack_dual(x).tangent is not None for x in tensors
    )


def convolve(
    values: Tensor, kernel: Tensor, stride: int = 1, padding: list[int] | None = None, step: int = 1
) -> Tensor:
    """Call torch's convolution for any number of axes, with as many groups as the kernel's shape implies."""
    dim = values.ndim - 2
    function = (torch.conv1d, torch.conv2d, torch.conv3d)[dim - 1]
    return function(values, kernel, None, stride, padding or 0, step, values.shape[1] // kernel.shape[1])


def mix(matrix: Tensor, score: Tensor, axes: int) -> Tensor:
    """Apply `matrix` at every point, to the `axes` axes after the batch, which become one."""
    columns = score.flatten(axes + 1).flatten(1, axes)
    # With a batch axis on the matrix, torch multiplies in place of transposing the score.
    return torch.unflatten(torch.bmm(matrix.expand(len(score), -1, -1), columns), 2, score.shape[axes + 1 :])


def extend(values: Tensor, indices: list[Tensor]) -> Tensor:
    """Read planes `(B, P, *space)` at indices `(P or 1, n_a)` along each axis. Edge values hold beyond it."""
    flat = flat_indices(indices, list(values.shape[2:]))
    read = values.flatten(2).gather(2, flat.expand(*values.shape[:2], -1))
    return torch.unflatten(read, 2, [index.shape[-1] for index in indices])


def flat_indices(indices: list[Tensor], shape: list[int]) -> Tensor:
    """Return the places `(..., n_0 n_1 ⋯)` in a flat plane of all combinations of clamped indices `(..., n_a)`."""
    flat = indices[0].clamp(0, shape[0] - 1)
    for index, size in zip(indices[1:], shape[1:], strict=True):
        flat = (flat[..., None] * size + index.clamp(0, size - 1)[..., None, :]).flatten(-2)
    return flat


def run_rows(loop: Callable[..., None], own: Sequence[Tensor], shared: Sequence[Tensor]) -> None:
    """Call a compiled `loop` on the rows of `own`, split among torch's number of threads."""
    workers = torch.get_num_threads() if own[0].numel() > WORTH_THREADS else 1
    arrays = [x.contiguous().numpy(force=True)[()] for x in shared]

    def run(*parts: Tensor) -> None:
        loop(*(x.numpy(force=True) for x in parts), *arrays)

    if workers == 1:
        run(*own)
    else:
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(run, *(x.tensor_split(workers) for x in own)))
