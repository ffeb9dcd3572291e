import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from equirom.groups import O2, SE2, SE3, SIM2, SO2, SO3, Affine, Cylinder, Grid, Group, Product, Translation
from equirom.groups.fields import lines
from equirom.groups.lie.translation import VectorGroup

WIDTH = 2.5
PROPERTY = settings(max_examples=3, derandomize=True, deadline=None, database=None)


class Shear(VectorGroup):
    def identity(self):
        return torch.zeros(1, dtype=torch.float64)

    def profile(self, y):
        return y

    def act(self, g, points):
        x, y = points.unbind(-1)
        return torch.stack(torch.broadcast_tensors(x + g[..., 0] * self.profile(y), y), -1)


class Bend(Shear):
    def profile(self, y):
        return torch.sin(y * math.tau / 48)


class Linear(Group):
    """GL(2), with none of a Lie group's methods."""

    def identity(self):
        return torch.eye(2, dtype=torch.float64).flatten()

    def compose(self, g, h):
        return (g.unflatten(-1, (2, 2)) @ h.unflatten(-1, (2, 2))).flatten(-2)

    def inverse(self, g):
        return g.unflatten(-1, (2, 2)).inverse().flatten(-2)

    def act(self, g, points):
        return (g.unflatten(-1, (2, 2)) @ points[..., None])[..., 0]


def centred(*shape, steps=(1, 1, 1), periodic=False):
    return Grid(
        *((np.arange(n) - (n - 1) / 2) * h for n, h in zip(shape, steps, strict=False)), periodic=periodic
    )


def blob(points):
    offset = points.new_tensor([1.3, -0.6, 0.4][: points.shape[-1]])
    return sum(
        height * (-0.5 * ((points - side * offset) / WIDTH).square().sum(-1)).exp()
        for height, side in ((1, 1), (0.5, -1.5))
    )


def moved(field, group, g, grid):
    return field(group.act(group.inverse(g).view(*g.shape[:-1], *[1] * grid.ndim, -1), grid.points()))


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def noise(*shape, dtype=torch.float64, seed=0):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def elements(group, reach, seed, count=3):
    """Return elements whose velocities reach these bounds. Scales only grow, so that fields stay resolved."""
    velocity = torch.from_numpy(np.random.default_rng(seed).uniform(-1, 1, (count, group.dim))) * double(
        reach
    )
    if isinstance(group, SIM2 | Affine):
        velocity[:, -1].abs_()
    return group.exp(velocity)


CASES = {
    "affine": (Affine(), (4, 0.4), (81,), (1,)),
    "translation": (Translation(2), (3, 3), (45, 48), (1, -1)),
    "so2": (SO2(), (7,), (41, 41), (1, 1)),
    "se2": (SE2(), (3, 3, 3.2), (47, 110), (-1, 0.45)),
    "sim2": (SIM2(), (3, 3, 3.2, 0.4), (90, 67), (0.7, 1)),
    "so3": (SO3(), (2, 2, 2), (37, 37, 37), (1, 1, 1)),
    "se3": (SE3(), (1, 1, 1, 2, 2, 2), (40, 49, 41), (1, 0.8, -1)),
    "product": (Product([SO2(), Translation(1)]), (3.2, 2), (37, 38, 40), (1, 1, 1)),
    "shear": (Shear(), (0.4,), (56, 60), (1, 0.7)),
    "curved": (Bend(), (2,), (48, 48), (1, 1)),
}


@pytest.mark.parametrize(("periodic", "bound"), [(False, 1e-5), (True, 1e-6)])
@pytest.mark.parametrize("name", CASES)
@PROPERTY
@given(seed=st.integers(0, 999))
def test_matches_the_closed_form_and_comes_back(name, periodic, bound, seed):
    group, reach, shape, steps = CASES[name]
    grid, g = centred(*shape, steps=steps, periodic=periodic), elements(group, reach, seed, count=2)
    field = blob(grid.points())
    there = group.transform(g, field, grid)
    assert error(there, moved(blob, group, g, grid)) < bound
    assert error(group.transform(group.inverse(g), there, grid), field.expand_as(there)) < bound
    assert error(there, moved(blob, group, group.inverse(g), grid)) > 100 * bound


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_adjoint_is_exact(name, periodic, dtype):
    group, reach, shape, steps = CASES[name]
    grid = centred(*(n // 5 for n in shape), steps=steps, periodic=periodic)
    g = torch.cat([elements(group, reach, 1), group.identity()[None]])
    f, h = noise(2, len(g), *grid.shape, dtype=dtype)
    forward = (group.transform(g, f, grid) * h.conj()).sum()
    assert abs(forward - (f * group.transform_adjoint(g, h, grid).conj()).sum()) < 1e-13 * f.numel()
    assert abs(forward - (f * group.transform(g, h, grid).conj()).sum()) > 1e-3


@pytest.mark.parametrize("name", CASES)
def test_generators_are_the_derivative_of_the_closed_form(name):
    group, _, shape, steps = CASES[name]
    grid, step = centred(*shape, steps=steps), 1e-5 * torch.eye(group.dim, dtype=torch.float64)
    expected = (moved(blob, group, group.exp(step), grid) - moved(blob, group, group.exp(-step), grid)) / 2e-5
    assert error(group.transform_generators(blob(grid.points()), grid), expected) < 3e-5


@pytest.mark.parametrize("size", [0.0, 1.0])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("name", ["affine", "so2", "se2", "sim2", "so3", "curved"])
def test_gradient_in_the_element_is_that_of_the_closed_form(name, periodic, size):
    group, reach, shape, steps = CASES[name]
    grid = centred(*shape, steps=steps, periodic=periodic)
    velocity = (0.49 * size * double(reach)).requires_grad_()
    g, probe = group.exp(velocity), blob(grid.points() - 1)
    ours, exact = (
        torch.autograd.grad((field * probe).sum(), velocity, retain_graph=True)[0]
        for field in (group.transform(g, blob(grid.points()), grid), moved(blob, group, g, grid))
    )
    assert error(ours, exact) < 1e-4


def test_gradients_are_those_of_the_discrete_map():
    grid = centred(6, 5, periodic=(True, False))
    inputs = (double([[0.3, -0.2, 2.0, 0.1]]).requires_grad_(), noise(2, 6, 5).requires_grad_())
    assert torch.autograd.gradcheck(
        lambda g, f: SIM2().transform(g, f, grid, "vector"), inputs, fast_mode=True, check_forward_ad=True
    )


def test_gradient_in_large_fields_is_the_adjoint():
    grid, g, (f, h) = centred(140, 130), double([0.7]), noise(2, 140, 130)
    expected = SO2().transform_adjoint(g, h, grid)
    assert error(torch.func.grad(lambda f: (SO2().transform(g, f, grid) * h).sum())(f), expected) < 1e-13


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("count", [8, 9])
def test_symmetries_of_the_square_are_permutations(count, periodic, dtype):
    grid, f = centred(count, count, steps=(0.1, 0.1), periodic=periodic), noise(count, count, dtype=dtype)
    for turns in range(-1, 5):
        g = torch.tensor([[turns * math.pi / 2, 1], [turns * math.pi / 2, -1]], dtype=f.real.dtype)
        assert torch.equal(O2().transform(g, f, grid), torch.stack([f, f.flip(1)]).rot90(turns, (-2, -1)))


def test_a_third_of_a_turn_permutes_the_axes_of_a_cube():
    f = noise(7, 7, 7)
    assert torch.equal(SO3().transform([0.5] * 4, f, centred(7, 7, 7)), f.permute(2, 0, 1))


def test_quarter_turn_of_a_torus_whose_first_point_is_the_origin():
    f, grid = noise(8, 8), Grid(np.arange(8), np.arange(8), periodic=True)
    assert error(SO2().transform([math.pi / 2], f, grid), f.rot90().roll(1, 0)) < 1e-14


def test_exact_elements_stay_exact_beside_others_and_under_autograd():
    grid, f, g = centred(9, 9), noise(9, 9), double([[0.3], [math.pi / 2]])
    assert torch.equal(SO2().transform(g, f, grid)[1], f.rot90())
    assert error(SO2().transform(g.requires_grad_(), f, grid)[1].detach(), f.rot90()) < 1e-13


@pytest.mark.parametrize("periodic", [False, True])
def test_whole_shear_is_exact_and_wraps_only_on_a_periodic_axis(periodic):
    f, grid = noise(9, 5), centred(9, 5, periodic=(periodic, False))
    padded = f if periodic else torch.cat([f, 0 * f])
    expected = torch.stack([padded[:, j].roll(j - 2)[:9] for j in range(5)], dim=1)
    assert error(Shear().transform([1.0], f, grid), expected) < 1e-14


@pytest.mark.parametrize("group", [Shear(), Bend()])
def test_a_group_that_keeps_the_period_wraps(group):
    def wave(points):
        return torch.cos(points[..., 0] * math.tau / 20) * (-(points[..., 1] / 5).square()).exp()

    grid, g = centred(40, 48, periodic=(True, False)), double([0.7])
    assert error(group.transform(g, wave(grid.points()), grid), moved(wave, group, g, grid)) < 1e-5


def test_only_the_translation_wraps():
    grid, g = centred(48, 48, periodic=True), double([20.3, -70.0, 0.8])
    turned = moved(blob, SO2(), g[2:], grid)
    assert (
        error(SE2().transform(g, blob(grid.points()), grid), Translation().transform(g[:2], turned, grid))
        < 1e-6
    )
    corner = blob(2 * (grid.points() - 20))
    assert SO2().transform([math.pi / 4], corner, grid).norm() < 0.05 * corner.norm()


def test_a_pure_shift_agrees_with_the_translations_on_white_noise():
    grid, f = centred(12, 9, periodic=True), noise(12, 9)
    assert (
        error(SE2().transform([3.3, -20.6, 0], f, grid), Translation().transform([3.3, -20.6], f, grid))
        < 1e-13
    )


@pytest.mark.parametrize("g", [(0.0, 0.3), (-12.0, 0.3), (25.0, -0.1)])
def test_periodic_grid_that_starts_at_the_origin(g):
    def pulse(points):
        return blob((points - 40) / 1.2)

    grid = Grid(np.arange(96), periodic=True)
    assert (
        error(Affine().transform(g, pulse(grid.points()), grid), moved(pulse, Affine(), double(g), grid))
        < 1e-6
    )


def test_shifts_leave_through_open_boundaries():
    f, grid = noise(10, 3), Grid(np.arange(10) / 2, [0, 1, 5])
    expected = torch.cat([torch.zeros(4, 3), f[:6]])
    assert torch.equal(Cylinder().transform([2.0], f, grid), expected)
    assert torch.equal(Translation().transform([2.0, 0.0], f, grid), expected)
    assert not Cylinder().transform([1e9 + 0.3], f, grid).any()
    assert (
        error(
            Cylinder().transform([0.3], f, grid)[:, 2],
            Translation().transform([0.3], f[:, 2], Grid(grid.axes[0])),
        )
        < 1e-14
    )


def test_a_boundary_disturbs_only_its_neighbourhood():
    def ramp(points):
        return 100 + points[..., 0] * points[..., 1] ** 2

    grid, g = centred(64, 64), double([0.6])
    inner = grid.points().norm(dim=-1) < 20
    assert (
        error(SO2().transform(g, ramp(grid.points()), grid)[inner], moved(ramp, SO2(), g, grid)[inner])
        < 1e-12
    )


@PROPERTY
@given(seed=st.integers(0, 999))
def test_any_linear_map(seed):
    rng, grid = np.random.default_rng(seed), centred(90, 91)
    left, right = np.linalg.qr(rng.normal(size=(2, 6, 2, 2)))[0]
    g = torch.from_numpy(
        left * rng.uniform(1, 2, (6, 1, 2)) * rng.choice([-1, 1], (6, 1, 2)) @ right
    ).flatten(1)
    assert error(Linear().transform(g, blob(grid.points()), grid), moved(blob, Linear(), g, grid)) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_single_precision(dtype):
    grid, g = centred(41, 44), torch.tensor([1.0, -2.0, 2.2])
    result = SE2().transform(g, blob(grid.points()).to(dtype), grid)
    assert result.dtype == dtype
    assert error(result, moved(blob, SE2(), g.double(), grid)) < 1e-5


@pytest.mark.parametrize(
    ("poses", "images"), [((), (3,)), ((4,), ()), ((2, 1), (3,)), ((3,), (2, 1)), ((2, 1, 3), (2, 3))]
)
def test_batches_broadcast_and_do_not_change_the_result(poses, images):
    grid, g, f = centred(9, 12), noise(*poses, 4) * double([3, 3, 3, 0.3]), noise(*images, 9, 12)
    batch = torch.broadcast_shapes(poses, images)
    pairs = zip(g.expand(*batch, 4).reshape(-1, 4), f.expand(*batch, 9, 12).reshape(-1, 9, 12), strict=True)
    expected = torch.stack([SIM2().transform(*pair, grid) for pair in pairs]).view(*batch, 9, 12)
    assert error(SIM2().transform(g, f, grid), expected) < 1e-12


def test_empty_batches():
    assert SO2().transform(torch.zeros(0, 1), noise(5, 5), centred(5, 5)).shape == (0, 5, 5)
    assert SO2().transform([0.3], noise(0, 5, 5), centred(5, 5)).shape == (0, 5, 5)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64])
def test_compiled_loop_agrees_with_torch(monkeypatch, dtype):
    grid, g, f = centred(9, 14, 8), SE3().exp(3 * noise(5, 1, 6)), noise(2, 9, 14, 8, dtype=dtype)
    results = []
    for threshold in (0, math.inf):
        monkeypatch.setattr(lines, "WORTH_COMPILING", threshold)
        results.append(torch.stack([SE3().transform(g, f, grid), SE3().transform_adjoint(g, f, grid)]))
    assert error(*results) < 20 * torch.finfo(dtype).eps


@pytest.mark.parametrize(
    ("group", "g", "shape", "grid", "message"),
    [
        (SO3(), [1, 0, 0, 0], (5, 5), centred(5, 5), "cannot act on a grid"),
        (Shear(), [0.1], (5, 5, 5), centred(5, 5, 5), "cannot act on a grid of 3 axes"),
        (SO2(), [0.1, 0.2], (5, 5), centred(5, 5), r"g must have shape \(\.\.\., 1\)"),
        (SO2(), [math.nan], (5, 5), centred(5, 5), "g must be real and finite"),
        (SO2(), [[0.1], [0.2]], (3, 5, 5), centred(5, 5), "must broadcast"),
        (SO2(), [0.1], (5, 4), centred(5, 5), "must end in the grid's shape"),
        (SO2(), [0.1], (3, 3), Grid([0, 1, 2], [0, 1, 5]), "'x1' is unevenly spaced"),
        (Shear(), [0.1], (3, 3), Grid([0, 1, 2], [0, 1, 5]), "'x1' is unevenly spaced"),
        (SO3(), [0, 0, 0, 0], (3, 3, 3), centred(3, 3, 3), "g must be a finite element"),
    ],
)
def test_bad_input_names_the_cause(group, g, shape, grid, message):
    with pytest.raises(ValueError, match=message):
        group.transform(g, torch.zeros(shape), grid)


def test_a_small_shift_of_a_long_single_precision_axis_is_not_rounded_away():
    grid, g = Grid(np.arange(20000) - 10000), torch.tensor([0.004, 0])
    result = Affine().transform(g, blob(grid.points()).float(), grid)
    assert error(result, moved(blob, Affine(), g.double(), grid)) < 1e-6


def test_coordinates_stored_in_single_precision_keep_their_symmetry():
    axis, f = (0.1 * torch.arange(-6, 6)).float(), noise(12, 12)
    assert (
        error(SO2().transform([math.pi / 2], f, Grid(axis, axis, periodic=True)), f.rot90().roll(1, 0))
        < 1e-14
    )


def test_vmap_over_large_fields():
    grid, f = centred(130, 130), noise(2, 130, 130)
    mapped = torch.func.vmap(lambda one: SO2().transform([0.4], one, grid))(f)
    assert error(mapped, SO2().transform([0.4], f, grid)) < 1e-13
