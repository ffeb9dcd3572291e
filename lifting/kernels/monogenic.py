"""The monogenic signal, as a field of Clifford multivectors."""

from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from equirom.groups import Cyclic, DiscreteSubgroup, Octahedral
from equirom.lifting.kernel import LiftingKernel, linear_parts
from equirom.lifting.kernels.radial import squared_radius
from equirom.lifting.options import as_whole


class Monogenic(LiftingKernel):
    """The embedding `f ↦ f + Σ_i (R_i f) e_i`, where the Riesz transform `R_i` multiplies by `-i ω_i / |ω|`.

    The fibre holds the `2ᵈ` blades by grade (`1, e0, e1, e01` in the plane), not the elements of a group:
    rotations mix them by `representation`. All are real, those above grade 1 are zero, and the scalar part
    is the image, which `Lift.project` returns. `subgroup` is the grid's own rotations.

    Parameters
    ----------
    dim
        The number of space axes, 2 or 3.
    """

    sums_to_one, summed = True, slice(0, 1)

    def __init__(self, dim: int = 2) -> None:
        self._dim = as_whole(dim, "dim", 2, 3)
        self._subgroup = Cyclic(4) if dim == 2 else Octahedral()
        self.blades = [blade for grade in range(dim + 1) for blade in combinations(range(dim), grade)]

    @property
    def subgroup(self) -> DiscreteSubgroup:
        return self._subgroup

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def planes(self) -> int:
        return len(self.blades)

    @property
    def directions(self) -> Tensor:
        # The blades above grade 1 get rows of zeros, since they are all equal.
        return torch.eye(self.planes, dtype=torch.float64)[:, : self.dim + 1]

    def fourier(self, frequencies: Tensor) -> Tensor:
        """Return the transform of the scalar part's kernel, which is 1."""
        return torch.ones_like(self.check(frequencies)[..., 0])

    def responses(self, frequencies: Tensor) -> Tensor:
        frequencies = self.check(frequencies)
        square = squared_radius(frequencies)
        riesz = -1j * frequencies.movedim(-1, 0) / torch.where(square > 0, square, 1).sqrt()
        higher = riesz.new_zeros(self.planes - self.dim - 1, *square.shape)
        return torch.cat([torch.ones_like(riesz[:1]), riesz, higher])

    def representation(self, g: Tensor) -> Tensor:
        """Return the minors of the rotations `g`, `(..., p)`, by which they act on blades."""
        matrices = linear_parts(self.subgroup, self.subgroup.check(g, "g"), self.dim)
        minors = matrices.new_zeros(*matrices.shape[:-2], self.planes, self.planes)
        for i, rows in enumerate(self.blades):
            for j, columns in enumerate(self.blades):
                if len(rows) == len(columns):
                    minors[..., i, j] = torch.linalg.det(matrices[..., list(rows), :][..., list(columns)])
        return minors

    def config(self) -> dict[str, Any]:
        return {"dim": self.dim}
