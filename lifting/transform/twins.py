"""Finding the planes that are copies or mirror images of others."""

import torch
from torch import Tensor

TIE = 1e-9


class Twins:
    """Equal and opposite rows among a kernel's `directions`, `(N, m)`.

    Attributes
    ----------
    equal
        For each plane, the first with the same row.
    opposite
        For each plane, the first with the opposite row, or -1.
    """

    def __init__(self, directions: Tensor) -> None:
        self.directions, slack = directions, TIE * directions.norm(dim=-1, keepdim=True)
        matches = (torch.cdist(sign * directions, directions, p=1) <= slack for sign in (1, -1))
        self.equal, self.opposite = (torch.where(m.any(1), m.int().argmax(1), -1) for m in matches)

    def sources(self, mirrored: bool) -> Tensor:
        """Return for each plane the first that equals it, or is opposite to it if `mirrored`."""
        usable = (self.opposite >= 0) & mirrored
        return torch.where(usable, self.equal.minimum(self.opposite), self.equal)

    def up_to_sign(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the distinct rows up to sign, and for each plane the index and the sign of its own."""
        sources = self.sources(mirrored=True)
        firsts, index = sources.unique(return_inverse=True)
        return self.directions[firsts], index, torch.where(sources == self.equal, 1, -1)
