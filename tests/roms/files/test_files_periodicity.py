"""Periodic and open axes, and repeated end points."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from equirom.roms.files import read

X, T = np.arange(400) / 400, np.arange(200)[:, None] / 400
CLOSED = np.linspace(0, 1, 150)
CENTRES = (np.arange(64) + 0.5) / 64


def pulse(y, width=0.0125):
    return np.exp(-((y / width) ** 2))


def cubic():
    x, t = np.arange(400), np.linspace(-10, 10, 200)[:, None]
    first = np.sin(np.pi * t / 10) * pulse(x - 201.5 - 0.15 * t**3 - 0.8 * t, 32**0.5)
    return first + np.cos(np.pi * t / 10) * pulse(x - 202 + 18 * t, 32**0.5)


def beating(centre, phase, rank):
    return sum(np.cos(4 * np.pi * r * T - phase) * pulse(X - centre - 0.1 * r) for r in range(1, rank + 1))


PERIODIC = {
    "crossing": pulse((X - T) % 1 - 0.1, 0.015) + pulse((X + T) % 1 - 0.9, 0.015),
    "multilinear": beating(0.5 - T, np.pi / 2, 4) + beating(0.2 + T, 0, 2),
    "sine": beating(0.25 + 0.25 * np.cos(7 * np.pi * T), np.pi / 2, 4) + pulse(X - 0.2 - T),
    "cubic": cubic(),
    "wrapping": pulse((X - 2.3 * T) % 1 - 0.5),
    "square wave": ((np.arange(400) - 2 * np.arange(200)[:, None]) % 400 < 100) * 1.0,
    "near the edge": pulse(X - 0.47 - T),
    "resting on the seam": pulse((X + 0.497) % 1 - 0.5, 0.008) * np.cos(9 * T),
    "zero": 0 * X * T,
    "constant": 0 * X * T + 3,
}
OPEN = {
    "leaving": pulse(X - 0.6 - T),
    "entering and leaving": pulse(X + 0.1 - 2.4 * T, 0.03),
    "front": np.tanh((X - 0.3 - T) / 0.02),
    "standing step": (X > 0.5) + 0 * T,
    "wave that does not fit": np.sin(11 * (X - T)),
}


@pytest.fixture(scope="module")
def reread(tmp_path_factory):
    path = tmp_path_factory.mktemp("seams") / "a.npz"

    def through_file(u, x=X, periodic=None, **others):
        np.savez(path, u=u, t=np.arange(len(u)), **({} if "lon" in others else {"x": x}), **others)
        return read(path, periodic=periodic)

    return through_file


@pytest.mark.parametrize(("scale", "offset", "noise"), [(1, 0, 0), (1e-200, 0, 0), (1e9, 50, 0.05)])
@pytest.mark.parametrize("name", PERIODIC | OPEN)
def test_verdicts_whatever_the_scale_and_noise(reread, name, scale, offset, noise):
    u = (PERIODIC | OPEN)[name] + offset + noise * np.random.default_rng(0).standard_normal((200, 400))
    data = reread(scale * u)
    assert (data.grid.periodic, data.grid.shape) == ((name in PERIODIC,), (400,))
    assert data.notes[-1].startswith("x is periodic: " if name in PERIODIC else "x is open: ")


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(32, 120), st.integers(5, 30), st.booleans())
def test_random_waves_are_periodic_with_or_without_their_end_point(reread, seed, points, steps, repeated):
    size, phase, speed = np.random.default_rng(seed).uniform(0.2, 6, (3, 4, 1, 1))
    x, t = 2 * np.pi * np.arange(points + repeated) / points, np.arange(steps)[:, None] / 7
    u = (size * np.cos(np.arange(1, 5)[:, None, None] * x - speed * t + phase)).sum(axis=0)
    data = reread(u, x)
    assert data.grid.periodic == (True,)
    assert_array_equal(data.fields, u[:, :points])


@pytest.mark.parametrize(
    ("field", "x", "dropped"),
    [
        (lambda x: np.sin(2 * np.pi * (x - T)), CLOSED, True),
        (lambda x: np.sin(2 * np.pi * (x - T)) + x * (T == 0), CLOSED, True),
        (lambda x: np.sin(2 * np.pi * x) * np.cos(T), CLOSED, True),
        (lambda x: np.cos(2 * np.pi * x) * np.cos(T), CLOSED, True),
        (lambda x: np.cos(2 * np.pi * x) * np.cos(T), CENTRES, False),
        (lambda x: np.sin(np.pi * x) * np.exp(x - T), CLOSED, False),
        (lambda x: pulse(x - 0.3 - T), CLOSED, True),
        (lambda x: pulse(x - 0.3 - T), X, False),
        (lambda x: pulse(x - 0.3 - T), 1.037 * CLOSED, False),
        (lambda x: pulse(x - 50 - T, 3), np.arange(101), False),
    ],
)
@pytest.mark.parametrize("periodic", [None, True, False])
def test_an_end_point_is_dropped_only_on_evidence(reread, field, x, dropped, periodic):
    kept = len(x) - (dropped and periodic is not False)
    data = reread(field(x), x, periodic)
    assert_array_equal(data.grid.axes[0], x[:kept])
    assert_array_equal(data.fields, field(x)[:, :kept])


def test_each_axis_is_judged_alone_and_can_be_overruled(reread):
    u = np.sin(2 * np.pi * (CLOSED - T[:9]))[..., None] * np.exp(CENTRES)
    data = reread(u, x=CLOSED, y=CENTRES)
    assert (data.grid.periodic, data.grid.shape) == ((True, False), (149, 64))
    assert reread(u, periodic=[False, True], x=CLOSED, y=CENTRES).grid.periodic == (False, True)


def test_a_pulse_two_cells_wide_is_seen_leaving(reread):
    assert reread(pulse(X - 0.6 - T, 0.005)).grid.periodic == (False,)


def test_a_faint_open_channel_opens_the_axis(reread):
    assert reread(np.stack([PERIODIC["wrapping"], 1e-9 * OPEN["front"]], axis=1)).grid.periodic == (False,)


def test_coordinates_that_decide(reread):
    assert reread(PERIODIC["zero"], X**2).grid.periodic == (False,)
    assert reread(OPEN["front"], lon=360 * X).grid.periodic == (True,)
    assert reread(OPEN["front"], lon=90 * X).grid.periodic == (False,)
    assert reread(OPEN["front"], lon=np.linspace(-180, 180, 400)).grid.shape == (399,)


def test_missing_values_do_not_change_the_verdict(reread):
    holes = np.where(np.random.default_rng(0).random((200, 400)) < 0.1, np.nan, 0)
    assert reread(PERIODIC["wrapping"] + holes).grid.periodic == (True,)
    assert reread(OPEN["leaving"] + holes).grid.periodic == (False,)
    assert reread(np.nan * holes).grid.periodic == (False,)


def test_a_pulse_that_reflects_from_a_fixed_wall_is_open(tmp_path):
    x, t = np.linspace(0, 10, 128), np.linspace(0, 6, 61)
    u = np.exp(-(((x - 5 - 1.5 * t[:, None]) / 0.4) ** 2)) - np.exp(
        -(((x - 15 + 1.5 * t[:, None]) / 0.4) ** 2)
    )
    np.savez(tmp_path / "wall.npz", u=u, x=x, t=t)
    assert read(tmp_path / "wall.npz").grid.periodic == (False,)
