"""Each layer against the formula or the equation that defines it."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import equirom as er
from equirom.lifting import (
    Convection,
    Diffusion,
    Dilation,
    Erosion,
    GroupConv,
    Lift,
    LiftingConv,
    PDELayer,
    Pool,
    Project,
    ScoreNorm,
)
from equirom.lifting.layers.ops import correlation, depthwise, morphology, plain, tiles
from equirom.lifting.layers.stencils import ball, steerable_basis

C4, C8 = er.groups.Cyclic(4), er.groups.Cyclic(8)
ANGLES = math.tau / 8 * torch.arange(8, dtype=torch.float64)[:, None, None]
X, Y = torch.meshgrid(*[torch.arange(-15.0, 16).double()] * 2, indexing="ij")
ALONG, ACROSS = X * ANGLES.cos() + Y * ANGLES.sin(), Y * ANGLES.cos() - X * ANGLES.sin()
MIDDLE = (..., slice(11, 20), slice(11, 20))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def step(kind, group, coefficients, *arguments, **options):
    """Return a map on one channel's planes, with this velocity or metric."""
    layer = kind(group, 1, *arguments, **options).double().requires_grad_(False)
    values = torch.tensor(coefficients, dtype=torch.float64)
    next(layer.parameters()).copy_(values if kind is Convection else values.log())
    return lambda planes: layer(planes[None, None])[0, 0]


def gap(found, expected):
    return float((found - expected).detach().abs().max())


@pytest.mark.parametrize("separable", [False, True])
def test_group_convolution_is_its_sum(separable):
    layer, score = GroupConv(C4, 2, 3, separable=separable).double(), torch.randn(1, 2, 4, 7, 6).double()
    weight = layer.weight[..., None] * layer.spatial[:, None, None] if separable else layer.weight
    kernel, padded = weight @ steerable_basis(5, 3, 2), torch.nn.functional.pad(score[0], [2] * 4)
    expected = torch.zeros(3, 4, 7, 6).double() + layer.bias.detach().normal_()[:, None, None, None]
    for h in range(4):
        for t, (a, b) in enumerate(ball(5, 2).long().tolist()):
            y = complex(a, b) * 1j**h
            window = padded.roll((-h, -2 - round(y.real), -2 - round(y.imag)), (1, 2, 3))[..., :7, :6]
            expected[:, h] += torch.einsum("ocr,crxy->oxy", kernel[..., t], window)
    assert gap(layer(score)[0], expected) < 1e-13


@pytest.mark.parametrize(("size", "degree"), [(3, 2), (5, 4), (11, 6)])
def test_the_basis_is_orthonormal_and_steerable(size, degree):
    basis, taps = steerable_basis(size, degree, 2), ball(size, 2)
    assert gap(basis @ basis.T, torch.eye((degree + 1) * (degree + 2) // 2)) < 1e-13
    harmonic = basis[0] * (torch.view_as_complex(taps) * complex(0.6, 0.8)).pow(degree).real
    assert gap(basis.T @ (basis @ harmonic), harmonic) < 1e-12 * harmonic.norm()


def assert_same_to_second_order(route, oracle, shapes):
    inputs, results = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes], []
    for result in (route(*inputs), oracle(*inputs)):
        first = torch.autograd.grad(result.sin().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(first[0].sin().sum() + first[1].sin().sum(), inputs)
        results.append([result, *first, *second])
    for found, expected in zip(*results, strict=True):
        assert gap(found, expected) < 1e-9 * (1 + expected.norm())


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(1, 14), st.sampled_from([1, 3, 5])), min_size=1, max_size=3))
def test_tiles_give_torchs_convolution_and_its_gradients(axes):
    space, sizes = zip(*axes, strict=True)
    assert_same_to_second_order(
        tiles.tiled,
        lambda values, kernel: plain.convolve(values, kernel, 1, [k // 2 for k in sizes]),
        [(2, 2, *space), (3, 2, *sizes)],
    )


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(7, 9), st.integers(1, 4)), min_size=1, max_size=3), st.integers(1, 2))
def test_depthwise_gradients_are_torchs(axes, step):
    (space, sizes), padding = zip(*axes, strict=True), [step * (k // 3) for _, k in axes]
    assert_same_to_second_order(
        lambda values, kernel: depthwise.depthwise(values, kernel, padding, step),
        lambda values, kernel: plain.convolve(values, kernel, 1, padding, step),
        [(2, 2, *space), (2, 1, *sizes)],
    )


@torch.no_grad()
def test_a_wide_layer_takes_tiles_and_loses_nothing(monkeypatch):
    layer, score, calls = GroupConv(C8, 8, 9), torch.randn(2, 8, 8, 53, 60), []
    monkeypatch.setattr(tiles, "MIN_PRODUCTS", 0)
    monkeypatch.setattr(correlation, "tiled", lambda *arguments: calls.append(1) or tiles.tiled(*arguments))
    found = layer(score)
    monkeypatch.setattr(correlation, "worth_tiles", lambda *_: False)
    assert (found - layer(score)).norm() < 2e-6 * found.norm()
    assert calls == [1]


def test_strides_pools_and_projections_take_the_stated_values():
    score, strided, dense = torch.randn(1, 1, 4, 6, 5), GroupConv(C4, 1, 1, stride=2), GroupConv(C4, 1, 1)
    dense.load_state_dict(strided.state_dict())
    assert gap(strided(score), dense(score)[..., ::2].unflatten(3, (3, 2)).mean(4)) < 1e-6
    for mode, reduce in (("max", torch.amax), ("mean", torch.mean)):
        blocks = [[score[..., i : i + 2, max(j - 1, 0) : j + 2] for j in (0, 2, 4)] for i in (0, 2, 4)]
        expected = torch.stack([torch.stack([reduce(b, (3, 4)) for b in row], -1) for row in blocks], -2)
        assert gap(Pool(C4, 2, mode)(score), expected) < 1e-6
    for mode in ("max", "mean", "sum"):
        assert gap(Project(C4, mode)(score), torch.from_numpy(getattr(np, mode)(score.numpy(), 2))) < 1e-6
    assert gap(ScoreNorm(C4, 1)(score), (score - score.mean()) / score.std(correction=0)) < 1e-4


def test_convection_carries_a_wave_along_arcs():
    def wave(x, y, angle):
        return torch.sin(0.3 * x - 0.2 * y) * (2 + torch.cos(angle - 1))

    forward, sideways, turning = 2.3, -0.7, 0.5
    # The characteristic through (z, θ) is dz/dt = (forward + i sideways) exp(iθ), dθ/dt = turning.
    arc = (
        complex(forward, sideways) * ((1j * (ANGLES - turning)).exp() - (1j * ANGLES).exp()) / (1j * turning)
    )
    found = step(Convection, C8, [forward, sideways, turning])(wave(X, Y, ANGLES))
    assert gap(found[MIDDLE], wave(X + arc.real, Y + arc.imag, ANGLES - turning)[MIDDLE]) < 0.03
    straight = step(Convection, C8, [forward, sideways, 0])(wave(X, Y, ANGLES))
    shift = complex(forward, sideways) * (1j * ANGLES).exp()
    assert gap(straight[MIDDLE], wave(X - shift.real, Y - shift.imag, ANGLES)[MIDDLE]) < 1e-3
    assert gap(found[MIDDLE], straight[MIDDLE]) > 0.3


def test_convection_by_whole_planes_rolls_the_fibre():
    planes = torch.randn(8, 5, 6).double()
    assert gap(step(Convection, C8, [0, 0, math.tau / 4])(planes), planes.roll(2, 0)) < 1e-12
    scales, planes = (
        er.kernel("multiscale_cake", orientations=4, scales=2).subgroup,
        planes.unflatten(0, (2, 4)),
    )
    found = step(Convection, scales, [0, 0, 0, math.log(2)])(planes.flatten(0, 1)).unflatten(0, (2, 4))
    assert gap(found, planes[[0, 0]]) < 1e-10  # The finest scale, which nothing flows into, keeps its values.


def test_diffusion_damps_waves_as_the_heat_equation_does():
    metric = [0.2, 0.8, 1e4]
    wave = torch.cos(0.4 * X + 0.2 * Y).expand(8, -1, -1)
    along, across = 0.4 * ANGLES.cos() + 0.2 * ANGLES.sin(), 0.2 * ANGLES.cos() - 0.4 * ANGLES.sin()
    decay = (-(along**2) / (4 * metric[0]) - across**2 / (4 * metric[1])).exp()
    assert gap(step(Diffusion, C8, metric, 13, fibre_size=1)(wave)[MIDDLE], (decay * wave)[MIDDLE]) < 2e-3
    turning = torch.cos(ANGLES + 0 * X)
    assert (
        gap(step(Diffusion, C8, [1e4, 1e4, 1], 1, fibre_size=7)(turning), math.exp(-1 / 4) * turning) < 1e-3
    )


@pytest.mark.parametrize(("kind", "sign"), [(Dilation, 1), (Erosion, -1)])
@pytest.mark.parametrize("alpha", [0.65, 1])
def test_a_ramp_rises_at_the_rate_of_its_hamiltonian(kind, sign, alpha):
    metric, ramp = [0.02, 0.05, 1e4], 0.08 * ALONG - 0.1 * ACROSS
    rate = (0.08**2 / metric[0] + 0.1**2 / metric[1]) ** alpha
    found = step(kind, C8, metric, 21, fibre_size=1, alpha=alpha)(ramp) - ramp
    assert gap(found[..., 14:17, 14:17], sign * rate) < 0.02 * rate


def test_a_paraboloid_flattens_as_hopf_and_lax_say():
    def paraboloid(time):
        return -(ALONG**2) / (20 + 4 * time / 0.1) - ACROSS**2 / (30 + 4 * time / 0.2)

    found = step(Dilation, C8, [0.1, 0.2, 1e4], 13, fibre_size=1, alpha=1)(paraboloid(0))
    assert gap(found[MIDDLE], paraboloid(1)[MIDDLE]) < 0.05
    assert gap(paraboloid(0)[MIDDLE], paraboloid(1)[MIDDLE]) > 0.9


@pytest.mark.parametrize(
    ("group", "whole", "space", "reached"),
    [
        (er.groups.Cyclic(4), er.groups.SE2(), (5, 5), 4),
        (er.groups.Octahedral(), er.groups.SE3(), (3, 3, 3), 24),
    ],
)
def test_dilating_a_point_draws_the_kernel_of_the_groups_logarithm(group, whole, space, reached):
    metric = torch.linspace(0.3, 1.1, whole.dim).double()
    point = torch.full((reached, *space), -1e6).double()
    point[(0, *(n // 2 for n in space))] = 0
    places = torch.cartesian_prod(*(torch.arange(n).double() - n // 2 for n in space))
    elements = torch.cat(
        [places.expand(reached, -1, -1), group.table[:, None].expand(-1, len(places), -1)], -1
    )
    distance = (whole.log(elements).square() @ metric).sqrt()
    found = step(Dilation, group, metric.tolist(), space[0], fibre_size=5)(point).flatten(1)
    # The logarithm of a half turn in space has two values.
    known = (places.norm(dim=1) < space[0] / 2) & (group.table[:, :1].abs() > 1e-6 * (len(space) - 2.5))
    assert gap(found[known], -0.3 * (distance[known] / 1.3) ** (1.3 / 0.3)) < 1e-9


def test_every_layer_points_plane_one_where_the_lift_does():
    line = torch.exp(-(ACROSS[1] ** 2) / 2)
    assert Lift(er.kernel("cake"), real=True)(line[None, None])[0, 0, :4, 15, 15].argmax() == 1
    dot, long = torch.exp(-(X**2 + Y**2) / 4).expand(8, -1, -1), [0.05, 1e2, 1e4]
    lifting = LiftingConv(C8, 1, 1, 9).double().requires_grad_(False)
    lifting.weight.copy_(steerable_basis(9, 5, 2) @ (ball(9, 2)[:, 1] == 0).double())  # A line along axis 0.
    spreads = [
        step(Diffusion, C8, long, 9, fibre_size=1)(dot),
        step(Dilation, C8, long, 9, fibre_size=1)(dot),
        -step(Erosion, C8, long, 9, fibre_size=1)(-dot),
        step(Convection, C8, [4, 0, 0])(dot),
        lifting(dot[None, :1])[0, 0],
    ]
    for spread in spreads:
        assert (spread * line).sum((1, 2))[:4].argmax() == 1
        assert spread[1, 17, 17] > 3 * spread[1, 17, 13].abs()


def test_flat_dilation_is_scipys_with_the_edges_held():
    planes, disc = torch.randn(4, 23, 31).double(), np.hypot(*(np.indices((1, 5, 5))[1:] - 2)) < 2.5
    expected = ndimage.maximum_filter(planes, footprint=disc, mode="nearest")
    assert gap(step(Dilation, C4, [1e-9, 1e-9, 1e4])(planes), torch.from_numpy(expected)) < 1e-12


def test_the_pde_layer_is_its_steps():
    layer, score = PDELayer(C8, 2, 3, diffusion=True, normalise=False), torch.randn(2, 2, 8, 6, 7)
    moved = layer.diffusion(layer.convection(score))
    expected = torch.einsum("oc,bc...->bo...", layer.weight, layer.dilation(moved) + layer.erosion(moved)) / 2
    assert gap(layer(score), expected) < 1e-6
    assert gap(layer(torch.ones(1, 2, 8, 4, 4)), layer.weight.sum(1)[:, None, None, None]) < 1e-5


@pytest.mark.parametrize("kind", [Convection, Diffusion, Dilation, Erosion])
def test_gradients_match_differences(kind):
    layer = kind(C8, 2).double()
    ((name, start),) = layer.named_parameters()
    inputs = (torch.randn(1, 2, 8, 4, 5).double().requires_grad_(), (start.detach() - 1).requires_grad_())

    def run(score, coefficients):
        return torch.func.functional_call(layer, {name: coefficients}, score)

    assert torch.autograd.gradcheck(run, inputs, fast_mode=True, eps=1e-7, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True, eps=1e-7)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("group", "space"),
    [
        (er.kernel("multiscale_cake", orientations=3, scales=3).subgroup, (19, 23)),
        (er.groups.Tetrahedral(), (2, 3, 4)),
    ],
)
def test_the_route_for_other_devices_agrees_with_the_compiled_one(group, space, sign, monkeypatch):
    monkeypatch.setattr(plain, "WORTH_THREADS", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    tables = Dilation(group, 2, 3).double().tables
    geometry = tables["offsets"], tables["sources"]
    score, slope = torch.randn(2, 2, 2, len(group.table), *space).double()
    costs = 20 * torch.rand(2, *tables["squares"].shape[:2]).double() ** 4  # Some are too high ever to win.
    costs[:, 0, 0] = 0
    found, expected = (f(score, costs, *geometry, sign) for f in (morphology.morphology, morphology.portable))
    assert gap(found[0], expected[0]) < 1e-13
    assert found[1].equal(expected[1])
    slopes = (f(slope, found[1], *geometry) for f in (morphology.slopes, morphology.portable_slopes))
    assert max(map(gap, *slopes)) < 1e-12
