"""Stated equations and the reference solver, against closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from known_frames import circle, error

import equirom as er
from equirom.roms import Equation, solvers

X, LINE = circle(32)
U = torch.sin(2 * X) + 0.5


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-u*u_x + u_xx/4", -2 * U * torch.cos(2 * X) - torch.sin(2 * X)),
        ("dx((u - 0.5)**2) + 3", 2 * torch.sin(4 * X) + 3),
        ("u*inv_lap(u_x**2)", -U * torch.cos(4 * X) / 8),
        ("fourier(-1j*sign(kx), u)", -torch.cos(2 * X)),
        ("fourier(1/(1 + c*k**2), flux_x)", 2 * torch.cos(2 * X) * 3 / 13),
        ("0*u", 1e-300 * U),
    ],
)
def test_text_means_what_it_says(text, expected):
    assert torch.allclose(Equation(text, c=3, flux="c*u").on(LINE)(U), expected, atol=1e-12)


@given(st.floats(-3, 3), st.floats(0.5, 3), st.integers(0, 4))
def test_expansion_agrees_with_arithmetic(a, b, power):
    wave = (U * torch.exp(1j * X)).numpy()
    operator = Equation(f"(a - conj(u)/b)**{power} + 1j*abs(u)**2*u", a=a, parameters="b").on(LINE)
    assert np.allclose(operator(wave, [b]), (a - wave.conj() / b) ** power + 1j * abs(wave) ** 2 * wave)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u +", "cannot read"),
        ("nu*u_xx", "uses 'nu'"),
        ("sin(u)", "cannot hold 'sin"),
        ("u.real", "cannot hold"),
        ("1/u", "not a polynomial"),
        ("(u**8)**8", "degree above"),
        ("(u + u_x + u_xx + u_xxx + u_xxxx + u_xxxxx + 1)**8", "more than 1000 terms"),
        ("9**9**9", "cannot evaluate"),
        ("1e200*1e200*u", "one is infinite"),
        ("(" * 9 + "dx(1)" + "**8)" * 9, "more than 32 factors"),
        ("u_" + "x" * 400, "order above 32"),
        pytest.param("u" + " " * 20_000, "20000 characters", id="long"),
        pytest.param("+".join(["(u+u_x+u_xx+1)**8"] * 150), "too long to expand", id="laborious"),
        ("loop", "defined by itself"),
        ("fourier(u, u)", "symbol cannot hold"),
        ("u_y", "no such axis"),
        ("fourier(1/(k - 2), u)", "not finite"),
        ("1j*u", "makes real fields complex"),
        ("fourier(kx, u)", "makes real fields complex"),
    ],
)
def test_bad_text_is_named(text, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Equation(text, loop="2*loop").on(LINE)(U)


def test_bad_calls_are_named():
    equation = Equation("-u_x")
    with pytest.raises(ValueError, match="periodic along every axis"):
        equation.on(er.Grid(X))
    with pytest.raises(ValueError, match=r"initial must be finite and of shape \(32,\)"):
        solvers.solve(equation, U[1:], LINE, [0, 1], step=0.1)
    with pytest.raises(ValueError, match="step must be positive"):
        solvers.solve(equation, U, LINE, [0, 1], step=0)
    with pytest.raises(ValueError, match="overflows before time 2"):
        solvers.solve(Equation("u**2"), 1 + 0 * U, LINE, [0, 0.5, 2], step=0.1)


def test_advection_and_acoustics_move_their_pulses():
    carried = solvers.advection(128, [0, 0.25 / 0.83]).data.fields
    assert error(carried[1], carried[0].roll(32)) < 1e-10
    (p, v), later = solvers.acoustics(128, [0, 0.125]).data.fields
    right, left = (p + v).roll(16) / 2, (p - v).roll(-16) / 2
    assert error(later, torch.stack([right + left, right - left])) < 1e-6


def test_burgers_matches_cole_hopf_at_fourth_order():
    def exact(t):
        return 0.6 * np.exp(-0.3 * t) * X.sin() / (2.5 + np.exp(-0.3 * t) * X.cos())

    x, grid = circle(64)
    start = 0.6 * x.sin() / (2.5 + x.cos())
    runs = [solvers.solve(Equation("-u*u_x + 0.3*u_xx"), start, grid, [0, 2], step=h) for h in (0.2, 0.1)]
    coarse, fine = (error(run.fields[1, ::2], exact(2)) for run in runs)
    assert fine < 1e-6
    assert 12 < coarse / fine < 20
    mass = solvers.burgers(128, [0, 1]).data.fields.sum(1) / 8
    assert np.allclose(mass, np.sqrt(np.pi), atol=1e-5)


def test_solitons_keep_their_speeds():
    data = solvers.kdv(times=[0, 0.25]).data
    x = data.grid.axes[0]
    exact = sum(c / 2 / torch.cosh(c**0.5 / 2 * (x - x0 - c / 4)) ** 2 for c, x0 in ((2, -20), (0.6, -6)))
    assert error(data.fields[1], exact) < 1e-3


def test_kuramoto_sivashinsky_solves_its_equation():
    u = solvers.kuramoto_sivashinsky(64, [0, 1e-4, 2e-4], burn_in=1).data.fields.numpy()
    k, spectrum = np.arange(33), np.fft.rfft(u[1])
    rate = np.fft.irfft((k**2 - 4 / 87 * k**4) * spectrum) - u[1] * np.fft.irfft(1j * k * spectrum)
    assert error((u[2] - u[0]) / 2e-4, rate) < 1e-2


def test_the_vortices_turn_at_the_rate_of_point_vortices():
    data = solvers.vortex_pair(64, [0, 0.05], radius=0.3).data
    z = torch.view_as_complex(data.grid.points())
    turned = (data.fields**2 * z**2).sum((1, 2)).angle().diff() / 2 % np.pi
    # The box's uniform counter-vorticity slows them.
    assert float(turned) / 0.05 == pytest.approx(
        2 * np.pi * (1 - np.pi * (2.25 / (2 * np.pi)) ** 2), rel=0.15
    )
