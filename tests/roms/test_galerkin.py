"""Galerkin dynamics with a right-hand side given as a function."""

import math

import numpy as np
import pytest
import torch
from known_frames import KnownFrames, circle, error
from scipy.integrate import solve_ivp

import equirom as er
from equirom.plugins.conformance import check_model
from equirom.roms import BlowUpError, Equation, solvers

X, LINE = circle(32)
K = np.fft.rfftfreq(32, 1 / 32)
SHIFT, BUMP = er.group("translation"), torch.exp(2 * X.cos() - 2)
LATER = torch.tensor([0.5, 1.3], dtype=torch.float64)


def dx(u, order=1):
    if isinstance(u, np.ndarray):
        return np.fft.irfft((1j * K) ** order * np.fft.rfft(u))
    return torch.fft.irfft((1j * torch.from_numpy(K)) ** order * torch.fft.rfft(u))


def bumps(shifts):
    return torch.exp(2 * (X - torch.as_tensor(shifts, dtype=torch.float64)[..., None]).cos() - 2)


class Bumps(KnownFrames):
    def decode(self, state):
        return (state.amplitudes[..., None] * bumps(state.poses[..., 0])).sum(1)


def bump(group=SHIFT):
    state = er.State(np.ones((3, 1)), [np.zeros((3, 1))], [-0.4, -0.2, 0])
    return Bumps([group], [BUMP[None]], LINE, state)


@pytest.fixture(params=["shortcut", "general"])
def route(request, monkeypatch):
    if request.param == "general":
        monkeypatch.setattr("equirom.roms.galerkin.model.SMALL_BATCH", 0)


def burgers(u):
    return -u * dx(u) + 0.2 * dx(u, 2)


@pytest.mark.parametrize("weights", [None, 1.5 + X.sin()])
def test_on_pod_it_is_pod_galerkin(route, weights):
    data = solvers.solve(Equation("-u*u_x + 0.2*u_xx"), BUMP, LINE, np.linspace(0, 2, 11), step=0.1)
    data = er.Snapshots(data.fields, LINE, data.times, weights=weights)
    rom = er.model("galerkin", er.basis("pod", ranks=3), rhs=burgers).fit(data)
    modes = rom.decode(er.State(np.eye(3))).numpy()
    tests = modes * (1 if weights is None else weights.numpy())
    first, mass = rom.state.amplitudes[0].numpy(), tests @ modes.T
    exact = solve_ivp(
        lambda t, a: np.linalg.solve(mass, tests @ burgers(a @ modes)),
        (0, 2),
        first,
        t_eval=data.times,
        rtol=1e-10,
        atol=1e-12,
    )
    assert error(rom.forecast(data.times, rom.state[0]).amplitudes, exact.y.T) < 1e-5


@pytest.mark.parametrize("slices", [False, True])
def test_one_frame_follows_its_textbook_equations(route, slices):
    modes = torch.stack([BUMP, torch.sin(2 * X) * BUMP])
    basis = KnownFrames([SHIFT], [modes], LINE, er.State([[1.0, 0.3]], [[[0.0]]]), [0.2 * X.cos()])

    def field(a):
        return a @ modes.numpy() + 0.2 * np.cos(X.numpy())

    def rates(t, q):
        tangents = np.vstack([modes, -dx(field(q[:2]))])
        tests = np.vstack([modes, dx(field(np.array([1, 0.3])))]) if slices else tangents
        return np.linalg.solve(tests @ tangents.T, tests @ burgers(field(q[:2])))

    exact = solve_ivp(rates, (0, 1.3), [1, 0.3, 0], t_eval=LATER, rtol=1e-10, atol=1e-12).y.T
    found = basis.galerkin(burgers, slices=slices).forecast(LATER)
    assert error(torch.cat([found.amplitudes, found.frame_poses[0]], 1), exact) < 2e-5


def test_acoustic_pulses_for_ten_training_spans(tmp_path):
    problem = solvers.acoustics(128, np.linspace(0, 0.5, 41))
    basis = er.basis("steerable_pod", SHIFT, ranks=[1, 1])
    rom = er.model("galerkin", basis, rhs=problem.rhs).fit(problem.data)
    expected = problem.data.fields[[0, 20, 40]]  # The solution has period 1.
    assert error(rom.predict([5.0, 4.25, -0.5]), expected) < 1e-5
    rom.save(path := tmp_path / "pulses.equirom")
    assert error(er.load(path, rhs=problem.rhs).predict([0.6]), rom.predict([0.6])) < 1e-10
    bare = er.load(path)
    assert error(bare.decode(bare.state), problem.data.fields) < 1e-5
    with pytest.raises(ValueError, match=r"load\(path, rhs=f\)"):
        bare.predict([1.0])


def test_a_soliton_overtakes_another(monkeypatch):
    data, equation = solvers.kdv(192, np.linspace(0, 17, 61))
    passed = (1 + torch.tanh(data.times - 8.2)) / 2  # The collision shifts both solitons.
    poses = torch.stack([2 * data.times + 1.74 * passed, 0.6 * data.times - 3.18 * passed], 1)[..., None]
    basis = er.basis("steerable_pod", SHIFT, ranks=[3, 3], poses=poses)
    rom = er.model("galerkin", basis, rhs=equation, tolerance=1e-4).fit(data)
    assert error(rom.predict(data.times, rom.state[0]), data.fields) < 2e-2
    monkeypatch.setattr("equirom.roms.galerkin.collisions.DEPENDENT", 0)
    assert error(rom.predict(data.times, rom.state[0]), data.fields) > 0.1


def test_an_amplitude_passes_through_zero():
    def forced(u, t):
        return -dx(u) - bumps(t)

    found = bump().galerkin(forced).predict([0.5, 1.0, 2.0])
    assert error(found, torch.tensor([[0.5], [0], [-1]]) * bumps([0.5, 1.0, 2.0])) < 1e-5


@pytest.mark.parametrize("second", [0.5, 0.0])
def test_frames_that_coincide_or_vanish_move_on(second):
    state = er.State([[1.0, second]] * 2, [np.zeros((2, 1))] * 2, [-1, 0])
    rom = Bumps([SHIFT] * 2, [BUMP[None]] * 2, LINE, state).galerkin(lambda u: -2 * dx(u))
    assert error(rom.predict([0.9]), (1 + second) * bumps([1.8])) < 1e-5


@pytest.mark.parametrize("rhs", [lambda u: -dx(u), Equation("-u_x")])
def test_single_precision_stays_single(rhs):
    times = torch.linspace(0, 0.4, 5)
    data = er.Snapshots(bumps(times).float(), LINE, times)
    found = (
        er.model("galerkin", er.basis("steerable_pod", SHIFT, ranks=[1]), rhs=rhs).fit(data).predict(LATER)
    )
    assert found.dtype == torch.float32
    assert error(found, bumps(LATER)) < 1e-4


def test_a_basis_in_numpy_that_is_not_linear_in_its_amplitudes():
    class Widths(KnownFrames):
        def decode(self, state):
            sharpness, shift = state.amplitudes.numpy(), state.frame_poses[0].numpy()
            return torch.from_numpy(np.exp(sharpness * (np.cos(X.numpy() - shift) - 1)))

    basis = Widths([SHIFT], [BUMP[None]], LINE, er.State([[2.0]], [[[0.0]]]))
    found = basis.galerkin(lambda u: -dx(u) - u * np.log(u)).forecast(LATER)
    assert error(found.amplitudes[:, 0], 2 * torch.exp(-LATER)) < 1e-5
    assert not basis.galerkin(Equation("-u_x")).precomputed


def test_stiff_modes_cost_no_steps(route):
    calls = []

    def stiff(u):
        calls.append(u)
        return 1e6 * (dx(u, 2) + u) - dx(u)

    modes = torch.stack([X.cos(), torch.cos(9 * X)])
    rom = KnownFrames([SHIFT], [modes], LINE, er.State([[1.0, 1.0]], [[[0.0]]])).galerkin(stiff)
    assert error(rom.predict([3.0])[0], torch.cos(X - 3)) < 1e-4
    assert len(calls) < 1000


def test_a_complex_soliton_turns_its_phase(route):
    x, grid = circle(128, start=-np.pi)
    k = torch.fft.fftfreq(128, 1 / 128, dtype=torch.float64)

    def soliton(t):
        return 5 / torch.cosh(5 * (x - 2 * t)) * torch.exp(2j * x + 10.5j * t)

    basis = KnownFrames([SHIFT], [soliton(0)[None]], grid, er.State(np.ones((1, 1), complex), [[[0.0]]]))
    rom = basis.galerkin(lambda u: 1j * (torch.fft.ifft(-(k**2) * torch.fft.fft(u)) / 2 + u.abs() ** 2 * u))
    assert error(rom.predict([0.3, -0.2]), torch.stack([soliton(0.3), soliton(-0.2)])) < 1e-4


def test_poses_of_a_discrete_group_snap(route):
    rom = bump(er.group("cylinder", steps=8)).galerkin(lambda u: -dx(u))
    assert np.allclose(rom.forecast([0.3, 1.7]).poses.flatten(), [0, np.pi / 2])


def test_rigid_motion_in_the_plane():
    x, grid = circle(32, 2, -np.pi)
    k = 1j * torch.fft.fftfreq(32, 1 / 32, dtype=torch.float64)

    def blob(t):
        z = torch.view_as_complex(grid.points()) * np.exp(-1j * t) - 0.5
        return torch.exp(-5 * z.real**2 - 3 * z.imag**2)

    def spin(u):
        return x * torch.fft.ifft(k[:, None] * torch.fft.fft(u, dim=-2), dim=-2) - x[
            :, None
        ] * torch.fft.ifft(k * torch.fft.fft(u))

    basis = KnownFrames([er.group("se2")], [blob(0)[None]], grid, er.State([[1.0]], [[[0.0, 0, 0]]]))
    assert error(basis.galerkin(spin, tolerance=1e-2).predict([0.2])[0], blob(0.2)) < 2e-2


def test_only_an_equivariant_equation_gives_equivariant_forecasts(route):
    for rhs, equivariant in ((burgers, True), (lambda u: -(2 + X.sin()) * dx(u), False)):
        rom = bump().galerkin(rhs)
        moved = rom.predict(LATER, rom.state.moved(SHIFT, [np.pi / 2]))
        assert (error(moved, rom.predict(LATER).roll(8, 1)) < 1e-5) == equivariant


def test_a_function_that_is_polynomial_only_near_the_start_is_followed():
    rom = bump().galerkin(lambda u: u.clamp_max(3 * BUMP))
    assert float(rom.forecast([2.0]).amplitudes) == pytest.approx(3 + 3 * (2 - math.log(3)), rel=1e-4)


def test_a_function_may_refuse_fields_that_the_forecast_never_meets():
    def rhs(u):
        if (u < 0).any():
            raise ValueError("negative depth")
        return -dx(u)

    assert error(bump().galerkin(rhs).predict(LATER), bumps(LATER)) < 1e-5


def test_a_small_polynomial_forecast_hardly_calls_its_function():
    calls = []
    rom = bump().galerkin(lambda u: calls.append(u) or -dx(u) + u - u**2)
    calls.clear()
    rom.predict([50.0])
    assert len(calls) < 100


def in_place(u):
    u *= -1
    return dx(u)


@pytest.mark.parametrize(
    "rhs",
    [
        lambda u: np.fft.ifft(-1j * np.fft.fftfreq(32, 1 / 32) * np.fft.fft(u)),
        lambda u: -dx(u.reshape(32)),
        lambda u: np.fft.irfft(-1j * K * np.fft.rfft(u, axis=0), axis=0),
        lambda u: -dx(u[:, :]),
        lambda u: -dx(u) * u.sum() / BUMP.sum(),
        lambda u: torch.from_numpy(-dx(u.numpy())),
        lambda u: u @ -dx(torch.eye(32)).float(),
        lambda t, u: -dx(u) + 0 * math.sin(t),
        in_place,
    ],
)
def test_functions_as_people_write_them(route, rhs):
    assert error(bump().galerkin(rhs).predict(LATER), bumps(LATER)) < 1e-4


def test_batches_with_parameters_and_inputs():
    def rhs(u, parameters, inputs):
        (speed,) = parameters
        return -(speed + inputs[0]) * dx(u)

    rom = bump().galerkin(rhs, {"parameters": [1.0], "inputs": np.zeros(3)})
    found = rom.predict(LATER, parameters=[[1.0], [-2.0]], inputs=math.cos)
    assert error(found, bumps(torch.stack([LATER, -2 * LATER]) + LATER.sin())) < 1e-5
    with pytest.raises(ValueError, match="inputs are known from time"):
        rom.predict(LATER)
    with pytest.raises(ValueError, match="rhs takes parameters, but none are known"):
        bump().galerkin(rhs)


def test_gradients_reach_the_state_the_parameters_and_the_function():
    height, speed, decay = (torch.tensor([v], dtype=torch.float64, requires_grad=True) for v in (2, 0.7, 0.3))
    rom = bump().galerkin(lambda u, parameters: -parameters[0] * dx(u) - decay * u, {"parameters": [1.0]})
    found = rom.predict([1.0], er.State(height[None], [[[0.0]]]), parameters=speed)
    exact = height * torch.exp(-decay) * bumps(speed)
    gradients = (torch.autograd.grad(u[0, 3], (height, speed, decay)) for u in (found, exact))
    assert error(*map(torch.cat, gradients)) < 1e-4
    assert rom.predict([1.0]).requires_grad
    with pytest.raises(TypeError, match="gradients cannot pass"):
        bump().galerkin(lambda u: np.asarray(u)).predict([1.0], er.State(height[None], [[[0.0]]]))


def test_a_blow_up_gives_its_time():
    data = er.Snapshots(np.ones((2, 32)), LINE, [-1, 0])
    with pytest.raises(BlowUpError, match=r"time 0.(5|499).*grown.*sign"):
        er.model("galerkin", er.basis("pod", ranks=1), rhs=lambda u: 2 * u**2, tolerance=1e-2).fit(
            data
        ).predict([1.0])


@pytest.mark.parametrize(
    ("rhs", "options", "message"),
    [
        (None, {}, "needs the equation"),
        ("-u_x", {}, "rhs must be a function"),
        (lambda u: u[..., 1:], {}, r"returns shape \(31,\) for \(32,\)"),
        (lambda u: None, {}, "must hold numbers"),
        (lambda u: (u - 0.5) ** 0.5, {}, "returns NaN or infinity"),
        (lambda u: 1j * u, {}, "complex values for real fields"),
        (lambda u, nu: u, {}, r"takes \(u, nu\)"),
        (Equation({"p": "v", "v": "p"}), {}, "fields have 1 channels"),
        (burgers, {"precompute": True}, "not an Equation"),
        (burgers, {"slices": True, "template": 7}, "template=7"),
        (burgers, {"tolerance": 0}, "tolerance must be"),
    ],
)
def test_bad_input_is_named(rhs, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bump().galerkin(rhs, **options)


def test_bad_forecasts_are_named():
    rom = bump().galerkin(burgers)
    with pytest.raises(ValueError, match="training grid"):
        rom.predict(LATER, np.ones(16))
    with pytest.raises(ValueError, match="would have no effect"):
        rom.predict(LATER, parameters=[1.0])
    with pytest.raises(ValueError, match="initial must be finite"):
        rom.predict(LATER, er.State([[np.nan]], [[[0.0]]]))


def test_the_conformance_checks_can_fail_it():
    basis = er.basis("steerable_pod", SHIFT, ranks=[1])
    with pytest.raises(AssertionError, match="forecast"):
        check_model(er.model("galerkin", basis, rhs=lambda u: 0 * u)).require()


def test_a_new_rhs_takes_effect():
    data = er.Snapshots(BUMP.expand(3, -1), LINE, [-0.4, -0.2, 0])
    rom = er.model("galerkin", er.basis("pod", ranks=1), rhs=lambda u: u).fit(data)
    rom.rhs = lambda u: -u
    assert torch.allclose(rom.predict([1.0]), BUMP / math.e, atol=1e-4)


def test_an_equation_in_a_file_is_never_executed(tmp_path):
    data = er.Snapshots(BUMP.expand(3, -1), LINE, [-0.4, -0.2, 0])
    rom = er.model("galerkin", er.basis("pod", ranks=1), rhs=Equation("-u")).fit(data)
    marker = tmp_path / "ran"
    for text, message in (
        (f"open({str(marker)!r}, 'w')", "cannot hold"),
        ("u+" * 20_000 + "u", "characters"),
    ):
        rom.rhs.rates["u"] = text
        rom.save(tmp_path / "model.equirom")
        with pytest.raises(ValueError, match=message):
            er.load(tmp_path / "model.equirom")
    assert not marker.exists()
