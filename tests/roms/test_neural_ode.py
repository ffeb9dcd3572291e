import functools

import numpy as np
import pytest
import torch
from latent import LATER, T, fitted, gap, limit_cycle, on_a_line, phase_pair

import equirom as er
from equirom.roms.learned import NeuralODE, neural_ode

RUNS = [limit_cycle(radius, T[:60]) for radius in (0.2, 1.5)]
SMALL = {"model": NeuralODE, "width": 16, "steps": 40, "delays": False}


@functools.cache
def trained():
    return fitted(RUNS, **SMALL)


def test_it_learns_a_limit_cycle_that_affine_dynamics_miss():
    start, wanted = limit_cycle(0.6, T[:1]), limit_cycle(0.6, T)
    assert "network" in trained().terms
    assert gap(trained().forecast(T, start), wanted) < 2e-2
    assert gap(fitted(RUNS, degree=1, delays=False).forecast(T, start), wanted) > 0.2


def test_training_is_seeded_and_leaves_torch_alone(capsys):
    before = torch.get_rng_state()
    again = fitted(RUNS, **SMALL, progress=True)
    assert torch.equal(before, torch.get_rng_state())
    assert "error" in capsys.readouterr().err
    assert all(torch.equal(value, again.operators[name]) for name, value in trained().operators.items())


def test_an_interrupt_keeps_the_best_model_so_far(monkeypatch):
    def interrupted(candidate, *_):
        candidate.regression.field.layers[0].zero_()  # As if caught in the middle of a bad step.
        raise KeyboardInterrupt

    monkeypatch.setattr(neural_ode, "train_hidden", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        model = fitted(RUNS, **SMALL, seed=1)
    assert gap(model.forecast(T[:60]), RUNS[0]) < 0.1
    assert not torch.equal(model.operators["layer000"], trained().operators["layer000"])


def test_a_coupled_network_is_equivariant():
    runs = [phase_pair(apart, T[::3]) for apart in (2, -1)]
    for run in runs:  # A bend that no sine of the distance gives.
        run.frame_poses[0].add_(0.1 * torch.sin(2 * (run.frame_poses[1] - run.frame_poses[0])))
    model, group, start = fitted(runs, **SMALL | {"steps": 1}), er.group("translation"), runs[0][0]
    assert {"network", "coupling"} <= set(model.terms)
    found = model.forecast(T[:40], start)
    assert gap(model.forecast(T[:40], start.moved(group, [1.3])), found.moved(group, [1.3])) < 1e-8
    assert gap(model.forecast(T[:40], start.moved(group, [1.3], [0])), found.moved(group, [1.3], [0])) > 0.1


def test_steady_motion_needs_no_network():
    model = fitted(on_a_line([1 + 0 * T], [0.7 * T], T), model=NeuralODE)
    assert gap(model.forecast(LATER), on_a_line([1 + 0 * LATER], [0.7 * LATER], LATER)) < 1e-10


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"width": 0}, ValueError, "width must be at least 1"),
        ({"steps": 1.5}, TypeError, "steps must be a whole number"),
        ({"seed": -1}, ValueError, "seed"),
        ({"regularisation": np.inf}, ValueError, "regularisation"),
        ({}, ValueError, r"too few snapshots.*\[3\]"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        fitted(limit_cycle(0.2, T[:3]), model=NeuralODE, **options)
