"""The nodes in frequency space at which a designed kernel has its free values."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from equirom.lifting.design.sphere import Sphere, neighbours
from equirom.lifting.kernels.radial import squared_radius

ON_NODE = 1e-14


class Table:
    """Every direction of `sphere` at each of the increasing `radii`. Values are a flat vector, radius first.

    Between radii a kernel is linear in `log |ω|`. Beyond them it keeps its value along each ray, or, if it
    is a `band` of scales, falls to zero within one more step.
    """

    def __init__(self, sphere: Sphere, radii: Tensor, band: bool) -> None:
        self.sphere, self.radii, self.band = sphere, radii, band
        self.nodes = (radii[:, None, None] * sphere.directions).flatten(0, 1)

    def stencil(self, frequencies: Tensor) -> tuple[Tensor, Tensor]:
        """Return the nodes and weights, each `(..., corner)`, that interpolate at `frequencies`, `(..., d)`."""
        around = self.sphere.stencil(frequencies)
        if len(self.radii) == 1:
            return _stacked(around)
        levels, tiny = self.radii.log().to(frequencies), torch.finfo(frequencies.dtype).tiny
        level = squared_radius(frequencies).clamp_min(tiny).log() / 2
        below = torch.bucketize(level, levels[1:-1])
        place = below + (level - levels.take(below)) / levels.diff().take(below)
        inside = place.clamp(0, len(levels) - 1)
        kept = (1 - (place - inside).abs()).clamp_min(0) if self.band else 1
        rings = [
            (ring * len(self.sphere.area), kept * weight) for ring, weight in neighbours(inside, len(levels))
        ]
        return _stacked([(start + node, a * b) for start, a in rings for node, b in around])

    def at(self, values: Tensor, frequencies: Tensor) -> Tensor:
        """Return the functions with these `values`, `(*n, nodes)`, at `frequencies`, `(..., d)`: `(*n, ...)`."""
        rows, (nodes, weights) = values.to(frequencies).view(-1, len(self.nodes)), self.stencil(frequencies)
        corners = nodes.shape[-1]
        total = embedding_bag(
            nodes.view(-1, corners),
            rows.T.contiguous(),
            mode="sum",
            per_sample_weights=weights.view(-1, corners),
        )
        return total.T.reshape(values.shape[:-1] + frequencies.shape[:-1])

    def moved(self, values: Tensor, maps: Tensor) -> Tensor | None:
        """Return the values of each `f(ω @ map)`, `(n, nodes)`, or None unless `maps` just permute the nodes."""
        if self.band or len(self.sphere.frame) > 2:
            return None
        directions = self.sphere.directions @ maps
        nodes, weights = _stacked(self.sphere.stencil(directions))
        nearest = nodes.gather(-1, weights.argmax(-1, keepdim=True))[..., 0]
        if not torch.allclose(self.sphere.directions[nearest], directions, rtol=0, atol=ON_NODE):
            return None
        return values.view(len(self.radii), -1)[:, nearest].movedim(1, 0).flatten(1)

    def measure(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each node's share of the volume, and the edges and stiffness that give the mean of `|∇f|²`.

        For a band, lengths are relative to `|ω|`, so that no scale counts for more than another.
        """
        sphere, level = self.sphere, self.radii.log()
        walls, dim = torch.cat([level[:1], (level[1:] + level[:-1]) / 2, level[-1:]]), len(sphere.frame)
        # The volumes around each ring and between each two, and the lengths of a radian and of a step out.
        shell, gap = ((at if self.band else (dim * at).exp()).diff() for at in (walls, level))
        radian, step = (1, level.diff()) if self.band else (self.radii, self.radii.diff())
        shell = shell if len(level) > 1 else torch.ones_like(level)
        shell, gap = shell / shell.sum(), gap / shell.sum()
        index = torch.arange(len(self.nodes)).view(len(level), -1)
        edges = [
            index[:, sphere.edges].movedim(1, 0).flatten(1),
            torch.stack([index[:-1], index[1:]]).flatten(1),
        ]
        around, outward = shell / radian**2, gap / step**2
        stiffness = torch.cat(
            [around.outer(sphere.stiffness).flatten(), outward.outer(sphere.area).flatten()]
        )
        return shell.outer(sphere.area).flatten(), torch.cat(edges, 1), stiffness


def _stacked(corners: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Return the nodes and the weights of all corners, along a new last axis."""
    return torch.stack([node for node, _ in corners], -1), torch.stack([weight for _, weight in corners], -1)
