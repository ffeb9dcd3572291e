"""Leading singular vectors."""

import torch
from torch import Tensor

from equirom.groups.tensors import chunks, energy

OVERSAMPLING = 8
GRAM_RESOLUTION = 1e-4  # A Gram matrix squares singular values, so smaller ones need a second pass.


def leading_svd(matrix: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the first `rank` terms of the singular value decomposition `U, S, Vh`, to round-off.

    The eigenvectors of the smaller Gram matrix give the subspace, at a fraction of an SVD's cost.
    """
    if matrix.shape[0] > matrix.shape[1]:
        left, values, right = leading_svd(matrix.mH, rank)
        return right.mH.resolve_conj(), values, left.mH.resolve_conj()
    squares, vectors = torch.linalg.eigh(matrix @ matrix.mH)
    basis = vectors[:, -(rank + OVERSAMPLING) :].flip(1)
    if squares[-min(rank, len(squares))] < GRAM_RESOLUTION**2 * squares[-1]:
        for _ in range(2):
            basis = torch.linalg.qr(matrix @ torch.linalg.qr(matrix.mH @ basis).Q).Q
    else:
        basis = basis[:, :rank]
    right, triangle = torch.linalg.qr((basis.mH @ matrix).mH)
    left, values, turn = torch.linalg.svd(triangle.mH)
    return basis @ left[:, :rank], values[:rank], (turn[:rank] @ right.mH).resolve_conj()


def tail_energies(matrix: Tensor, left: Tensor, values: Tensor, right: Tensor) -> Tensor:
    """Return the squared error after 0, 1, ... all of these terms, without subtracting large numbers."""
    rest = sum(energy(matrix[rows] - (left[rows] * values) @ right) for rows in chunks(*matrix.shape))
    return torch.cat([values.square(), torch.as_tensor(rest)[None]]).flip(0).cumsum(0).flip(0)


def rough_svd(matrices: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Estimate the left singular vectors and squared singular values of a batch, largest first.

    Two steps of subspace iteration suffice to compare fits and to start one.
    """
    rows, columns = matrices.shape[-2:]
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(min(rank + 2, rows, columns), rows, generator=generator, dtype=torch.float64)
    right = start.to(matrices) @ matrices
    for _ in range(2):
        basis = torch.linalg.qr(matrices @ right.mH).Q
        right = basis.mH @ matrices
    squares, turn = torch.linalg.eigh(right @ right.mH)
    return (basis @ turn).flip(-1)[..., :rank], squares.flip(-1)[..., :rank].clamp_min(0)
