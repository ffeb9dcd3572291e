"""Operator inference on states made by hand, against closed forms and scipy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.ndimage import gaussian_filter1d

from equirom.bases.base import SteerableBasis
from equirom.bases.state import State
from equirom.groups.archive import read_archive, write_archive
from equirom.groups.lie.base import LieGroup
from equirom.groups.lie.cylinder import CylinderSteps
from equirom.groups.lie.translation import Translation
from equirom.roms.learned.linear import poses as pose_flow
from equirom.roms.learned.linear.flow import flow
from equirom.roms.opinf import OperatorInference

T = np.linspace(0, 10, 120)
LATER = np.linspace(10, 20, 15)
SEEDS = st.integers(0, 2**31)
seeded = settings(max_examples=20, deadline=None, derandomize=True, database=None)


class Stub(SteerableBasis):
    """Only holds a group."""

    fit = encode = decode = None

    def __init__(self, group=None):
        self.group = group or Translation(1)


class SE2(LieGroup):
    def identity(self):
        return torch.zeros(3, dtype=torch.float64)

    def act(self, g, points):
        return self._times(points, torch.exp(1j * g[..., 2])) + g[..., :2]

    def compose(self, g, h):
        return torch.cat([self.act(g, h[..., :2]), g[..., 2:] + h[..., 2:]], -1)

    def inverse(self, g):
        return -torch.cat([self._times(g, torch.exp(-1j * g[..., 2])), g[..., 2:]], -1)

    def exp(self, velocity):
        return torch.cat([self._times(velocity, self._chord(velocity)), velocity[..., 2:]], -1)

    def log(self, g):
        return torch.cat([self._times(g, 1 / self._chord(g)), g[..., 2:]], -1)

    def _chord(self, g):
        return torch.exp(0.5j * g[..., 2]) * torch.sinc(g[..., 2] / (2 * np.pi))

    def _times(self, points, factor):
        return torch.view_as_real(torch.complex(points[..., 0], points[..., 1]) * factor)


def state(amplitudes, paths, times):
    """One frame on a line for each column of `paths`."""
    return State(amplitudes, [path[:, None] for path in paths.T], times)


def fitted(*states, group=None, regularisation=None):
    model = OperatorInference(Stub(group), regularisation)
    model.fit_dynamics(states)
    return model


def advance(model, start, times):
    return model.advance(start, torch.tensor(times, dtype=torch.float64))


def gap(found, wanted):
    """The largest difference in any amplitude or pose."""
    pairs = (found.amplitudes, wanted.amplitudes), (found.poses, wanted.poses)
    return max(np.abs((a - b).numpy()).max(initial=0) for a, b in pairs)


def forecast_gap(truth, times=T, later=LATER, **options):
    return gap(advance(fitted(truth(times), **options), truth(times)[-1], later), truth(later))


def linear_system(rng, modes):
    """Damped oscillations at 4 or more samples a period about an offset, which drive two frames."""
    m = np.zeros((modes + 3, modes + 3))
    for i, frequency in enumerate(rng.permutation(np.linspace(1, 17, 16))[: modes // 2]):
        m[2 * i : 2 * i + 2, 2 * i : 2 * i + 2] = [[0, frequency], [-frequency, -rng.uniform(0, 0.3)]]
    m[modes - 1, modes - 1] -= 0.3
    m[modes, :modes], m[: modes + 1, -2:] = rng.normal(size=modes), rng.normal(size=(modes + 1, 2))
    start = np.r_[rng.uniform(1, 2, modes), 1, 0, 0]

    def truth(t):
        x = start @ expm(m * t[:, None, None])
        return state(x[:, :modes], x[:, -2:], t)

    return truth


def steady(t):
    return state(np.tile([2.0, 1.0], (len(t), 1)), t[:, None] * [1, 0.5], t)


def circling(t):
    return state(np.c_[np.cos(3 * t), 1 + np.sin(3 * t)], np.c_[t + np.sin(3 * t) / 3], t)


def perturbed(clean, rng, amplitudes, poses):
    a, g = clean.amplitudes.numpy(), clean.poses.numpy()
    return State(a + amplitudes * rng.normal(size=a.shape), g + poses * rng.normal(size=g.shape), clean.times)


@seeded
@given(SEEDS, st.booleans())
def test_flow_matches_scipy_in_both_directions(seed, defective):
    rng = np.random.default_rng(seed)
    m = np.eye(5, k=1) if defective else rng.normal(size=(5, 5))
    x, t = rng.normal(size=(9, 5)), rng.uniform(-3, 3, 9)
    wanted = np.einsum("ti,tij->tj", x, expm(m * t[:, None, None]))
    assert np.abs(flow(m, x, t) - wanted).max() < 1e-11 * np.abs(wanted).max()


@seeded
@given(SEEDS, st.integers(1, 7), st.sampled_from(["even", "jittered", "random", "gap"]))
def test_linear_systems_are_exact(seed, modes, sampling):
    rng = np.random.default_rng(seed)
    times = {
        "even": T,
        "jittered": T + rng.uniform(-0.03, 0.03, len(T)),
        "random": np.sort(rng.uniform(0, 10, len(T))),
        "gap": np.delete(T, slice(30, 55)),
    }[sampling]
    assert forecast_gap(linear_system(rng, modes), times, np.linspace(-3, 20, 12)) < 1e-8


def test_many_modes():
    assert forecast_gap(linear_system(np.random.default_rng(0), 32), later=LATER[::5]) < 1e-7


@pytest.mark.parametrize(
    "truth",
    [
        steady,
        lambda t: state(np.zeros((len(t), 2)), np.zeros((len(t), 1)), t),
        lambda t: state(np.c_[1 + t], np.c_[t**2], t),
        lambda t: state(np.c_[t, t**2 / 10], np.c_[t**3 / 100], t),
        lambda t: state(np.c_[np.exp(t / 5)], np.c_[np.exp(t / 5)], t),
        lambda t: State(np.c_[np.exp(-t), np.exp(-t / 5)], (), t),
        lambda t: state(np.exp(7j * t)[:, None] * [1, 0.3j], np.c_[-t], t),
    ],
    ids=["steady", "zero", "drift", "parabola", "growth", "no frames", "complex"],
)
def test_closed_forms(truth):
    assert forecast_gap(truth) < 1e-9


def test_a_phase_does_not_leak_into_noisy_velocities():
    clean = state(np.exp(7j * T)[:, None], np.c_[T], T)
    model = fitted(perturbed(clean, np.random.default_rng(0), 0, 1e-3))
    assert not model.operators["velocities"][:-1].any()


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_few_snapshots_give_the_speed(rows):
    assert forecast_gap(steady, T[:rows]) < 1e-10


def test_one_snapshot_stands_still():
    assert gap(advance(fitted(steady(T[:1])), steady(T[:1]), LATER), steady(0 * LATER)) == 0


@pytest.mark.parametrize("rows", [2, 30])
def test_several_trajectories_teach_how_speed_depends_on_amplitude(rows):
    def soliton(height, t):
        return state(np.full((len(t), 1), height), np.c_[height + (2 * height - 1) * t], t)

    model = fitted(*(soliton(height, T[:rows] + height) for height in np.linspace(1, 2, 8)))
    assert gap(advance(model, soliton(3.0, T[:1]), LATER), soliton(3.0, LATER)) < 1e-9


@pytest.mark.parametrize(
    ("time", "offset", "length", "size"), [(1e-9, 0, 1e150, 1e-150), (1e9, 0, 1e-150, 1e150), (1, 1e5, 1, 1)]
)
def test_units_do_not_matter(time, offset, length, size):
    data = perturbed(circling(T), np.random.default_rng(1), 0.01, 0.01)
    scaled = State(data.amplitudes * size, data.poses * length, T * time + offset)
    found = advance(fitted(scaled), scaled[-1], LATER * time + offset)
    wanted = advance(fitted(data), data[-1], LATER)
    assert gap(State(found.amplitudes / size, found.poses / length), wanted) < 1e-7


def test_single_precision_is_kept():
    data = State(circling(T).amplitudes.float(), circling(T).poses.float(), T)
    found = advance(fitted(data), data[-1], LATER)
    assert found.amplitudes.dtype == found.poses.dtype == torch.float32
    assert gap(found, circling(LATER)) < 1e-5


@seeded
@given(SEEDS, st.sampled_from([1e-16, 1e-5, 1e-2]), st.booleans())
def test_constant_amplitudes_are_kept_at_any_size(seed, noise, glitches):
    rng = np.random.default_rng(seed)
    data = perturbed(steady(T), rng, noise, noise)
    data.amplitudes += 1e-5 * torch.tensor(np.c_[np.sin(T), np.cos(T)])
    if glitches:
        data.frame_poses[0][rng.integers(0, len(T), 3)] += 4
        data.frame_poses[1][rng.integers(1, len(T)) :] -= 7
    start, wanted = steady(T)[-1], steady(LATER)
    start.amplitudes, wanted.amplitudes = 1.5 * start.amplitudes, 1.5 * wanted.amplitudes
    assert gap(advance(fitted(data), start, LATER), wanted) < 3 * noise + 1e-11


@seeded
@given(SEEDS)
def test_noise_does_not_damp_an_oscillation(seed):
    model = fitted(perturbed(circling(T), np.random.default_rng(seed), 0.05, 0.05))
    assert gap(advance(model, circling(T)[-1], LATER), circling(LATER)) < 0.15


@seeded
@given(SEEDS, st.sampled_from([(120, 1), (120, 6), (9, 40), (3, 2)]), st.sampled_from([0.1, 3, 10]))
def test_unpredictable_data_stays_bounded(seed, shape, smoothing):
    a = gaussian_filter1d(np.random.default_rng(seed).normal(size=(300, shape[1])), smoothing, axis=0)
    data = State(a[100 : 100 + shape[0]], (), T[: shape[0]])
    assert advance(fitted(data), data[-1], np.geomspace(10, 1e4)).amplitudes.abs().max() < 10 * abs(a).max()


def test_whole_steps_are_motion_and_forecasts_snap_to_them():
    group = CylinderSteps(8, period=8.0)
    data = state(np.ones((len(T), 1)), np.c_[T.round()], T)
    found = advance(fitted(data, group=group), data[-1], [12.0, 15.1, 19.9])
    assert found.poses.flatten().tolist() == [12, 15, 20]


def swimmer(t):
    """A pose in SE(2) whose speed, slip and turning follow an oscillation."""

    def rate(time, g):
        c, s = np.cos(2 * time), np.sin(2 * time)
        velocity = np.exp(1j * g[2]) * (1 + 0.5 * c + 0.3j * s)
        return velocity.real, velocity.imag, 0.4 + s

    path = solve_ivp(rate, (0, 20), [1, 2, 0.3], "DOP853", t, rtol=1e-12, atol=1e-12).y.T
    return State(np.c_[np.cos(2 * t), np.sin(2 * t)], [path], t)


@pytest.mark.parametrize("block", [100, pose_flow.BLOCK])
def test_se2_matches_scipy_forward_and_backward(block, monkeypatch):
    monkeypatch.setattr(pose_flow, "BLOCK", block)
    assert forecast_gap(swimmer, T[::2], np.linspace(0, 20, 23), group=SE2()) < 1e-6


def test_se2_is_equivariant():
    group, data, g = SE2(), swimmer(T[::2]), torch.tensor([3.0, -1.0, 2.0], dtype=torch.float64)
    model = fitted(data, group=group)
    wanted = advance(model, data[-1], LATER).moved(group, g)
    for either in (model, fitted(data.moved(group, g), group=group)):
        assert gap(advance(either, data[-1].moved(group, g), LATER), wanted) < 1e-9
    # The control: a move from the right is no symmetry.
    found = advance(
        model, State(data[-1].amplitudes, group.compose(data[-1].poses, g), data.times[-1:]), LATER
    )
    assert (found.poses - group.compose(advance(model, data[-1], LATER).poses, g)).abs().max() > 1


def test_regularisation_sets_the_variation_that_counts():
    def faint(t):
        return State(1 + 1e-6 * np.c_[np.cos(t), np.sin(t)], (), t)

    assert forecast_gap(faint, regularisation=1e-8) < 1e-13
    assert forecast_gap(faint, regularisation=1e-3) == forecast_gap(faint) > 1e-6


def test_overflow_names_the_time():
    data = State(np.c_[np.exp(T)], (), T)
    with pytest.raises(ValueError, match="at time 900, because the learned amplitudes grow"):
        advance(fitted(data), data[-1], [20.0, 900.0, 1e4])


def test_a_saved_model_forecasts_the_same(tmp_path):
    model = fitted(circling(T), regularisation=1e-3)
    write_archive(model, tmp_path / "model")
    classes = {"basis": Stub, "model": OperatorInference}
    loaded = read_archive(tmp_path / "model", lambda label, config: classes[label["kind"]](**config))
    assert loaded.regularisation == 1e-3
    assert gap(advance(loaded, circling(T)[0], LATER), advance(model, circling(T)[0], LATER)) == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: OperatorInference(Stub(), -1), ValueError, "regularisation"),
        (lambda: OperatorInference(Stub(), np.nan), ValueError, "regularisation"),
        (lambda: OperatorInference(Stub(), "auto"), TypeError, "regularisation"),
        (lambda: advance(OperatorInference(Stub()), steady(T)[0], T), ValueError, "not fitted"),
        (fitted, ValueError, "states is empty"),
        (lambda: fitted(steady(-T)), ValueError, "increasing times"),
        (lambda: fitted(State([[np.nan]])), ValueError, "states must be finite"),
        (lambda: advance(fitted(State([[1.0]])), State([[np.inf]]), T), ValueError, "initial must be finite"),
        (lambda: advance(fitted(State([[1.0]])), State([[1j]]), T), ValueError, "being complex"),
        (lambda: advance(fitted(steady(T)), steady(T), T), ValueError, "one row"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
