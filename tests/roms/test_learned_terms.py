"""The terms that `opinf` chooses beyond affine ones, against closed forms and scipy."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from latent import (
    CIRCLE,
    LATER,
    T,
    fitted,
    gap,
    limit_cycle,
    logistic,
    noisy,
    on_a_line,
    phase_pair,
    solved,
    standing,
)

import equirom as er
from equirom.groups.lie.translation import Trivial
from equirom.roms.stepping import BlowUpError

UNEVEN = np.sort(np.random.default_rng(0).uniform(0, 10, 120))


def spinning(t):
    return er.State(np.ones((len(t), 1)), [np.c_[0.3 * t, 1 - 0.1 * t, 1.1 * t]], t)


def heat(t):
    return er.State(np.c_[(1 + t) ** -0.5], [np.c_[0.2 * t, np.log1p(t) / 2]], t)


def cubic(t):
    return on_a_line([1 + 0 * t], [0.01 * (t - 4) ** 3, -t], t)


def harmonics(t):
    return on_a_line([np.sin(0.6 * r * t) for r in (1, 2, 3, 4)] + [np.cos(0.6 * t)], [t], t)


@functools.cache
def standing_model():
    return fitted(standing(T))


@functools.cache
def logistic_model():
    return fitted([logistic(start, T[::3]) for start in (0.03, 0.4)])


@pytest.mark.parametrize(
    ("truth", "group", "times", "limit"),
    [
        (standing, "translation", UNEVEN, 1e-6),
        (cubic, "translation", UNEVEN, 1e-9),
        (harmonics, "translation", T, 1e-6),
        (spinning, "se2", T, 1e-4),
        (heat, "affine", T[::2], 1e-3),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_what_affine_dynamics_miss(truth, group, times, limit):
    model = fitted(truth(times), [group])
    assert gap(model.forecast(LATER), truth(LATER)) < limit
    assert gap(model.forecast(times[::9]), truth(times[::9])) < limit
    assert (
        gap(
            fitted(truth(times), [group], degree=1, delays=False, coupling=False).forecast(LATER),
            truth(LATER),
        )
        > 0.05
    )


@settings(max_examples=6)
@given(st.integers(0, 2**31), st.booleans())
def test_noise_and_wrong_rows_are_averaged_away(seed, glitches):
    data = noisy(standing(T), 0.02, seed)
    if glitches:
        data.amplitudes[[17, 60, -1]] += 1
        data.frame_poses[0][40:] -= 2 * np.pi
    wanted = standing(LATER[1:])
    wanted.frame_poses[0].sub_(2 * np.pi * glitches)
    assert gap(fitted(data).forecast(wanted.times), wanted) < 0.06


def test_growth_is_believed_only_where_it_is_real():
    def saturating(t):
        return on_a_line([1 + np.tanh(t - 3), 0.3 / np.cosh(t - 3)], [4 * np.tanh(t / 3)], t)

    def unstable(t):
        return on_a_line([np.exp(0.4 * t) * np.cos(3 * t)], [t], t)

    t = np.linspace(0, 8, 120)
    # Growing exponentials follow the first half of the bend best, and then reach 5e5.
    assert gap(fitted(saturating(t[:60])).forecast(t[60:]), saturating(t[60:])) < 1
    assert gap(fitted(noisy(unstable(t[:60]), 3e-3)).forecast(t[60:]), unstable(t[60:])) < 0.2


def test_a_failed_fit_leaves_no_old_dynamics():
    model = fitted(standing(T), delays=True)
    model.basis.states = [standing(T[:3])]
    with pytest.raises(ValueError, match="too few snapshots"):
        model.fit(er.Snapshots(np.ones((3, 4)), CIRCLE, T[:3]))
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(LATER)


def test_a_history_sets_the_hidden_state():
    def other(t):
        return on_a_line([1.7 * np.cos(2 * t + 1)], [3 + 0.8 * t + 0.4 * np.sin(1.3 * t + 2)], t)

    assert gap(standing_model().forecast(LATER, other(T[-9:])), other(LATER)) < 1e-4
    assert gap(standing_model().forecast(T[:-9], other(T[-9:])), other(T[:-9])) < 1e-4


def test_one_row_takes_its_history_from_training():
    model = standing_model()
    for time in (2.0, 12.3):  # The second resumes a forecast.
        assert gap(model.forecast(LATER + 3, standing(np.array([time]))), standing(LATER + 3)) < 1e-6
    # At another time, the row is recognised by its amplitudes.
    model, row = fitted(harmonics(T)), harmonics(np.array([3.3]))
    row.times += 100
    assert gap(model.forecast(LATER + 100, row), harmonics(LATER)) < 1e-3


def test_a_short_noisy_history_does_no_harm():
    assert gap(standing_model().forecast(LATER, noisy(standing(T[-3:]), 1e-2)), standing(LATER)) < 0.3


def test_polynomial_terms_carry_over_to_new_states():
    assert logistic_model().terms == ["quadratic"]
    assert gap(logistic_model().forecast(T, logistic(0.2, T[:1])), logistic(0.2, T)) < 1e-4
    model = fitted([limit_cycle(radius, T[:70]) for radius in (0.2, 1.6)])
    assert model.terms == ["cubic"]
    assert gap(model.forecast(T, limit_cycle(0.6, T[:1])), limit_cycle(0.6, T)) < 1e-3


def test_chaos_is_followed_for_a_while():
    def lorenz(_, x):
        return np.array([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]) / 4

    truth = on_a_line(solved(lorenz, [-5, -7, 20], times := np.arange(180) / 12), [], times)
    assert gap(fitted(truth[:120]).forecast(times[120:]), truth[120:]) < 1e-2


def test_coupling_is_learned_round_the_circle():
    model, start = fitted([phase_pair(apart, T[::2]) for apart in (2, -1)]), phase_pair(0.5, T)[0]
    assert "coupling" in model.terms
    assert gap(model.forecast(T, start), wanted := phase_pair(0.5, T)) < 1e-4
    group = er.group("translation")
    turned = model.forecast(T, start.moved(group, [2 * np.pi], frames=[1]))
    assert gap(turned, wanted.moved(group, [2 * np.pi], frames=[1])) < 1e-4
    assert (
        gap(model.forecast(T, start.moved(group, [1.0], frames=[1])), wanted.moved(group, [1.0], frames=[1]))
        > 0.1
    )


def pursuit(offset, t):
    """One SE(2) frame drives in a circle, and another steers after it."""

    def rate(_, x):
        seen = np.exp(-1j * x[5]) * (x[0] - x[3] + 1j * (x[1] - x[4]))
        velocity = np.exp(1j * x[5]) * seen.real / 2
        return [np.cos(x[2]), np.sin(x[2]), 0.3, velocity.real, velocity.imag, 0.4 * seen.imag]

    x = solved(rate, [0, 0, 0, -2 * offset, offset, offset], t).T
    return er.State(np.ones((len(t), 1)), [x[:, :3], x[:, 3:]], t)


@pytest.mark.parametrize("coupled", [False, True])
def test_se2_forecasts_are_equivariant(coupled):
    group, g, t = er.group("se2"), torch.tensor([3.0, -1.0, 2.0]).double(), T[:60:2]
    if coupled:
        model = fitted([pursuit(offset, t) for offset in (1, -0.5, 0.3)], [group], degree=1, delays=False)
        start, later = pursuit(0.7, t)[0], t
        assert gap(model.forecast(t, start), pursuit(0.7, t)) < 1e-2
    else:
        model, start, later = fitted(spinning(t), [group]), spinning(t), LATER
    found = model.forecast(later, start)
    assert gap(model.forecast(later, start.moved(group, g)), found.moved(group, g)) < 1e-7
    # The control: a move from the right is no symmetry.
    start = start[-1]
    right = model.forecast(later, er.State(start.amplitudes, group.compose(start.poses, g), start.times))
    assert (right.poses - group.compose(found.poses, g)).abs().max() > 0.5


def test_frames_in_different_groups():
    def mixed(t):
        return er.State(
            np.c_[np.cos(2 * t)], [np.zeros((len(t), 0)), np.c_[t**2 / 9], spinning(t).poses[:, 0]], t
        )

    model = fitted(mixed(T), [Trivial(), "translation", "se2"])
    assert gap(model.forecast(LATER), mixed(LATER)) < 1e-4


def test_a_parameter_sets_the_frequency_of_one_mode():
    def wave(rate, t):
        return on_a_line([np.cos(rate * t)], [rate * t], t)

    rates = [1.0, 1.3, 1.5, 2.0, 2.4]
    model = fitted([wave(rate, T[:50]) for rate in rates], parameters=[[rate] for rate in rates])
    assert model.terms == ["affine", "delays", "parameters"]
    assert gap(model.forecast(T[9:], wave(1.7, T[:10]), parameters=[1.7]), wave(1.7, T[9:])) < 1e-3
    assert gap(model.forecast(T, model.states[3]), wave(2.0, T)) < 1e-3


def test_inputs_as_samples_and_as_a_function():
    def driven(force):
        a, x = solved(lambda t, x: [force(t) - x[0] / 2, 1 + x[0] + force(t) / 2], [1, 0], T)
        return on_a_line([a], [x], T)

    def new(t):
        return np.cos(0.7 * t) ** 3

    # A linear system with hidden states would fit this one sine too, but could not follow another input.
    model, truth = fitted(driven(np.sin), inputs=[np.sin]), driven(new)
    for inputs in (new, new(T)):
        assert gap(model.forecast(T, truth[0], inputs=inputs), truth) < 2e-3
    assert gap(model.forecast(T[::-1], truth[0], inputs=new(T[::-1])), truth[np.arange(119, -1, -1)]) < 2e-3
    assert gap(model.forecast(T), model.state) < 1e-3
    with pytest.raises(
        ValueError, match="inputs are known from time 0 to 10, but the forecast runs from 10 to 15"
    ):
        model.forecast(LATER)
    with pytest.raises(ValueError, match="fitted with 1 inputs, but got 0"):
        model.forecast(T, noisy(truth[0], 0.1))


def test_a_blow_up_gives_its_time_and_cause():
    model = fitted(on_a_line([1 / (12 - T[::3])], [], T[::3]))
    with pytest.raises(BlowUpError, match="amplitudes have grown") as caught:
        model.forecast([11.0, 13.0])
    assert caught.value.time == pytest.approx(12, abs=1e-2)


@pytest.mark.parametrize("make", [lambda: fitted(logistic(0.5, T[:3])), standing_model, logistic_model])
def test_batches_and_gradients(make):
    model, times = make(), np.array([10.5, 11.0])
    start = model.state[-6:]

    def moved(change):
        return er.State(start.amplitudes * (1 + change[0]), start.poses + change[1], start.times)

    def end(change):
        found = model.forecast(times, moved(change))
        return found.amplitudes[-1, 0] + found.poses[-1, 0, 0]

    change = torch.tensor([-0.1, 0.3], dtype=torch.float64, requires_grad=True)
    differences = [(end(change + step) - end(change - step)).item() / 2e-3 for step in 1e-3 * torch.eye(2)]
    assert torch.autograd.grad(end(change), change)[0].tolist() == pytest.approx(differences, rel=1e-3)
    starts = [start[:-1], moved(change.detach()), start[-1]]
    for together, alone in zip(model.forecast(times, starts), starts, strict=True):
        assert gap(together, model.forecast(times, alone)) < 1e-5


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fitted(standing(T), degree=4), ValueError, "degree must be 1, 2 or 3"),
        (lambda: fitted(standing(T), degree=2.0), TypeError, "degree must be a whole number"),
        (lambda: fitted(standing(T), delays=3), TypeError, "delays must be True, False"),
        (lambda: fitted(standing(T), coupling=True), ValueError, "coupling needs two frames"),
        (lambda: fitted(standing(T[:4]), degree=2), ValueError, r"too few snapshots.*\[4\]"),
        (
            lambda: fitted([standing(T)] * 2, parameters=[[1], [1, 2]]),
            ValueError,
            "same number of parameters",
        ),
        (lambda: standing_model().forecast(T, parameters=[1.0]), ValueError, "fitted with 0 parameters"),
        (lambda: standing_model().forecast(T, inputs=np.sin), ValueError, "fitted with 0 inputs"),
        (lambda: standing_model().forecast(T, inputs=T[1:]), ValueError, "one row per time"),
        (
            lambda: standing_model().forecast(T, parameters=[np.nan]),
            ValueError,
            "parameters must be real and finite",
        ),
        (lambda: standing_model().forecast(T, []), ValueError, "empty list"),
        (
            lambda: fitted(cubic(T), parameters=[[2.0]]).forecast(T, parameters=[3.0]),
            ValueError,
            "effect is unknown",
        ),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
