"""The Lift module, against correlation done the slow and obvious way."""

import copy
import itertools
import math
import pickle
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outside import Shear, Turns
from scipy import ndimage
from torch.utils._python_dispatch import TorchDispatchMode

import equirom as er
from equirom.lifting import Lift, LiftingKernel
from equirom.lifting import lift as lift_module
from equirom.lifting.transform import bank

MODES = ["periodic", "reflect", "zeros"]
SIZES = [(16, 16), (15, 15), (12, 21)]
kernel = cache(er.kernel)


def noise(*shape, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=dtype)


def error(found, expected):
    assert found.shape == expected.shape
    return float((found - expected).norm() / expected.norm())


class Blob(LiftingKernel):
    """A Gaussian off the origin that carries a wave. It has no symmetry, and defines nothing optional."""

    def __init__(self, subgroup, wave=0.3):
        self.subgroup, self.wave = subgroup, wave

    def vectors(self, like):
        return like.new_tensor([[0.8, -0.5, 0.3], [self.wave, self.wave / 2, 0]])[:, : like.shape[-1]]

    def fourier(self, frequencies):
        centre, wave = self.vectors(frequencies)
        return torch.exp(-2 * (frequencies - wave).square().sum(-1) - 1j * ((frequencies - wave) @ centre))

    def space(self, points):
        centre, wave = self.vectors(points)
        bell = torch.exp(-(points - centre).square().sum(-1) / 8 + 1j * (points @ wave))
        return bell / (8 * math.pi) ** (points.shape[-1] / 2)


SUBGROUPS = {
    "odd": lambda: er.group("cyclic", order=3),
    "dihedral": lambda: er.group("dihedral", order=4),
    "with shifts": lambda: er.group("orientations", order=6),
    "scales": lambda: er.group(
        "scale_orientations", order=2, ratio=1.2, window=(0, 1), parent="scale_rotation"
    ),
    "line": lambda: er.group("scale_ladder", ratio=1.2, window=(0, 1)),
    "outside turns": lambda: er.groups.subgroup(Turns(), generators=[[math.tau / 5]]),
    "outside shears": lambda: er.groups.subgroup(Shear(), generators=[[0.2]], window=1),
}


@pytest.mark.parametrize("name", SUBGROUPS)
@pytest.mark.parametrize(
    ("mode", "scipy_mode"), list(zip(MODES, ["wrap", "reflect", "constant"], strict=True))
)
def test_planes_are_correlations_with_moved_kernels(name, mode, scipy_mode):
    blob = Blob(group := SUBGROUPS[name]())
    image = noise(*(19, 22)[: blob.dim])
    points = torch.stack(torch.meshgrid(*[torch.arange(-16.0, 17).double()] * blob.dim, indexing="ij"), -1)
    planes = []
    for h, matrix in zip(group.table, blob.matrices, strict=True):
        moved = blob.space(group.act(group.inverse(h), points)) / matrix.det().abs()
        planes.append(ndimage.correlate(image.numpy(), moved.numpy(), mode=scipy_mode))  # scipy conjugates.
    expected = torch.from_numpy(np.stack(planes))[None, None]
    assert error(Lift(blob, boundary=mode)(image[None, None]), expected) < 1e-5
    assert error(Lift(blob, True, mode)(image[None, None]), expected.real) < 1e-5


@given(
    orientations=st.integers(1, 9),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 2), st.integers(4, 19), st.integers(4, 19)),
    real=st.booleans(),
    block=st.sampled_from([1, 300, 1 << 18]),
)
def test_every_shortcut_gives_the_plain_lift(orientations, shape, real, block):
    cake, images = kernel("cake", orientations=orientations, window=None), noise(*shape)
    axes = [math.tau * torch.fft.fftfreq(n, dtype=torch.float64) for n in shape[2:]]
    both = [(axis, torch.where(axis == -math.pi, math.pi, axis)) for axis in axes]
    grids = [torch.cartesian_prod(a, b).view(*shape[2:], 2) for a in both[0] for b in both[1]]
    filters = sum(LiftingKernel.responses(cake, grid) for grid in grids) / 4
    expected = torch.fft.ifft2(torch.fft.fft2(images)[:, :, None] * filters)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bank, "BLOCK", block)
        patch.setattr(bank, "STRIP", 30)
        patch.setattr(bank, "UNFOLDED", 80)
        patch.setattr("equirom.groups.tensors.CHUNK_ENTRIES", block)
        assert error(Lift(cake, real, "periodic")(images), expected.real if real else expected) < 1e-13


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: kernel("cake", orientations=6), (17, 10)),
        (lambda: Blob(er.group("cyclic", order=3)), (8, 7)),
        (lambda: kernel("monogenic"), (6, 8)),
        (lambda: kernel("cake3d", orientations=12, axis=(1, 2, 4)), (4, 5, 6)),
        (lambda: kernel("cake3d"), (6, 4, 5)),
    ],
)
def test_folded_filters_and_their_adjoint(make, size, real, monkeypatch):
    monkeypatch.setattr(bank, "BLOCK", 1)
    monkeypatch.setattr(bank, "STRIP", 30)
    monkeypatch.setattr(bank, "UNFOLDED", 1)
    each, images, axes = make(), noise(1, 1, *size), list(range(-len(size), 0))
    lines = [math.tau * torch.fft.fftfreq(n, dtype=torch.float64) for n in size]
    both = [(line, torch.where(line.abs() > math.pi - 1e-9, math.pi, line)) for line in lines]
    grids = [torch.cartesian_prod(*sides).view(*size, -1) for sides in itertools.product(*both)]
    filters = sum(map(each.responses, grids)) / len(grids)
    expected = torch.fft.ifftn(torch.fft.fftn(images[:, :, None], dim=axes) * filters, dim=axes)
    assert error(Lift(each, real, "periodic")(images), expected.real if real else expected) < 1e-13
    lift = Lift(each, real, padding=1)
    assert error(lift(images.expand(bank.SHARED, 1, *size))[-1:], lift(images)) < 1e-14
    assert torch.autograd.gradcheck(lift, images.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("name", ["cake", "von_mises", "multiscale_cake", "cake3d", "cylinder", "delta"])
@pytest.mark.parametrize("mode", MODES)
def test_planes_sum_to_the_image(name, mode):
    for size in SIZES if kernel(name).dim == 2 else [(6, 6, 6), (5, 7, 6)]:
        for dtype, limit in [(torch.float32, 1e-6), (torch.float64, 1e-13)]:
            for real in (False, True):
                lift, images = Lift(kernel(name), real, mode), noise(2, 1, *size, dtype=dtype)
                score = lift(images)
                assert score.shape == (2, 1, len(lift.kernel.subgroup.table), *size)
                assert score.dtype == (dtype if real else dtype.to_complex())
                assert error(score.sum(2), images) < limit
                assert error(lift.project(score), images) < limit


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "options"),
    [("cake", {}), ("cake", {"degree": 0, "window": None}), ("von_mises", {}), ("gabor", {}), ("cauchy", {})],
)
def test_quarter_turns_of_white_noise(name, options, mode):
    lift = Lift(kernel(name, **options), boundary=mode, padding=3)  # This leaves odd gaps too.
    for size in SIZES:
        images = noise(1, 1, *size, dtype=torch.float32)
        turned = lift(images).rot90(1, (-2, -1)).unflatten(2, (-1, 8))
        found = lift(images.rot90(1, (-2, -1))).unflatten(2, (-1, 8))
        assert error(found, turned.roll(2, 3)) < 1e-6
        assert error(found, turned.roll(-2, 3)) > 0.1


def test_reflections_permute_the_planes():
    group, images = er.group("dihedral", order=4), noise(1, 1, 12, 15)
    lift = Lift(er.kernel("von_mises", subgroup=group))
    score, mirrored = lift(images).flip(-1), lift(images.flip(-1))
    assert error(mirrored, score[:, :, [4, 7, 6, 5, 0, 3, 2, 1]]) < 1e-13 < 0.1 < error(mirrored, score)
    assert error(score.sum(2), images.flip(-1)) < 1e-13


def test_each_axis_has_its_own_boundary():
    lift, images = Lift(kernel("cake"), boundary=("periodic", "reflect")), noise(1, 1, 12, 10)
    doubled = Lift(kernel("cake"), boundary="periodic")(torch.cat([images, images.flip(-1)], -1))
    assert error(lift(images), doubled[..., :10]) < 1e-13


@pytest.mark.parametrize("name", ["cake", "gabor", "cauchy", "cylinder", "monogenic"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("real", [False, True])
def test_the_inverse_inverts(name, mode, real):
    lift, images = Lift(kernel(name), real, mode), noise(2, 1, 12, 9)
    images[1] = 0
    assert error(lift.inverse(lift(images)), images) < 1e-12


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("real", [False, True])
def test_the_inverse_is_least_squares_and_the_bounds_are_singular_values(mode, real):
    lift = Lift(kernel("gabor", orientations=5), real, mode)
    columns = lift(torch.eye(30).double().view(30, 1, 6, 5))
    score = noise(*columns[:1].shape, dtype=columns.dtype)
    matrix, target = ((x if real else torch.view_as_real(x)).flatten(1) for x in (columns, score))
    for damping in (0.0, 0.1):
        expected = torch.linalg.solve(
            matrix @ matrix.T + damping * torch.eye(30).double(), matrix @ target[0]
        )
        assert error(lift.inverse(score, damping).flatten(), expected) < 1e-10
    if mode == "periodic":
        gains = torch.linalg.svdvals(matrix).square().tolist()
        assert lift.frame_bounds((6, 5)) == pytest.approx((gains[-1], gains[0]), rel=1e-9)


def test_a_kernel_that_loses_frequencies_is_not_inverted():
    lift = Lift(er.kernel("gabor", wavelength=8, sigma=4), boundary="periodic")
    score = lift(noise(1, 1, 16, 16))
    with pytest.raises(ValueError, match=r"frame bounds.*damping"):
        lift.inverse(score)
    assert error(lift(lift.inverse(score, damping=1e-10)), score) < 1e-4


@pytest.mark.parametrize("name", ["cake", "gabor", "multiscale_cake"])
def test_steering_follows_a_turned_pattern(name):
    x = torch.cartesian_prod(*[torch.arange(-48.0, 49).double()] * 2).view(1, 1, 97, 97, 2)

    def pattern(angle):
        along, across = er.groups.SO2().act(torch.tensor([-angle]).double(), x).unbind(-1)
        return torch.exp(-(along**2) / 60 - (across - 1) ** 2 / 20) * torch.cos(across + 0.2 * along)

    lift, angle = Lift(kernel(name), boundary="zeros"), 0.37
    expected, turned = lift(pattern(0))[..., 48, 48], lift(pattern(angle))
    assert error(lift.steer(turned, angle)[..., 48, 48], expected) < 1e-4
    assert error(turned[..., 48, 48], expected) > 0.1


@pytest.mark.parametrize(
    ("name", "step", "size"),
    [("cake", math.pi / 4, (9, 9)), ("cylinder", math.pi / 4, (9, 4)), ("von_mises", [math.pi / 4], (8, 8))],
)
def test_steering_by_a_whole_step_rolls_the_fibre(name, step, size):
    score = (lift := Lift(kernel(name)))(noise(1, 2, *size))
    assert error(lift.steer(score, step), score.roll(-1, 2)) < 1e-12


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("real", [False, True])
def test_gradients(mode, real):
    images = noise(2, 1, 5, 4).requires_grad_()
    outside = Blob(er.group("cyclic", order=4))
    for each in (kernel("cake", orientations=6), outside, kernel("cylinder", steps=3)):
        lift = Lift(each, real, mode, padding=1)
        assert torch.autograd.gradcheck(lift, images, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(lift, images, fast_mode=True)
    lift = Lift(kernel("cake", orientations=3), real, mode)
    assert torch.autograd.gradcheck(lift.inverse, lift(images).detach().requires_grad_(), fast_mode=True)


def test_vmap_and_changing_the_score_in_place():
    lift, images = Lift(kernel("cake"), real=True), noise(3, 1, 2, 6, 7)
    assert error(torch.vmap(lift)(images), torch.stack([lift(each) for each in images])) < 1e-14
    gradient = torch.func.grad(lambda x: lift(x).relu().sum())(images[0])
    lift(leaf := images[0].clone().requires_grad_()).relu_().sum().backward()
    assert error(leaf.grad, gradient) < 1e-14


def test_the_cache_is_bounded_and_is_no_state(monkeypatch):
    lift, images = Lift(kernel("cake")), noise(1, 1, 9, 8, dtype=torch.float32)
    empty = len(pickle.dumps(lift))
    with torch.inference_mode():
        score = lift(images)
        lift.inverse(score)
    assert len(pickle.dumps(lift)) == empty
    assert not lift.state_dict()
    for other in (copy.deepcopy(lift), pickle.loads(pickle.dumps(lift)), lift.double()):
        assert other(images).equal(score)
    with monkeypatch.context() as patch:
        patch.setattr(bank.Filters, "__init__", None)  # The filters must not be built again.
        lift.inverse(lift(images.clone().requires_grad_())).sum().backward()
    assert error(lift(images.double()).sum(2), images.double()) < 1e-13
    for n in range(4, 20):
        lift(noise(1, 1, n, 5))
    assert len(lift._cache) == lift_module.CACHE_ENTRIES
    monkeypatch.setattr(lift_module, "CACHE_BYTES", 1)
    assert lift(images).equal(score)
    assert len(lift._cache) == 1
    lift.real = True
    assert error(lift(images), score.real) < 1e-6


def test_large_images_take_the_compact_route_and_little_work_space():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if "fft" in str(function):
                self.size = max(self.size, result.nbytes)
            return result

    lift, images = Lift(kernel("cake"), boundary="periodic"), noise(1, 1, 768, 720, dtype=torch.float32)
    with Largest() as largest:
        score = lift(images)
    assert 0 < largest.size < score.nbytes / 15
    assert sum(operator.nbytes for operator in lift._cache.values()) < score.nbytes / 7
    assert error(score.sum(2), images) < 1e-6


def test_plain_input():
    lift, pixels = Lift(kernel("cake")), np.arange(120, dtype=np.uint8).reshape(1, 2, 6, 10)
    assert lift(pixels[..., ::-1]).equal(lift(torch.tensor(pixels).double().flip(-1)))
    assert lift(torch.ones(1, 1, 6, 6).half()).dtype == torch.complex64
    assert lift(torch.ones(0, 3, 6, 6)).shape == (0, 3, 8, 6, 6)
    assert lift.inverse(lift(torch.ones(2, 0, 6, 6))).shape == (2, 0, 6, 6)


class Broken(Blob):
    def fourier(self, frequencies):
        return frequencies[..., 0] / frequencies.norm(dim=-1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lift: lift(torch.ones(1, 1, 8, 8).index_fill(3, torch.tensor(0), math.nan)), "8 of 64.*NaN"),
        (lambda lift: lift(torch.full((1, 1, 8, 8), 3e38)), "overflows"),
        (lambda lift: lift(torch.ones(8, 8)), r"4 axes.*\(8, 8\)"),
        (lambda lift: lift(torch.ones(1, 8, 8, 3)), "too small.*channels"),
        (lambda lift: lift(torch.ones(1, 1, 0, 8)), "too small"),
        (lambda lift: lift(torch.ones(1, 1, 8, 8) * 1j), "must be real"),
        (lambda lift: lift(torch.ones(()).expand(1, 1, 10**6, 10**6)), "too large for memory"),
        (
            lambda lift: lift(torch.ones((), dtype=torch.uint8).expand(10**9, 1, 64, 64)),
            "too large for memory",
        ),
        (lambda lift: lift(np.broadcast_to(np.uint8(1), (10**9, 1, 64, 64))), "too large for memory"),
        (lambda lift: lift.project(torch.ones(1, 1, 7, 8, 8)), "8 planes"),
        (lambda lift: lift.inverse(torch.ones(1, 1, 8, 8, 8)), "real=True"),
        (lambda lift: lift.inverse(torch.full((1, 1, 8, 8, 8), math.nan * 1j)), "score must be finite"),
        (lambda lift: lift.steer(torch.ones(1, 1, 8, 8, 8), [1, 2]), "angle must be a number"),
        (lambda lift: lift.frame_bounds(8), "size must"),
        (lambda lift: Lift(lift.kernel, boundary="wrap"), "boundary must"),
        (lambda lift: Lift(lift.kernel, "reflect"), "real must"),
        (lambda lift: Lift(lift.kernel, padding=-1), "padding must"),
        (lambda lift: Lift("cake"), "equirom.kernel"),
        (lambda lift: Lift(Blob(er.group("so2"))), "DiscreteSubgroup"),
        (lambda lift: Lift(Broken(lift.kernel.subgroup))(torch.ones(1, 1, 8, 8)), "NaN or infinity in its"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(Lift(kernel("cake")))


def test_a_lift_runs_inside_a_compiled_network():
    lift, images = er.lifting.Lift(er.kernel("cake")), torch.rand(1, 1, 32, 32)
    assert torch.equal(torch.compile(lambda x: 2 * lift(x), backend="eager")(images), 2 * lift(images))
