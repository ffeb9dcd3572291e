"""Gauss rules on intervals, boxes and simplices."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor

from equirom.groups.lie.calculus import gauss, join

PANEL_NODES = 32  # Longer rules are made of several panels, whose nodes stay exact to rounding.
LEAST_INSET = 1e-6  # Keeps end nodes on their own side of a breakpoint that was rounded to single precision.

Rule = tuple[Tensor, Tensor]  # Nodes (..., n, p) and their weights (..., n).


def interval_rule(ends: Tensor, order: int) -> Rule:
    """Return a rule with about `order` nodes `(..., n, 1)` between each two of the sorted `ends`.

    Odd orders above 3 get Lobatto's rule, and the rest Gauss's. Two Gauss rules agree on a jump that is
    near the middle or an end of a panel, where neither has a node. Lobatto's of odd length has nodes there.
    """
    panels = math.ceil(order / PANEL_NODES)
    if order % 2 and order > 3:
        inset = max(LEAST_INSET, torch.finfo(ends.dtype).eps ** 0.5)
        nodes, weights = map(ends.new_tensor, _lobatto(order // panels | 1, inset))
    else:
        nodes, weights = gauss(order // panels, ends)
    nodes, weights = (torch.arange(panels).to(ends)[:, None] + nodes).flatten(), weights.repeat(panels)
    widths = ends.diff()[..., None] / panels
    return (ends[..., :-1, None] + widths * nodes).flatten(-2)[..., None], (widths * weights).flatten(-2)


@functools.cache
def _lobatto(count: int, inset: float) -> tuple[list[float], list[float]]:
    """Return Lobatto's rule on `[0, 1]`, with its end nodes inside by `inset` and its degree kept."""
    high, low, end = legendre.Legendre.basis(count), legendre.Legendre.basis(count - 2), 1 - 2 * inset
    nodes = np.asarray((high - low * (high(end) / low(end))).roots(), dtype=np.float64)
    weights = np.linalg.solve(legendre.legvander(nodes, count - 1).T, np.eye(count)[0])
    return ((nodes + 1) / 2).tolist(), weights.tolist()


def product_rule(rules: Sequence[Rule], like: Tensor) -> Rule:
    """Return the tensor product of rules, whose nodes are concatenated."""
    nodes, weights = like.new_zeros(1, 0), like.new_ones(1)
    for more_nodes, more_weights in rules:
        nodes = join(nodes[..., None, :], more_nodes[..., None, :, :]).flatten(-3, -2)
        weights = (weights[..., None] * more_weights[..., None, :]).flatten(-2)
    return nodes, weights


def simplex_rule(vertices: int, order: int, like: Tensor) -> Rule:
    """Return barycentric nodes `(n, vertices)` and weights: a cube's rule, collapsed on to the simplex."""
    cube, weights = product_rule([interval_rule(like.new_tensor([0, 1]), order)] * (vertices - 1), like)
    one = like.new_ones(1)
    left = join(one, (1 - cube).cumprod(-1))
    return left * join(cube, one), weights * left[:, :-1].prod(-1)
