"""A cell that is a box in coordinates along one-parameter subgroups."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from equirom.groups.lie.base import LieGroup
from equirom.groups.slicing.algebra import NEGLIGIBLE, chart, chart_density, commute, turns
from equirom.groups.slicing.cell import WALL_ROUNDING, FactoredCell
from equirom.groups.slicing.quadrature import Rule, interval_rule, product_rule
from equirom.groups.tensors import as_tensor


class BoxCell(FactoredCell):
    """The elements `n exp(x₁ E₁) ⋯ exp(x_k E_k)`, with every `|x_i| ≤ 1/2`.

    Parameters
    ----------
    group
        The Lie group.
    edges
        The velocities `E_i`, `(k, dim)`. Where they do not commute, those of a normal subgroup come last.
    unbounded
        The velocity axes of the subgroup over which `n` ranges.
    continuous_axes
        The velocity axes along which the subgroup is continuous, so that the cell has no extent.
    sheets
        The rows of `group.components` in which the box is repeated.
    density
        Mass per unit volume of velocities at the identity. By default the compact axes get mass 1.
    """

    def __init__(
        self,
        group: LieGroup,
        edges: Tensor | Sequence[Sequence[float]],
        unbounded: Sequence[int] = (),
        continuous_axes: Sequence[int] = (),
        sheets: Sequence[int] = (0,),
        density: float | None = None,
    ) -> None:
        super().__init__(group, unbounded, continuous_axes, sheets)
        self.edges = as_tensor(edges, "edges").double()
        shape = (len(self.bounded), group.dim)
        if self.edges.shape != shape or not torch.linalg.det(self.edges[:, self.bounded]).abs() > 0:
            raise ValueError(
                f"edges must be independent velocities that span the axes {self.bounded} of {group}, "
                f"of shape {shape}; got {self.edges.tolist()}"
            )
        basis = torch.cat([self.edges, self._directions, self._eye[list(continuous_axes)]])
        self._dual = torch.linalg.inv(basis)
        self._projector = self._dual[:, len(self.edges) : self.dim] @ self._directions
        self.flat = commute(group, self.edges)
        self._unit = density or 1 / (math.prod(turns(group, self.bounded).values()) * len(group.components))
        # The two ends of a whole turn are one wall, with this cell on both sides.
        around = group.log(group.exp(self.edges)).norm(dim=-1) < NEGLIGIBLE * self.edges.norm(dim=-1)
        self._wall_share = (1 + around.double()) / 2

    @property
    def corners(self) -> Tensor:
        halves = self.edges.new_tensor([[-0.5], [0.5]]).expand(-1, len(self.edges))
        sheets = self.group.components[self.sheets][:, None]
        return self.group.compose(sheets, chart(self.group, self.edges, halves)).flatten(0, 1)

    def coordinates(self, c: Tensor) -> Tensor:
        """Return the `x_i` of any elements, `(..., k)`."""
        return self._peel(self._bounded_part(c))

    def _peel(self, b: Tensor) -> Tensor:
        """Invert the chart: log shows the first coordinate exactly, as the later edges span an ideal."""
        found = [b[..., :0]]
        for edge, dual in zip(self.edges.to(b), self._dual.to(b).mT, strict=False):
            found.append(self.group.log(b) @ dual[:, None])
            b = self.group.compose(self.group.exp(-found[-1] * edge), b)
        return torch.cat(found, -1)

    def _bounded_share(self, b: Tensor) -> Tensor:
        depth, slack = 0.5 - self._peel(b).abs(), WALL_ROUNDING * torch.finfo(b.dtype).eps
        return torch.where(depth > slack, 1, self._wall_share.to(b) * (depth >= -slack)).prod(-1)

    def _bounded_rule(self, order: int, kinks: Tensor) -> Rule:
        edges = self.edges.to(kinks)
        cuts = self.coordinates(kinks).unbind(-1) if kinks.numel() else [edges.new_zeros(0)] * len(edges)
        coordinates, weights = product_rule([interval_rule(_pieces(cut), order) for cut in cuts], edges)
        if self.flat:
            density = torch.linalg.det(edges[:, self.bounded]).abs()
        else:
            density = chart_density(self.group, edges, coordinates, self.bounded)
        return chart(self.group, edges, coordinates), self._unit * density * weights


def _pieces(cuts: Tensor) -> Tensor:
    """Return the sorted ends of the pieces into which `cuts`, `(..., m)`, divide `[-1/2, 1/2]`."""
    inside = cuts.abs() < 0.5
    # Most cuts miss the cell. Sorting those to the end leaves few empty pieces to integrate.
    cuts = torch.where(inside, cuts, 0.5).sort().values[..., : int(inside.sum(-1).max())]
    half = cuts.new_full((*cuts.shape[:-1], 1), 0.5)
    return torch.cat([-half, cuts, half], -1)
