"""Finding the planes that are copies or mirror images of others."""

from itertools import product

import torch
from torch import Tensor

from equirom.lifting.kernel import LiftingKernel

TIE = 1e-9

Signs = tuple[int, ...]
Rows = slice | list[int]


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
    groups
        The sources: the planes that each complex transform gives. That is one, or two for a real score.
    orthants
        For each choice of signs of a frequency, the signs at which the kernel is evaluated in its place, and
        the plane there that stands for each plane.
    twins
        For each source, the planes that copy it, and whether they conjugate it.
    runs
        The same copies as slices `(target, source, conjugate)` of the fibre.
    """

    def __init__(self, kernel: LiftingKernel, real: bool) -> None:
        twins, self.real, self.planes = Twins(kernel.directions), real, kernel.planes
        self.real_response = not kernel.responses(torch.ones(1, kernel.dim, dtype=torch.float64)).is_complex()
        origins = twins.sources(mirrored=self.real_response)
        sources, self.orthants = origins.unique(), _orthants(kernel, twins)
        self.groups: list[list[int]] = [group.tolist() for group in sources.split(2 if real else 1)]
        self.twins: dict[int, list[tuple[int, bool]]] = {source: [] for source in sources.tolist()}
        self.runs: list[tuple[slice, slice, bool]] = []
        for plane, (source, equal) in enumerate(zip(origins.tolist(), twins.equal.tolist(), strict=True)):
            if plane != source:
                self._add_copy(plane, source, source != equal and not real)

    def targets(self, transforms: slice) -> tuple[Rows, Rows]:
        """Return the first and the second planes of these groups, as slices where they are evenly spaced."""
        groups, step = self.groups[transforms], 1 + self.real
        first, second = ([group[i] for group in groups if len(group) > i] for i in (0, 1))
        return _spaced(first, step), _spaced(second, step)

    def _add_copy(self, plane: int, source: int, conjugate: bool) -> None:
        self.twins[source].append((plane, conjugate))
        start, first = plane, source
        for target, origin, flag in self.runs[-1:]:
            if (target.stop, origin.stop, flag) == (plane, source, conjugate):
                start, first = target.start, origin.start
                self.runs.pop()
        self.runs.append((slice(start, plane + 1), slice(first, source + 1), conjugate))


def _spaced(planes: list[int], step: int) -> Rows:
    even = len(planes) > 0 and planes == list(range(planes[0], planes[-1] + 1, step))
    return slice(planes[0], planes[-1] + 1, step) if even else planes


def _orthants(kernel: LiftingKernel, twins: Twins) -> dict[Signs, tuple[Signs, list[int]]]:
    choices, rows = list(product((1, -1), repeat=kernel.dim)), twins.directions
    moves = {choices[-1]: twins.opposite}
    if kernel.axial:
        moves = {signs: matching(rows * rows.new_tensor(signs), rows) for signs in choices[1:]}
    symmetries = {signs: planes.tolist() for signs, planes in moves.items() if (planes >= 0).all()}
    symmetries[choices[0]] = twins.equal.tolist()
    found: dict[Signs, tuple[Signs, list[int]]] = {}
    for base in choices:
        if base not in found:
            for signs, planes in symmetries.items():
                found[tuple(a * b for a, b in zip(base, signs, strict=True))] = base, planes
    return found
