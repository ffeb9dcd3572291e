import numpy as np
import pytest
import torch
from outside import Turns

import equirom as er
from equirom.groups import SE2, SO2, Grid, Trivial
from equirom.groups.fields.components import Tensors
from equirom.groups.fields.interpolation import InterpolatedAction

AXIS = np.arange(48) - 23.5
GRID = Grid(AXIS, AXIS)


def shape(group, g):
    points = group.act(group.inverse(g)[:, None, None], GRID.points())
    blobs = (((7, 1), 2.5, 1), ((-2, 5), 3, 0.6))
    return sum(a * (-0.5 * ((points - torch.tensor(c)) / s).square().sum(-1)).exp() for c, s, a in blobs)


def action_on(group, grid):
    return group.action(grid, torch.zeros(1, *grid.shape, dtype=torch.float64))


@pytest.mark.parametrize("given", [True, False])
def test_the_fitter_runs_on_an_outside_group(given):
    times = torch.linspace(0, 1, 24, dtype=torch.float64)
    g = (7 * times + 0.5 * torch.sin(5 * times))[:, None]
    u = shape(Turns(), g)
    rom = er.fit(er.Snapshots(u, grid=GRID, times=times), Turns(), [1], poses=g[:, None] if given else None)
    assert (rom.decode(rom.state) - u).norm() < 1e-5 * u.norm()
    assert (rom.state.poses[:, 0] - g).abs().max() < 1e-5


def test_rows_select_elements():
    rng = np.random.default_rng(0)
    g, f = torch.from_numpy(rng.normal(size=(5, 3))), torch.from_numpy(rng.normal(size=(2, 1, 48 * 48)))
    motion = action_on(SE2(), GRID).at(g)
    for index in (slice(1, 4), slice(0, 9), torch.tensor([4, 0, 0])):
        assert torch.allclose(motion.rows(index).apply(f), motion.apply(f)[:, index], rtol=0, atol=1e-12)


def test_the_trivial_group_moves_nothing():
    action, f = action_on(Trivial(), GRID), shape(SO2(), torch.zeros(2, 1)).flatten(1)
    assert torch.equal(action.at(torch.zeros(2, 0, dtype=torch.float64)).apply(f), f)
    assert action.generators(f).shape == (2, 0, 48 * 48)


def test_channels_must_suit_the_components():
    with pytest.raises(ValueError, match="need 2 channels, got 3"):
        InterpolatedAction(SO2(), GRID, torch.zeros(3, 48, 48), Tensors(1))
