"""Frames that turn and grow, against the closed forms that made the data."""

import numpy as np
import pytest
import torch
from fields import error, fit_error
from outside import Shear

import equirom as er
from equirom.bases import SteerableBasis
from equirom.roms.problems import planar_pair

X = np.linspace(-1, 1, 36)
GRID, Z = er.Grid(X, X), X[:, None] + 1j * X
TIMES = np.linspace(0, 1, 16)
T = TIMES[:, None, None]


def lopsided(z):
    return np.exp(-(abs(z - 0.13) ** 2) / 0.025) + 0.6 * np.exp(-(abs(z + 0.1 - 0.16j) ** 2) / 0.035)


def fitted(u, group, grid=GRID, **options):
    data = er.Snapshots(u, grid, TIMES[: len(u)])
    basis = er.basis("steerable_pod", group, **{"ranks": [1]} | options)
    (state,) = basis.fit_encode(data)
    assert error(basis.decode(state), u) == pytest.approx(basis.error, rel=0.05, abs=1e-7)
    return basis, state


@pytest.fixture(scope="module")
def spinning():
    return fitted(lopsided((Z + 0.3 - 0.6 * T) * np.exp(-3j * T)), "se2")


@pytest.mark.parametrize(("name", "vector"), [("se2", True), ("sim2", False)])
def test_two_shapes_get_their_own_paths(name, vector):
    data, ranks, poses = planar_pair(2, size=56, count=20, growing=name == "sim2", vector=vector)
    basis = er.basis("steerable_pod", name, ranks=ranks)
    (state,), truth = basis.fit_encode(data), torch.from_numpy(poses)
    assert error(basis.decode(state), data.fields) < (1e-3 if name == "se2" else 3e-3)
    order = (state.poses[-1, :, None, 2] - (truth[-1, :, 2] - truth[0, :, 2])).abs().argmin(0)
    found = state.poses[:, order]
    assert (basis.group.act(found, truth[0, :, :2]) - truth[..., :2]).norm(dim=-1).max() < 0.05
    assert (found[..., 2:] - (truth[..., 2:] - truth[0, :, 2:])).abs().max() < np.radians(0.2)


def test_poses_start_at_the_identity_and_modes_show_the_first_snapshot(spinning):
    basis, state = spinning
    assert state.poses[0].abs().max() < 1e-12
    assert error(state.amplitudes[0, 0] * basis.modes[0][0], lopsided(Z + 0.3)) < 1e-4
    assert float(basis.modes[0].norm()) == pytest.approx(1, abs=1e-3)


def test_moving_the_pose_moves_the_field(spinning):
    basis, state = spinning
    moved = basis.decode(state[0].moved(basis.group, [0.1, -0.2, 0.7]))[0]
    assert error(moved, lopsided((Z - 0.1 + 0.2j) * np.exp(-0.7j) + 0.3)) < 1e-4
    assert error(moved, lopsided((Z - 0.1 + 0.2j) * np.exp(0.7j) + 0.3)) > 0.5


def test_encoding_searches_the_whole_group(spinning):
    u = np.stack([2 * lopsided((Z - 0.3j) * np.exp(2.5j)), -lopsided((Z + 0.2 + 0.3j) * 1j)])
    u[np.random.default_rng(0).random(u.shape) < 0.3] = np.nan
    filled = spinning[0].decode(spinning[0].encode(er.Snapshots(u, GRID)))
    assert error(filled[0], 2 * lopsided((Z - 0.3j) * np.exp(2.5j))) < 1e-3
    assert np.nanmax(abs(filled.numpy() - u)) < 1e-3


def test_tangents_and_gradients_agree_with_differences(spinning):
    basis, state = spinning
    exact = basis.tangents(state[3:5])
    assert error(exact, SteerableBasis.tangents(basis, state[3:5])) < 1e-3
    velocity = torch.zeros(2, 1, 3, dtype=torch.float64, requires_grad=True)
    fields = basis.decode(er.State(state.amplitudes[3:5], basis.group.step(state.poses[3:5], velocity)))
    (fields * torch.from_numpy(Z.real**3 + Z.imag)).sum().backward()
    assert (
        error(velocity.grad[:, 0], (exact[:, 1:] * torch.from_numpy(Z.real**3 + Z.imag)).sum((2, 3))) < 1e-3
    )


def test_two_channels_that_do_not_turn_are_found_to_be_scalars():
    z = (Z - 0.3 * T) * np.exp(-2j * T)
    u = np.stack([lopsided(z), lopsided(1j * z)], axis=1)
    assert fitted(u, "se2")[0].error < 1e-3


def test_vectors_and_scalars_share_a_frame_and_a_file(tmp_path):
    shape, turn = lopsided(Z * np.exp(-2j * T) - 0.2), np.exp(2j * T)
    data = er.Snapshots(np.stack([shape * turn.real, shape * turn.imag, 1e4 * shape], axis=1), GRID, TIMES)
    rom = er.fit(data, "so2", [1], components=["vector", "scalar"])
    rom.save(tmp_path / "model")
    assert torch.equal(er.load(tmp_path / "model").predict([1.5]), rom.predict([1.5]))
    assert error(rom.predict([1.5])[0, 1], lopsided(Z * np.exp(-3j) - 0.2) * np.sin(3)) < 1e-3


@pytest.mark.parametrize("shape", [lopsided, lambda z: np.exp(-(abs(z) ** 2) / 0.03)])
def test_the_centre_of_rotation_is_fitted(shape):
    basis, state = fitted(shape((Z - 0.2 + 0.1j) * np.exp(-3j * T) - 0.3), er.group("so2", centre="fit"))
    assert basis.group.centre.tolist() == pytest.approx([0.2, -0.1], abs=1e-4)
    assert state.poses[:, 0, 0].tolist() == pytest.approx(3 * TIMES, abs=1e-3)


def test_a_group_from_outside_needs_no_other_code():
    shears = 1.2 * np.sin(3 * T)
    basis, state = fitted(lopsided(Z - shears * Z.imag - 0.2j), Shear())
    assert basis.error < 1e-3
    assert state.poses.flatten().tolist() == pytest.approx(shears.ravel(), abs=1e-3)


def test_a_dihedral_frame_jumps_and_mirrors():
    group = er.group("dihedral", order=6)
    truth = group.table[[0, 4, 7, 2, 11, 11, 6, 3]]
    points = group.act(group.inverse(truth)[:, None, None], GRID.points())
    basis, state = fitted(lopsided(torch.view_as_complex(points).numpy() - 0.3), group)
    assert basis.error < 1e-3
    assert group.parent.distance(state.poses[:, 0], truth).max() < 1e-12


def test_a_body_tumbles_in_three_dimensions():
    group, grid = er.group("so3"), er.Grid(*[np.linspace(-1, 1, 16)] * 3)
    truth = group.exp(torch.from_numpy(np.stack([2 * TIMES, np.sin(2 * TIMES), -(TIMES**2)], axis=1)[:8]))
    y = group.act(group.inverse(truth)[:, None, None, None], grid.points())
    blobs = ((1, (0.3, 0, 0)), (0.7, (0, 0.35, 0.1)), (-0.6, (0, -0.1, 0.3)))
    u = sum(height * (-(y - torch.tensor(at)).square().sum(-1) / 0.12).exp() for height, at in blobs)
    basis, state = fitted(u, group, grid)
    assert basis.error < 2e-3
    assert group.distance(state.poses[:, 0], truth).max() < 2e-3


def test_a_turning_frame_crosses_periodic_boundaries():
    x = np.arange(36) / 18 - 1
    z = x[:, None] + 1j * x - (1.5 + 1.2j) * T
    u = lopsided(((z.real + 1) % 2 - 1 + 1j * ((z.imag + 1) % 2 - 1)) * np.exp(-2j * T))
    basis, state = fitted(u, "se2", er.Grid(x, x, periodic=True))
    assert basis.error < 1e-3
    assert state.poses[-1, 0].tolist() == pytest.approx([1.5, 1.2, 2], abs=1e-3)


def test_a_heat_kernel_is_one_affine_mode():
    x, t = np.linspace(-10, 10, 128), np.linspace(0.3, 2, 30)[:, None]
    data = er.Snapshots(np.exp(-((x + 3 - 2.5 * t) ** 2) / (2 * t)) / np.sqrt(t), er.Grid(x), t[:, 0])
    rom = er.fit(data, "affine", [1])
    assert fit_error(rom, data) < 1e-4
    assert rom.state.poses[:, 0, 1].tolist() == pytest.approx(np.log(t[:, 0] / 0.3) / 2, abs=1e-4)


def test_frames_have_groups_of_their_own(tmp_path):
    x, t = np.linspace(0, 10, 100), np.linspace(0, 1, 30)[:, None]
    steady, spreading = (x - 9 + 7 * t) / 0.3, (x - 1 - 6 * t**2 - 2 * t) / (0.25 + 0.25 * t)
    parts = [steady * np.exp(-(steady**2)), 0.4 * np.sin(x), np.exp(-(spreading**2))]
    data = er.Snapshots(sum(parts), er.Grid(x), t[:, 0])
    rom = er.fit(data, ["translation", None, "affine"], [1, 1, 1])
    assert [path.shape[1] for path in rom.state.frame_poses] == [1, 0, 2]
    assert fit_error(rom, data) < 1e-3
    assert rom.state.frame_poses[0][:, 0].tolist() == pytest.approx(-7 * t[:, 0], abs=1e-2)
    rom.save(tmp_path / "model")
    assert torch.equal(er.load(tmp_path / "model").decode(rom.state), rom.decode(rom.state))


@pytest.mark.parametrize(
    ("channels", "options", "message"),
    [
        (1, {"group": er.group("so2", centre="fit"), "poses": np.zeros((4, 1, 1))}, "centre="),
        (1, {"group": "so3"}, "grid of 2 axes"),
        (1, {"group": "affine"}, "grid of 2 axes"),
        (3, {"group": "se2", "components": "vector"}, "need 2 channels"),
        (1, {"group": [None, None], "ranks": [1, 1]}, "cannot move anything"),
        (1, {"group": ["se2", None], "ranks": [1, 1], "poses": np.zeros((4, 2, 3))}, "per frame"),
    ],
)
def test_a_group_that_does_not_fit_is_refused(channels, options, message):
    with pytest.raises(ValueError, match=message):
        er.fit(er.Snapshots(np.ones((4, channels, 36, 36)), GRID), **options)


def test_known_poses_turn_a_periodic_frame_that_is_far_from_the_origin():
    x = np.arange(32) / 16 - 1
    z = x[:, None] + 1j * x - (0.7 + 0.7j) * np.exp(2j * T) - 3 * T
    u = lopsided(((z.real + 1) % 2 - 1 + 1j * ((z.imag + 1) % 2 - 1)) * np.exp(-2j * T))
    poses = np.outer(TIMES, [3, 0, 2])[:, None]
    basis, state = fitted(u, "se2", er.Grid(x, x, periodic=True), poses=poses)
    assert basis.error < 1e-3
    assert np.array_equal(state.poses, poses)


def test_what_the_data_never_showed_of_a_canvas_stays_empty():
    def blob(t):
        z = 5 * Z * np.exp(-0.6j * t) - 1
        return np.exp(-(z.real**2) / 1.2 - z.imag**2 / 0.6) * (1 + 0.3 * z.real)

    basis, state = fitted(blob(1.5 * T), "se2")
    assert error(basis.decode(state[0].moved(basis.group, [0, 0, 2.4]))[0], blob(4)) < 1e-3
