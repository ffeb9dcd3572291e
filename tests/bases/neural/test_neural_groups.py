"""The steerable neural field under groups that turn, stretch and bend."""

import numpy as np
import pytest
import torch
from fields import error
from hypothesis import given, settings
from hypothesis import strategies as st
from outside import Additive

import equirom as er
from equirom.bases.neural.frame import Frame, Geometry
from equirom.bases.neural.gabor import Activations, GaborNetwork
from equirom.bases.neural.samples import Chance, Samples
from equirom.bases.neural.training.scene import Scene
from equirom.bases.neural.training.start import Start, empty_frame
from equirom.bases.neural.training.trainer import Trainer
from equirom.groups.fields.components import SCALARS, Tensors

SE2, CPU = er.group("se2"), torch.device("cpu")
X, T = torch.arange(-12, 12).double() / 12, torch.linspace(0, 1, 8).double()[:, None]
PATHS = [
    torch.cat([0.3 * T - 0.4, 0.2 * T - 0.3, 1.5 * T], 1),
    torch.cat([0.4 - 0.2 * T, 0.4 + 0 * T, -2 * T], 1),
]


def turn(angles):
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], -1).unflatten(-1, (2, 2))


def jet(k, poses, points, period=None):
    """Return a lopsided vector field, moved by hand, `(time, 2, point)`."""
    gaps = points - poses[:, None, :2]
    a, b = ((gaps if period is None else (gaps + 1) % period - 1) @ turn(poses[:, 2])).unbind(-1)
    own = (
        torch.stack([1 + 4 * b, (5 * a + k).sin()], 1) * torch.exp(-20 * a**2 - (28 + 9 * k) * b**2)[:, None]
    )
    return turn(poses[:, 2]) @ own


@pytest.fixture(scope="module", params=[None, 2.0], ids=["open", "periodic"])
def jets(request):
    grid = er.Grid(X, X, periodic=bool(request.param))
    fields = sum(jet(k, path, grid.points().flatten(0, 1), request.param) for k, path in enumerate(PATHS))
    options = {"poses": torch.stack(PATHS, 1), "components": "vector", "tolerance": 5e-3}
    basis = er.basis("neural", SE2, [1, 1], **options)
    (state,) = basis.fit_encode(er.Snapshots(fields.view(-1, 2, 24, 24), grid, T[:, 0]))
    return basis, state, request.param


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.tuples(st.floats(-3, 3), st.floats(-3, 3), st.floats(0.3, 6)), st.sampled_from([None, [0], [1]]))
def test_moving_poses_moves_vector_fields_to_round_off(jets, element, frames):
    basis, state, period = jets
    g, points = torch.tensor(element).double(), 0.6 * Chance(0, CPU).uniform(40, 2) - 0.3
    moved, images = state.moved(SE2, g, frames), SE2.act(g, points)
    if period is not None:
        images = (images + 1) % period - 1
    # On a torus, turning commutes with wrapping within half a period of a frame.
    for k in range(2) if period else [None if frames is None else frames[0]]:
        if frames is None or k in frames:
            before, after = basis.decode(state, k, points=points), basis.decode(moved, k, points=images)
            assert error(after, turn(g[2]) @ before) < 1e-11
            assert error(after, before) > 0.1
    for k in {0, 1} - set(frames or (0, 1)):
        assert torch.equal(basis.decode(moved, k), basis.decode(state, k))
    assert error(basis.decode(moved, 0) + basis.decode(moved, 1) + 1, basis.decode(moved) + 1) < 1e-14


def test_sensors_find_both_frames_at_any_angle(jets):
    basis, _, period = jets
    poses = torch.tensor([[[0.5, -0.6, 4.0]], [[-0.7, 0.3, 2.2]]]).double()
    sensors, dense = (2 * Chance(1, CPU).uniform(count, 2) - 1 for count in (110, 500))

    def field(points):
        return 2 * jet(0, poses[0], points, period) - jet(1, poses[1], points, period)

    state = basis.encode(er.Snapshots(field(sensors), points=sensors))
    assert error(basis.decode(state, points=dense), field(dense)) < 2e-2


def test_tangents_of_vector_fields_match_differences(jets):
    basis, state, _ = jets
    assert error(basis.tangents(state[3]), er.SteerableBasis.tangents(basis, state[3])) < 1e-7


def random_network(periods, channels=1):
    chance, dim = Chance(0, CPU), len(periods)
    roots = 0.1 * chance.normal(3, dim, dim) + 0.3 * torch.eye(dim)
    parts = (
        chance.normal(3, dim),
        roots @ roots.mT,
        0.3 * chance.normal(3, dim),
        chance.normal(2, channels, 6),
    )
    return GaborNetwork(*parts, periods)


@pytest.mark.parametrize("periods", [(0.0, 0.0), (9.0, 0.0), (9.0, 7.0)])
def test_derivatives_of_the_hidden_layer_match_differences(periods):
    network, chance = random_network(periods), Chance(1, CPU)
    points, amplitudes, step = 3 * chance.normal(4, 9, 2), chance.normal(4, 2), 1e-6 * chance.normal(7, 3)

    def field(own, at=points):
        return torch.einsum("rtcn,tr->tcn", Activations(own, at).modes, amplitudes)

    slopes = torch.stack(Activations(network, points).derivatives(amplitudes, True))
    change = (field(network.stepped(step, 1e3)) - field(network.stepped(-step, 1e3))) / 2
    assert error(torch.tensordot(step, slopes, 2), change) < 1e-6
    assert error(field(network, points + torch.tensor(periods)), field(network)) < 1e-12


class Swirl(Additive):
    """Turns each circle by its own angle, which no matrix does."""

    def act(self, g, points):
        return (turn(g[..., 0] / (1 + points.square().sum(-1))) @ points[..., None])[..., 0]


@pytest.mark.parametrize("group", [Swirl(), er.group("sim2")], ids=["swirl", "sim2"])
def test_any_group_moves_vectors_by_its_own_derivative(group):
    chance, cell = Chance(2, CPU), torch.full((2,), 0.1).double()
    frame = Frame(
        Geometry(group, er.Grid(X, X), cell, Tensors(1, 1)), random_network((0, 0), 2), 0 * cell, False
    )
    g, points, amplitudes = (
        group.exp(0.4 * chance.normal(1, group.dim)),
        0.3 * chance.normal(1, 5, 2),
        chance.normal(1, 2),
    )
    moved, home = (Scene([frame], [amplitudes], [h], 0 * cell) for h in (g, group.identity()[None]))
    images, nudges = group.act(g, points), 1e-6 * home.field(home.views(points)).mT
    pushed = (group.act(g, points + nudges) - group.act(g, points - nudges)) / 2e-6
    assert error(moved.field(moved.views(images)).mT, pushed) < 1e-8
    step = 1e-5 * chance.normal(1, 2 + group.dim)
    ahead, behind = (own.field(own.views(images)) for own in (moved.stepped(step), moved.stepped(-step)))
    assert (
        error(torch.tensordot(step[0], moved.tangents(moved.views(images))[0], 1), (ahead - behind) / 2)
        < 1e-6
    )


def test_a_spin_that_the_start_missed_is_found_from_sparse_samples():
    chance, t = Chance(0, CPU), torch.linspace(0, 1, 16).double()
    truth = torch.stack([0.2 * t, -0.1 * t, 5 * t], 1)
    points, level = 1.2 * chance.uniform(16, 60, 2) - 0.6, torch.zeros(1).double()
    a, b = SE2.act(SE2.inverse(truth)[:, None], points).unbind(-1)
    pool = Samples(points, torch.exp(-12 * a**2 - 40 * b**2)[:, None], torch.ones(16, 1, 60).double())
    geometry = Geometry(SE2, er.Grid(X, X), torch.full((2,), 0.05).double(), SCALARS)
    poses = truth * torch.tensor([1, 1, 0]) + 0.02 * chance.normal(16, 3)
    scene = Scene(
        [empty_frame(geometry, 1, False, level.repeat(2), level)], [1 + 0 * t[:, None]], [poses], level
    )
    trainer = Trainer(Start(scene, level, level + 1, [True], 0.2), pool, [t], 5e-3, 8, chance, lambda _: None)
    trainer.run(sparse=True)
    angles = trainer.best.scene.poses[0][:, 2]
    assert trainer.best.error < 5e-3
    assert np.allclose(angles - angles[0], 5 * t, atol=0.05)
