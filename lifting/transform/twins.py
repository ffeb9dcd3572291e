"""Finding the planes that are copies or mirror images of others."""

import torch
from torch import Tensor

from equirom.lifting.kernel import LiftingKernel

TIE = 1e-9


def matching(rows: Tensor, table: Tensor) -> Tensor:
    """Return for each of `rows` the first row of `table` that equals it, or -1."""
    near = torch.cdist(rows, table, p=1) <= TIE * rows.norm(dim=-1, keepdim=True)
    return torch.where(near.any(1), near.int().argmax(1), -1)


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
        self.directions = directions
        self.equal, self.opposite = matching(directions, directions), matching(-directions, directions)

    def sources(self, mirrored: bool) -> Tensor:
        """Return for each plane the first that equals it, or is opposite to it if `mirrored`."""
        usable = (self.opposite >= 0) & mirrored
        return torch.where(usable, self.equal.minimum(self.opposite), self.equal)

    def up_to_sign(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the distinct rows up to sign, and for each plane the index and the sign of its own."""
        sources = self.sources(mirrored=True)
        firsts, index = sources.unique(return_inverse=True)
        return self.directions[firsts], index, torch.where(sources == self.equal, 1, -1)


class Plan:
    """Which planes of a score are transformed, and which are copied.

    For a real image, the opposite plane of a real response is its conjugate.

    Attributes
    ----------
    sources, opposites
        The planes that are transformed, and their opposite planes, or None unless all have one.
    mirrors
        For each axis, the plane into which mirroring it turns each plane, or None unless all have one.
    groups
        The sources that each complex transform gives: one, or two for a real score.
    twins
        For each source, the planes that copy it, and whether they conjugate it.
    runs
        The same copies as slices `(target, source, conjugate)` of the fibre.
    """

    def __init__(self, kernel: LiftingKernel, real: bool) -> None:
        twins, self.real = Twins(kernel.directions), real
        self.real_response = not kernel.responses(torch.ones(1, kernel.dim, dtype=torch.float64)).is_complex()
        origins = twins.sources(mirrored=self.real_response)
        self.sources: Tensor = origins.unique()
        self.opposites, rows = _complete(twins.opposite[self.sources]), twins.directions
        signs = 1 - 2 * torch.eye(kernel.dim).to(rows)
        self.mirrors = [_complete(matching(rows * sign, rows)) if kernel.axial else None for sign in signs]
        self.groups: list[list[int]] = [group.tolist() for group in self.sources.split(2 if real else 1)]
        self.twins: dict[int, list[tuple[int, bool]]] = {source: [] for source in self.sources.tolist()}
        self.runs: list[tuple[slice, slice, bool]] = []
        for plane, (source, equal) in enumerate(zip(origins.tolist(), twins.equal.tolist(), strict=True)):
            if plane != source:
                self._add_copy(plane, source, source != equal and not real)

    def _add_copy(self, plane: int, source: int, conjugate: bool) -> None:
        self.twins[source].append((plane, conjugate))
        start, first = plane, source
        for target, origin, flag in self.runs[-1:]:
            if (target.stop, origin.stop, flag) == (plane, source, conjugate):
                start, first = target.start, origin.start
                self.runs.pop()
        self.runs.append((slice(start, plane + 1), slice(first, source + 1), conjugate))


def _complete(planes: Tensor) -> Tensor | None:
    return planes if (planes >= 0).all() else None
