"""Finding a cell for a subgroup that states none."""

import itertools

import torch
from torch import Tensor

from equirom.groups.discrete.words import Words
from equirom.groups.lie.base import LieGroup
from equirom.groups.slicing.algebra import NEGLIGIBLE, chart, commute, form_a_subgroup, turns
from equirom.groups.slicing.box import BoxCell
from equirom.groups.slicing.cell import Cell
from equirom.groups.slicing.voronoi import VoronoiCell

TRIAL_POINTS = 48
WORD_LENGTH = 3  # Enough, beyond one letter for each edge, to reach every neighbour of a box.
ADVICE = "give the subgroup a cell of its own"


def finite_cell(words: Words, elements: Tensor) -> Cell:
    """Return a finite subgroup's cell: an arc if the parent has one compact axis, or a Voronoi cell."""
    group = words.group
    members, compact = elements[group.component(elements) == 0], turns(group, words.axes)
    layout = [axis for axis in words.axes if axis not in compact], words.continuous, _sheets(group, elements)
    if not form_a_subgroup(group, list(compact)) or (not compact and len(members) > 1):
        raise ValueError(f"no velocity axes of {group} span a compact subgroup that suits a cell; {ADVICE}")
    if len(compact) > 1:
        return VoronoiCell(group, members, *layout)
    return BoxCell(group, _whole_turns(group, compact) / len(members), *layout)


def generated_cell(words: Words, generators: Tensor) -> Cell:
    """Return the box whose edges are the generators' logarithms, after checking that it tiles the parent."""
    group = words.group
    powers = [words.powers(g)[1:] for g in generators[group.component(generators) == 0]]
    powers = [table for table in powers if len(table)]
    # Of a rotation by 3/8 of a turn, the power that turns by 1/8 gives the edge.
    steps = [table[words.length(table).argmin() if words.is_cycle(table) else 0] for table in powers]
    edges = group.log(torch.stack(steps) if steps else generators[:0])
    if not _independent(edges[:, words.axes]):
        raise ValueError(
            "the logarithms of the generators are linearly dependent, so either one is redundant or they "
            f"generate no discrete subgroup; give an independent set, or {ADVICE}"
        )
    compact, spanned, spare = turns(group, words.axes), edges, list[int]()
    for axis in sorted(words.axes, key=lambda axis: axis not in compact):
        if _independent((wider := torch.cat([spanned, _whole_turns(group, {axis: 1})]))[:, words.axes]):
            spanned, spare = wider, [*spare, axis]
    circles = _whole_turns(group, {axis: compact[axis] for axis in spare if axis in compact})
    if not commute(group, circles):
        raise ValueError(f"the generators leave rotations of {group} that do not commute; {ADVICE}")
    edges = torch.cat([circles, edges])
    neighbours = words.ball(torch.cat([generators, group.exp(edges)]), len(edges) + WORD_LENGTH)
    layout = [axis for axis in spare if axis not in compact], words.continuous, _sheets(group, neighbours)
    for order in itertools.permutations(range(len(edges))):
        cell = BoxCell(group, edges[list(order)], *layout)
        if _tiles(cell, neighbours, torch.cat([generators[:0], *powers])):
            return cell
    raise ValueError(
        f"copies of the box that the generators span do not tile {group}, so the subgroup is not discrete "
        f"or has shorter elements, such as commutators; list those among the generators, or {ADVICE}"
    )


def _whole_turns(group: LieGroup, lengths: dict[int, float]) -> Tensor:
    eye = torch.eye(group.dim, dtype=torch.float64)
    return eye[list(lengths)] * eye.new_tensor(list(lengths.values()))[:, None]


def _independent(rows: Tensor) -> bool:
    rank = torch.linalg.matrix_rank(torch.nn.functional.normalize(rows, dim=-1), atol=NEGLIGIBLE)
    return bool(rank == len(rows))


def _sheets(group: LieGroup, elements: Tensor) -> list[int]:
    """Return one component from each set of those that the subgroup carries into each other."""
    orbits = group.component(group.compose(group.components[:, None], elements))
    return sorted(set(orbits.amin(-1).tolist()))


def _tiles(cell: BoxCell, neighbours: Tensor, powers: Tensor) -> bool:
    """Tell whether points in and around the box lie in exactly one copy, and no far copy comes back."""
    group, count = cell.group, len(cell.edges)
    trial = torch.quasirandom.SobolEngine(cell.dim, scramble=True, seed=0).draw(TRIAL_POINTS).double() - 0.5
    edges = torch.cat([torch.eye(group.dim).to(trial)[list(cell.unbounded)], cell.edges])
    inside, around = chart(group, edges, trial), chart(group, edges, 1.5 * trial)
    return bool(
        cell.coordinates(inside).allclose(trial[:, cell.dim - count :], atol=NEGLIGIBLE)
        and (cell.share(group.compose(around[:, None], neighbours)).sum(-1) == 1).all()
        and not cell.share(group.compose(inside[:2, None], powers)).any()
    )
