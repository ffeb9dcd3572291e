"""Slices against scipy's distributions and B-splines, closed forms and brute force."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from outside import Shear
from scipy import integrate, special, stats
from scipy.interpolate import BSpline
from scipy.spatial.transform import Rotation

import equirom as er
from equirom.groups import AccuracyWarning, BoxCell, DiscreteSubgroup, LieGroup, PointMass, slice_over

pytestmark = pytest.mark.filterwarnings("error::equirom.groups.AccuracyWarning")


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float64)


def poses(group, count, spread=1.0):
    return group.exp(tensor(np.random.default_rng(count).uniform(-spread, spread, (count, group.dim))))


def translates(phi, subgroup, g):
    return phi(subgroup.between(subgroup.elements, g[:, None])).sum(-1)


def von_mises(angle, kappa, centre=0.0):
    return torch.exp(kappa * (torch.cos(angle - centre) - 1)) / torch.special.i0e(
        torch.as_tensor(kappa, dtype=angle.dtype)
    )


def normal(x, centre, width):
    return torch.exp(-(((x - centre) / width) ** 2) / 2) / (width * math.sqrt(math.tau))


def fisher(q, kappa, centre):
    """The density exp(κ cos ω) of unit Haar mass, where ω is the angle from `centre`."""
    cosine = 2 * (q @ (tensor(centre) / np.linalg.norm(centre))) ** 2 - 1
    return torch.exp(kappa * (cosine - 1)) / (special.ive(0, kappa) - special.ive(1, kappa))


class BareRotations(LieGroup):
    """SO(3) without its optional methods, so that nothing tells slicing its volume."""

    inner = er.groups.SO3()
    identity, compose, inverse = inner.identity, inner.compose, inner.inverse
    act, exp, log = inner.act, inner.exp, inner.log


@pytest.mark.parametrize("order", [1, 2, 3, 8, 36])
@pytest.mark.parametrize("kappa", [0.1, 5.0, 20.0, 45.0])
def test_sliced_von_mises_is_a_difference_of_cdfs(order, kappa):
    angles, centre = np.linspace(-7, 7, 57), 0.83
    phi = slice_over(lambda g: von_mises(g[..., 0], kappa, centre), er.group("cyclic", order=order))
    cdf = stats.vonmises(kappa, loc=centre).cdf
    expected = cdf(angles + math.pi / order) - cdf(angles - math.pi / order)
    assert np.abs(phi(angles[:, None]).numpy() - expected).max() < 1e-12


@pytest.mark.parametrize(
    ("subgroup", "step", "mass"),
    [
        (er.group("cyclic", order=8), math.tau / 8, 1 / 8),
        (er.group("cyclic", order=5), math.tau / 5, 1 / 5),
        (er.group("cylinder", steps=6, period=3.0), 0.5, 1 / 6),
        (er.group("scale_ladder", ratio=1.5), math.log(1.5), math.log(1.5)),
        (er.group("subgroup", parent=Shear(), generators=[[0.7]]), 0.7, 0.7),
    ],
)
def test_repeated_slices_of_a_point_mass_are_b_splines(subgroup, step, mass):
    x, phi = np.linspace(-2.43, 2.41, 97), PointMass([2.9])
    for degree in range(4):
        phi = slice_over(phi, subgroup)
        spline = BSpline.basis_element(np.arange(degree + 2) - (degree + 1) / 2, extrapolate=False)
        found = phi(2.9 + step * x[:, None]).numpy() / mass**degree
        assert np.abs(found - np.nan_to_num(spline(x))).max() < 1e-12


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_splines_sum_to_one_on_their_knots_and_when_they_wrap(order):
    subgroup, phi = er.group("cyclic", order=order), PointMass([0.0])
    g = math.pi / 12 * torch.arange(-24, 25.0, dtype=torch.float64)[:, None]
    for degree in range(4):
        phi = slice_over(phi, subgroup)
        assert (translates(phi, subgroup, g) * order**degree - 1).abs().max() < 1e-12


def test_splines_in_two_dimensions_are_products():
    subgroup = er.group("scale_orientations", order=6, ratio=2.0, parent=er.group("scale_rotation"))
    phi, g = slice_over(slice_over(PointMass([0.0, 0.0]), subgroup), subgroup), poses(subgroup.parent, 40)
    hats = (1 - (g / tensor([math.tau / 6, math.log(2)])).abs()).clamp(min=0).prod(-1)
    assert (phi(g) - hats * math.log(2) / 6).abs().max() < 1e-12


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.integers(1, 24), st.floats(0, 2000), st.floats(-4, 4), st.floats(0, 1))
def test_dihedral_translates_sum_to_the_integral(order, kappa, centre, weight):
    def psi(g):
        turned, mirrored = von_mises(g[..., 0], kappa, centre), von_mises(g[..., 0], 3.0, 1.0)
        return 2 * torch.where(g[..., 1] > 0, weight * turned, (1 - weight) * mirrored)

    subgroup = er.group("dihedral", order=order)
    total = translates(slice_over(psi, subgroup), subgroup, tensor([[0.3, 1], [-2.2, -1], [7.9, 1]]))
    assert (total - 1).abs().max() < 1e-12


def test_sampling_without_integrating_does_not_sum_to_the_integral():
    subgroup, psi = er.group("cyclic", order=8), lambda g: von_mises(g[..., 0], 20.0)
    g = poses(subgroup.parent, 20)
    assert (translates(slice_over(psi, subgroup), subgroup, g) - 1).abs().max() < 1e-12
    assert (translates(psi, subgroup, g) / 8 - 1).abs().max() > 0.3


def turning(g):
    return von_mises(g[..., 0], 9.0, 0.4) * (1 + 0.5 * torch.sin(g[..., 0] - 0.4))


def gumbel(x):
    return 3 * torch.exp(3 * (x - 0.3) - torch.exp(3 * (x - 0.3)))


def planar(g):
    return normal(g[..., 0], 0.4, 0.8) * normal(g[..., 1] - 0.3 * g[..., 0], -0.2, 0.7)


def subgroup_of(parent, **options):
    return er.group("subgroup", parent=er.group(parent) if isinstance(parent, str) else parent, **options)


HEISENBERG = er.group("semidirect", linear=Shear(), dim=2)
UNIT_MASS = {
    "cylinder": (er.group("cylinder", steps=7, period=5.0), lambda g: turning(g * math.tau / 5), None),
    "ladder": (er.group("scale_ladder", ratio=2.0, window=20), lambda g: gumbel(g[..., 0]), None),
    "affine ladder": (
        er.group("scale_ladder", window=20, parent=er.group("affine")),
        lambda g: gumbel(g[..., 1]) * normal(g[..., 0], 0.5, 0.9),
        (-8, 9),
    ),
    "affine lattice": (
        subgroup_of("affine", generators=[[1.5, 0]], window=40),
        lambda g: normal(g[..., 1], 0.1, 0.1) * normal(g[..., 0], 0.5, 0.9),
        (-0.8, 1),
    ),
    "shear": (subgroup_of(Shear(), generators=[[0.6]], window=25), lambda g: gumbel(g[..., 0]), None),
    "oblique lattice": (
        subgroup_of(er.group("translation", dim=2), generators=[[2, 0.4], [-0.6, 2.2]], window=5),
        planar,
        None,
    ),
    "oblique row": (
        subgroup_of(er.group("translation", dim=2), generators=[[1, 1]], window=9),
        planar,
        (-8, 8),
    ),
    "rotations in O(2)": (
        subgroup_of("o2", generators=[[3 * math.tau / 8, 1]]),
        lambda g: turning(g) * (1 + 0.6 * g[..., 1]),
        None,
    ),
    "orientations": (er.group("orientations", order=6), lambda g: turning(g[..., 2:]), None),
    "scale-orientations": (
        er.group("scale_orientations", order=5, window=20),
        lambda g: turning(g[..., 2:]) * gumbel(g[..., 3]),
        None,
    ),
    "torus": (
        subgroup_of(
            er.group("product", factors=[er.group("so2")] * 2), generators=[[math.tau / 5, 2 * math.tau / 5]]
        ),
        lambda g: turning(g) * von_mises(g[..., 1] - g[..., 0], 2.0),
        None,
    ),
    "product": (
        er.group("product", factors=[er.group("cylinder", steps=3), er.group("scale_ladder", window=20)]),
        lambda g: turning(g) * gumbel(g[..., 1]),
        None,
    ),
}


@pytest.mark.parametrize("name", UNIT_MASS)
def test_translates_sum_to_the_integral(name):
    subgroup, psi, support = UNIT_MASS[name]
    g = poses(subgroup.parent, 2)
    if name == "affine lattice":
        g = g * tensor([1, 0.2])
    total = translates(slice_over(psi, subgroup, support=support), subgroup, g)
    assert (total - 1).abs().max() < 1e-12


def rotations_about(*axes_and_orders):
    vectors = [math.tau / n * np.divide(axis, np.linalg.norm(axis)) for axis, n in axes_and_orders]
    return Rotation.from_rotvec(vectors).as_quat(scalar_first=True)


def rough_mixture(q):
    return 0.7 * fisher(q, 12.0, [0.3, -0.5, 0.7, 0.2]) + 0.3 * fisher(q, 2.0, [0.9, 0.1, 0.0, -0.6])


SOLID = {
    **{name: (er.group(name), rough_mixture, None) for name in ("tetrahedral", "octahedral", "icosahedral")},
    "lens": (subgroup_of("so3", generators=rotations_about(([1, 2, 3], 3))), rough_mixture, None),
    "prism": (
        subgroup_of("so3", generators=rotations_about(([0, 0, 1], 3), ([1, 0, 0], 2))),
        rough_mixture,
        None,
    ),
    "ball": (subgroup_of("so3", elements=[1, 0, 0, 0]), rough_mixture, None),
    "plugin": (subgroup_of(BareRotations(), elements=er.group("octahedral").elements), rough_mixture, None),
    "SE(2)": (
        er.group("orientations", order=4, shifts=False),
        lambda g: planar(g) * turning(g[..., 2:]),
        (-6, 6),
    ),
    "SIM(2)": (
        er.group("scale_orientations", order=3, ratio=1.5, window=4, shifts=False),
        lambda g: planar(g) * von_mises(g[..., 2], 1.0, 0.3) * normal(g[..., 3], 0.1, 0.2),
        (-4.5, 5),
    ),
    "wallpaper": (
        subgroup_of("se2", generators=[[3, 0, 0], [0, 3, 0], [0, 0, math.pi / 2]], window=2),
        lambda g: planar(g) * von_mises(g[..., 2], 2.0, 0.3),
        None,
    ),
    "Heisenberg": (
        subgroup_of(HEISENBERG, generators=[[2, 0, 0], [0, 2, 0], [0, 0, 1]], window=3),
        lambda g: planar(1.5 * g) * 2.25 * normal(g[..., 2], 0.1, 0.2),
        None,
    ),
}


@pytest.mark.parametrize("name", SOLID)
def test_translates_sum_to_the_integral_over_solid_cells(name):
    subgroup, psi, support = SOLID[name]
    total = translates(slice_over(psi, subgroup, support=support), subgroup, poses(subgroup.parent, 1, 0.5))
    assert (total - 1).abs().max() < 1e-6


@pytest.mark.parametrize("name", ["tetrahedral", "octahedral", "icosahedral"])
def test_polyhedral_cell_holds_the_rotations_nearest_to_the_identity(name):
    subgroup, q = SOLID[name][0], tensor(Rotation.random(100_000, rng=1).as_quat(scalar_first=True))
    inside = (q @ subgroup.elements.T).abs().argmax(-1) == 0
    assert slice_over(PointMass(subgroup.identity()), subgroup)(q[:2000]).equal(inside[:2000].double())
    samples = q[:, 0] ** 20 * inside
    found = slice_over(lambda g: g[..., 0] ** 20, subgroup)(subgroup.identity())
    assert abs(found - samples.mean()) < 4 * samples.std() / len(q) ** 0.5


@pytest.mark.parametrize("name", [*UNIT_MASS, *SOLID])
def test_each_element_lies_in_one_copy_of_the_cell(name):
    subgroup = (UNIT_MASS | SOLID)[name][0]
    phi = slice_over(PointMass(poses(subgroup.parent, 1, 0.3), mass=2.5), subgroup)
    assert (translates(phi, subgroup, poses(subgroup.parent, 30)) == 2.5).all()


def test_the_cell_multiplies_on_the_left():
    subgroup, g = er.group("orientations", order=4), [1.3, -0.4, 0.2]
    phi = slice_over(lambda x: torch.exp(x[..., 0] + 2 * x[..., 1]), subgroup)
    expected = integrate.quad(
        lambda a: math.exp(0.5 * math.cos(a) + 3 * math.sin(a)), -math.pi / 4, math.pi / 4
    )[0]
    assert abs(phi(g) - expected / math.tau) < 1e-12


@pytest.mark.parametrize("m", [2, 4, 16])
def test_integrating_out_scale_leaves_the_cauchy_profile(m):
    def cauchy(g):
        radius, cone = g[..., 3].exp(), (torch.cos(2 * g[..., 2]) / 2) ** m
        return cone * radius ** (2 * m) * torch.exp(-radius * g[..., 2].cos())

    g = poses(er.group("sim2"), 20, 0.75)
    phi = slice_over(cauchy, subgroup_of("sim2", continuous_axes=[0, 1, 2]), support=(-10, 6))
    expected = (1 - g[:, 2].tan() ** 2) ** m
    assert (phi(g) * 2**m / math.gamma(2 * m) - expected).abs().max() < 1e-12


def test_breakpoints_make_a_kink_exact_and_their_absence_warns():
    def laplace(g):
        return torch.exp(-(g[..., 0] - 0.2).abs()) / 2

    subgroup, x = er.group("scale_ladder", ratio=math.e), np.linspace(-1, 1, 23)
    expected = stats.laplace(0.2).cdf(x + 0.5) - stats.laplace(0.2).cdf(x - 0.5)
    assert (
        np.abs(slice_over(laplace, subgroup, breakpoints=[0.2])(x[:, None]).numpy() - expected).max() < 1e-12
    )
    with pytest.warns(AccuracyWarning, match="breakpoints"):
        slice_over(laplace, subgroup)(x[:, None])


@pytest.mark.parametrize(("order", "kappa"), [(1, 3e3), (2, 1e3), (5, 1e4)])
def test_a_narrow_peak_is_found_from_a_single_element(order, kappa):
    def psi(g):
        return torch.exp(-2 * kappa * torch.sin((g[..., 0] - 0.21) / 2) ** 2) / special.i0e(kappa)

    phi = slice_over(psi, er.group("cyclic", order=order))
    for angle in np.linspace(-0.2, 0.6, 9):
        assert abs(phi([angle]) - 1) < 1e-12


def test_gradients_reach_parameters_elements_and_point_masses():
    subgroup = er.group("cyclic", order=6)

    def smooth(kappa, g):
        return slice_over(lambda x: von_mises(x[..., 0], kappa, 0.3), subgroup)(g)

    def spline(at, mass, g):
        return slice_over(slice_over(slice_over(PointMass(at, mass), subgroup), subgroup), subgroup)(g)

    kappa, at, g = (tensor(x).requires_grad_() for x in (4.0, [0.1], [[0.0], [0.77], [-1.2]]))
    assert torch.autograd.gradcheck(smooth, (kappa, g))
    assert torch.autograd.gradcheck(spline, (at, kappa, g))


def test_a_cell_first_used_in_inference_mode_still_gives_gradients():
    kappa, subgroup = tensor(1.0).requires_grad_(), er.group("tetrahedral")
    with torch.inference_mode():
        phi = slice_over(lambda q: torch.exp(kappa * q[..., 0] ** 2), subgroup)
        phi(subgroup.identity())
    slope = slice_over(lambda q: q[..., 0] ** 2 * torch.exp(q[..., 0] ** 2), subgroup)(subgroup.identity())
    assert torch.autograd.grad(phi(subgroup.identity()), kappa)[0].allclose(slope)


def test_shapes_and_types_follow_the_input():
    phi = slice_over(lambda g: torch.exp(1j * g[..., 0]), er.group("cyclic", order=4))
    g = torch.linspace(0, 3, 6).reshape(2, 3, 1)
    torch.testing.assert_close(phi(g), torch.exp(1j * g[..., 0]) * math.sqrt(2) / math.tau)
    assert phi(torch.zeros(0, 1)).shape == (0,)
    assert phi([0.0]).shape == ()


def test_a_subgroup_may_state_its_cell():
    class Redundant(DiscreteSubgroup):
        parent, generators = Shear(), tensor([[2.0], [3.0]])

    class Stated(Redundant):
        cell = BoxCell(Shear(), [[1.0]])

    with pytest.raises(ValueError, match="linearly dependent"):
        slice_over(PointMass([0.0]), Redundant())
    phi = slice_over(lambda g: normal(g[..., 0], 0.2, 0.7), Stated())
    assert abs(translates(phi, Stated(), tensor([[0.3]])) - 1) < 1e-12


def one(g):
    return torch.ones(g.shape[:-1])


CYCLIC = er.group("cyclic", order=4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: slice_over(one, er.group("so2")), "must be a DiscreteSubgroup"),
        (lambda: slice_over(3.0, CYCLIC), "psi must be a function"),
        (lambda: slice_over(torch.cos, CYCLIC)([0.0]), r"to values \(\.\.\.\)"),
        (lambda: slice_over(lambda g: g[..., 0].log(), CYCLIC)([0.0]), "psi returned NaN"),
        (lambda: slice_over(one, CYCLIC)([0.0, 1.0]), r"g must have shape \(\.\.\., 1\)"),
        (lambda: slice_over(one, CYCLIC)([math.nan]), "finite"),
        (lambda: slice_over(one, CYCLIC, support=(0, 1)), "is bounded"),
        (lambda: slice_over(one, CYCLIC, tolerance=0), "tolerance"),
        (lambda: slice_over(PointMass([0.0, 1.0]), CYCLIC), "point mass must have shape"),
        (lambda: slice_over(one, SOLID["SE(2)"][0]), r"unbounded along the velocity axes \[0, 1\]"),
        (lambda: slice_over(one, SOLID["SE(2)"][0], support=(1, 0)), "low < high"),
        (lambda: slice_over(one, SOLID["ball"][0], breakpoints=[1, 0, 0, 0]), "no box"),
        (lambda: slice_over(one, subgroup_of("so2", generators=[[0.1]])), "not discrete"),
        (lambda: slice_over(one, subgroup_of(HEISENBERG, generators=[[0, 1, 0], [0, 0, 1]])), "commutators"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
