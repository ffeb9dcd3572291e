"""The canvas against scipy's splines and closed forms."""

import math

import numpy as np
import pytest
import torch
from outside import Additive, Turns
from scipy import ndimage

from equirom.bases.fitting.problem import Problem
from equirom.bases.fitting.search.peaks import find_peaks
from equirom.bases.fitting.timeline import Timeline
from equirom.groups import SE2, SIM2, SO2, Grid, Tensors
from equirom.groups.canvas.action import CanvasAction
from equirom.groups.canvas.directions import Directions
from equirom.groups.canvas.matching import Matcher
from equirom.groups.fields.components import SCALARS

CPU = torch.device("cpu")
AXIS = np.arange(40) - 19.5
GRID, UNEVEN = Grid(AXIS, AXIS), Grid(9 * np.sinh(np.linspace(1, -1, 13)), np.linspace(-9, 9, 11))


class Twists(Additive):
    """Turns by an angle that grows with the radius, which is not affine."""

    def act(self, g, points):
        return Turns().act(
            g * points.square().sum(-1, keepdim=True) / 100, points.expand(*g.shape[:-2], -1, 2)
        )


def shape(points):
    blobs = (((6, 1), 2.5, 1), ((-2, 5), 3, 0.6))
    return sum(a * (-0.5 * ((points - torch.tensor(c)) / s).square().sum(-1)).exp() for c, s, a in blobs)


def canvas(group, channels=1, **options):
    return CanvasAction(Directions(group, UNEVEN, CPU), GRID, torch.zeros(channels), **options)


def randn(*size):
    return torch.randn(*size, generator=torch.Generator().manual_seed(size[-1]), dtype=torch.float64)


@pytest.mark.parametrize("group", [SIM2(), Twists()])
@pytest.mark.parametrize("differentiated", [False, True])
def test_values_are_those_of_scipy_s_quintic_spline(group, differentiated):
    g, coefficients = randn(3, group.dim) * 0.7, randn(40, 40)
    found = canvas(group).at(g.requires_grad_(differentiated)).apply(coefficients.flatten())
    indices = group.act(group.inverse(g.detach())[:, None], UNEVEN.points().flatten(0, 1)) + 19.5
    expected = ndimage.map_coordinates(
        coefficients, indices.movedim(-1, 0), order=5, prefilter=False, mode="grid-constant"
    )
    assert np.allclose(found.detach(), expected, atol=1e-11)


@pytest.mark.parametrize("differentiated", [False, True])
def test_the_adjoint_is_exact(differentiated):
    motion = canvas(SIM2(), 2, components=Tensors(1), isometric=True).at(randn(3, 4))
    f, h = randn(3, 3200), randn(3, 2 * 13 * 11).requires_grad_(differentiated)
    assert torch.allclose((motion.apply(f) * h).sum(1), (f * motion.adjoint(h)).sum(1), atol=1e-10)


def test_generators_are_the_derivative_of_the_motion():
    action, step = canvas(SIM2(), 2, components=Tensors(1), isometric=True), 1e-5 * torch.eye(4).double()
    f = action.analyse(torch.stack([shape(GRID.points()), shape(GRID.points().flip(-1))]))
    ahead, behind = (action.at(SIM2().exp(sign * step)).apply(f) for sign in (1, -1))
    found = action.at(SIM2().identity()).apply(action.generators(f))
    assert torch.allclose(found, (ahead - behind) / 2e-5, atol=1e-3)


@pytest.mark.parametrize(
    ("group", "pose"), [(Turns(), [2.5]), (SE2(), [5.3, -4.4, -2.0]), (SIM2(), [-3, 2, 1, -0.3])]
)
def test_correlation_peaks_at_the_true_pose(group, pose):
    pose = torch.tensor(pose, dtype=torch.float64)
    field = shape(group.act(group.inverse(pose), GRID.points()))[None, None]
    matcher = Matcher(Directions(group, GRID, CPU), field, SCALARS)
    problem = Problem(
        group, matcher, matcher.typical_widths, True, field.flatten(1), Timeline(torch.zeros(1)), 0
    )
    template = matcher.analyse(shape(matcher.canvas.points())[None, None])
    peak = find_peaks(problem, problem.data, template, 1).poses[0, 0]
    assert problem.offsets(pose, peak).abs().max() < 0.15


def test_whole_turns_are_dropped_only_where_they_change_nothing():
    velocity = torch.tensor([1.0, 2.0, 7.0], dtype=torch.float64)
    assert float(Directions(SO2(), GRID, CPU).shortest(velocity[2:])) == pytest.approx(7 - math.tau)
    assert torch.equal(Directions(SE2(), GRID, CPU).shortest(velocity), velocity)


def test_cell_volumes_are_the_trapezoid_rule():
    x, y = UNEVEN.axes
    f = shape(UNEVEN.points())
    assert float((f * UNEVEN.weights()).sum()) == pytest.approx(-np.trapezoid(np.trapezoid(f, y), x))
    assert float(Grid([0, 1, 3], periodic=True, periods=[7]).weights().sum()) == 7
