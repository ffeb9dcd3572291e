"""The integrator, against closed forms and SciPy."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from equirom.bases import State
from equirom.groups import SE2, Cyclic, Translation, Trivial
from equirom.roms.stepping import BlowUpError, integrate


def tensor(values, **options):
    return torch.tensor(values, dtype=torch.float64, **options)


def plain(rate):
    return lambda t, a, poses: (rate(t, a), a.real[..., :0])


def test_rows_start_at_their_own_times_and_go_both_ways():
    start = State(np.array([[1 + 1j], [2j]]), [np.array([[0.5], [-1]]), np.zeros((2, 0))], [0.0, 2.0])
    times = tensor([3.0, -1.0, 2.0, 0.7])

    def field(t, a, poses):
        return (3j - 0.2) * a, torch.cos(t)[..., None]

    paths = integrate(field, [Translation(1), Trivial()], start, times)
    exact = start.amplitudes * torch.exp((3j - 0.2) * (times - start.times[:, None]))
    assert torch.allclose(paths.amplitudes[..., 0], exact, atol=1e-5)
    shifts = start.frame_poses[0] + times.sin() - start.times.sin()[:, None]
    assert torch.allclose(paths.poses[0][..., 0], shifts, atol=1e-6)


def test_stiffness_costs_no_steps_and_spoils_no_interpolation():
    calls, times = [], torch.linspace(0.1, 10, 200, dtype=torch.float64)

    def rate(t, a):
        calls.append(t)
        return -1e8 * (a - t.cos()[..., None]) - t.sin()[..., None]

    paths = integrate(plain(rate), [], State(tensor([[2.0]])), times)
    assert torch.allclose(paths.amplitudes[0, :, 0], times.cos(), atol=5e-6)
    assert len(calls) < 400


def test_poses_on_a_group_that_does_not_commute():
    def field(t, a, poses):
        return -0.1 * a, torch.stack([a[..., 0], t.sin(), 2 + (3 * t).cos()], -1)

    def coordinates(t, y):
        a, _, _, angle = y
        velocity = (a + 1j * np.sin(t)) * np.exp(1j * angle)
        return [-0.1 * a, velocity.real, velocity.imag, 2 + np.cos(3 * t)]

    times = np.linspace(0, 6, 13)
    exact = solve_ivp(coordinates, (0, 6), [1, 0.3, -0.2, 0.5], "DOP853", times, rtol=1e-11, atol=1e-11).y
    paths = integrate(field, [SE2()], State(tensor([[1.0]]), [tensor([[0.3, -0.2, 0.5]])]), tensor(times))
    assert np.allclose(paths.poses[0][0], exact[1:].T, atol=2e-6)


def test_discrete_poses_snap_without_holding_back_the_motion():
    def field(t, a, poses):
        return 0 * a, 0.1 * a

    paths = integrate(field, [Cyclic(4)], State(tensor([[1.0]]), [tensor([[0.0]])]), tensor([5.0, 12.0]))
    assert np.allclose(paths.poses[0].flatten(), [0, np.pi / 2])


def test_gradients_match_the_logistic_curve():
    first, rate = tensor([[0.1]], requires_grad=True), tensor(1.5, requires_grad=True)
    found = integrate(plain(lambda t, a: rate * a * (1 - a)), [], State(first), tensor([2.0])).amplitudes
    exact = 1 / (1 + (1 / first - 1) * torch.exp(-2 * rate))
    for pair in zip(*(torch.autograd.grad(y.sum(), (first, rate)) for y in (found, exact)), strict=True):
        assert torch.allclose(*pair, rtol=1e-4)


def test_blow_up_names_its_time_row_and_cause():
    field, start = plain(lambda t, a: a * a), State(tensor([[-1.0], [0.5]]), times=[0, 0])
    with pytest.raises(BlowUpError, match=r"initial state 1 blows up at time 2.*grown") as caught:
        integrate(field, [], start, tensor([1.0, 3.0]))
    assert (caught.value.row, caught.value.time) == (1, pytest.approx(2, abs=1e-4))
    lenient = integrate(field, [], start, tensor([1.0, 3.0]), strict=False, limit=100).amplitudes[..., 0]
    assert np.allclose(lenient, [[-0.5, -0.25], [1, np.nan]], equal_nan=True)


@pytest.mark.parametrize(("first", "message"), [(1.0, "time 1: .*NaN"), (-1.0, "time 0: .*initial state")])
def test_a_field_that_turns_nan_is_reported(first, message):
    with pytest.raises(BlowUpError, match=message):
        integrate(plain(lambda t, a: 0 * a.sqrt() - 1), [], State(tensor([[first]])), tensor([3.0]))


def test_a_hopeless_distance_is_refused():
    with pytest.raises(BlowUpError, match="too short"):
        integrate(plain(lambda t, a: 1j * a), [], State(np.array([[1j]])), tensor([1e9]))
