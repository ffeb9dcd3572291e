"""Profiles as users write them: for principal angles, with jumps, or in single precision."""

import math

import numpy as np
import pytest
import torch
from outside import Additive, Turns
from scipy import integrate, stats
from scipy.interpolate import BSpline

import equirom as er
from equirom.groups import AccuracyWarning, LieGroup, PointMass, slice_over

pytestmark = pytest.mark.filterwarnings("error::equirom.groups.AccuracyWarning")

C8 = er.group("cyclic", order=8)
ANGLES = np.linspace(-9.3, 9.4, 41)


def wrapped_mass(cdf, centres, width, period=math.tau):
    """The mass of a density on one period about 0 that lies within arcs, as a share of a period."""
    laps = centres + period * np.arange(-5, 6)[:, None]
    high, low = (cdf((laps + side * width / 2).clip(-period / 2, period / 2)) for side in (1, -1))
    return (high - low).sum(0) / period


@pytest.mark.parametrize("width", [0.3, 2.0])  # The wide one jumps at the half turn.
@pytest.mark.parametrize(
    ("subgroup", "period", "mirror"),
    [
        (C8, math.tau, None),
        (er.group("dihedral", order=8), math.tau, 1),
        (er.group("dihedral", order=8), math.tau, -1),
        (er.group("cylinder", steps=8, period=5.0), 5.0, None),
        (er.group("subgroup", parent=Turns(), generators=[[math.tau / 8]]), math.tau, None),
    ],
)
def test_psi_gets_principal_angles(subgroup, period, mirror, width):
    law = stats.norm(0.2, width)
    g = np.stack([ANGLES, 0 * ANGLES + mirror], -1) if mirror else ANGLES[:, None]
    found = slice_over(lambda x: law.pdf(x[..., 0]), subgroup)(g).numpy() * (2 if mirror else 1)
    assert np.abs(found - wrapped_mass(law.cdf, ANGLES, period / 8, period)).max() < 1e-12


@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-12), (torch.float32, 1e-6)])
def test_breakpoints_hold_on_every_turn(dtype, error):
    phi = slice_over(lambda g: g[..., 0].abs() < 0.5, C8, breakpoints=[[-0.5], [0.5]])
    expected = wrapped_mass(stats.uniform(-0.5, 1).cdf, ANGLES, math.tau / 8)
    assert np.abs(phi(torch.tensor(ANGLES[:, None], dtype=dtype)).numpy() - expected).max() < error


def test_a_jump_at_the_half_turn_survives_gradients_and_repeats():
    law, g = stats.norm(1, 2), torch.tensor([[3.0], [-9.3], [0.4]], dtype=torch.float64, requires_grad=True)
    phi = slice_over(lambda x: torch.exp(-((x[..., 0] - 1) ** 2) / 8) / math.sqrt(8 * math.pi), C8)
    assert torch.autograd.gradcheck(phi, g)
    ends, knots = (3 - math.pi / 8, 3 + math.pi / 8), [7 * math.pi / 8]
    twice = integrate.quad(lambda x: wrapped_mass(law.cdf, x, math.tau / 8)[0], *ends, points=knots)[0]
    assert abs(slice_over(phi, C8)([3.0]) - twice / math.tau) < 1e-12


def test_a_jump_at_the_half_turn_is_exact_in_two_dimensions():
    subgroup, law = er.group("scale_orientations", order=8, ratio=math.e), stats.norm(1, 2)
    g = np.stack([ANGLES, ANGLES, ANGLES, 0 * ANGLES], -1)
    found = slice_over(lambda x: law.pdf(x[..., 2]) * x[..., 3].exp().numpy(), subgroup)(g).numpy()
    assert np.abs(found - 2 * math.sinh(0.5) * wrapped_mass(law.cdf, ANGLES, math.tau / 8)).max() < 1e-12


def test_psi_gets_quaternions_with_a_positive_real_part():
    subgroup = er.group("tetrahedral")
    phi = slice_over(lambda q: torch.exp(-((2 * q[..., 0].clamp(max=1).acos()) ** 2) / 0.5), subgroup)
    mass = integrate.quad(lambda w: math.exp(-w * w / 0.5) * (1 - math.cos(w)) / math.pi, 0, math.pi)[0]
    assert abs(phi(-subgroup.elements).sum() / mass - 1) < 1e-6


@pytest.mark.parametrize("name", ["so2", "o2", "se2", "sim2", "so3", "se3"])
def test_the_generic_principal_element_keeps_gradients(name):
    group = er.group(name)
    g = group.exp(torch.linspace(-7, 5, 4 * group.dim, dtype=torch.float64).view(-1, 4).T).requires_grad_()
    found, expected = LieGroup.principal(group, g), group.principal(g)
    torch.testing.assert_close(found, expected)
    assert torch.autograd.grad(found.sum(), g)[0].isfinite().all()


def test_a_log_that_cannot_reach_an_element_leaves_it_alone():
    class Partial(Additive):
        def log(self, g):
            return g.where(g < 2, math.nan)

        def act(self, g, points):
            return points + g

    assert Partial().principal([[1.0], [3.0]]).tolist() == [[1], [3]]


# The jump lies near the middle of the cell, then nearer to each of its walls than any Gauss node.
@pytest.mark.parametrize("angle", [0.518747781915936, 0.5003, 0.4999 + math.pi / 8, 0.5001 - math.pi / 8])
def test_an_unannounced_jump_is_noticed(angle):
    with pytest.warns(AccuracyWarning, match="breakpoints"):
        found = slice_over(lambda g: (g[..., 0].abs() < 0.5).double(), C8)([angle])
    assert abs(found - (0.5 - angle + math.pi / 8) / math.tau) < 3e-5


def test_no_place_of_a_jump_goes_unnoticed():
    phi = slice_over(lambda g: (g[..., 0].abs() < 0.5).double(), C8)
    for angle in np.random.default_rng(0).uniform(0.11, 0.89, 60):
        with pytest.warns(AccuracyWarning):
            phi([angle])


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("at", [[0.0], torch.zeros(1)])
def test_splines_in_single_precision(order, at):
    phi, x = PointMass(at), torch.linspace(-3.1, 3.1, 201)
    for _ in range(4):
        phi = slice_over(phi, er.group("cyclic", order=order))
    cubic = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
    expected = np.nan_to_num(cubic(order * (x.double().numpy() / math.tau + np.arange(-2, 3)[:, None]))).sum(
        0
    )
    assert (found := phi(x[:, None])).dtype == torch.float32
    assert np.abs(found.numpy() * order**3 - expected).max() < 1e-7


def test_the_warning_names_a_remedy_that_applies():
    with pytest.warns(AccuracyWarning, match="float32"):
        slice_over(lambda g: g[..., 0].float().cos().exp().double(), C8)([0.3])
    torus = er.group("subgroup", parent=er.group("product", factors=["so2", "so2"]), elements=[0, 0])
    with pytest.warns(AccuracyWarning, match="no box") as caught:
        slice_over(lambda g: (g[..., 0].abs() < 0.5).double(), torus)([0.3, 0.0])
    assert "breakpoints" not in str(caught[0].message)
