"""Gauss rules on intervals, boxes and simplices."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.groups.lie.calculus import gauss, join

PANEL_NODES = 32  # Longer rules are made of several panels, whose nodes stay exact to rounding.

Rule = tuple[Tensor, Tensor]  # Nodes (..., n, p) and their weights (..., n).


def interval_rule(ends: Tensor, order: int) -> Rule:
    """Return a rule with about `order` nodes `(..., n, 1)` between each two of the sorted `ends`."""
    panels = math.ceil(order / PANEL_NODES)
    nodes, weights = gauss(order // panels, ends)
    nodes, weights = (torch.arange(panels).to(ends)[:, None] + nodes).flatten(), weights.repeat(panels)
    widths = ends.diff()[..., None] / panels
    return (ends[..., :-1, None] + widths * nodes).flatten(-2)[..., None], (widths * weights).flatten(-2)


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
