"""Stated equations: the precomputed projection, against the one on the grid."""

import numpy as np
import pytest
import torch
from known_frames import KnownFrames, circle, error
from torch.utils._python_dispatch import TorchDispatchMode

import equirom as er
from equirom.groups import Trivial
from equirom.roms import Equation, solvers

SHIFT = er.group("translation")
KDV = Equation("-3*dx(u**2) - 0.01*u_xxx + 0.1")
FLOW = Equation({"w": "psi_x*w_y - psi_y*w_x + nu*lap(w)"}, psi="-inv_lap(w)", nu=0.01)


def frames(groups, size, ndim=1, channels=(), dtype=torch.float64, offsets=False, sharpness=3.0):
    """Return two lopsided modes per frame, in frames that overlap."""
    _, grid = circle(size, ndim, -np.pi)
    generator = torch.Generator().manual_seed(0)

    def shapes(count, centre):
        x = grid.points() - centre
        mix = torch.randn(count, *channels, 1 + 2 * ndim, generator=generator, dtype=dtype)
        waves = torch.cat([1 + 0 * x[..., :1], x.sin(), (2 * x).sin()], -1).to(dtype)
        return torch.tensordot(mix, waves, ([-1], [-1])) * torch.exp(sharpness * (x.cos() - 1).sum(-1))

    centres = 1.9 * np.arange(len(groups))
    poses = [
        0.1 * (k + 1) * torch.ones(1, len(g.for_grid(grid).identity())).double() for k, g in enumerate(groups)
    ]
    state = er.State(torch.tensor([[0.5, 0.3] * len(groups)], dtype=dtype), poses)
    fixed = [0.1 * shapes(1, centre)[0] for centre in centres] if offsets else None
    return KnownFrames(groups, [shapes(2, centre) for centre in centres], grid, state, fixed)


def compare(basis, equation, time=0.05, limit=1e-5, **options):
    fast, slow = (basis.galerkin(equation, precompute=flag, **options) for flag in (True, False))
    start = basis.decode(basis.state)
    assert error(fast.predict([time]) - start, slow.predict([time]) - start) < 20 * limit
    return fast


CASES = {
    "three frames with offsets": (lambda: frames([SHIFT] * 3, 64, offsets=True), KDV),
    "a standing frame": (lambda: frames([SHIFT, Trivial()], 64, offsets=True), KDV),
    "two channels": (
        lambda: frames([SHIFT] * 2, 64, channels=[2]),
        Equation({"h": "-dx(h*v)", "v": "-v*v_x - h_x"}),
    ),
    "complex and cubic": (
        lambda: frames([SHIFT] * 2, 64, dtype=torch.complex128),
        Equation("0.1j*u_xx + 1j*abs(u)**2*u"),
    ),
    "vorticity": (lambda: frames([SHIFT] * 2, 24, 2, sharpness=1.0), FLOW),
    "cylinder": (lambda: frames([er.group("cylinder", axis=1)] * 2, 24, 2, sharpness=1.0), FLOW),
}


@pytest.mark.parametrize("name", CASES)
def test_tables_give_the_projection_on_the_grid(name):
    build, equation = CASES[name]
    rom = compare(build(), equation)
    assert rom._prepared.projection.tables


def test_slices_weights_and_parameters():
    equation = Equation({"h": "-dx(h*v) + f", "v": "-h_x + v_xx/re"}, parameters="re", inputs="f")
    data = {"weights": np.array([[1.0], [4.0]]), "parameters": [5.0], "inputs": [0.5]}
    basis = frames([SHIFT], 64, channels=[2])
    roms = [basis.galerkin(equation, data, slices=True, precompute=flag) for flag in (True, False)]
    reynolds = torch.tensor([[2.0], [9.0]], dtype=torch.float64, requires_grad=True)
    fields = [rom.predict([0.1], parameters=reynolds, inputs=np.cos) for rom in roms]
    assert error(*fields) < 1e-5
    assert error(*(torch.autograd.grad(u.square().sum(), reynolds)[0] for u in fields)) < 1e-4


def test_one_frame_may_turn():
    x, grid = circle(48, 2, -np.pi)
    blob = torch.exp(-5 * x[:, None] ** 2 - 3 * x**2)
    basis = KnownFrames(
        [er.group("so2")],
        [torch.stack([blob, blob * x * x[:, None]])],
        grid,
        er.State([[1.0, 1.0]], [[[0.3]]]),
    )
    compare(basis, Equation("0.1*lap(u) - u**2"), limit=1e-4, tolerance=1e-3)
    with pytest.raises(ValueError, match="its group changes the equation"):
        basis.galerkin(Equation("0.1*u_xx"), precompute=True)
    assert not basis.galerkin(Equation("0.1*u_xx")).precomputed


def test_what_the_tables_cannot_hold_runs_on_the_band_of_the_modes(monkeypatch):
    basis = frames([SHIFT] * 2, 96)
    compare(basis, Equation("u*inv_lap(u*u_x) - u_x"))
    monkeypatch.setattr("equirom.roms.galerkin.tables.SMALL_ENTRIES", 0)
    whole = compare(basis, KDV)
    start = basis.state.moved(SHIFT, [1.5], [1])  # Far beyond the table, which now covers training alone.
    assert (
        error(whole.predict([0.05], start), basis.galerkin(KDV, precompute=False).predict([0.05], start))
        < 1e-5
    )


class Largest(TorchDispatchMode):
    entries = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.entries = max(self.entries, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


def test_a_step_makes_nothing_as_large_as_the_grid():
    basis = frames([SHIFT] * 2, 2048)
    for precompute in (True, False):
        rom = basis.galerkin(Equation("-u*u_x"), precompute=precompute, tolerance=0.1)
        with Largest() as watch:
            rom.forecast([1e-4])
        assert (watch.entries < 2048) == precompute


def test_the_equation_is_saved_with_the_model(tmp_path):
    problem = solvers.burgers(128, np.linspace(0, 1, 9))
    rom = er.model("galerkin", er.basis("pod", ranks=4), rhs=problem.equation).fit(problem.data)
    rom.save(path := tmp_path / "burgers.equirom")
    loaded = er.load(path)
    assert loaded.precomputed
    assert error(loaded.predict(problem.data.times), problem.data.fields) < 5e-3
    assert error(er.load(path, rhs=lambda u: -u).predict([2.0]), rom.decode(rom.state[-1]) / np.e) < 1e-5
