"""Designed kernels on every kind of subgroup, and the measures of a kernel against closed forms."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outside import Shear, Turns
from scipy.optimize import approx_fprime

import equirom as er
from equirom.lifting import (
    Lift,
    LiftingKernel,
    condition_number,
    design_kernel,
    fibre_spread,
    uncertainty_gap,
)
from equirom.lifting.design.sphere import Sphere
from equirom.lifting.design.table import Table

SUBGROUPS = {
    "cyclic": lambda: er.group("cyclic", order=8),
    "odd": lambda: er.group("cyclic", order=3),
    "dihedral": lambda: er.group("dihedral", order=4),
    "shifts": lambda: er.group("orientations", order=4),
    "scales": lambda: er.group("scale_orientations", order=4, window=(0, 2)),
    "ladder": lambda: er.group("scale_ladder", window=1),
    "octahedral": lambda: er.group("octahedral"),
    "outside turns": lambda: er.groups.subgroup(Turns(), generators=[[math.pi / 3]]),
    "outside shear": lambda: er.groups.subgroup(Shear(), generators=[[0.5]], window=2),
}


class Profile(LiftingKernel):
    """An outsider's kernel: a function of the direction alone."""

    def __init__(self, psi, subgroup=None):
        self.psi, self.subgroup = psi, subgroup or er.group("cyclic", order=8)

    def fourier(self, frequencies):
        return self.psi(torch.nn.functional.normalize(frequencies, dim=-1))


def noise(*shape):
    return torch.from_numpy(np.random.default_rng(0).normal(size=shape))


def error(a, b):
    return float((a - b).norm() / b.norm())


@pytest.mark.parametrize("name", SUBGROUPS)
def test_a_design_reconstructs_and_is_selective(name, tmp_path):
    subgroup = SUBGROUPS[name]()
    kernel = design_kernel(subgroup, **({"resolution": 24, "radii": [1.0]} if name == "octahedral" else {}))
    images, lift = noise(1, 1, *(13, 16, 10)[: kernel.dim]), Lift(kernel, padding=4)
    assert error(lift.project(lift(images)), images) < 1e-13
    assert error(lift.project(lift(images.float())), images) < 1e-6
    assert kernel.losses["reconstruction"] < 2e-3
    assert kernel.values.min() >= 0
    assert fibre_spread(kernel) < fibre_spread(er.kernel("delta", subgroup=subgroup)) / 3
    if not subgroup.finite:  # Planes away from the ends of the window are plain copies.
        frequencies, middle = noise(200, kernel.dim), kernel.planes // 2
        copy = kernel.fourier(frequencies @ kernel.matrices[middle])
        assert error(kernel.responses(frequencies)[middle], copy) < 1e-12
    if "outside" not in name:
        kernel.save(tmp_path / "kernel.equirom")
        assert Lift(er.load(tmp_path / "kernel.equirom"), padding=4)(images).equal(lift(images))


def test_a_design_that_was_built_by_name_opens_again(tmp_path):
    kernel = er.kernel("designed", orientations=6, seed=3)
    kernel.save(tmp_path / "kernel.equirom")
    assert er.load(tmp_path / "kernel.equirom").values.equal(kernel.values)


def test_quarter_turns_permute_the_planes():
    lift, images = Lift(er.kernel("designed", orientations=8)), noise(1, 1, 18, 18)
    turned, score = lift(images.rot90(1, (-2, -1))), lift(images).rot90(1, (-2, -1))
    assert error(score.roll(2, 2), turned) < 1e-12
    assert error(score.roll(-2, 2), turned) > 0.5


@pytest.mark.parametrize("resolution", [None, 50])
def test_planes_are_moved_copies_on_and_off_the_nodes(resolution):
    kernel, frequencies = (
        design_kernel(er.group("dihedral", order=3), direction=[1, 2], resolution=resolution),
        noise(99, 2),
    )
    assert error(kernel.responses(frequencies), kernel.fourier(frequencies @ kernel.matrices)) < 1e-12
    kernel = design_kernel(er.group("dihedral", order=3), resolution=resolution)
    assert error(kernel.responses(frequencies), kernel.fourier(frequencies @ kernel.matrices)) < 1e-12
    assert error(kernel.responses(frequencies), kernel.fourier(frequencies @ kernel.matrices.mT)) > 0.5


def test_plane_zero_answers_to_lines_along_axis_zero():
    line = torch.exp(-((torch.arange(64.0) - 32) ** 2) / 8).expand(1, 1, 64, 64)
    fibre = Lift(design_kernel())(line)[0, 0, :, 32, 32].abs()
    assert fibre[2] < 0.15 * fibre[0]


def test_the_seed_sets_the_start_and_not_the_optimum():
    state = torch.get_rng_state()
    dihedral = er.group("dihedral", order=4)
    first, again, other = (design_kernel(dihedral, seed=seed).values for seed in (1, 1, 2))
    assert first.equal(again)
    assert 0 < error(other, first) < 1e-3
    assert torch.get_rng_state().equal(state)


def test_the_losses_are_those_of_the_formulas():
    kernel = design_kernel(orientations=4, radii=[2.0], resolution=32)
    k, step = kernel.values[0].numpy(), math.tau / 32
    theta = np.angle(np.exp(1j * step * (np.arange(32) + 0.5)))

    def terms(k):
        slopes = (k - np.roll(k, 1)) / (2 * step)
        return np.array(
            [np.mean((k.reshape(4, 8).sum(0) - 1) ** 2), theta**2 @ k**2 / (k @ k), np.mean(slopes**2)]
        )

    assert list(kernel.losses.values()) == pytest.approx(terms(k), rel=1e-9)
    slope = approx_fprime(k, lambda k: terms(k) @ [1, 0.1, 0.002])
    assert np.abs(slope[k > 1e-6]).max() < 1e-5
    assert slope.min() > -1e-5


@pytest.mark.parametrize("dim", [2, 3])
def test_a_table_interpolates_and_differentiates_a_linear_function(dim):
    pole, slope = torch.nn.functional.normalize(noise(2, dim), dim=-1)
    table = Table(Sphere(pole, 48), torch.logspace(-0.5, 0.5, 24).double(), band=False)
    values, points = table.nodes @ slope, torch.cat([pole[None], -pole[None], noise(50, dim)])
    points = torch.nn.functional.normalize(points, dim=-1)
    assert error(table.at(values, points), points @ slope) < 5e-3
    _, edges, stiffness = table.measure()
    assert float(stiffness @ values[edges].diff(dim=0)[0] ** 2) == pytest.approx(1, rel=1e-2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subgroup": "cyclic"}, "DiscreteSubgroup"),
        ({"subgroup": er.group("cylinder", steps=4)}, "only shifts"),
        (
            {"subgroup": er.group("scale_orientations", order=4), "signed": True, "smoothness": 0},
            "opposite sign",
        ),
        ({"smoothness": -1}, "smoothness"),
        ({"localisation": math.nan}, "localisation"),
        ({"power": 1, "signed": True}, "signed"),
        ({"direction": [0, 0]}, "direction"),
        ({"direction": [0, 0, 1]}, "direction"),
        ({"radii": [2, 1]}, "increasing"),
        ({"resolution": 33}, "even"),
        ({"orientations": 360, "resolution": 60000}, "over the limit"),
        ({"values": torch.ones(3)}, "values"),
    ],
)
def test_bad_designs_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        design_kernel(**options, iterations=300)


def test_an_unfinished_design_warns():
    with pytest.warns(er.groups.AccuracyWarning, match="iterations=2"):
        design_kernel(iterations=2)


@pytest.mark.parametrize(
    ("degree", "gaps", "slack"),
    [
        (0, [math.inf] * 3, 0),
        (1, [1.105, 1.097, 1.096], 5e-4),
        (2, [1.0264, 1.0108, 1.0083], 5e-5),
        (3, [1.0272, 1.0060, 1.0032], 5e-5),
    ],
)
def test_gaps_of_cake_wavelets(degree, gaps, slack):
    found = [uncertainty_gap(er.kernel("cake", orientations=n, degree=degree)) for n in (4, 8, 16)]
    assert found == pytest.approx(gaps, abs=slack)


@given(st.floats(0.1, 200), st.floats(-3, 3))
def test_von_mises_has_no_gap_whatever_its_direction_and_phase(kappa, angle):
    mean = torch.tensor([math.cos(angle), math.sin(angle)], dtype=torch.float64)
    assert uncertainty_gap(Profile(lambda u: (kappa * (u @ mean - 1) + 1j).exp()), 1) == pytest.approx(
        1, abs=1e-7
    )


def test_gaps_on_the_sphere():
    solid = er.group("tetrahedral")
    assert uncertainty_gap(Profile(lambda u: (5 * u[..., 0]).exp(), solid)) == pytest.approx(1, abs=1e-4)
    # For 1 + cos θ the three integrals are 2/3, 4/5 and 2/3.
    assert uncertainty_gap(Profile(lambda u: 1 + u[..., 1], solid)) == pytest.approx(1.2**0.5, abs=1e-4)
    assert uncertainty_gap(Profile(lambda u: (u[..., 0] > 0.7).to(u), solid)) == math.inf


def test_kernels_without_one_lobe_have_no_gap():
    for kernel in (*map(er.kernel, ("delta", "monogenic", "cylinder")), Profile(lambda u: u[..., 0] ** 2)):
        with pytest.raises(ValueError, match="no mean direction"):
            uncertainty_gap(kernel)
    with pytest.raises(TypeError, match="LiftingKernel"):
        uncertainty_gap("cake")


def test_spreads():
    assert fibre_spread(er.kernel("delta")) == pytest.approx(math.pi**2 / 3, rel=1e-4)
    assert fibre_spread(er.kernel("cake", degree=1), about="wave") == pytest.approx(
        (math.pi / 4) ** 2 / 10, rel=1e-4
    )
    for name in ("monogenic", "cylinder"):
        with pytest.raises(ValueError, match="not tuned"):
            fibre_spread(er.kernel(name))


@pytest.mark.parametrize("real", [False, True])
def test_the_condition_number_is_that_of_the_matrix(real):
    kernel = er.kernel("cake", orientations=4)
    columns = Lift(kernel, real, "periodic")(torch.eye(42).double().view(42, 1, 6, 7)).flatten(1)
    matrix = columns if real else torch.view_as_real(columns).flatten(1)
    assert condition_number(kernel, (6, 7), real) == pytest.approx(np.linalg.cond(matrix.numpy()), rel=1e-9)
    assert condition_number(er.kernel("delta")) == pytest.approx(1)
    assert condition_number(Profile(lambda u: u[..., 0])) == math.inf
