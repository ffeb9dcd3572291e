"""Components that are irreducible representations of O(3), laid out as e3nn lays them out."""

from typing import Any

import torch
from torch import Tensor

from equirom.groups.fields.components import split_scale

ORTHOGONALITY = 1e-4  # Far above the round-off of an element in single precision.


class Spherical:
    """One channel axis that holds e3nn `Irreps`. They turn and mirror, and ignore the scale.

    The components of `1o` lie along array axes 0, 1 and 2, so `o3.spherical_harmonics` of
    `grid.points()` is an invariant field, with no reordering of the coordinates.
    """

    def __init__(self, irreps: Any) -> None:
        try:
            from e3nn import o3
        except ImportError as error:
            raise ImportError(f"components={irreps!r} needs e3nn; run `pip install e3nn`") from error
        try:
            self.irreps = o3.Irreps(irreps)
        except (ValueError, TypeError) as error:
            raise ValueError(
                "components must be a tensor rank, 'scalar', 'vector' or irreps such as '0e + 1o', "
                f"got {irreps!r}"
            ) from error
        if not self.irreps.dim:
            raise ValueError(f"components must hold at least one irrep, got {irreps!r}")
        self._couplings = [
            (2 * degree + 1) ** 0.5 * o3.wigner_3j(degree - 1, 1, degree, dtype=torch.float64)
            for degree in range(1, self.irreps.lmax + 1)
        ]

    def shape(self, dim: int) -> tuple[int, ...]:
        """Return the one channel axis."""
        if dim != 3:
            raise ValueError(f"irreps {self} need a grid of 3 axes, got {dim}; give a tensor rank instead")
        return (self.irreps.dim,)

    def matrices(self, jacobian: Tensor) -> Tensor:
        """Return the block-diagonal Wigner matrices, `(..., channel, channel)`."""
        turn = split_scale(jacobian)[1]
        if not torch.allclose(turn @ turn.mT, torch.eye(3).to(turn), atol=ORTHOGONALITY):
            raise ValueError(
                f"irreps {self} can only be rotated, mirrored and scaled, but this group shears or stretches "
                "them; give a tensor rank instead"
            )
        # Each degree is the top part of the one before times a vector. Being polynomials in the matrix,
        # these have no singular angles.
        blocks = [torch.ones_like(turn[..., :1, :1])]
        for coupling in (coupling.to(turn) for coupling in self._couplings):
            half = torch.einsum("...ac,...bd,cdn->...abn", blocks[-1], turn, coupling)
            blocks.append(torch.einsum("abm,...abn->...mn", coupling, half))
        mirror = torch.linalg.det(turn.detach()).sign()[..., None, None]
        result, start = turn.new_zeros(*turn.shape[:-2], self.irreps.dim, self.irreps.dim), 0
        for irrep in (irrep for copies, irrep in self.irreps for _ in range(copies)):
            span = slice(start, start := start + irrep.dim)
            result[..., span, span] = blocks[irrep.l] * (1 if irrep.p == (-1) ** irrep.l else mirror)
        return result

    def __repr__(self) -> str:
        return repr(str(self.irreps))
