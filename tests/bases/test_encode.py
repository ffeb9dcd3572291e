import numpy as np
import pytest
from fields import bell, error, pair, travelling_pair, unit

import equirom as er
from equirom.roms.problems import curved_crossing, transport

T = np.linspace(0, 1, 80)


@pytest.fixture(scope="module")
def rom():
    return er.fit(travelling_pair(T), ranks=[1, 1])


def test_training_data_encodes_to_the_training_state(rom):
    state = rom.encode(travelling_pair(T))
    assert np.allclose(state.poses, rom.state.poses, atol=1e-7)
    assert np.allclose(state.amplitudes, rom.state.amplitudes, atol=1e-6)


@pytest.mark.parametrize("count", [1, 5, 60])
def test_unrelated_snapshots_at_unseen_poses_and_amplitudes(rom, count):
    rng = np.random.default_rng(count)
    amplitudes = rng.uniform(0.5, 2, (2, count)) * rng.choice([-1, 1], (2, count))
    data = pair(*rng.uniform(size=(2, count)), amplitudes=amplitudes)
    assert error(rom.decode(rom.encode(data)), data.fields) < 1e-6


def test_a_new_trajectory_is_unwrapped(rom):
    poses = rom.encode(pair(0.5 - 2.3 * T, 0.1 + 1.1 * T**2, T)).poses[..., 0]
    assert np.allclose(sorted(poses[-1] - poses[0]), [-2.3, 1.1])


def test_equal_pulses_keep_their_frames_when_the_field_is_moved():
    data = transport("crossing").data
    rom = er.fit(data, ranks=[1, 1])
    moved = er.Snapshots(data.fields.roll(37, 1), data.grid, data.times)
    assert np.allclose(rom.encode(moved).poses, rom.state.poses + 37 / 400, atol=1e-6)
    assert error(rom.predict(data.times, initial=moved.fields[0]), moved.fields) < 1e-6


def test_higher_ranks_at_unseen_relative_poses():
    data, ranks, _ = transport("multilinear")
    rom = er.fit(data, ranks=ranks)
    fields = rom.decode(rom.state.moved(rom.basis.group, [0.2371], frames=[1]))[3::5]
    assert error(rom.decode(rom.encode(er.Snapshots(fields, data.grid))), fields) < 1e-6


def test_two_dimensions():
    data, ranks, _ = curved_crossing(64, 40)
    rom = er.fit(data, ranks=ranks)
    fields = rom.decode(rom.state.moved(rom.basis.group, [0.31, -0.17], frames=[0]))[::6]
    assert error(rom.decode(rom.encode(er.Snapshots(fields, data.grid))), fields) < 1e-6


def test_straight_paths_in_two_dimensions_leave_no_streaks():
    """Waves across the relative velocity look alike from both frames, but matter at other poses."""
    x = unit(64)

    def blobs(first, second):
        a, b = (
            bell(x, c[0], w)[:, :, None] * bell(x, c[1], w)[:, None]
            for c, w in ((first, 0.06), (second, 0.08))
        )
        return er.Snapshots(a - b, er.Grid(x, x, periodic=True))

    t = T[::2]
    rom = er.fit(blobs((0.2 + 0.7 * t, 0.3 + 0.2 * t), (0.8 - 0.5 * t, 0.6 + 0.2 * t)), ranks=[1, 1])
    other = blobs((0.5, 0.9), (0.1, 0.35))
    assert error(rom.decode(rom.encode(other)), other.fields) < 1e-4


def test_bad_input(rom):
    data = travelling_pair(T)
    with pytest.raises(ValueError, match="resample"):
        rom.encode(pair(T, T, points=64))
    with pytest.raises(ValueError, match="channels"):
        rom.encode(er.Snapshots(np.zeros((3, 2, 128)), data.grid))
    with pytest.raises(TypeError, match="complex"):
        rom.encode(er.Snapshots(1j * data.fields, data.grid))
    with pytest.raises(TypeError, match="Snapshots"):
        rom.encode(data.fields)
    with pytest.raises(ValueError, match="2 modes and 2 frames"):
        rom.decode(er.State(np.ones((4, 3))))
    with pytest.raises(ValueError, match="not fitted"):
        er.basis("steerable_pod").encode(data)


def test_three_frames_at_random_poses():
    x, rng = unit(128), np.random.default_rng(0)

    def fields(g, t):
        first = (2 + np.cos(9 * t))[:, None] * bell(x, g[0]) + np.sin(9 * t)[:, None] * bell(
            x, g[0] + 0.1, 0.03
        )
        return er.Snapshots(
            first + pair(g[1], g[2], amplitudes=(-1, 0.8)).fields.numpy(), er.Grid(x, periodic=True)
        )

    paths = np.outer([0.55, -0.3, 0.2], T) + np.array([[0.2], [0.7], [0.5]])
    rom = er.fit(fields(paths, T), ranks=[2, 1, 1], poses=paths.T[..., None])
    unseen = fields(rng.uniform(size=(3, 40)), rng.uniform(size=40))
    assert error(rom.decode(rom.encode(unseen)), unseen.fields) < 1e-4
