"""Layers behave as ordinary torch modules, and refuse bad input by naming its cause."""

import copy
import math
import pickle

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import equirom as er
from equirom.lifting import (
    Convection,
    Dilation,
    GroupConv,
    LiftingConv,
    PDELayer,
    Pool,
    Project,
    ScoreNorm,
    equivariance_error,
)
from equirom.lifting.layers.ops import depthwise, morphology, tiles

C8 = er.kernel("cake").subgroup
SCALES = er.kernel("multiscale_cake", orientations=4, scales=2).subgroup
IMAGES = torch.randn(2, 1, 12, 19, generator=torch.Generator().manual_seed(0))
SCORE = torch.zeros(1, 2, 8, 6, 6)


def network(group=C8, seed=0, diffusion=True):
    torch.manual_seed(seed)
    return torch.nn.Sequential(
        LiftingConv(group, 1, 2),
        ScoreNorm(group, 2),
        GroupConv(group, 2, 2, 3, stride=2),
        GroupConv(group, 2, 2, separable=True),
        PDELayer(group, 2, 3, 3, diffusion=diffusion),
        Pool(group, mode="mean"),
        Project(group),
    )


def error(found, expected):
    return float((found - expected).detach().norm() / expected.detach().norm())


def test_a_state_dict_is_the_same_in_both_modes_and_is_all_that_is_needed():
    trained, other = network(), network(seed=1).eval()
    optimiser = torch.optim.SGD(trained.parameters(), 0.1)
    trained.eval()(IMAGES)
    trained.train()(IMAGES).square().mean().backward()
    optimiser.step()
    state = trained.state_dict()
    assert list(state) == list(trained.eval().state_dict()) == list(other.state_dict())
    assert all(
        "norm.running" in key or "num_batches" in key
        for key in state - dict(trained.named_parameters()).keys()
    )
    assert error(other(IMAGES), trained(IMAGES)) > 0.1
    other.load_state_dict(state)
    assert other(IMAGES).equal(trained(IMAGES))


@pytest.mark.parametrize("group", [C8, SCALES], ids=["cyclic", "scales"])
def test_copies_and_pickles_work_after_a_backward_pass(group):
    original = network(group)
    original(IMAGES).square().sum().backward()
    assert all(
        p.grad.isfinite().all() and p.grad.any()
        for name, p in original.named_parameters()
        if "bias" not in name
    )
    for twin in (copy.deepcopy(original), pickle.loads(pickle.dumps(original.share_memory()))):
        assert twin(IMAGES).equal(original(IMAGES))
        twin[0].reset_parameters()
        assert not twin(IMAGES).equal(original(IMAGES))


def test_double_precision_is_whole_even_after_half():
    model = network().bfloat16()
    assert model(IMAGES.bfloat16()).dtype == torch.bfloat16
    image = torch.randn(1, 1, 16, 16, dtype=torch.float64)
    assert equivariance_error(model.double(), C8, image, angle=math.pi / 2) < 1e-12
    twin = network().double()
    twin.load_state_dict(model.state_dict())
    assert twin(image).equal(model(image))


def test_autocast_runs_forward_and_backward():
    model = network()
    with torch.autocast("cpu"):
        found = model(IMAGES)
    found.float().square().sum().backward()
    assert found.dtype == torch.bfloat16
    assert error(found, model(IMAGES)) < 0.05
    assert all(p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in model.parameters())


def test_compiling_takes_one_graph_and_changes_nothing():
    model, results = network(diffusion=False), []
    for run in (model, torch.compile(model, backend="eager", fullgraph=True)):
        found = run(IMAGES)
        results.append(
            [found, *torch.autograd.grad(found.sin().sum(), [model[0].weight, model[4].erosion.log_metric])]
        )
    assert max(map(error, *results)) < 1e-4


def test_gradients_for_each_sample_come_from_torch_func():
    model = network(diffusion=False).eval()

    def loss(parameters, image):
        return torch.func.functional_call(model, parameters, image[None]).square().sum()

    found = torch.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), IMAGES)
    model(IMAGES[1:]).square().sum().backward()
    assert all(found[name][1].allclose(p.grad, 1e-3, 1e-4) for name, p in model.named_parameters())


def test_the_operators_describe_themselves_truly_to_the_compiler():
    tables, score = Dilation(C8, 2, 3).tables, torch.randn(1, 2, 8, 4, 5, requires_grad=True)
    checks = ("test_schema", "test_faketensor", "test_autograd_registration")
    arguments = (score, torch.rand(2, 3, 9), tables["offsets"], tables["sources"], 1)
    torch.library.opcheck(morphology.morphology, arguments, test_utils=checks)
    torch.library.opcheck(
        depthwise.depthwise, (score, torch.randn(2, 1, 3, 1, 3), [2, 0, 1], 2), test_utils=checks
    )
    torch.library.opcheck(tiles.tiled, (score, torch.randn(3, 2, 3, 1, 5)), test_utils=checks)
    torch.library.opcheck(
        tiles.tiled_slope, (score, torch.randn(1, 3, 8, 4, 5), [3, 1, 5]), test_utils=checks
    )


def test_any_shape_layout_and_device():
    model = network().eval()
    assert model(IMAGES).shape == (2, 3, 3, 5)
    assert model(IMAGES[:0]).shape == (0, 3, 3, 5)
    assert model(IMAGES[..., :1, :1]).shape == (2, 3, 1, 1)
    score = model[0](IMAGES)
    assert error(model[1:](score.contiguous(memory_format=torch.channels_last_3d)), model[1:](score)) < 1e-5
    with torch.inference_mode():
        expected = model(IMAGES)
    state = copy.deepcopy(model.state_dict())
    with torch.device("meta"):
        model = network().eval()
    assert model(IMAGES.to("meta")).shape == expected.shape
    model.to_empty(device="cpu").load_state_dict(state)
    assert error(model(IMAGES), expected) < 1e-6


def test_building_takes_few_operations_whatever_the_channels():
    class Count(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            self.calls += 1
            return function(*arguments, **(options or {}))

    large = er.kernel("cake", orientations=32).subgroup
    assert len(large.table) == 4 * len(C8.table)  # A subgroup checks its table once.
    for kind in (GroupConv, PDELayer):
        with Count() as narrow:
            kind(C8, 1, 1)
        with Count() as wide:
            kind(large, 16, 16, 7)
        assert wide.calls < 2 * narrow.calls < 10_000  # An operation takes some microseconds.


def test_what_autograd_keeps_does_not_grow_with_the_kernel():
    def kept(size):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes), lambda _: None):
            PDELayer(C8, 2, 2, size)(torch.randn(2, 2, 8, 40, 40))
        return sum(sizes)

    assert kept(7) < 1.05 * kept(3)


def test_extreme_coefficients_and_values_stay_in_bounds():
    layer, score = PDELayer(C8, 2, 2, diffusion=True), torch.randn(1, 2, 8, 6, 6)
    with torch.no_grad():
        for parameter in (layer.convection.velocity, layer.dilation.log_metric, layer.diffusion.log_metric):
            parameter[0], parameter[1] = 1e3, -1e3
    layer(score).sin().sum().backward()
    assert all(p.grad.isfinite().all() for p in layer.parameters())
    score[0, 0, 0, 0, 0] = math.nan
    assert Dilation(C8, 2)(score)[0, 0, 0, 0, 0].isnan()
    layer.convection.velocity.detach().fill_(math.nan)
    assert layer(score).isnan().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GroupConv(C8, 2, 2)(SCORE[:, :, :4]), "4 planes on its fibre axis.*8 elements"),
        (lambda: PDELayer(C8, 3, 2)(SCORE), "PDELayer was built for 3 channels.*with 2"),
        (lambda: ScoreNorm(C8, 1)(SCORE), "1 channels"),
        (lambda: Project(C8)(SCORE[0]), "lift images first"),
        (lambda: LiftingConv(C8, 2, 2)(SCORE), "images must have the axes"),
        (lambda: Pool(C8)(SCORE.cfloat()), "real=True"),
        (lambda: Pool(C8)(SCORE.long()), "must hold floats"),
        (lambda: Pool(C8)(SCORE.numpy()), "must be a tensor"),
        (lambda: Convection(C8, 2)(SCORE.double()), "holds torch.float32, got score in torch.float64"),
        (lambda: GroupConv(er.groups.SO2(), 2, 2), "must be a DiscreteSubgroup"),
        (lambda: GroupConv(er.kernel("cake"), 2, 2), "give kernel.subgroup"),
        (lambda: PDELayer(er.kernel("cylinder").subgroup, 2, 2), "shifts or bends"),
        (lambda: GroupConv(er.groups.ScaleLadder(window=12), 2, 2), "narrow its window"),
        (lambda: GroupConv(er.groups.Cyclic(513), 2, 2), "up to 512"),
        (lambda: GroupConv(C8, 2, 2, 4), "kernel_size must be odd"),
        (lambda: GroupConv(C8, 2, 2, 101), "kernel_size must be from 1 to 31"),
        (lambda: GroupConv(C8, 0, 2), "in_channels"),
        (lambda: GroupConv(C8, 2, 2, degree=5), "degree"),
        (lambda: GroupConv(C8, 2, 2, separable="no"), "separable"),
        (lambda: PDELayer(C8, 2, 2, alpha=0.5), "alpha"),
        (lambda: Project(C8, "min"), "mode must be one of"),
        (lambda: equivariance_error(torch.relu, C8), "inputs is needed"),
        (lambda: equivariance_error(torch.relu, "so2"), "group must be"),
        (lambda: equivariance_error(torch.relu, C8, SCORE), "only zeros"),
        (lambda: equivariance_error(torch.relu, C8, (8, 8)), "inputs must be images"),
        (lambda: equivariance_error(Pool(C8), er.groups.SO2()), "subgroup of the score"),
        (lambda: equivariance_error(Pool(C8), C8, angle=1, elements=[1]), "not both"),
        (lambda: equivariance_error(torch.relu, er.groups.ScaleLadder(), angle=1), "turns axis 0"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
