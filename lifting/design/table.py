"""The nodes in frequency space at which a designed kernel has its free values."""

import torch
from torch import Tensor

from equirom.lifting.design.sphere import Sphere, neighbours


class Table:
    """Every direction of `sphere` at each of the increasing `radii`. Values are a flat vector, radius first.

    Between radii a kernel is linear in `log |ω|`. Beyond them it keeps its value along each ray, or, if it
    is a `band` of scales, falls to zero within one more step.
    """

    def __init__(self, sphere: Sphere, radii: Tensor, band: bool) -> None:
        self.sphere, self.radii, self.band = sphere, radii, band
        self.nodes = (radii[:, None, None] * sphere.directions).flatten(0, 1)

    def stencil(self, frequencies: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return the nodes and weights, each `(...)`, that interpolate at `frequencies`, `(..., d)`."""
        around = self.sphere.stencil(frequencies)
        if len(self.radii) == 1:
            return around
        levels, tiny = self.radii.log().to(frequencies), torch.finfo(frequencies.dtype).tiny
        level = frequencies.norm(dim=-1).clamp_min(tiny).log()
        below = torch.bucketize(level, levels[1:-1])
        place = below + (level - levels[below]) / levels.diff()[below]
        inside = place.clamp(0, len(levels) - 1)
        kept = (1 - (place - inside).abs()).clamp_min(0) if self.band else 1
        rings = [
            (ring * len(self.sphere.area), kept * weight) for ring, weight in neighbours(inside, len(levels))
        ]
        return [(start + node, a * b) for start, a in rings for node, b in around]

    def at(self, values: Tensor, frequencies: Tensor) -> Tensor:
        """Return the function with these `values` at `frequencies`, `(..., d)`."""
        values, total = values.to(frequencies), frequencies.new_zeros(frequencies.shape[:-1])
        for node, weight in self.stencil(frequencies):
            total = total.addcmul(values[node], weight)
        return total

    def measure(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each node's share of the volume, and the edges and stiffness that give the mean of `|∇f|²`.

        For a band, lengths are relative to `|ω|`, so that no scale counts for more than another.
        """
        sphere, level = self.sphere, self.radii.log()
        unit = torch.ones_like(level) if self.band else self.radii
        walls = torch.cat([level[:1], (level[1:] + level[:-1]) / 2, level[-1:]])
        shell = (walls.diff() if len(level) > 1 else unit) * unit ** len(sphere.frame)
        shell = shell / shell.sum()
        index = torch.arange(len(self.nodes)).view(len(level), -1)
        edges = [
            index[:, sphere.edges].movedim(1, 0).flatten(1),
            torch.stack([index[:-1], index[1:]]).flatten(1),
        ]
        around = shell / unit**2
        outward = (around[1:] * around[:-1]).sqrt() / level.diff() ** 2
        stiffness = torch.cat(
            [around.outer(sphere.stiffness).flatten(), outward.outer(sphere.area).flatten()]
        )
        return shell.outer(sphere.area).flatten(), torch.cat(edges, 1), stiffness
