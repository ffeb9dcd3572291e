"""Dilation and erosion on a group, as one operator that autograd and `torch.compile` understand.

It remembers only which tap won at each pixel, so its memory does not grow with the kernel's volume. The
processor runs compiled loops, and any other device the same steps in torch.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from equirom.lifting.layers.ops.plain import flat_indices, run_rows, transformed
from equirom.lifting.layers.stencils import cubic, lattice, outer
from equirom.lifting.transform.memory import empty


class Reads(NamedTuple):
    """How each tap reads a score whose planes are padded with their edge values and laid end to end.

    Attributes
    ----------
    spread, inner
        The pixel that each place of a padded plane holds, and the place of each pixel.
    shifts, weights, counts
        Tap `t` of plane `j` at the place `p` is the sum of `weights[j, t, e]` times the entries
        `p + shifts[j, t, e]`. The weights from `counts[j, t]` on are zero.
    """

    spread: Tensor
    inner: Tensor
    shifts: Tensor
    weights: Tensor
    counts: Tensor


def _reads(offsets: Tensor, space: Sequence[int]) -> Reads:
    device, limit = offsets.device, offsets.new_tensor(space) + 1  # Further out, nothing changes.
    first, factors = cubic(offsets.clamp(-limit, limit))
    weights = outer(list(factors.unbind(-2)))
    nodes = (first[..., None, :] + lattice(0, 3, len(space)).to(device)) * (weights != 0)[..., None]
    axes = list(zip(space, nodes.abs().flatten(0, 2).amax(0).tolist(), strict=True))
    shape = [n + 2 * pad for n, pad in axes]
    spread = flat_indices([torch.arange(-pad, n + pad, device=device) for n, pad in axes], list(space))
    inner = flat_indices([torch.arange(pad, n + pad, device=device) for n, pad in axes], shape)
    shifts = (nodes * nodes.new_tensor([math.prod(shape[a + 1 :]) for a in range(len(shape))])).sum(-1)
    shifts += len(spread) * torch.arange(len(offsets), device=device)[:, None, None]
    order = (weights == 0).byte().argsort(dim=-1, stable=True)
    return Reads(spread, inner, shifts.gather(-1, order), weights.gather(-1, order), (weights != 0).sum(-1))


def _origins(sources: Tensor, taps: int) -> Tensor:
    """Return `j T + t`, `(N, code)`: the plane and the tap that each code `r T + t` stands for."""
    return (sources[..., None] * taps + torch.arange(taps, device=sources.device)).flatten(1)


def portable(
    score: Tensor, costs: Tensor, offsets: Tensor, sources: Tensor, sign: int
) -> tuple[Tensor, Tensor]:
    """Return `sign · max_{r,t} (sign · U_j(x + offsets[j, t]) - costs[c, r, t])`, with `j = sources[i, r]`.

    `score` is `(B, C, N, *space)`, and a source of -1 is left out. The first relative and the first tap are
    the identity, which costs nothing. The second result is the code `r T + t` of each winner.
    """
    reads, best = _reads(offsets, score.shape[3:]), sign * score.flatten(3)
    padded, taps = best[..., reads.spread].flatten(2), costs.shape[2]
    winners = torch.zeros(best.shape, dtype=torch.int32, device=best.device)
    for t, count in enumerate(reads.counts.amax(0).tolist()):
        sample = torch.zeros_like(best)
        for e in range(count):
            sample.addcmul_(
                padded[..., reads.shifts[:, t, e, None] + reads.inner], reads.weights[:, t, e, None]
            )
        for r, planes in enumerate(sources.T):
            value = sample[:, :, planes] - costs[:, r, t, None, None]
            wins = (value > best) & (planes >= 0)[:, None]
            best = value.where(wins, best)
            winners.masked_fill_(wins, r * taps + t)
    return (sign * best).reshape(score.shape).contiguous(), winners.view(score.shape)


def _winning(reads: Reads, codes: Tensor, sources: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the places and the weights, `(B, C, N · pixel)`, of each term in the sums that the winners read."""
    origins = _origins(sources, reads.counts.shape[1]).expand(*codes.shape[:2], -1, -1).gather(3, codes)
    for e in range(int(reads.counts.max())):
        shifts, weights = (table[..., e].flatten()[origins] for table in (reads.shifts, reads.weights))
        yield (shifts + reads.inner).flatten(2), weights.flatten(2)


def _replay(score: Tensor, terms: Tensor, winners: Tensor, offsets: Tensor, sources: Tensor) -> Tensor:
    """Return what the winning taps read, plus their `terms`, `(C, R, T)`. It is the transpose of `slopes`."""
    reads, codes = _reads(offsets, score.shape[3:]), winners.flatten(3).long()
    padded = score.flatten(3)[..., reads.spread].flatten(2)
    total = terms.flatten(1).expand(len(score), -1, -1).gather(2, codes.flatten(2))
    for places, weights in _winning(reads, codes, sources):
        total = total + weights * padded.gather(2, places)
    return total.view(score.shape)


def portable_slopes(
    slope: Tensor, winners: Tensor, offsets: Tensor, sources: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the gradient for the score, and the sum of `slope` over the pixels that each tap won, `(C, R, T)`."""
    reads, taps = _reads(offsets, slope.shape[3:]), offsets.shape[1]
    values, codes = slope.flatten(2), winners.flatten(3).long()
    totals = slope.new_zeros(*slope.shape[:2], sources.shape[1] * taps).scatter_add_(
        2, codes.flatten(2), values
    )
    padded = slope.new_zeros(*slope.shape[:3], len(reads.spread))
    for places, weights in _winning(reads, codes, sources):
        padded.flatten(2).scatter_add_(2, places, weights * values)
    score_slope = slope.new_zeros(codes.shape).index_add_(3, reads.spread, padded)
    return score_slope.view(slope.shape), totals.sum(0).unflatten(1, (-1, taps))


morphology = torch.library.custom_op("equirom::morphology", portable, mutates_args=())
slopes = torch.library.custom_op("equirom::morphology_slopes", portable_slopes, mutates_args=())


def _items(score: Tensor) -> Tensor:
    return score.contiguous().flatten(3).flatten(0, 1)


@morphology.register_kernel("cpu")
def _(score: Tensor, costs: Tensor, offsets: Tensor, sources: Tensor, sign: int) -> tuple[Tensor, Tensor]:
    from equirom.lifting.layers.ops.loops import forward

    result, winners = (empty(score.shape, dtype, score.device) for dtype in (score.dtype, torch.int32))
    own, reads = [_items(x) for x in (score, result, winners)], _reads(offsets, score.shape[3:])
    # A tap that costs more than a channel's whole range, with the overshoot of interpolation, cannot win.
    ranges, costs = own[0].amax((1, 2)) - own[0].amin((1, 2)), costs.repeat(len(score), 1, 1)
    useless = costs > ranges[:, None, None] * (1 + reads.weights.abs().sum(-1).max()) / 2
    run_rows(forward, [*own, costs, ~useless], [score.new_tensor(sign), sources, *reads])
    return result, winners


@slopes.register_kernel("cpu")
def _(slope: Tensor, winners: Tensor, offsets: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    from equirom.lifting.layers.ops.loops import backward

    reads, origins = _reads(offsets, slope.shape[3:]), _origins(sources, offsets.shape[1])
    score_slope = empty(slope.shape, slope.dtype, slope.device)
    totals = slope.new_zeros(*slope.shape[:2], sources.shape[1], offsets.shape[1], dtype=torch.float64)
    own = [*map(_items, (slope, winners, score_slope)), totals.flatten(2).flatten(0, 1)]
    run_rows(backward, own, [origins, *reads[:2], *(table.flatten(0, 1) for table in reads[2:])])
    return score_slope, totals.sum(0).to(slope.dtype)


@morphology.register_fake
def _(score: Tensor, costs: Tensor, offsets: Tensor, sources: Tensor, sign: int) -> tuple[Tensor, Tensor]:
    return score.new_empty(score.shape), score.new_empty(score.shape, dtype=torch.int32)


@slopes.register_fake
def _(slope: Tensor, winners: Tensor, offsets: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
    return slope.new_empty(slope.shape), slope.new_empty(slope.shape[1], sources.shape[1], offsets.shape[1])


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[2:4])
    ctx.sign = inputs[4]
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, slope: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if slope is None:
        return (None,) * 5
    score_slope, totals = slopes(slope, *ctx.saved_tensors)
    return score_slope, -ctx.sign * totals, None, None, None


def _keep_winners(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[1:])


def _second_backward(ctx: Any, score: Tensor, totals: Tensor) -> tuple[Tensor | None, ...]:
    """Apply the transpose of `slopes`, which is linear in its first argument."""
    return _replay(score, totals, *ctx.saved_tensors), None, None, None


morphology.register_autograd(_backward, setup_context=_keep)
slopes.register_autograd(_second_backward, setup_context=_keep_winners)


@morphology.register_vmap
def _(info: Any, axes: tuple[int | None, ...], score: Tensor, costs: Tensor, *rest: Any) -> tuple[Any, Any]:
    """Treat the mapped axis as more channels."""
    score, costs = (
        x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)
        for x, axis in ((score, axes[0]), (costs, axes[1]))
    )
    results = morphology(score.transpose(0, 1).flatten(1, 2), costs.flatten(0, 1), *rest)
    return tuple(x.unflatten(1, costs.shape[:2]) for x in results), (1, 1)


def extremum(score: Tensor, costs: Tensor, offsets: Tensor, sources: Tensor, sign: int) -> Tensor:
    """Return the first result of `portable`, by the fastest route that gives the derivatives being asked for."""
    if transformed(score, costs):
        winners = morphology(score.detach(), costs.detach(), offsets, sources, sign)[1]
        return _replay(score, -sign * costs, winners, offsets, sources)
    result: Tensor = morphology(score, costs, offsets, sources, sign)[0]
    return result
