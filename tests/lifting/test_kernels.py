"""The built-in kernels, against closed forms."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special, stats
from scipy.interpolate import BSpline

import equirom as er
from equirom.lifting import Lift

ANGLES = np.linspace(-math.pi, math.pi, 41) + 0.01
BARE = {"sigma": None, "window": None}


def circle(radius=1.0):
    """Return the frequencies of lines at `ANGLES` from axis 0."""
    return torch.tensor(radius * np.stack([-np.sin(ANGLES), np.cos(ANGLES)], -1))


def spline(x, degree):
    return np.nan_to_num(BSpline.basis_element(np.arange(degree + 2) - (degree + 1) / 2, False)(x))


def error(found, expected):
    return np.linalg.norm(np.asarray(found) - np.asarray(expected)) / np.linalg.norm(expected)


@given(orientations=st.integers(3, 12), degree=st.integers(0, 6), overlap=st.integers(1, 3))
def test_cake_is_a_b_spline(orientations, degree, overlap):
    cake = er.kernel("cake", orientations=orientations, degree=degree, overlap=overlap, **BARE)
    turns = ANGLES + math.tau * np.arange(-4, 5)[:, None]
    expected = spline(turns * orientations / (math.tau * overlap), degree).sum(0) / overlap
    assert error(cake.fourier(circle()), expected) < 1e-12


@pytest.mark.parametrize(("orientations", "kappa"), [(8, 5), (3, 0.2), (4, 40), (32, 20), (1, 3)])
def test_von_mises_is_sliced(orientations, kappa):
    found = er.kernel("von_mises", orientations=orientations, kappa=kappa, **BARE).fourier(circle())
    ends = [stats.vonmises.cdf(ANGLES + sign * math.pi / orientations, kappa) for sign in (1, -1)]
    assert error(found, ends[0] - ends[1]) < 1e-11


@pytest.mark.parametrize("radius", [0.1, 1.0, 2.8])
def test_what_the_blur_and_the_window_remove_is_shared(radius):
    band = (1 - np.exp(-32 * radius**2)) * special.gammaincc(9, 17 * (radius / (0.8 * math.pi)) ** 2 / 2)
    expected = band * spline(ANGLES * 8 / math.tau, 3) + (1 - band) / 8
    assert error(er.kernel("cake", sigma=8, flatness=0).fourier(circle(radius)), expected) < 1e-13


@pytest.mark.parametrize("name", ["cake", "von_mises"])
@pytest.mark.parametrize("size", [(256, 256), (201, 231)])
def test_eighth_turns_and_selectivity_under_the_same_settings(name, size):
    x, y = np.indices(size) - (np.array(size)[:, None, None] - 1) / 2
    radius, rng = np.hypot(x, y) / (min(size) / 2), np.random.default_rng(0)
    image = 0.5 + ndimage.gaussian_filter(rng.normal(size=size), 2) + 0.2 * (x + y / 3 > 9)
    image = ndimage.gaussian_filter(image, 2) * (1 + np.cos(np.pi * np.clip((radius - 0.6) / 0.25, 0, 1))) / 2
    pair = np.stack([image, ndimage.rotate(image, 45, reshape=False, order=5)])[None]
    for boundary, limit in [("reflect", 5e-3), ("zeros", 5e-4)]:
        lift = Lift(er.kernel(name), boundary=boundary)
        score, turned = lift(pair)[0].numpy()
        expected = ndimage.rotate(score[0], 45, reshape=False, order=5)[radius < 0.85]
        assert error(turned[1][radius < 0.85], expected) < limit
        assert error(turned[0][radius < 0.85], expected) > 0.05
        centre = lift(np.exp(-(y**2) / 8)[None, None])[0, 0, :, size[0] // 2, size[1] // 2].abs()
        assert centre[2] / centre[0] < 0.15


@pytest.mark.parametrize("name", ["cake", "von_mises", "gabor", "multiscale_cake", "cauchy"])
def test_plane_j_answers_to_its_lines(name):
    x, y = np.indices((33, 33)) - 16.0
    lines = [np.exp(-((y * math.cos(a) - x * math.sin(a)) ** 2) / 2) for a in math.tau / 12 * np.arange(6)]
    score = Lift(er.kernel(name, orientations=12), boundary="zeros")(np.stack(lines)[None])
    assert score[0, :, :6, 16, 16].abs().argmax(1).tolist() == list(range(6))


def test_scales_are_b_splines_in_log_radius():
    kernel = er.kernel("multiscale_cake", orientations=6, scales=5, ratio=1.5, degree=2)
    planes = kernel.responses(circle(math.pi / 2 / 1.5**2.3)).view(5, 6, -1)
    assert error(planes[1:4].sum(1), np.tile(spline(2.3 - np.arange(1, 4), 2), (41, 1)).T) < 1e-13
    rows = torch.cartesian_prod(torch.arange(5) * math.log(1.5), torch.arange(6) * math.tau / 6).flip(1)
    assert error(kernel.subgroup.table, rows) < 1e-6


def test_cauchy_integrates_over_scale_to_a_power_of_a_parabola():
    radii = torch.logspace(-4, 2, 400, dtype=torch.float64)[:, None, None]
    found = er.kernel("cauchy", order=3).fourier(radii * circle()).sum(0)
    expected = np.where(abs(ANGLES) < math.pi / 4, 1 - np.tan(ANGLES) ** 2, 0) ** 3
    assert error(found / found.max(), expected / expected.max()) < 1e-12


def test_gabor_is_a_wave_under_a_gaussian():
    x, y = np.indices((33, 33)) - 16.0
    score = Lift(er.kernel("gabor", wavelength=7, sigma=2.5), boundary="periodic")(
        (x**2 + y**2 == 0)[None, None]
    )
    expected = np.exp(-(x**2 + y**2) / 12.5 + 1j * math.tau * y / 7) / (12.5 * math.pi)
    assert error(score[0, 0, 0], expected) < 1e-6


def test_cake3d_has_the_harmonics_of_janssen():
    from e3nn import o3

    kernel = er.kernel("cake3d", subgroup="icosahedral", spread=0.15, **BARE)
    units = torch.nn.functional.normalize(torch.tensor(np.random.default_rng(0).normal(size=(50, 3))), dim=1)
    degrees = np.repeat(np.arange(12), 2 * np.arange(12) + 1)
    weights = (special.eval_legendre(degrees, 0) + degrees % 2) * np.exp(-0.15 * degrees * (degrees + 1))
    planes, points = (o3.spherical_harmonics(list(range(12)), v, True) for v in (kernel.directions, units))
    profile = planes * torch.tensor(weights) @ points.T
    assert error(kernel.responses(units), profile / profile.sum(0)) < 1e-3


@pytest.mark.parametrize("mode", ["periodic", "reflect", "zeros"])
def test_cake3d_turns_with_the_volume(mode):
    kernel = er.kernel("cake3d", axis=(3, 1, 0.5))
    lift, volume = (
        Lift(kernel, boundary=mode, padding=1),
        torch.tensor(np.random.default_rng(0).random((6, 7, 8))),
    )
    turn = torch.tensor([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]).double()
    rows = torch.cdist((turn @ kernel.matrices).flatten(1), kernel.matrices.flatten(1)).argmin(1)
    score, turned = lift(volume[None, None]).rot90(1, (-2, -1)), lift(volume.rot90(1, (1, 2))[None, None])
    assert error(turned[:, :, rows], score) < 1e-13 < 0.01 < error(turned, score)


@pytest.mark.parametrize("orientations", [12, None, 60])
def test_cake3d_tells_the_diagonals_of_the_cube_apart(orientations):
    kernel, points = er.kernel("cake3d", orientations=orientations), torch.tensor(np.indices((13,) * 3) - 6.0)
    lines = torch.tensor([[1, 1, 1], [1, 1, -1], [1, -1, 1], [-1, 1, 1]]).double() / math.sqrt(3)
    tubes = torch.exp((torch.tensordot(lines, points, 1) ** 2 - points.square().sum(0)) / 4)
    fibres = Lift(kernel, real=True, boundary="periodic")(tubes[None])[0, :, :, 6, 6, 6]
    best = kernel.directions[fibres.argmax(1)]
    assert ((best * lines).sum(1).abs() > math.cos(math.radians(32))).all()


def test_cake3d_answers_to_lines_along_its_directions():
    kernel, points = er.kernel("cake3d", orientations=60), torch.tensor(np.indices((17, 17, 17)) - 8.0)
    direction = kernel.directions[17]
    line = torch.exp((torch.einsum("i,i...", direction, points) ** 2 - points.square().sum(0)) / 2)
    best = Lift(kernel, True, "zeros", padding=7)(line[None, None])[0, 0, :, 8, 8, 8].argmax()
    assert abs(kernel.directions[best] @ direction) == pytest.approx(1)


def test_the_cylinder_lift_turns_with_the_field():
    lift = Lift(er.kernel("cylinder", steps=6, axis=1, degree=1), real=True)
    field = torch.tensor(np.random.default_rng(0).normal(size=(1, 2, 5, 24)))
    score, turned = lift(field), lift(field.roll(4, -1))
    assert error(score[:, :, 2], field * torch.tensor(spline(np.arange(24) / 4 - 2, 1))) < 1e-14
    assert error(turned, score.roll((1, 4), (2, -1))) < 1e-14 < 0.5 < error(turned, score.roll(4, -1))


def test_the_monogenic_signal_of_a_wave_points_along_it():
    x, y = np.indices((10, 15))
    phase, lift = math.tau * (3 * x / 10 + 6 * y / 15), Lift(er.kernel("monogenic"), True, "periodic")
    field = lift(np.cos(phase)[None, None])
    assert error(field[0, 0], [np.cos(phase), 0.6 * np.sin(phase), 0.8 * np.sin(phase), 0 * x]) < 1e-13
    assert error(lift.project(field), np.cos(phase)) < 1e-13


@pytest.mark.parametrize("dim", [2, 3])
def test_the_monogenic_signal_turns_as_a_multivector(dim):
    kernel = er.kernel("monogenic", dim=dim)
    image, lift = (
        torch.tensor(np.random.default_rng(0).normal(size=(1, 1, 6, 7, 4)[: 2 + dim])),
        Lift(kernel, True),
    )
    g = [math.pi / 2] if dim == 2 else [0.5**0.5, 0.5**0.5, 0, 0]
    field, turned = lift(image).rot90(1, (-2, -1)), lift(image.rot90(1, (-2, -1)))
    mixed = torch.einsum("ij,bcj...->bci...", kernel.representation(g), field)
    assert error(turned, mixed) < 1e-13 < 0.1 < error(turned, field)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cake", {"orientations": 0}, "orientations must be from 1"),
        ("cake", {"orientations": 8.0}, "whole number"),
        ("cake", {"degree": -1}, "degree must be from 0"),
        ("cake", {"overlap": 9}, "overlap must be from 1 to 8"),
        ("cake", {"sigma": math.nan}, "sigma must be"),
        ("cake", {"subgroup": "octahedral"}, "rotations or reflections of 2 axes"),
        ("cake", {"subgroup": "so2"}, "DiscreteSubgroup"),
        ("cake", {"subgroup": "octahedral", "orientations": 8}, "not both"),
        ("von_mises", {"kappa": "5"}, "kappa must be a number"),
        ("multiscale_cake", {"ratio": 1}, "ratio must be"),
        ("cake3d", {"orientations": 42}, "12, 24 or 60"),
        ("cake3d", {"axis": (0, 0, 0)}, "axis must be"),
        ("cylinder", {"axis": 2}, "axis must be"),
        ("wedge", {}, "known ones are cake, cake3d"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        er.kernel(name, **options)
