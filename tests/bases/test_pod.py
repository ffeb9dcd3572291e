import numpy as np
import pytest
import torch
from fields import error, fit_error, pod_error, unit
from hypothesis import given
from hypothesis import strategies as st

import equirom as er
from equirom.bases.pod import pod_errors


def with_spectrum(values, count, points, seed=0, dtype=float):
    rng = np.random.default_rng(seed)
    left, right = (rng.standard_normal((n, len(values))) + 0j for n in (count, points))
    if dtype is complex:
        right += 1j * rng.standard_normal(right.shape)
    u = np.linalg.qr(left).Q * values @ np.linalg.qr(right).Q.T
    return er.Snapshots(u if dtype is complex else u.real, er.Grid(unit(points) ** 2))


@given(
    st.integers(0, 99),
    st.integers(12, 40),
    st.integers(12, 40),
    st.integers(1, 11),
    st.sampled_from([float, complex]),
)
def test_errors_equal_those_of_the_svd_down_to_round_off(seed, count, points, rank, dtype):
    data = with_spectrum(10.0 ** -np.arange(12), count, points, seed, dtype)
    rom = er.fit(data, basis="pod", ranks=rank)
    modes, expected = rom.basis.modes[0].numpy(), pod_error(data.fields, rank)
    assert fit_error(rom, data) == pytest.approx(expected, rel=1e-3)
    assert pod_errors(data, rank)[-1] == pytest.approx(expected, rel=1e-3)
    assert np.allclose(modes @ modes.conj().T, np.eye(rank))
    assert np.allclose(rom.encode(data).amplitudes, rom.state.amplitudes, atol=1e-14)


def test_rank_follows_tolerance_budget_and_noise():
    data = with_spectrum(0.3 ** np.arange(20), 100, 80)
    assert er.basis("pod", tolerance=1e-2).fit(data).ranks == [4]
    assert er.basis("pod", tolerance=0, max_size=7).fit(data).ranks == [7]
    clean = with_spectrum(np.array([5, 4, 3.0]), 100, 80)
    noisy = er.Snapshots(
        clean.fields.numpy() + 0.02 * np.random.default_rng(1).standard_normal((100, 80)), clean.grid
    )
    assert er.basis("pod").fit(noisy).ranks == [3]


def test_it_stands_in_for_a_steerable_basis():
    t, x = np.linspace(0, 3, 50), 2 * np.pi * unit(32)
    wave = lambda t: np.sin(x - 2 * t[:, None])  # noqa: E731
    basis = er.basis("pod", er.group("translation", dim=1), ranks=[1, 1])
    rom = er.model("opinf", basis).fit(er.Snapshots(wave(t), er.Grid(x, periodic=True), t))
    assert rom.state.poses.shape == (50, 0, 0)
    assert error(rom.predict(t + 3), wave(t + 3)) < 1e-8


@pytest.mark.parametrize("value", [0.0, 1e-200, 1e200])
def test_constant_data_of_any_size(value):
    data = er.Snapshots(np.full((9, 2, 5), value), er.Grid(unit(5)))
    rom = er.fit(data, basis="pod")
    assert rom.basis.ranks == [1]
    assert torch.allclose(rom.decode(rom.state), data.fields, rtol=1e-12, atol=0)
