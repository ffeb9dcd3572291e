"""Batches, parameters, gradients, saving and the report of errors, on fields."""

import functools

import numpy as np
import pytest
import torch
from fields import bell, error, unit

import equirom as er
from equirom.roms.assessment import assess
from equirom.roms.learned import NeuralODE

X, T = unit(48), np.linspace(0, 2, 30)
GRID = er.Grid(X, periodic=True)
SHAPES = np.stack([np.sin(2 * np.pi * X), np.cos(4 * np.pi * X)])


def decaying(rate, times=T, height=1.0):
    return er.Snapshots(height * np.exp(-rate * times[:, None]) * SHAPES[0], GRID, times, parameters=[rate])


@functools.cache
def parametric():
    return er.model("opinf", er.basis("pod", ranks=1)).fit([decaying(rate) for rate in (0.2, 0.5, 1.0)])


class Frozen(er.ReducedModel):
    """A model that defines no more than the two required methods."""

    def fit_dynamics(self, states):
        pass

    def advance(self, state, times):
        assert len(state) == 1
        return er.State(state.amplitudes.expand(len(times), -1), (), times)


def test_every_kind_of_batch():
    rom, runs = parametric(), [decaying(0.3, height=2.0), decaying(0.8, height=-1.0)]
    wanted, rates = torch.stack([run.fields for run in runs]), [[0.3], [0.8]]
    assert error(rom.predict(T, [run[0] for run in runs]), wanted) < 1e-5
    for initial in (wanted[:, 0], list(wanted[:, 0].numpy()), [rom.encode(runs[0][5]), wanted[1, 0]]):
        assert error(rom.predict(T, initial, parameters=rates), wanted) < 1e-5
    assert error(rom.predict(T, wanted[0, 0] / 2, parameters=rates)[1], -wanted[1]) < 1e-5
    assert rom.predict(T, [runs[0]]).shape == (1, 30, 48)
    with pytest.raises(ValueError, match="batches must have one size"):
        rom.predict(T, wanted[:, 0], parameters=[[1.0]] * 3)
    with pytest.raises(ValueError, match="fitted with 1 parameters, but got 0"):
        rom.predict(T, wanted[0, 0])
    with pytest.raises(ValueError, match="lie on Grid"):
        rom.predict(T, er.Snapshots(np.ones((1, 8)), er.Grid(unit(8), periodic=True), parameters=[0.3]))


def test_a_minimal_model_gets_batches_and_refuses_parameters():
    rom, fields = Frozen(er.basis("pod", ranks=1)).fit(decaying(0.5)), decaying(0.5).fields[[0, 7]]
    assert error(rom.predict(T[:3], fields), fields[:, None].expand(2, 3, 48)) < 1e-12
    with pytest.raises(ValueError, match="Frozen takes no parameters"):
        rom.predict(T, parameters=[0.5])


def test_scattered_snapshots():
    class Samples(er.SteerableBasis):
        group = er.basis("pod").group

        def fit(self, data):
            return self

        def encode(self, data):
            return er.State(data.fields, (), data.times)

        def decode(self, state):
            return state.amplitudes

    fields, points = np.exp(-T[:, None]) * [1.0, 2.0, 3.0], np.array([0.1, 0.5, 0.6])
    rom = er.model("opinf", Samples()).fit(er.Snapshots(fields, points=points, times=T))
    assert error(rom.predict(T, 2 * fields[0]), 2 * fields) < 1e-9
    rom.fit(er.Snapshots(fields, points=(points + T[:, None])[..., None], times=T))
    with pytest.raises(ValueError, match="training points change"):
        rom.predict(T, fields[0])


def test_gradients_reach_a_bare_field_and_the_parameters():
    field, rate = torch.tensor(SHAPES[0], requires_grad=True), torch.tensor([0.4], requires_grad=True)
    (parametric().predict([0.0, 2.0], field, parameters=rate)[1] @ torch.tensor(SHAPES[0])).backward()
    assert error(field.grad, np.exp(-0.8) * SHAPES[0]) < 1e-4
    assert rate.grad.item() == pytest.approx(-2 * np.exp(-0.8) * 24, rel=1e-4)


def test_gradients_reach_a_pose_through_a_bare_field():
    def pulse(centre):
        return torch.exp(3 * torch.cos(2 * torch.pi * (torch.tensor(X) - centre)))

    times = torch.tensor(T)[:, None]
    rom = er.fit(er.Snapshots(pulse(0.4 * times), GRID, T), ranks=[1], poses=0.4 * times[:, None])
    centre = torch.tensor(0.2, dtype=torch.float64, requires_grad=True)
    slopes = [
        torch.autograd.grad(u[20], centre)[0]
        for u in (rom.predict([0, 1], pulse(centre))[1], pulse(centre + 0.4))
    ]
    assert slopes[0].item() == pytest.approx(slopes[1].item(), rel=1e-4)


def test_every_form_is_saved(tmp_path):
    def run(amplitude):
        return er.Snapshots(amplitude[:, None] * SHAPES[0], GRID, T)

    basis, growth = er.basis("pod", ranks=1), run(np.sqrt(1 + 4 * T))
    delayed, network = (
        er.model("opinf", basis).fit(run(np.cos(7 * T))),
        NeuralODE(basis, width=8, steps=1, delays=False).fit(growth),
    )
    assert ("delays" in delayed.terms, "network" in network.terms) == (True, True)
    for rom in (parametric(), delayed, network):
        rom.save(tmp_path / "model")
        loaded = er.plugins.loading.read_object(tmp_path / "model", {}, [NeuralODE])
        assert torch.equal(loaded.predict(T + 0.3), rom.predict(T + 0.3))
        assert (loaded.terms, loaded.config().keys()) == (rom.terms, rom.config().keys())


@pytest.mark.parametrize("masked", [False, True])
def test_the_report_separates_the_two_errors(masked):
    rom = Frozen(er.basis("pod", ranks=1)).fit(decaying(0.5))
    kept, lost = np.exp(-T), 0.3 * np.sin(T)
    # The modes stay orthogonal, and equally long, on the first half of the circle.
    weights = (X < 0.5) * 1.0 if masked else None
    shapes = np.stack([SHAPES[0], np.sin(4 * np.pi * X)])
    report = assess(rom, er.Snapshots(np.c_[kept, lost] @ shapes, GRID, T, weights=weights), history=3)
    kept, lost = kept[2:], lost[2:]
    size = np.sqrt(np.mean(kept**2 + lost**2))
    assert error(report.projections, lost / size) < 1e-9
    assert error(report.dynamics, (kept[0] - kept) / size) < 1e-9
    assert report.forecast_error == pytest.approx(np.hypot(report.projection_error, report.dynamics_error))
    assert "The dynamics limit this forecast" in str(report)


def test_the_report_blames_a_poor_basis_and_survives_a_blow_up():
    run = decaying(0.4)
    report = assess(
        parametric(), er.Snapshots(run.fields + 0.1 * torch.tensor(SHAPES[1]), GRID, T, parameters=[0.4])
    )
    assert report.dynamics_error < 1e-5 < report.projection_error
    assert "The basis limits" in str(report)
    rom = er.fit(er.Snapshots(np.exp(4 * T[:, None]) * bell(X, 0.5), GRID, T), basis="pod", ranks=1)
    report = assess(rom, er.Snapshots(bell(X, [0.5] * 3), GRID, [0, 1, 500]))
    assert report.forecasts.isinf().tolist() == [False, False, True]
    assert "at time 500" in str(report)
    with pytest.raises(ValueError, match="history must be at most"):
        assess(rom, run, history=31)
