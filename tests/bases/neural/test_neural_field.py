"""The steerable neural field on a line, against closed forms."""

import math

import numpy as np
import pytest
import torch
from fields import bell, dipole, error, unit

import equirom as er
from equirom.bases.neural.training.descent import Descent
from equirom.bases.progress import Progress

X, T = unit(96), np.linspace(0, 1, 24)
CIRCLE = er.Grid(X, periodic=True)


def packet(x, t, waves, speed):
    s = x - 0.2 - speed * t[:, None]
    return np.exp(-1000 * s**2) * np.sin(waves * s)


def pair(x, t):
    return bell(x, 0.2 + 0.7 * t, 0.06) + 0.8 * dipole(x, 0.7 - 0.4 * t, 0.06)


def pulse(times=T, **options):
    return er.Snapshots(dipole(X, 0.3 + 0.45 * times, 0.06), CIRCLE, times, **options)


@pytest.fixture(scope="module")
def scattered():
    """Forty points, which are drawn anew for each snapshot."""
    points = np.random.default_rng(0).random((len(T), 40))
    data = er.Snapshots(pair(points, T), points=points[..., None], times=T)
    return data, er.fit(data, basis="neural", ranks=[1, 1], domain=CIRCLE)


@pytest.mark.parametrize(("waves", "speed"), [(4, 0.006), (400, 0.00613)])
def test_the_wave_packet_is_forecast_between_grid_points(waves, speed):
    x, t, later, between = unit(200), 10.0 * np.arange(10), np.arange(100.0, 121), unit(200) + 0.0025
    rom = er.fit(er.Snapshots(packet(x, t, waves, speed), er.Grid(x), t), basis="neural", ranks=[1])
    assert error(rom.decode(rom.state), packet(x, t, waves, speed)) == pytest.approx(rom.basis.error)
    assert rom.basis.error < 1e-3
    forecast = rom.basis.decode(rom.forecast(later), points=between)
    assert error(forecast, packet(between, later, waves, speed)) < 1e-3


def test_changing_points_give_fields_on_any_grid(scattered):
    data, rom = scattered
    assert error(rom.predict(T + 1), pair(X, T + 1)) < 1e-3
    assert error(rom.basis.decode(rom.state, points=er.Grid(unit(301))), pair(unit(301), T)) < 1e-3
    assert error(rom.basis.decode(rom.state, points=data), data.fields) < 1e-3
    assert rom.state.poses[0].abs().max() < 1e-12


@pytest.mark.parametrize("count", [40, 150])
def test_chosen_ranks_spend_no_modes_on_the_error_of_gridding(count):
    points = np.random.default_rng(1).random((len(T), count))
    data = er.Snapshots(pair(points, T), points=points[..., None], times=T)
    rom = er.fit(data, basis="neural", domain=CIRCLE)
    assert list(rom.basis.ranks) == [1, 1]
    assert error(rom.predict(T + 1), pair(X, T + 1)) < 1e-2


def test_a_domain_may_show_only_part_of_the_points():
    points, part = np.random.default_rng(0).random((len(T), 40)), np.linspace(0.7, 0.9, 20)
    data = er.Snapshots(bell(points, 0.25 + 0.4 * T, 0.05), points=points[..., None], times=T)
    rom = er.fit(data, basis="neural", ranks=[1], domain=er.Grid(part))
    assert error(rom.predict([1.3]), bell(part, np.array([0.77]), 0.05)) < 1e-2


def test_too_few_sensors_and_misplaced_points_are_refused(scattered):
    rom = scattered[1]
    with pytest.raises(ValueError, match=r"4 unknowns.*at most 3"):
        rom.encode(er.Snapshots(np.ones((1, 3)), points=X[:3]))
    with pytest.raises(TypeError, match="points="):
        rom.basis.decode(rom.state, X)


def test_the_parameter_network_interpolates_states(scattered):
    basis, between = scattered[1].basis, (T[1:] + T[:-1]) / 2
    assert error(basis.decode(basis.state_at(between)), pair(X, between)) < 1e-3


def test_the_parameter_network_takes_parameters():
    def wave(speed, t):
        return (2 + np.sin(3 * t))[:, None] * bell(X, 0.3 + speed * t, 0.06)

    runs = [er.Snapshots(wave(c, T), CIRCLE, T, parameters=[c]) for c in (0.2, 0.3, 0.4, 0.5)]
    basis = er.basis("neural", ranks=[1]).fit(runs)
    assert error(basis.decode(basis.state_at(T, [0.36])), wave(0.36, T)) < 1e-2
    with pytest.raises(ValueError, match="parameters must hold 1 numbers"):
        basis.state_at(T, [1, 2])


def test_a_few_sensors_find_poses_that_training_never_had(scattered):
    rom, sensors = scattered[1], unit(16) + 0.01
    first, second = np.array([0.91, 0.13, 0.55]), np.array([0.4, 0.22, 0.83])

    def field(x):
        return 3 * bell(x, first, 0.06) - dipole(x, second, 0.06)

    assert error(rom.decode(rom.encode(er.Snapshots(field(sensors), points=sensors))), field(X)) < 2e-3


def test_a_long_trajectory_is_encoded_without_jumps(scattered):
    rom, t = scattered[1], np.linspace(0, 4, 60)
    fields = bell(X, 0.5 - 0.9 * t, 0.06) + dipole(X, 0.5 * t, 0.06)
    state = rom.encode(er.Snapshots(fields, CIRCLE, t))
    assert error(rom.decode(state), fields) < 1e-3
    assert np.allclose(sorted((state.poses[-1] - state.poses[0]).flatten()), [-3.6, 2.0], atol=1e-3)


def test_noise_is_neither_fitted_nor_forecast():
    rng = np.random.default_rng(1)
    points = rng.random((len(T), 80))
    values = bell(points, 0.2 + 0.7 * T, 0.06) + 0.02 * rng.standard_normal(points.shape)
    rom = er.fit(
        er.Snapshots(values, points=points[..., None], times=T), basis="neural", domain=CIRCLE, ranks=1
    )
    assert rom.basis.error > 0.05
    assert error(rom.predict(T + 1), bell(X, 0.9 + 0.7 * T, 0.06)) < 0.03


def test_without_a_domain_each_trajectory_decodes_at_its_own_points():
    points = np.random.default_rng(2).random((2, 12, 300))
    values = [
        np.exp(-(((x - start - 0.3 * T[:12, None]) / 0.08) ** 2))
        for x, start in zip(points, (0.3, 0.5), strict=True)
    ]
    runs = [er.Snapshots(u, points=x[..., None], times=T[:12]) for u, x in zip(values, points, strict=True)]
    rom = er.fit(runs, basis="neural", ranks=[1], tolerance=9e-4)
    assert max(error(rom.decode(state), u) for state, u in zip(rom.states, values, strict=True)) < 1e-3


def test_a_frame_vanishes_beyond_where_it_was_seen():
    x, t = np.linspace(0, 1, 48), T[:12:2]
    s, poses = x - 0.5 * t[:, None], 0.5 * t[:, None, None]
    data = er.Snapshots(np.sin(9 * s) * (1 + s), er.Grid(x), t)
    rom = er.fit(data, basis="neural", ranks=[1], poses=poses, tolerance=5e-3)
    assert rom.basis.error < 1e-2
    far = np.concatenate([np.linspace(-3, -0.4, 99), np.linspace(1.15, 4, 99)])
    assert rom.basis.decode(rom.state[0], 0, points=far).abs().max() < 1e-9
    slopes = rom.basis.tangents(rom.forecast([0.6]))  # The window now shows where the frame ends.
    assert error(slopes, er.SteerableBasis.tangents(rom.basis, rom.forecast([0.6]))) < 1e-5


def test_complex_fields_keep_their_precision():
    fields = np.exp(3j * T[:, None]) * (bell(X, 0.4 * T, 0.06) + 1j * dipole(X, 0.4 * T, 0.06))
    data = er.Snapshots(fields.astype(np.complex64), CIRCLE, T)
    basis = er.basis("neural", ranks=[1]).fit(data[::2])
    state = basis.encode(data[1::2])
    assert basis.decode(state).dtype == torch.complex64
    assert error(basis.decode(state), fields[1::2]) < 1e-3
    assert error(basis.tangents(state[:2]), er.SteerableBasis.tangents(basis, state[:2])) < 1e-3


def test_an_offset_a_level_and_channels_of_different_size():
    moving = bell(X, 0.4 * T, 0.06) + np.sin(5 * T)[:, None] * bell(X, 0.3 + 0.4 * T, 0.06)
    fields = np.stack([300 + moving, 1e-4 * dipole(X, 0.4 * T, 0.06)], 1)
    basis = er.basis("neural", ranks=[1], offset=True, tolerance=5e-4)
    decoded = basis.decode(*basis.fit_encode(er.Snapshots(fields, CIRCLE, T)))
    assert error(decoded[:, 0] - 300, moving) < 2e-3
    assert error(decoded[:, 1], fields[:, 1]) < 2e-3


def test_modes_are_orthonormal_and_poses_stay_in_a_discrete_group():
    shifts = np.arange(len(T)) / 32
    fields = np.cos(4 * T)[:, None] * bell(X, shifts, 0.06) + dipole(X, shifts + 0.2, 0.06)
    data, basis = er.Snapshots(fields, CIRCLE, T), er.basis("neural", er.group("cylinder", steps=32), [2])
    for state in (*basis.fit_encode(data), basis.encode(data)):
        assert error(basis.decode(state), fields) < 1e-3
        assert np.allclose(state.poses.flatten(), shifts)
    assert np.allclose(basis.modes[0] @ basis.modes[0].T, np.eye(2), atol=1e-6)


def test_galerkin_follows_advection():
    def advection(u):
        return -0.45 * torch.fft.irfft(torch.fft.rfft(u) * 2j * math.pi * torch.arange(49), 96)

    rom = er.model("galerkin", er.basis("neural", ranks=[1]), rhs=advection).fit(pulse())
    assert error(rom.predict(T + 3), pulse(T + 3).fields) < 2e-3


def test_a_seed_fixes_the_fit_and_torch_s_random_state_is_untouched():
    before = torch.get_rng_state()
    first, again, other = (
        er.basis("neural", ranks=[1], seed=s, tolerance=0.05).fit(pulse()).modes[0] for s in (3, 3, 4)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_an_interruption_keeps_the_best_model(monkeypatch):
    errors, normal = [], Descent._normal

    def interrupt(self, scene):
        if len(errors) > 2:
            raise KeyboardInterrupt
        return normal(self, scene)

    monkeypatch.setattr(Descent, "_normal", interrupt)
    monkeypatch.setattr(Progress, "report", lambda self, e: "networks" in self._name and errors.append(e))
    with pytest.warns(UserWarning, match="interrupted"):
        rom = er.fit(pulse(), basis="neural", ranks=[1])
    assert 1e-4 < error(rom.decode(rom.state), pulse().fields) <= 1.01 * min(errors) < errors[0]


def test_progress_is_shown_on_request(capsys):
    er.basis("neural", ranks=[1], tolerance=0.1, progress=True).fit(pulse())
    assert "training the networks, error" in capsys.readouterr().err


def test_a_saved_model_forecasts_and_encodes_the_same(scattered, tmp_path):
    data, rom = scattered
    rom.save(tmp_path / "field.equirom")
    loaded = er.load(tmp_path / "field.equirom")
    assert torch.equal(loaded.predict(T + 1, initial=data[:2]), rom.predict(T + 1, initial=data[:2]))
    assert torch.equal(loaded.basis.state_at([0.3]).poses, rom.basis.state_at([0.3]).poses)


def test_bad_input_names_its_cause(scattered):
    data, rom = scattered
    basis, state, flat = rom.basis, rom.state, np.stack([X, 0 * X], 1)
    for call, kind, words in [
        (lambda: er.basis("neural", seed=1.5), TypeError, "seed must be a whole number"),
        (lambda: er.basis("neural", domain=(0, 1)), TypeError, "domain must be a Grid"),
        (lambda: er.basis("neural", max_units=0), ValueError, "max_units must be at least 1"),
        (lambda: er.basis("neural").decode(state), ValueError, "not fitted"),
        (lambda: er.basis("neural").encode(data), ValueError, "not fitted"),
        (lambda: er.basis("neural", ranks=[2, 2]).fit(data[:3]), ValueError, "give more snapshots"),
        (lambda: er.basis("neural", domain=er.Grid(X, X)).fit(data), ValueError, "domain has 2 axes"),
        (lambda: er.basis("neural", domain=er.Grid(T)).fit(pulse()), ValueError, "domain is for scattered"),
        (
            lambda: er.basis("neural").fit(er.Snapshots(pair(X, T), points=flat)),
            ValueError,
            "same coordinate 1",
        ),
        (lambda: basis.decode(state, points=flat), ValueError, "points must have 1 coordinates"),
        (lambda: basis.decode(state, points=np.zeros((3, 5, 1))), ValueError, r"\(24, point, dim\)"),
        (lambda: basis.decode(state, points=[np.nan]), ValueError, "points must be real and finite"),
        (lambda: basis.decode(state, 2), ValueError, "frames must be"),
        (lambda: basis.decode(er.State(np.ones((1, 2)))), ValueError, "2 modes and 2 frames"),
        (lambda: basis.encode(X), TypeError, "data must be Snapshots"),
        (lambda: basis.encode(er.Snapshots(np.ones((1, 2, 96)), CIRCLE)), ValueError, "2 channels"),
        (lambda: basis.encode(er.Snapshots(1j * X[None], CIRCLE)), TypeError, "complex"),
        (lambda: basis.encode(er.Snapshots(np.nan * X[None], CIRCLE)), ValueError, "nothing but NaN"),
    ]:
        with pytest.raises(kind, match=words):
            call()
