import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from e3nn import o3

from equirom.groups import O2, SIM2, SO2, SO3, Grid, Translation
from equirom.groups.fields.components import Tensors
from equirom.groups.fields.irreps import Spherical
from equirom.groups.lie.translation import VectorGroup

PLANE = Grid(np.arange(-32, 33), -0.8 * np.arange(-40, 40))
SPACE = Grid(np.arange(-18, 19), np.arange(-18, 19), -0.9 * np.arange(-20, 21))


class Squeeze(VectorGroup):
    def identity(self):
        return torch.zeros(1, dtype=torch.float64)

    def act(self, g, points):
        return points * (g * points.new_tensor([1, -1, 0])).exp()


class Twist(Squeeze):
    def act(self, g, points):
        return SO2().act(g * (-points.square().sum(-1, keepdim=True) / 400).exp(), points)


def double(values):
    return torch.tensor(values, dtype=torch.float64)


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def bump(points):
    return (-0.5 * ((points - points.new_tensor([2, -1])) / 3).square().sum(-1)).exp()


def derivatives(group, g, rank):
    """Return the gradient or the Hessian of the moved bump, with its component axes first."""
    points = PLANE.points().requires_grad_()
    values = bump(group.act(group.inverse(g), points))
    for _ in range(rank):
        parts = values.reshape(-1, *PLANE.shape)
        slopes = torch.stack(
            [torch.autograd.grad(part.sum(), points, create_graph=True)[0] for part in parts]
        )
        values = slopes.movedim(-1, 1).reshape(*values.shape[:-2], 2, *PLANE.shape)
    return values.detach()


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize(("group", "g"), [(O2(), (2.1, -1)), (SIM2(), (1, -2, 0.9, 0.3))])
def test_derivatives_of_a_scalar_are_tensors(group, g, rank):
    field, expected = derivatives(group, group.identity(), rank), derivatives(group, double(g), rank)
    assert error(group.transform(g, field, PLANE, Tensors(rank, weight=-rank)), expected) < 1e-5
    assert error(group.transform(g, field, PLANE), expected) > 0.1


def test_by_default_vectors_turn_but_keep_their_length():
    field, g = derivatives(SIM2(), SIM2().identity(), 1), double([1, -2, 0.9, 0.3])
    assert (
        error(SIM2().transform(g, field, PLANE, "vector"), math.exp(0.3) * derivatives(SIM2(), g, 1)) < 1e-5
    )


def test_a_curved_map_turns_each_point_by_its_own_derivative():
    def flow(g):
        # The twist keeps areas, so it carries a stream function's flow to that of the moved function.
        slope = derivatives(Twist(), double([g]), 1)
        return torch.stack([slope[1], -slope[0]])

    assert error(Twist().transform([0.8], flow(0), PLANE, 1), flow(0.8)) < 1e-5
    assert error(Twist().transform_generators(flow(0), PLANE, 1)[0], (flow(1e-5) - flow(-1e-5)) / 2e-5) < 1e-4


def test_translations_leave_components_alone():
    grid = Grid(*PLANE.axes, periodic=True)
    field = derivatives(SO2(), SO2().identity(), 1)
    assert error(*(Translation().transform([0.3, 50], field, grid, rank) for rank in (1, 0))) < 1e-13


def test_adjoint_and_generators_of_vectors():
    grid, g = Grid(np.arange(7) - 3, np.arange(8) - 4), double([[1, 0.4, 2.0, 0.2], [0, 0, math.pi, 0]])
    f, h = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 3, 2, 2, 7, 8)))
    forward, backward = SIM2().transform(g, f, grid, 1) * h, SIM2().transform_adjoint(g, h, grid, 1) * f
    assert float(forward.sum()) == pytest.approx(float(backward.sum()), rel=1e-12)
    steps = SIM2().exp(1e-5 * torch.eye(4, dtype=torch.float64))
    slopes = [derivatives(SIM2(), g, 1) - derivatives(SIM2(), SIM2().inverse(g), 1) for g in steps]
    ours = SIM2().transform_generators(derivatives(SIM2(), SIM2().identity(), 1), PLANE, Tensors(1, -1))
    assert error(ours, torch.stack(slopes) / 2e-5) < 1e-5


@pytest.mark.parametrize("velocity", [(0.4, -1.1, 2.0), (0, math.pi, 0)])
def test_harmonics_of_the_coordinates_are_invariant(velocity):
    points, irreps, g = SPACE.points(), o3.Irreps("0e + 1o + 2e"), SO3().exp(double(velocity))
    window = (-0.5 * (points / 3).square().sum(-1, keepdim=True)).exp()
    field = (o3.spherical_harmonics(irreps, points / 3, normalize=False) * window).movedim(-1, 0)
    assert error(SO3().transform(g, field, SPACE, irreps), field) < 1e-5
    assert error(SO3().transform(g, field, SPACE), field) > 0.1


@pytest.mark.parametrize("mirror", [1, -1])
def test_wigner_matrices_in_double_precision(mirror):
    rng, harmonics = np.random.default_rng(1), o3.Irreps.spherical_harmonics(8)
    turn = mirror * torch.linalg.matrix_exp(torch.from_numpy(np.cross(np.eye(3), rng.normal(size=3))))
    points = torch.from_numpy(rng.normal(size=(40, 3)))
    before, after = (o3.spherical_harmonics(harmonics, x, normalize=True) for x in (points, points @ turn.T))
    assert error(before @ Spherical(harmonics).matrices(2 * turn).T, after) < 1e-13
    mixed = o3.Irreps("2x0o + 1e + 2o + 1o")
    assert error(Spherical(mixed).matrices(turn), mixed.D_from_matrix(turn)) < 1e-5


def test_irreps_have_the_gradient_of_vectors_at_the_identity():
    grid = Grid(*[np.arange(5) - 2] * 3)
    f, h = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 3, 5, 5, 5)))
    gradients = [
        torch.func.grad(lambda g, kind=kind: (SO3().transform(g, f, grid, kind) * h).sum())(SO3().identity())
        for kind in ("1o", "vector")
    ]
    assert error(*gradients) < 1e-12


@pytest.mark.parametrize(
    ("group", "shape", "components", "kind", "message"),
    [
        (SO2(), (3, 4, 4), 1, ValueError, r"component axes \(2,\)"),
        (SO2(), (3, 4, 4), "1o", ValueError, "need a grid of 3 axes"),
        (SO2(), (2, 4, 4), "vectors", ValueError, "components must be a tensor rank"),
        (SO2(), (2, 4, 4), -1, ValueError, "rank of at least 0"),
        (SO2(), (2, 4, 4), 1.5, TypeError, "whole number"),
        (Squeeze(), (3, 4, 4, 4), "1o", ValueError, "shears or stretches"),
    ],
)
def test_bad_components_name_the_cause(group, shape, components, kind, message):
    with pytest.raises(kind, match=message):
        group.transform([0.3], torch.zeros(shape), Grid(*[np.arange(4)] * (len(shape) - 1)), components)


def test_small_tensor_fields_import_neither_e3nn_nor_numba():
    code = (
        "import sys, torch; from equirom.groups import SO2, Grid; "
        "SO2().transform([0.3], torch.ones(2, 3, 3), Grid(*[[-1, 0, 1]] * 2), 'vector'); "
        "assert not {'e3nn', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
