import numpy as np
import pytest
import torch
from fields import bell, dipole, error, fit_error, offset, pair, pod_error, travelling_pair, unit
from hypothesis import given, settings
from hypothesis import strategies as st

import equirom as er
from equirom.roms.problems import curved_crossing, random_transport, transport

T = np.linspace(0, 1, 80)
X = unit(128)
LINE = er.Grid(X, periodic=True)
TARGETS = {"crossing": 1e-8, "multilinear": 1e-8, "sine": 1e-6, "cubic": 1e-5}


def by_first_speed(poses):
    poses = np.asarray(poses)
    return poses[:, np.argsort(poses[-1, :, 0] - poses[0, :, 0])]


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("known", ["poses", "ranks", "nothing"])
def test_transport_problems(name, known):
    data, ranks, poses = transport(name)
    options = {"poses": {"ranks": ranks, "poses": poses}, "ranks": {"ranks": ranks}, "nothing": {}}[known]
    rom = er.fit(data, **options)
    assert fit_error(rom, data) < TARGETS[name]
    assert rom.basis.ranks == ranks
    if known == "poses":
        assert np.array_equal(rom.state.poses, poses)
    else:
        found, true = by_first_speed(rom.state.poses), by_first_speed(poses - poses[0])
        assert np.abs(found - true).max() < 0.01 * data.grid.spacing(0)


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_random_problems_of_two_frames(seed):
    noise = 0.02 * (seed % 2)
    data, ranks, _ = random_transport(seed, noise=noise, frames=2)
    rom = er.fit(data, ranks=ranks)
    assert rom.basis.ranks == ranks
    assert fit_error(rom, data) < max(1e-4, 1.2 * noise)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (0.2 + 3.3 * T, 0.6 - 2.1 * T),
        (0.2 + 21.3 * T, 0.6 - 13.1 * T + 2 * T**2),
        (0.2 + 0.2 * np.sin(9 * T), 0.5 + 0 * T),
        (0.2 + np.round(90 * T) / 128, 0.7 - np.round(50 * T) / 128),
    ],
    ids=["wrapping", "large steps", "swinging and standing", "whole cells"],
)
def test_paths_are_found_and_unwrapped(first, second):
    data = pair(first, second, T, (np.cos(7 * T), 0.8))
    rom = er.fit(data, ranks=[1, 1])
    true = np.stack([first - first[0], second - second[0]], axis=1)[..., None]
    assert fit_error(rom, data) < 1e-7
    assert np.abs(by_first_speed(rom.state.poses) - by_first_speed(true)).max() < 1e-4


@pytest.mark.parametrize("ranks", [[1], None])
def test_snapshots_in_no_order(ranks):
    data = er.Snapshots(dipole(X, np.random.default_rng(0).uniform(size=60)), LINE)
    rom = er.fit(data, ranks=ranks)
    assert rom.basis.ranks == [1]
    assert fit_error(rom, data) < 1e-8


def test_two_frames_in_no_order():
    data = pair(*np.random.default_rng(1).uniform(size=(2, 80)))
    assert fit_error(er.fit(data, ranks=[1, 1]), data) < 1e-6


def test_waves_that_fill_the_domain():
    first, second = 2 * np.pi * offset(X, 0.37 * T), 2 * np.pi * offset(X, -0.59 * T)
    data = er.Snapshots(
        np.sin(first) + 0.5 * np.cos(2 * first) + np.sin(3 * second) + np.cos(second), LINE, T
    )
    rom = er.fit(data, ranks=[1, 1])
    assert fit_error(rom, data) < 1e-8
    assert np.allclose(by_first_speed(rom.state.poses)[-1, :, 0], [-0.59, 0.37])


def test_uneven_times():
    times = np.sort(np.random.default_rng(2).uniform(size=90))
    rom = er.fit(travelling_pair(times))
    later = np.array([1.3, 2.7])
    assert rom.basis.ranks == [1, 1]
    assert error(rom.predict(later), travelling_pair(later).fields) < 1e-6


def test_a_long_record_is_thinned_but_fitted_whole():
    data = travelling_pair(np.linspace(0, 1, 1500))
    assert fit_error(er.fit(data), data) < 1e-8


@settings(max_examples=5)
@given(st.integers(-30, 30), st.integers(-30, 30), st.integers(-200, 200), st.sampled_from([1, -1]))
def test_units_change_nothing(x_power, t_power, u_power, direction):
    data, (sx, st_, su) = travelling_pair(T), (1.7 * 10.0**p for p in (x_power, t_power, u_power))
    scaled = er.Snapshots(data.fields * su, er.Grid(direction * sx * (X + 3), periodic=True), st_ * (T - 5))
    rom = er.fit(scaled)
    assert error(rom.decode(rom.state) / su, data.fields) < 1e-8
    assert np.allclose(by_first_speed(rom.state.poses / (direction * sx))[-1, :, 0], [-0.41, 0.73])


def test_two_dimensions():
    data, ranks, poses = curved_crossing(96, 60)
    rom = er.fit(data, ranks=ranks)
    assert fit_error(rom, data) < 1e-6
    assert np.abs(by_first_speed(rom.state.poses) - by_first_speed(poses)).max() < 1e-5


def test_three_dimensions_on_an_odd_box():
    axes, t = [unit(25), unit(28), unit(30)], np.linspace(0, 1, 30)

    def blob(start, speed):
        a, b, c = (
            np.exp(3 * np.cos(2 * np.pi * offset(x, start + v * t)) - 3)
            for x, v in zip(axes, speed, strict=True)
        )
        return np.einsum("ti,tj,tk->tijk", a, b, c)

    data = er.Snapshots(
        blob(0.2, (0.6, 0.2, -0.3)) - 0.7 * blob(0.6, (-0.4, 0.5, 0.1)), er.Grid(*axes, periodic=True), t
    )
    rom = er.fit(data, ranks=[1, 1])
    assert fit_error(rom, data) < 1e-6
    assert np.allclose(by_first_speed(rom.state.poses)[-1], [(-0.4, 0.5, 0.1), (0.6, 0.2, -0.3)], atol=1e-4)


@pytest.mark.parametrize("channels", [1, 2, 12])
def test_channels(channels):
    weights = np.random.default_rng(3).standard_normal((2, channels, 1))
    u = weights[0] * bell(X, 0.2 + 0.7 * T)[:, None] + weights[1] * dipole(X, 0.6 - 0.5 * T)[:, None]
    data = er.Snapshots(u, LINE, T)
    rom = er.fit(data)
    assert rom.basis.ranks == [1, 1]
    assert fit_error(rom, data) < 1e-8


def test_complex_solitons_turn_their_phase_at_rank_one():
    def field(t):
        turn = np.exp(1j * np.outer(t, [9, -4]))
        carrier = np.exp(40j * offset(X, 0.2 + 0.7 * t))
        return turn[:, :1] * bell(X, 0.2 + 0.7 * t) * carrier + turn[:, 1:] * dipole(X, 0.6 - 0.5 * t)

    rom = er.fit(er.Snapshots(field(T), LINE, T))
    assert rom.basis.ranks == [1, 1]
    assert error(rom.decode(rom.state), field(T)) < 1e-8
    assert error(rom.predict(T + 1), field(T + 1)) < 1e-6
    assert error(rom.decode(rom.encode(er.Snapshots(field(T[::9] + 3), LINE))), field(T[::9] + 3)) < 1e-7


def test_single_precision_stays_single():
    data = er.Snapshots(travelling_pair(T).fields.float(), LINE, T)
    rom = er.fit(data)
    outputs = rom.state.poses, rom.state.amplitudes, rom.encode(data).poses, rom.predict([2.0])
    assert {output.dtype for output in outputs} == {torch.float32}
    assert rom.basis.ranks == [1, 1]
    assert fit_error(rom, data) < 1e-5


@pytest.mark.parametrize("polar", [False, True])
@pytest.mark.parametrize("steps", [None, 32])
def test_cylinder(polar, steps):
    z, shifts = np.linspace(0.1, 1, 20) ** 2, np.outer(T, [0.9, -0.55])
    shifts = shifts if steps is None else np.round(shifts * steps) / steps
    u = bell(X, 0.2 + shifts[:, 0])[:, :, None] * z + dipole(X, 0.6 + shifts[:, 1])[:, :, None] * np.cos(
        3 * z
    )
    grid = er.Grid(2 * np.pi * X, z, periodic=(True, False))
    if polar:
        u, grid = u.transpose(0, 2, 1), er.Grid(z, 2 * np.pi * X, periodic=(False, True))
    data = er.Snapshots(u, grid, T)
    rom = er.fit(data, group=er.group("cylinder", steps=steps), ranks=[1, 1])
    assert fit_error(rom, data) < 1e-8
    assert np.allclose(by_first_speed(rom.state.poses)[..., 0], 2 * np.pi * shifts[:, ::-1], atol=1e-5)
    assert error(rom.decode(rom.encode(data[5:60:7])), u[5:60:7]) < 1e-7
    if steps:
        counts = rom.forecast([1.234, 2.5]).poses * steps / (2 * np.pi)
        assert torch.allclose(counts, counts.round())


def test_given_poses_are_kept_or_refined():
    data, wrong = travelling_pair(T), np.outer(T, [0.73, -0.41])[..., None] * 1.03
    kept = er.fit(data, ranks=[1, 1], poses=wrong)
    assert np.array_equal(kept.state.poses, wrong)
    assert fit_error(kept, data) > 0.05
    assert fit_error(er.fit(data, ranks=[1, 1], poses=wrong, refine=True), data) < 1e-8


def test_given_poses_without_ranks_keep_their_order():
    data, ranks, poses = transport("multilinear")
    assert er.fit(data, poses=poses[:, ::-1]).basis.ranks == ranks[::-1]


def test_ranks_stop_at_the_noise_floor():
    clean = travelling_pair(T).fields.numpy()
    noise = 0.1 * clean.std() * np.random.default_rng(4).standard_normal(clean.shape)
    rom = er.fit(er.Snapshots(clean + noise, LINE, T))
    assert rom.basis.ranks == [1, 1]
    assert error(rom.decode(rom.state), clean) < 0.04


def test_tolerance_and_budget():
    data = er.Snapshots(bell(X, 0.3 + 0.8 * T, 0.03 + 0.08 * T[:, None]), LINE, T)
    loose, tight, capped = (
        er.fit(data, **o) for o in ({"tolerance": 1e-2}, {"tolerance": 1e-5}, {"max_size": 3})
    )
    assert 1e-5 < fit_error(loose, data) <= 1e-2
    assert fit_error(tight, data) <= 1e-5
    assert capped.state.size == 3 <= loose.state.size < tight.state.size


@settings(max_examples=12)
@given(
    st.integers(0, 10**6),
    st.integers(1, 14),
    st.integers(2, 17),
    st.lists(st.integers(1, 2), min_size=1, max_size=2),
)
def test_never_worse_than_pod(seed, count, points, ranks):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal((count + 3, points + 2)) * rng.uniform(size=(1, points + 2)) ** 4
    data = er.Snapshots(u, er.Grid(unit(points + 2), periodic=True))
    assert fit_error(er.fit(data, ranks=ranks), data) <= pod_error(u, sum(ranks)) + 1e-12


@pytest.mark.parametrize("value", [0.0, -2.5])
@pytest.mark.parametrize("ranks", [None, [1], [2, 1]])
def test_zero_and_constant_data(value, ranks):
    data = er.Snapshots(np.full((30, 128), value), LINE)
    rom = er.fit(data, ranks=ranks)
    assert rom.basis.ranks == (ranks or [1])
    for fields in (rom.decode(rom.state), rom.predict([50.0]), rom.decode(rom.encode(data))):
        assert np.allclose(fields, value, atol=1e-10)
    assert not rom.state.poses.any()


@pytest.mark.parametrize("count", [1, 2, 3, 4, 6])
def test_very_few_snapshots(count):
    data = er.Snapshots(bell(X, 0.3 + 0.07 * np.arange(count)), LINE)
    rom = er.fit(data)
    assert rom.basis.ranks == [1]
    assert fit_error(rom, data) < 1e-8


def test_several_trajectories_share_their_modes():
    runs = [travelling_pair(T), pair(0.9 + 0.73 * T[:30], 0.1 - 0.41 * T[:30], T[:30], (1.4, -0.5))]
    rom = er.fit(runs)
    assert rom.basis.ranks == [1, 1]
    for state, run in zip(rom.states, runs, strict=True):
        assert error(rom.decode(state), run.fields) < 1e-7


def test_moving_one_pose_moves_only_that_frame():
    rom = er.fit(travelling_pair(T), ranks=[1, 1], poses=np.outer(T, [0.73, -0.41])[..., None])
    moved = rom.decode(rom.state.moved(rom.basis.group, [0.123], frames=[1]))
    assert error(moved, pair(0.2 + 0.73 * T, 0.823 - 0.41 * T).fields) < 1e-8
    assert error(moved, pair(0.323 + 0.73 * T, 0.823 - 0.41 * T).fields) > 0.1


def test_fitting_leaves_inputs_and_global_state_alone():
    data = travelling_pair(T)
    before, random_state = data.fields.clone(), torch.get_rng_state()
    first, second = er.fit(data), er.fit(data)
    assert torch.equal(data.fields, before)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.allclose(first.state.poses, second.state.poses, rtol=0, atol=1e-9)


def test_progress_bar(capsys):
    er.fit(travelling_pair(T), progress=True)
    assert "error" in capsys.readouterr().err
    er.fit(travelling_pair(T))
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": [50, 40]}, "80 snapshots"),
        ({"ranks": [1, 0]}, "at least 1"),
        ({"ranks": []}, "one rank per frame"),
        ({"ranks": [1.5]}, "whole number"),
        ({"ranks": [1, 1], "poses": np.zeros((80, 3, 1))}, r"\(80, 2, 1\)"),
        ({"poses": np.zeros((80, 2))}, "time, frame, p"),
        ({"poses": np.full((80, 1, 1), np.nan)}, "finite"),
        ({"poses": np.full((80, 1, 1), 0.3), "group": er.group("cylinder", steps=4)}, "round them"),
        ({"tolerance": -1}, "tolerance"),
        ({"max_size": 1}, "max_size"),
        ({"group": er.group("translation", dim=2)}, "dim=1"),
        ({"group": "translatoin"}, "translation"),
        ({"group": ["translation", "cylinder"], "ranks": [1]}, "as many ranks"),
        ({"rank": 2}, "ranks"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        er.fit(travelling_pair(T), **options)


def test_infinite_values_are_refused():
    u = bell(X, T)
    u[3, 4] = np.inf
    with pytest.raises(ValueError, match="1 infinite"):
        er.fit(er.Snapshots(u, LINE))


@pytest.mark.parametrize("speeds", [(0.7, 0.5), (0.9, -0.5, 0.3, -1.2)])
def test_equal_pulses_pass_through_each_other(speeds):
    def pulses(t):
        return sum(
            bell(X, start + v * t, 0.03) for start, v in zip((0.2, 0.3, 0.6, 0.8), speeds, strict=False)
        )

    rom = er.fit(er.Snapshots(pulses(T), LINE, T))
    assert np.allclose(by_first_speed(rom.state.poses)[-1, :, 0], sorted(speeds), atol=1e-6)
    assert error(rom.predict(T + 1), pulses(T + 1)) < 1e-4


@pytest.mark.parametrize("ranks", [None, [1, 1]])
def test_a_large_mean_does_not_hide_the_structures(ranks):
    clean = travelling_pair(T).fields
    rom = er.fit(er.Snapshots(clean + 1e4, LINE, T), ranks=ranks)
    assert rom.basis.ranks == [1, 1]
    assert error(rom.predict(T) - 1e4, clean) < 1e-4


@pytest.mark.parametrize(("rows", "noise"), [(7, 0), (12, 0), (32, 1e-3)])
def test_plane_fronts_do_not_slide_along_themselves(rows, noise):
    u = travelling_pair(T).fields.numpy()[:, :, None] * np.ones(rows)
    u += noise * u.std() * np.random.default_rng(5).standard_normal(u.shape)
    data = er.Snapshots(u, er.Grid(X, unit(rows), periodic=True), T)
    rom = er.fit(data)
    assert rom.basis.error == pytest.approx(fit_error(rom, data), abs=1e-10)
    assert rom.basis.error < max(1e-8, 1.2 * noise)
    assert np.allclose(by_first_speed(rom.state.poses)[-1], [(-0.41, 0), (0.73, 0)], atol=1e-3)


def test_a_background_stands_still():
    background = 0.3 * np.sin(2 * np.pi * X + 1)
    rom = er.fit(er.Snapshots(travelling_pair(T).fields.numpy() + background, LINE, T))
    assert error(rom.predict(T + 1), travelling_pair(T + 1).fields.numpy() + background) < 1e-5


def test_refining_poses_comes_before_choosing_ranks():
    wrong = np.outer(T, [0.73, -0.41])[..., None] * 1.05 % 1
    rom = er.fit(travelling_pair(T), poses=wrong, refine=True)
    assert rom.basis.ranks == [1, 1]
    assert np.allclose(rom.state.poses[-1] - rom.state.poses[0], [[0.73], [-0.41]])


def test_an_empty_first_trajectory_does_not_mislead():
    assert (
        er.fit([er.Snapshots(np.zeros((80, 128)), LINE, T), travelling_pair(T)], ranks=[1, 1]).basis.error
        < 1e-8
    )


def test_two_points_are_a_grid():
    data = er.Snapshots(np.arange(18.0).reshape(9, 2) ** 2, er.Grid([0, 1], periodic=True))
    assert fit_error(er.fit(data), data) < 1e-3


def test_rolled_white_noise_is_exact():
    first, second = np.random.default_rng(0).standard_normal((2, 256))
    u = np.stack([np.roll(first, 2 * i) + np.roll(second, -3 * i) for i in range(150)])
    data = er.Snapshots(u, er.Grid(unit(256), periodic=True))
    assert fit_error(er.fit(data, ranks=[1, 1]), data) < 1e-10


@pytest.mark.parametrize("seed", range(6))
def test_fields_that_are_uniform_in_space(seed):
    u = np.random.default_rng(seed).standard_normal((5, 1, 1)) * np.ones((8, 8))
    data = er.Snapshots(u, er.Grid(unit(8), unit(8), periodic=True))
    assert fit_error(er.fit(data, group="cylinder", ranks=[1, 1]), data) < 1e-12
