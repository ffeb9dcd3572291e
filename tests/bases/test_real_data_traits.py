"""Open boundaries, gaps, weights, units and outliers, against the clean fields."""

import numpy as np
import pytest
import torch
from fields import bell, dipole, error, fit_error, pod_error, travelling_pair, unit
from hypothesis import given, settings
from hypothesis import strategies as st

import equirom as er
from equirom.roms.problems import transport

T = np.linspace(0, 1, 60)
PAIR = travelling_pair(T)


def fitted(data, **options):
    basis = er.basis("steerable_pod", **options)
    return basis, basis.fit_encode(data)[0]


def like(data, fields, **options):
    return er.Snapshots(fields, data.grid, data.times, **options)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_pulse_enters_leaves_and_never_returns(noise):
    x = np.linspace(0, 1, 100)
    u = np.exp(-(((x + 0.3 - 1.7 * T[:, None]) / 0.05) ** 2))
    rom = er.fit(
        er.Snapshots(u + noise * np.random.default_rng(0).normal(size=u.shape), er.Grid(x), T), ranks=[1]
    )
    assert error(rom.decode(rom.state), u) < 1e-3 + 2 * noise
    assert rom.state.poses.flatten().tolist() == pytest.approx(1.7 * T, abs=1e-3 + noise)
    assert rom.predict(np.linspace(1, 6, 200)).abs().max() < 1e-9 + noise


def test_half_the_entries_are_filled_in():
    data = transport("crossing").data
    gaps = np.random.default_rng(0).random(data.fields.shape) < 0.5
    basis, state = fitted(like(data, np.where(gaps, np.nan, data.fields)), ranks=[1, 1])
    assert error(basis.decode(state)[gaps], data.fields[gaps]) < 1e-4


def test_missing_snapshots_are_bridged():
    u = PAIR.fields.clone()
    u[[0, 20, 21, 22, 59]] = np.nan
    basis, state = fitted(like(PAIR, u), ranks=[1, 1])
    assert error(basis.decode(state), PAIR.fields) < 1e-5


def test_hidden_samples_may_hold_anything():
    mask = abs(unit(128) - 0.5) > 0.06
    basis, state = fitted(like(PAIR, np.where(mask, PAIR.fields, np.inf), weights=mask), ranks=[1, 1])
    assert error(basis.decode(state), PAIR.fields) < 1e-6


def test_gross_outliers_are_found_and_ignored():
    data = transport("sine").data
    wrong = np.random.default_rng(1).random(data.fields.shape) < 0.2
    basis, state = fitted(like(data, np.where(wrong, 1, data.fields)), ranks=[4, 1])
    assert error(basis.decode(state), data.fields) < 0.02
    assert (basis.outliers[0].numpy() == wrong).mean() > 0.99


def test_one_wild_value_changes_nothing_unless_asked_to():
    u = PAIR.fields.clone()
    u[30, 5] = -1e30
    basis, state = fitted(like(PAIR, u), ranks=[1, 1])
    assert error(basis.decode(state), PAIR.fields) < 1e-4
    assert error(basis.decode(basis.encode(like(PAIR, u))), PAIR.fields) < 1e-4
    assert not fitted(like(PAIR, u)[28:34], ranks=[1], outliers=False)[0].outliers


def test_a_travelling_spike_is_no_outlier():
    u = 0.3 * bell(unit(128), -2 * np.arange(40) / 128) + np.eye(128)[3 * np.arange(40)]
    basis, _ = fitted(er.Snapshots(u, PAIR.grid), ranks=[1, 1])
    assert not basis.outliers
    assert basis.error < 1e-6


def test_a_large_mean_costs_no_mode():
    data = transport("cubic").data
    basis, state = fitted(like(data, data.fields + 300), ranks=[1, 1])
    assert float(basis.level) == pytest.approx(300, abs=1e-6)
    assert error(basis.decode(state) - 300, data.fields) < 1e-5


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(-12, 12))
def test_a_channel_s_unit_drops_out(power):
    x, scales = unit(64), np.array([1, 10**power])[:, None]
    u = np.stack([bell(x, 0.2 + 0.5 * T[::2], 0.07), dipole(x, 0.7 - 0.3 * T[::2], 0.08)], axis=1)
    basis, state = fitted(er.Snapshots(u * scales, er.Grid(x, periodic=True)), ranks=[1, 1])
    assert error(basis.decode(state).numpy() / scales, u) < 1e-6


def test_everything_at_once():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 110)
    x += 0.08 * np.sin(3 * x)
    grid, runs, cleans = er.Grid(x), [], []
    for count, left, right in ((60, -0.1, 1.0), (35, 0.2, 0.8)):
        t = np.arange(count)[:, None] / 45
        first, y = np.exp(-(((x - left - 0.9 * t) / 0.05) ** 2)), x - right + 0.6 * t
        second = np.exp(-((y / 0.07) ** 2)) * (1 + 20 * y) * np.cos(t)
        cleans.append(np.stack([first + second, first - 2 * second], axis=1))
        u = cleans[-1] * [[1e3], [1e-3]] + [[1e5], [0]]
        u[rng.random(u.shape) < 0.2] = u[14:16] = u[..., 30:34] = np.nan
        u[rng.random(u.shape) < 0.02] = 3e5
        runs.append(er.Snapshots(u, grid, t[:, 0], weights=grid.weights()))
    basis = er.basis("steerable_pod", ranks=[1, 1])
    for state, clean in zip(basis.fit_encode(runs), cleans, strict=True):
        assert error((basis.decode(state).numpy() - [[1e5], [0]]) / [[1e3], [1e-3]], clean) < 1e-3


def test_each_frame_is_right_through_collisions():
    data = transport("multilinear").data
    x, t = data.grid.axes[0].numpy(), data.times.numpy()[:, None]
    second = sum(
        np.cos(4 * np.pi * r * t) * np.exp(-(((x - 0.2 - 0.1 * r - t) / 0.0125) ** 2)) for r in (1, 2)
    )
    basis, state = fitted(data, ranks=[4, 2])
    assert error(basis.decode(state, 1), second) < 1e-2
    assert error(basis.decode(state, [0]), data.fields - torch.from_numpy(second)) < 1e-2
    assert basis.encode(data[0]).poses.abs().max() < 1e-6  # Frame 0 is absent there.


def test_an_offset_moves_with_its_frame():
    x = unit(128)
    data = like(PAIR, bell(x, 0.2 + 0.6 * T) + np.sin(9 * T)[:, None] * dipole(x, 0.5 + 0.6 * T))
    basis, state = fitted(data, ranks=[1], offset=True)
    assert state.amplitudes.shape == (60, 1)
    assert error(basis.decode(basis.encode(data[3:9])), data.fields[3:9]) < 1e-8
    assert fitted(data, ranks=[1])[0].error > 0.1


def test_a_fit_says_when_it_stops_early():
    x = unit(128)
    data = like(PAIR, bell(x, 0.6 * T) + np.sin(9 * T)[:, None] * dipole(x, 0.3 + 0.6 * T))
    options = {"ranks": [1], "offset": True, "poses": (0.6 * T + 0.02 * T**2)[:, None, None], "refine": True}
    assert not fitted(like(PAIR, data.fields + 0.3 * PAIR.fields), max_iterations=1, **options)[0].converged
    assert fitted(data, **options)[0].converged


def test_open_grids_are_never_worse_than_pod():
    u = np.random.default_rng(0).normal(size=(12, 3)) @ np.sin(
        np.arange(1, 4)[:, None] * np.linspace(0, 3, 30)
    )
    data = er.Snapshots(u, er.Grid(np.arange(30)))
    assert fit_error(er.fit(data, ranks=[3]), data) <= pod_error(u, 3) + 1e-9


def test_weighted_pod_is_the_svd_of_the_weighted_snapshots():
    rng = np.random.default_rng(0)
    u, weights = rng.normal(size=(20, 30)) * np.geomspace(1, 0.01, 20)[:, None], rng.uniform(0.1, 3, 30)
    data, basis = er.Snapshots(u, er.Grid(np.arange(30)), weights=weights), er.basis("pod", ranks=3)
    (state,) = basis.fit_encode(data)
    best = pod_error(u * np.sqrt(weights), 3)
    for found in (state, basis.encode(data)):
        assert error(basis.decode(found).numpy() * np.sqrt(weights), u * np.sqrt(weights)) == pytest.approx(
            best, rel=2e-3
        )


def test_pod_fills_gaps():
    rng = np.random.default_rng(0)
    u = 2 + rng.normal(size=(40, 2)) @ np.cos(np.arange(1, 3)[:, None] * np.linspace(0, 3, 50))
    data = er.Snapshots(np.where(rng.random(u.shape) < 0.3, np.nan, u), er.Grid(np.arange(50)))
    basis = er.basis("pod", ranks=2, offset=True).fit(data)
    assert error(basis.decode(basis.encode(data)), u) < 1e-8


@pytest.mark.parametrize(
    ("fields", "weights", "message"),
    [
        (np.full((60, 128), np.nan), None, "nothing but NaN"),
        (PAIR.fields, np.zeros(128), "weight 0"),
        (PAIR.fields, unit(128) - 0.5, "negative"),
        (PAIR.fields, np.ones(60), "broadcast"),
        (PAIR.fields, np.full(128, np.nan), "finite"),
    ],
)
def test_bad_values_and_weights_are_refused(fields, weights, message):
    with pytest.raises(ValueError, match=message):
        er.fit(like(PAIR, fields, weights=weights))


def test_spikes_are_found_beside_gaps_and_at_the_ends():
    data = travelling_pair(np.linspace(0, 1, 21))
    for place in (0, 60):
        u = data.fields.clone()
        u[3, place], u[3, 59], u[3, 61] = 40, np.nan, np.nan
        basis, state = fitted(like(data, u), ranks=[1, 1])
        assert error(basis.decode(state), data.fields) < 1e-3


def test_an_open_grid_with_empty_edges_gets_the_periodic_search():
    data = transport("multilinear").data
    assert (
        fitted(er.Snapshots(data.fields, er.Grid(data.grid.axes[0]), data.times), ranks=[4, 2])[0].error
        < 1e-4
    )


@pytest.mark.parametrize("periodic", [True, False])
def test_a_background_that_fades_with_a_pulse_is_no_level(periodic):
    u = np.exp(-T[::3, None]) * (1 + bell(unit(64), 0.3 + 0.4 * T[::3], 0.07))
    basis, _ = fitted(er.Snapshots(u, er.Grid(unit(64), periodic=periodic)), ranks=[1])
    assert basis.error < 1e-4


def test_a_periodic_frame_keeps_its_constant_for_snapshots_of_any_size():
    data = like(PAIR, 1 + bell(unit(128), 0.4 * T))
    basis, _ = fitted(data)
    assert error(basis.decode(basis.encode(like(data, 2 * data.fields))), 2 * data.fields) < 1e-8


def test_a_narrow_source_and_a_smooth_peak_are_no_outliers():
    peak = bell(unit(64), 0.3 + 0.4 * T[::3], 0.07)
    source = peak + 2 * np.outer(T[::3] > 0.7, np.eye(64)[6])
    for u, options in ((peak, {"ranks": [1], "outliers": True}), (source, {"ranks": [1, 1]})):
        basis, state = fitted(er.Snapshots(u, er.Grid(unit(64), periodic=True)), **options)
        assert error(basis.decode(state), u) < 1e-4


def test_one_snapshot_is_encoded_with_training_s_verdict_on_spikes():
    clean = bell(unit(128), 0.4 * T)
    data = like(PAIR, clean + 5 * (np.random.default_rng(0).random(clean.shape) < 0.05))
    basis, _ = fitted(data, ranks=[1])
    assert error(basis.decode(basis.encode(data[7])), clean[7:8]) < 1e-3
