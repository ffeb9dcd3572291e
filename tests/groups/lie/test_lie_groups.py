"""Every Lie group against its matrices, scipy's exponential and scipy's rotations."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag, expm
from scipy.spatial.transform import Rotation

import equirom as er
from equirom.groups import SO2, Grid, LieGroup, Semidirect


def turn(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def spin(q):
    return Rotation.from_quat(q, scalar_first=True).as_matrix()


def homogeneous(linear, shift=0.0):
    matrix = block_diag(linear, 1.0)
    matrix[:-1, -1] = shift
    return matrix


class PlainSO2(SO2):
    space_dim = None


MATRICES = {
    "so2": lambda g: homogeneous(turn(g[0])),
    "o2": lambda g: homogeneous(turn(g[0]) * [1, g[1]]),
    "scale_rotation": lambda g: homogeneous(np.exp(g[1]) * turn(g[0])),
    "affine": lambda g: homogeneous(np.exp(g[1:]), g[0]),
    "se2": lambda g: homogeneous(turn(g[2]), g[:2]),
    "sim2": lambda g: homogeneous(np.exp(g[3]) * turn(g[2]), g[:2]),
    "so3": lambda g: homogeneous(spin(g)),
    "se3": lambda g: homogeneous(spin(g[3:]), g[:3]),
    "e2": lambda g: homogeneous(turn(g[2]) * [1, g[3]], g[:2]),
    "generic se2": lambda g: homogeneous(turn(g[2]), g[:2]),
    "product": lambda g: homogeneous(block_diag(np.exp(g[1]), spin(g[2:])), [g[0], 0, 0, 0]),
}
GROUPS = {name: er.group(name) for name in list(MATRICES)[:8]} | {
    "e2": er.group("semidirect", linear=er.group("o2")),
    "generic se2": er.group("semidirect", linear=PlainSO2(), dim=2),
    "product": er.group("product", factors=[er.group("affine"), er.group("so3")]),
}
each_group = pytest.mark.parametrize("name", GROUPS)


def velocities(group):
    """Zero, then speeds on both sides of each series' radius, then half turns about each axis."""
    directions = np.random.default_rng(0).normal(size=(9, group.dim))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    speeds = np.array([0, 1e-12, 1e-5, 0.0199, 0.0201, 0.099, 0.33, 0.64, 2.5])[:, None]
    return torch.from_numpy(np.concatenate([speeds * directions, math.pi * np.eye(group.dim)]))


def elements(group):
    return group.compose(group.exp(velocities(group))[:, None], group.components).flatten(0, 1)


def matrices(name, g):
    return np.stack([MATRICES[name](row) for row in g.double().numpy()])


def assert_near(found, expected, tolerance):
    assert (
        np.abs(np.asarray(found) - np.asarray(expected)).max()
        <= tolerance * np.abs(np.asarray(expected)).max()
    )


@each_group
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 1e-5)])
def test_operations_match_matrices(name, dtype, tolerance):
    group = GROUPS[name]
    g = elements(group).to(dtype)
    h, points = g.roll(1, 0), torch.linspace(-1, 2, len(g) * group.space_dim, dtype=dtype).reshape(len(g), -1)
    a, b = matrices(name, g), matrices(name, h)
    product, inverse, moved, back = (
        group.compose(g, h),
        group.inverse(g),
        group.act(g, points),
        group.exp(group.log(g)),
    )
    assert {product.dtype, inverse.dtype, moved.dtype, back.dtype} == {dtype}
    assert_near(matrices(name, product), a @ b, tolerance)
    assert_near(matrices(name, inverse), np.linalg.inv(a), tolerance)
    assert_near(moved, (a[:, :-1, :-1] @ points.numpy()[..., None])[..., 0] + a[:, :-1, -1], tolerance)
    connected = (group.component(g) == 0).numpy()
    assert_near(matrices(name, back)[connected], a[connected], tolerance)
    if name not in ("so2", "scale_rotation"):
        assert np.abs(matrices(name, product) - b @ a).max() > 1e-2


@each_group
def test_exp_is_the_matrix_exponential(name):
    group = GROUPS[name]
    step = 1e-5 * torch.eye(group.dim, dtype=torch.float64)
    # The generators have whole entries, so rounding a difference quotient gives them exactly.
    generators = np.round((matrices(name, group.exp(step)) - matrices(name, group.exp(-step))) / 2e-5)
    for velocity in torch.cat([velocities(group), 4 * velocities(group)[8:9]]):
        expected = expm(np.tensordot(velocity.numpy(), generators, 1))
        assert_near(matrices(name, group.exp(velocity[None]))[0], expected, 1e-12)


@each_group
@settings(derandomize=True, deadline=None, max_examples=15, database=None)
@given(st.lists(st.floats(-1.8, 1.8), min_size=6, max_size=6))
def test_log_undoes_exp(name, numbers):
    group = GROUPS[name]
    velocity = torch.tensor(numbers[: group.dim], dtype=torch.float64)
    torch.testing.assert_close(group.log(group.exp(velocity)), velocity, rtol=0, atol=1e-13)


@each_group
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_log_of_exp_has_the_identity_as_its_jacobian(name, dtype):
    group = GROUPS[name]
    rows = (velocities(group) * (1 - 1e-5)).to(dtype)
    jacobian = torch.autograd.functional.jacobian(lambda v: group.log(group.exp(v)).sum(0), rows)
    assert (jacobian - torch.eye(group.dim)[:, None]).abs().max() < 500 * torch.finfo(dtype).eps


@each_group
def test_gradients_are_right_at_the_identity_and_at_half_turns(name):
    group = GROUPS[name]
    velocity = velocities(group)[[0, 6, -1]].requires_grad_()
    point = torch.linspace(0.5, 1, group.space_dim, dtype=torch.float64)

    def round_trip(v):
        return group.act(group.exp(group.log(group.exp(v))), point)

    assert torch.autograd.gradcheck(round_trip, velocity, fast_mode=True)
    assert torch.autograd.gradgradcheck(round_trip, velocity, fast_mode=True)


@each_group
def test_batch_axes_broadcast_and_the_device_follows(name):
    group = GROUPS[name]
    g = elements(group)[:3].to("meta")
    assert group.compose(g[:, None], g[:2]).shape == (3, 2, g.shape[-1])
    assert group.act(g[:, None], g.new_zeros(5, group.space_dim)).shape == (3, 5, group.space_dim)
    assert group.exp(group.log(group.inverse(g))).device.type == "meta"
    assert group.log(elements(group)[:0]).shape == (0, group.dim)


@each_group
def test_haar_density_is_the_generic_one_with_mass_one_on_compact_factors(name):
    group, velocity = GROUPS[name], velocities(GROUPS[name])[:9]
    volumes = {"affine": 1, "o2": 2 * math.tau, "e2": 2 * math.tau}
    volume = 8 * math.pi**2 if name in ("so3", "se3", "product") else volumes.get(name, math.tau)
    assert_near(group.haar_density(velocity) * volume, LieGroup.haar_density(group, velocity), 1e-12)


def test_haar_measure_of_the_affine_group_is_the_right_invariant_one():
    group, velocity = er.group("affine"), torch.tensor([0.7, 1.3], dtype=torch.float64)
    expected = torch.autograd.functional.jacobian(group.exp, velocity).det()  # dt d(log s)
    assert LieGroup.haar_density(group, velocity).allclose(expected)


@pytest.mark.parametrize("name", ["affine", "se2", "sim2", "se3"])
def test_closed_forms_change_nothing(name):
    group, generic = GROUPS[name], Semidirect(GROUPS[name].linear)
    for velocity in (velocities(group), 20 * velocities(group)[8]):
        assert_near(generic.exp(velocity), group.exp(velocity), 1e-12)


def test_so3_log_matches_scipy_for_both_signs():
    rotations = Rotation.random(200, rng=3)
    q = torch.from_numpy(rotations.as_quat(scalar_first=True))
    assert_near(GROUPS["so3"].log(torch.stack([q, -q])), rotations.as_rotvec(), 1e-14)


def test_se2_keeps_whole_turns_in_poses_and_drops_them_in_log():
    group = GROUPS["se2"]
    velocity = torch.tensor([1.0, 0.5, math.pi / 4], dtype=torch.float64)
    times = torch.arange(20.0, dtype=torch.float64)[:, None]
    path = group.exp(times * velocity)
    assert group.compose(path[9], path[10])[2] == pytest.approx(19 * math.pi / 4)
    assert_near(group.develop(path), times * velocity, 1e-14)
    assert_near(group.log(velocity.new_tensor([3, -1, math.tau])), [3, -1, 0], 1e-15)


@each_group
def test_wrong_shapes_are_named(name):
    group = GROUPS[name]
    g, wrong = group.identity(), torch.zeros(9)
    for argument, call in [
        ("g", lambda: group.compose(wrong, g)),
        ("h", lambda: group.compose(g, wrong)),
        ("g", lambda: group.inverse(wrong)),
        ("g", lambda: group.log(wrong)),
        ("velocity", lambda: group.exp(wrong)),
        ("points", lambda: group.act(g, wrong)),
    ]:
        with pytest.raises(ValueError, match=rf"{argument} must have shape .* got \(9,\)"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: er.group("semidirect", linear=er.group("se2")), "does not act linearly"),
        (lambda: er.group("semidirect", linear=er.group("dilation")), "give dim"),
        (lambda: er.group("semidirect", linear=er.group("cyclic", order=4)), "must be a LieGroup"),
        (lambda: er.group("product", factors=[3]), "list of groups"),
        (lambda: er.group("product", factors=[]), "at least one"),
        (lambda: GROUPS["product"].for_grid(Grid(np.arange(8.0))), "cannot act on a grid"),
    ],
)
def test_bad_constructions_name_their_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
