"""Subgroups in each of the ways that an outsider might write one."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from outside import Turns
from scipy import stats

import equirom as er
from equirom.groups import DiscreteSubgroup, Group, slice_over
from equirom.plugins.conformance import check_group

SO2 = er.group("so2")
FIFTHS = math.tau / 5 * np.arange(5)[:, None]


def stated(**attributes):
    return type("Stated", (DiscreteSubgroup,), attributes)()


class Assigned(DiscreteSubgroup):
    def __init__(self, parent, elements=None, generators=None):
        self.parent, self.generators = parent, generators
        if elements is not None:
            self.elements = elements


@dataclass(frozen=True)
class Fields(DiscreteSubgroup):
    elements: object
    parent: object


class TwoRates(Turns):
    """Turns two planes at different rates, so that no point moves on a circle."""

    space_dim = 4

    def act(self, g, points):
        return torch.cat([SO2.act(g, points[..., :2]), SO2.act(2 * g, points[..., 2:])], -1)


class Plain(Group):
    identity, compose, inverse, act = SO2.identity, SO2.compose, SO2.inverse, SO2.act


WRITTEN = {
    "assigned": Assigned(SO2, torch.tensor(FIFTHS)),
    "assigned generators": Assigned(SO2, generators=FIFTHS[1:2].tolist()),
    "dataclass": Fields(FIFTHS, SO2),
    "properties": stated(parent=property(lambda self: SO2), elements=property(lambda self: FIFTHS)),
    "array": stated(parent=SO2, elements=FIFTHS),
    "list": stated(parent=SO2, elements=FIFTHS.tolist()),
    "float32": stated(parent=SO2, elements=torch.tensor(FIFTHS).float()),
    "log keeps turns": stated(parent=Turns(), elements=FIFTHS),
    "log keeps turns, generators": stated(parent=Turns(), generators=FIFTHS[2:3]),
}


def orbit():
    x = np.linspace(-4, 4, 32)
    angles = math.tau / 5 * np.arange(10)[:, None, None]
    fields = np.exp(-1.5 * ((x[:, None] - 1.8 * np.cos(angles)) ** 2 + (x - 1.8 * np.sin(angles)) ** 2))
    return er.Snapshots(fields, grid=er.Grid(x, x), times=np.arange(10.0))


@pytest.mark.parametrize("name", WRITTEN)
def test_each_way_rounds_and_slices(name):
    subgroup, angles, law = WRITTEN[name], np.linspace(-8, 8, 15), stats.vonmises(20)
    assert subgroup.finite
    rounded = subgroup.nearest(angles[:, None])[:, 0].numpy()
    assert np.abs(rounded - math.tau / 5 * np.round(angles * 5 / math.tau)).max() < 1e-12
    found = slice_over(lambda g: math.tau * law.pdf(g[..., 0]), subgroup)(angles[:, None]).numpy()
    assert np.abs(found - law.cdf(angles + math.pi / 5) + law.cdf(angles - math.pi / 5)).max() < 1e-12


@pytest.mark.parametrize(
    "name", ["array", "list", "float32", "log keeps turns", "log keeps turns, generators"]
)
def test_each_way_conforms_and_fits(name):
    check_group(WRITTEN[name]).require()
    rom = er.fit(data := orbit(), group=WRITTEN[name], ranks=[1], progress=False)
    assert (rom.decode(rom.state) - data.fields).norm() < 1e-2 * data.fields.norm()


def test_a_rounded_table_of_rotations_is_made_exact():
    table = stated(parent=er.group("so3"), elements=er.group("icosahedral").elements.float()).table
    units = torch.nn.functional.normalize(table, dim=-1)
    cosines = np.cos(math.pi * np.array([0, 1 / 5, 1 / 3, 2 / 5, 1 / 2]))
    assert np.abs((units @ units.T).abs().numpy()[..., None] - cosines).min(-1).max() < 1e-12


@pytest.mark.parametrize(
    ("subgroup", "message"),
    [
        (stated(parent=SO2, elements=FIFTHS[:4]), "not closed"),
        (stated(parent=Turns(), elements=FIFTHS[:4]), "not closed"),
        (stated(parent="so2", elements=FIFTHS), r"equirom.group\('so2'\)"),
        (stated(parent=lambda self: SO2, elements=FIFTHS), "parent .* @property"),
        (stated(parent=SO2, elements=lambda self: FIFTHS), "elements .* @property"),
        (stated(parent=Plain(), elements=FIFTHS), "exp and log"),
        (stated(elements=FIFTHS), "must define parent"),
        (stated(parent=TwoRates(), elements=FIFTHS), "keeps whole turns"),
        (stated(parent=TwoRates(), generators=FIFTHS[1:2]), "keeps whole turns"),
    ],
)
def test_a_mistake_is_named_everywhere(subgroup, message):
    calls = [lambda: subgroup.nearest([1.2]), lambda: slice_over(lambda g: g[..., 0], subgroup)]
    if "turns" not in message:
        calls.append(lambda: er.fit(orbit(), group=subgroup, ranks=[1], progress=False))
    for call in calls:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    with pytest.raises(AssertionError, match=message):
        check_group(subgroup).require()
