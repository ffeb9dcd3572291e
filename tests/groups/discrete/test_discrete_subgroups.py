"""The discrete subgroups: their members, their nearest elements, and what is refused."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import equirom as er
from equirom.groups import DiscreteSubgroup, FiniteSubgroup, Grid

SO2, O2, SE2 = (er.group(name) for name in ("so2", "o2", "se2"))
FINITE = {
    "cyclic": (er.group("cyclic", order=7), 7),
    "dihedral": (er.group("dihedral", order=6), 12),
    "tetrahedral": (er.group("tetrahedral"), 12),
    "octahedral": (er.group("octahedral"), 24),
    "icosahedral": (er.group("icosahedral"), 60),
    "orientations": (er.group("orientations", order=5, shifts=False), 5),
    "two mirrors": (er.group("subgroup", parent=O2, generators=[[0, -1], [math.tau / 5, -1]]), 10),
    "product": (
        er.group("product", factors=[er.group("dihedral", order=2), er.group("cyclic", order=3)]),
        12,
    ),
}
WALLPAPER = er.group("subgroup", parent=SE2, generators=[[1, 0, 0], [0, 1, 0], [0, 0, math.pi / 2]], window=1)
MIXED = er.group("product", factors=[er.group("cylinder", steps=4), er.group("translation")])


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("name", FINITE)
def test_members_permute_the_orbit_of_a_point(name):
    group, order = FINITE[name]
    orbit = group.act(group.elements, torch.linspace(0.3, 1.9, group.space_dim, dtype=torch.float64) ** 2)
    gaps = (group.act(group.elements[:, None], orbit)[..., None, :] - orbit).norm(dim=-1)
    assert group.finite
    assert group.elements[0].equal(group.identity())
    assert gaps.shape == (order, order, order)
    assert ((gaps < 1e-13).sum(-1) == 1).all()


@pytest.mark.parametrize("name", ["tetrahedral", "octahedral", "icosahedral"])
def test_polyhedral_groups_are_those_of_scipy(name):
    expected = Rotation.create_group(name[0].upper()).as_quat(scalar_first=True)
    assert np.abs(np.abs(FINITE[name][0].elements.numpy() @ expected.T).max(0) - 1).max() < 1e-14


@pytest.mark.parametrize("name", FINITE)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_nearest_undoes_a_small_step(name, dtype):
    group = FINITE[name][0]
    members = group.elements.to(dtype)
    found = group.nearest(group.parent.step(members, torch.full((group.parent.dim,), 0.1, dtype=dtype)))
    torch.testing.assert_close(found, members)


@pytest.mark.parametrize(
    ("group", "g", "expected"),
    [
        (er.group("cyclic", order=4), [20.0], [13 * math.pi / 2]),
        (er.group("dihedral", order=4), [-7.7, -1], [-5 * math.pi / 2, -1]),
        (er.group("scale_ladder", ratio=2), [-20.0], [-29 * math.log(2)]),
        (er.group("orientations", order=4), [30, -4, 8.0], [30, -4, 5 * math.pi / 2]),
        (er.group("scale_orientations", order=4), [30, -4, 1.4, 4.7], [30, -4, math.pi / 2, 7 * math.log(2)]),
        (er.group("scale_orientations", order=4, shifts=False), [30, -4, 0.1, 0.3], [0, 0, 0, 0]),
        (WALLPAPER, [1700.3, -40.8, 7.7], [1700, -41, 5 * math.pi / 2]),
        (MIXED, [1.4, 0.3], [math.pi / 2, 0.3]),
    ],
)
def test_nearest_reaches_beyond_the_window_and_keeps_whole_turns(group, g, expected):
    torch.testing.assert_close(group.nearest(tensor(g)), tensor(expected), rtol=0, atol=1e-11)


def test_infinite_subgroups_list_their_window():
    group = er.group("scale_orientations", order=3, ratio=1.5, window=(0, 2))
    expected = [[0, 0, math.tau * j / 3, n * math.log(1.5)] for n in range(3) for j in range(3)]
    torch.testing.assert_close(group.elements, tensor(expected))
    assert not group.finite
    assert len(WALLPAPER.elements) == 3 * 3 * 4
    assert len(er.group("scale_orientations", order=1, window=1).elements) == 3


def test_a_lattice_may_be_very_fine():
    lattice = er.group("subgroup", parent=er.group("translation"), generators=[[2e-9]], window=2)
    torch.testing.assert_close(lattice.elements[:, 0] / 2e-9, tensor([-2, -1, 0, 1, 2]))


def test_a_product_takes_its_settings_from_the_grid():
    bound = MIXED.for_grid(Grid(np.arange(8.0), np.arange(5.0), periodic=(True, False)))
    torch.testing.assert_close(bound.nearest(tensor([3.3, 0.4])), tensor([4, 0.4]))


@pytest.mark.parametrize(
    "group",
    [
        *(group for group, _ in FINITE.values()),
        WALLPAPER,
        MIXED,
        er.group("scale_ladder", ratio=3, window=(1, 2), parent=er.group("affine")),
        er.group("scale_orientations", order=3, window=1),
        er.group("subgroup", parent=er.group("sim2"), continuous_axes=[0, 1, 2]),
        FiniteSubgroup(er.groups.Semidirect(O2), [[0, 0, 0, 1], [0, 0, 1, -1]]),
    ],
    ids=lambda group: type(group).__name__,
)
def test_config_builds_the_same_subgroup(group):
    again = type(group)(**group.config())
    assert again.elements.equal(group.elements)
    assert again.continuous_axes == group.continuous_axes


class Bare(DiscreteSubgroup):
    parent = SO2


class Open(Bare):
    elements = tensor([[0.0], [1.0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: FiniteSubgroup(SO2, [[0], [math.pi / 2], [math.pi]]),
            r"not closed: the product of elements\[2\]",
        ),
        (lambda: FiniteSubgroup(O2, [[0, 1], [math.pi, 1], [0, -1]]), "not closed"),
        (lambda: FiniteSubgroup(er.group("so3"), FINITE["icosahedral"][0].elements[:-1]), "not closed"),
        (lambda: FiniteSubgroup(SO2, [[math.pi]]), "lacks the identity"),
        (lambda: FiniteSubgroup(SO2, [[0], [math.tau]]), r"repeats elements\[0\]"),
        (lambda: FiniteSubgroup(SO2, [0, math.pi]), r"elements must have shape \(\.\.\., 1\)"),
        (lambda: FiniteSubgroup(SO2, [[0], [math.nan]]), "finite"),
        (
            lambda: FiniteSubgroup(er.group("so3"), [[1, 0, 0, 0], [0, 2, 0, 0]]),
            r"elements\[1\].* is not an element",
        ),
        (lambda: FiniteSubgroup(O2, [[0, 1], [0, 0]]), r"elements\[1\].* is not an element"),
        (lambda: FiniteSubgroup("so2", [[0]]), "parent must be a LieGroup"),
        (lambda: Open().cell, "not closed"),
        (lambda: Bare().elements, "must define elements or generators"),
        (lambda: er.group("subgroup", parent=SO2), "needs elements, generators"),
        (lambda: er.group("subgroup", parent=SE2, continuous_axes=[0, 2]), "not closed"),
        (lambda: er.group("subgroup", parent=SE2, continuous_axes=[3]), "from 0 to 2"),
        (lambda: er.group("cyclic", order=0), "order must be at least 1"),
        (lambda: er.group("scale_ladder", ratio=1), "above 1"),
        (lambda: er.group("scale_ladder", window=(2, 1)), "window must be"),
        (lambda: er.group("scale_ladder", window=5000).elements, "too high"),
        (lambda: er.group("scale_ladder", parent=SE2), "parent must be"),
        (lambda: er.group("octahedral").for_grid(Grid(np.arange(4.0), np.arange(4.0))), "grid"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
