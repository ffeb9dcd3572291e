"""Every layer commutes with every kind of subgroup. Scores are moved here without the library's help."""

import math
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from outside import Turns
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
    equivariance_error,
)

PLUGIN = Path(__file__).parents[3] / "examples/equirom-shear/src/equirom_shear/__init__.py"
C8 = er.groups.Cyclic(8)
SCALES = er.kernel("multiscale_cake", orientations=4, scales=3).subgroup
LOCAL = {
    "lifting": lambda h, k: LiftingConv(h, 2, 3, k),
    "full": lambda h, k: GroupConv(h, 2, 3, k),
    "separable": lambda h, k: GroupConv(h, 2, 3, k, separable=True),
    "convection": lambda h, k: Convection(h, 2),
    "diffusion": lambda h, k: Diffusion(h, 2, k),
    "dilation": lambda h, k: Dilation(h, 2, k),
    "erosion": lambda h, k: Erosion(h, 2, k),
    "pde": lambda h, k: PDELayer(h, 2, 3, k),
}
LAYERS = LOCAL | {
    "strided lifting": lambda h, k: LiftingConv(h, 2, 3, k, stride=2),
    "strided full": lambda h, k: GroupConv(h, 2, 3, k, stride=2),
    "strided separable": lambda h, k: GroupConv(h, 2, 3, k, separable=True, stride=3),
    "norm": lambda h, k: ScoreNorm(h, 2),
    "max pool": lambda h, k: Pool(h),
    "mean pool": lambda h, k: Pool(h, 3, "mean"),
    "project": lambda h, k: Project(h),
}


def randomised(make, *arguments):
    torch.manual_seed(0)
    layer = make(*arguments)
    with torch.no_grad():
        for name, parameter in layer.named_parameters():
            if name.endswith("log_metric"):
                parameter.sub_(1.5)  # Wide kernels, so that every tap counts.
            elif name.endswith("bias"):
                parameter.normal_()
    return layer


def noise(layer, group, space):
    return torch.randn(2, 2, *([] if layer.takes_images else [len(group.table)]), *space)


def error(found, expected):
    return float((found - expected).detach().norm() / expected.detach().norm())


def matrices(group, dim):
    return group.act(group.table[:, None], torch.eye(dim, dtype=torch.float64)).mT


def sources(group, matrix):
    """The plane of `g⁻¹h` for each plane `h`, or -1."""
    table = matrices(group, len(matrix))
    gaps, planes = torch.cdist((matrix.inverse() @ table).flatten(1), table.flatten(1)).min(1)
    return planes.where(gaps < 1e-5, -1)


def moved(x, group, matrix, planes=True):
    """Apply a signed permutation of the axes."""
    dim = len(matrix)
    if planes and x.ndim == dim + 3:
        x = x[:, :, sources(group, matrix)]
    lead = x.ndim - dim
    x = x.permute(*range(lead), *(lead + matrix.abs().argmax(1)).tolist())
    return x.flip([lead + axis for axis in range(dim) if matrix[axis].sum() < 0])


QUARTER = torch.tensor([[0, -1], [1, 0]], dtype=torch.float64)
CASES = {
    "cyclic": (C8, QUARTER, 5, (12, 9)),
    "dihedral": (er.groups.Dihedral(8), torch.tensor([[0.0, 1], [1, 0]]).double(), 5, (8, 10)),
    "scales": (SCALES, QUARTER, 3, (10, 11)),
    "outside": (er.groups.subgroup(Turns(), generators=[[math.tau / 12]]), QUARTER, 3, (7, 8)),
    "with shifts": (er.groups.Orientations(4), QUARTER, 3, (6, 6)),
    "octahedral": (er.groups.Octahedral(), torch.block_diag(QUARTER, torch.eye(1)), 3, (4, 5, 6)),
    "icosahedral": (er.groups.Icosahedral(), torch.eye(3).roll(1, 0).double(), 3, (4, 3, 5)),
}


@pytest.mark.parametrize("case", CASES)
def test_symmetries_of_the_grid_are_exact(case):
    group, matrix, size, space = CASES[case]
    for name, make in LAYERS.items():
        layer = randomised(make, group, size)
        x = noise(layer, group, space)
        found, plain = layer(moved(x, group, matrix)), layer(x)
        assert error(found, moved(plain, group, matrix)) < 3e-6, name
        if name != "project":
            assert error(found, moved(plain, group, matrix, planes=False)) > 0.02, name


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 4))
def test_strides_and_pools_keep_the_centre_at_any_size(height, width, stride):
    torch.manual_seed(0)
    x = torch.randn(1, 1, 8, height, width)
    for layer in (GroupConv(C8, 1, 1, 3, stride=stride), Pool(C8, stride), Pool(C8, stride, "mean")):
        plain = layer(x)
        assert plain.shape[3:] == (math.ceil(height / stride), math.ceil(width / stride))
        assert error(layer(moved(x, C8, QUARTER)), moved(plain, C8, QUARTER)) < 3e-6


def test_a_plain_stride_is_not_equivariant_at_even_sizes():
    x = torch.randn(1, 1, 8, 8, 8, generator=torch.Generator().manual_seed(0))
    assert error(moved(x, C8, QUARTER)[..., ::2, ::2], moved(x[..., ::2, ::2], C8, QUARTER)) > 1


def stretched(x, group, matrix):
    """Move by a matrix with a whole inverse, about the middle pixel, with zero from beyond the edges."""
    if x.ndim == 5:
        planes = sources(group, matrix)
        x = x[:, :, planes] * (planes >= 0)[:, None, None]
    inverse, centre = matrix.inverse().numpy(), (np.array(x.shape[-2:]) - 1) / 2
    planes = [
        ndimage.affine_transform(p, inverse, centre - inverse @ centre, order=0) for p in x.flatten(0, -3)
    ]
    return torch.from_numpy(np.stack(planes)).view(x.shape)


@pytest.mark.parametrize("name", LOCAL)
@pytest.mark.parametrize("kind", ["shear", "scale"])
def test_infinite_subgroups_are_exact_inside_their_window(kind, name):
    if kind == "shear":
        group, matrix = runpy.run_path(str(PLUGIN))["ShearSteps"](), torch.tensor([[1.0, 1], [0, 1]]).double()
        filled, compared, space = slice(3, 5), slice(4, 6), (41, 15)
    else:
        group = er.kernel("multiscale_cake", orientations=2, scales=4).subgroup
        matrix, filled, compared, space = torch.eye(2).double() / 2, slice(4, 6), slice(2, 4), (81, 81)
    layer = randomised(LOCAL[name], group, 3).eval().requires_grad_(False)
    if name in ("convection", "pde"):
        # Whole pixels and planes, since interpolating on the grid commutes with neither group exactly.
        convection = layer if name == "convection" else layer.convection
        convection.velocity.zero_()[:, 0] = 1
    x = noise(layer, group, space)
    if not layer.takes_images:
        x = x * torch.zeros(x.shape[2]).index_fill(0, torch.arange(x.shape[2])[filled], 1)[:, None, None]
    middle = (..., compared, *(slice(n // 2 - 4, n // 2 + 5) for n in space))
    found, plain = layer(stretched(x, group, matrix))[middle], layer(x)
    assert error(found, stretched(plain, group, matrix)[middle]) < 1e-5
    assert error(found, plain[middle]) > 0.05


@pytest.fixture(scope="module")
def smooth_score():
    radius = np.hypot(*(np.indices((56, 56)) - 27.5)) / 28
    taper = (1 + np.cos(np.pi * np.clip((radius - 0.6) / 0.25, 0, 1))) / 2
    images = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1, 2, 56, 56)), 2, axes=(2, 3))
    score = Lift(er.kernel("cake"), real=True, boundary="zeros")(images / images.std() * taper)
    return score.float(), torch.from_numpy(radius < 0.85)


@pytest.mark.parametrize(
    ("make", "bound"),
    [(GroupConv, 1e-3), (partial(GroupConv, separable=True), 1e-3), (PDELayer, 1.5e-2)],
    ids=["full", "separable", "pde"],
)
@torch.no_grad()
def test_an_eighth_turn(make, bound, smooth_score):
    def turn(x, planes=1):
        return torch.from_numpy(ndimage.rotate(x.roll(planes, 2), 45, (-2, -1), reshape=False, order=5))

    torch.manual_seed(0)
    (score, inside), layer = smooth_score, make(C8, 2, 2, 5)
    found, plain = layer(turn(score))[..., inside], layer(score)
    assert error(found, turn(plain)[..., inside]) < bound
    assert error(found, turn(plain, -1)[..., inside]) > 0.1


def test_the_measure_sees_what_is_equivariant_and_what_is_not():
    torch.manual_seed(0)
    kernel = er.kernel("cake")
    network = torch.nn.Sequential(
        Lift(kernel, real=True), GroupConv(C8, 3, 2), ScoreNorm(C8, 2), Project(C8, "sum")
    )
    network[2].eval()
    assert equivariance_error(network, C8, angle=math.pi / 2) < 1e-5
    assert 1e-5 < equivariance_error(network, C8) == equivariance_error(network, C8, angle=math.pi / 4) < 0.02
    assert [part.training for part in network] == [True, True, False, True]
    network[3] = Project(C8)
    assert equivariance_error(network, er.groups.Dihedral(4)) > 0.05  # It is not symmetric under mirrors.
    assert equivariance_error(torch.nn.Conv2d(3, 1, 5, padding=2), er.groups.SO2()) > 0.05
    assert equivariance_error(lambda x: x[..., ::2, ::2], C8, (1, 1, 32, 32), angle=math.pi / 2) > 0.1
    assert equivariance_error(lambda x: x.square().sum((2, 3, 4)), C8, (1, 2, 8, 32, 32)) < 1e-4
    assert equivariance_error(lambda x: x[:, :, 0].sum((2, 3)), C8, (1, 2, 8, 32, 32)) > 0.03


def test_the_measure_is_exact_for_a_known_error():
    """Of a ramp along axis 0, a quarter turn changes the slope along that axis from 1 to 0."""
    ramp = torch.arange(-8.0, 9)[:, None].expand(1, 1, 17, 17)
    slope = partial(torch.gradient, dim=2)
    assert equivariance_error(lambda x: 3 + slope(x)[0], C8, ramp, angle=math.pi / 2) == pytest.approx(1 / 4)


def test_the_measure_takes_angles_between_planes():
    def rolled(score):
        return score.roll(1, 2)

    shape = (1, 1, 8, 33, 33)
    assert equivariance_error(rolled, C8, shape, angle=0.3) < 1e-6
    assert equivariance_error(lambda x: x * torch.arange(8.0)[:, None, None], C8, shape, angle=0.3) > 0.05
    # First derivatives along each plane's direction are steerable, so only the measure's own error remains.
    torch.manual_seed(0)
    assert equivariance_error(LiftingConv(C8, 1, 2, degree=1), C8, angle=0.3) < 0.01


@pytest.mark.parametrize("case", ["dihedral", "scales", "octahedral"])
def test_the_measure_serves_every_subgroup(case):
    group, matrix, _, _ = CASES[case]
    torch.manual_seed(0)
    layer, space = GroupConv(group, 1, 1, 3, separable=True), [33] * 2 if len(matrix) == 2 else [7] * 3
    shape, gains = (1, 1, layer.planes, *space), torch.rand(layer.planes, *[1] * len(matrix))
    assert equivariance_error(layer, group, shape) < 0.1
    assert equivariance_error(lambda x: layer(x) * gains, group, shape) > 0.3
