"""Every check must catch the mistake that it is meant for, and pass what is right."""

import math

import pytest
import torch

import equirom as er
from equirom.bases import State, SteerableBasis, SteerablePOD
from equirom.groups import O2, SO2, Cyclic, DiscreteSubgroup, Group, LieGroup, Translation
from equirom.groups.fields.fourier import FourierAction, Phases
from equirom.plugins.conformance import (
    action,
    basis,
    check_basis,
    check_group,
    check_model,
    group,
    lie_group,
    model,
    subgroup,
    subjects,
)
from equirom.plugins.conformance.basis import moving_pulse
from equirom.roms import ReducedModel


class Bare(Group):
    """x ↦ exp(s) x + t, with the required methods and nothing else."""

    def identity(self):
        return torch.zeros(2, dtype=torch.float64)

    def compose(self, g, h):
        return torch.cat([self.act(g, h[..., :1]), g[..., 1:] + h[..., 1:]], -1)

    def inverse(self, g):
        return torch.cat([-g[..., :1] * (-g[..., 1:]).exp(), -g[..., 1:]], -1)

    def act(self, g, points):
        return g[..., 1:].exp() * points + g[..., :1]


class Centroid(SteerableBasis):
    """One mode, placed by the phase of the longest wave."""

    def __init__(self, group):
        self.group = group

    def fit(self, data):
        run = data[0] if isinstance(data, list) else data
        self.grid = run.grid
        mode = self.group.transform(-self.poses(run)[0], run.fields[0], run.grid)
        self.mode = mode / mode.norm()
        return self

    def poses(self, data):
        return (
            -torch.fft.rfft(data.fields)[:, 1:2].angle()
            * data.grid.period(0)
            / math.tau
            % data.grid.period(0)
        )

    def encode(self, data):
        return State(data.fields.norm(dim=1, keepdim=True), [self.poses(data)], data.times)

    def decode(self, state):
        return state.amplitudes * self.group.transform(state.frame_poses[0], self.mode, self.grid)

    def config(self):
        return {"group": self.group}

    def export(self):
        return {"mode": self.mode, "grid": self.grid}


class Drift(ReducedModel):
    def fit_dynamics(self, states):
        self.speed = float(states[0].poses[:2].diff(dim=0) / states[0].times[:2].diff())

    def travel(self, state, times):
        return self.speed * (times - state.times)

    def advance(self, state, times):
        poses = state.frame_poses[0] + self.travel(state, times)[:, None].to(state.amplitudes)
        return State(state.amplitudes.expand(len(times), -1), [poses], times)

    def export(self):
        return super().export() | {"speed": self.speed}


def variant(base, **methods):
    return type(f"Wrong{base.__name__}", (base,), methods)


def shifts(motion=None, **methods):
    """Return the shifts of a line with a wrong action."""
    if motion:
        wrong = variant(Phases, **motion)
        methods["at"] = lambda self, g: wrong(self, FourierAction.at(self, g).factors)
    kind = variant(FourierAction, **methods)
    return variant(Translation, action=lambda self, grid, like: kind(grid, [0], like))(1)


class Rate(SO2):
    """Leaves its option out of config()."""

    def __init__(self, rate=1):
        self.rate = rate

    def act(self, g, points):
        return super().act(self.rate * g, points)


def leaving(*arguments):
    raise SystemExit


def turns(*angles, **methods):
    """Return these fractions of a turn, as if they were a subgroup."""
    elements = math.tau * torch.tensor(angles, dtype=torch.float64)[:, None]
    return variant(DiscreteSubgroup, parent=SO2(), elements=elements, **methods)()


WRONG_GROUPS = [
    ("identity", variant(Bare, identity=lambda self: torch.tensor([0.0, 1.0]).double())()),
    ("identity", variant(Bare, compose=lambda self, g, h: Bare().compose(g, h).double())()),
    ("identity", variant(Bare, compose=lambda self, g, h: Bare().compose(g, h).float().to(g))()),
    ("inverse", variant(Bare, inverse=lambda self, g: -g)()),
    ("inverse", variant(Bare, inverse=lambda self, g: g * math.nan)()),
    ("inverse", variant(Bare, inverse=leaving)()),
    ("associativity", variant(Translation, compose=lambda self, g, h: g + h + g * h * (g + h) ** 3)()),
    ("act", variant(Bare, compose=lambda self, g, h: Bare().compose(h, g))()),
    ("moves", variant(Translation, act=lambda self, g, points: points + 0 * g)()),
    ("between", variant(Translation, between=lambda self, g, h: g - h)()),
    ("nearest", variant(Translation, nearest=lambda self, g: g.round())()),
    ("broadcasting", variant(Translation, inverse=lambda self, g: -g if g.ndim < 3 else -g.flip(1))()),
    ("arguments_kept", variant(Translation, inverse=lambda self, g: g.neg_())()),
    ("save_and_load", Rate(2)),
    ("exp", variant(Translation, exp=lambda self, v: v.sinh(), log=lambda self, g: g.asinh())()),
    ("log_of_exp", variant(Translation, log=lambda self, g: 2 * g)()),
    ("log_of_exp", variant(Translation, log=lambda self, g: g * g / g)()),
    ("exp_of_log", variant(SO2, log=lambda self, g: g.tan().atan())()),
    ("step", variant(O2, step=lambda self, g, v: self.compose(self.exp(v), g))()),
    ("principal", variant(O2, principal=lambda self, g: g.abs())()),
    ("components", variant(O2, component=LieGroup.component)()),
    ("conjugation", variant(O2, adjoint=lambda self, g: torch.ones_like(g[..., :1, None]))()),
    ("haar_density", variant(SO2, haar_density=lambda self, v: v[..., 0].cos())()),
    ("gradients", variant(Translation, log=lambda self, g: g.sign() * g.square().sqrt())()),
    ("gradients", variant(Translation, log=lambda self, g: g.detach())()),
    ("closure", turns(0, 0.25, 0.5)),
    ("closure", turns(0.5)),
    ("distinct", turns(0, 0.5, 1)),
    ("rounding", turns(0, 0.5, nearest=lambda self, g: g)),
    ("tiling", turns(0, 0.5, cell=Cyclic(3).cell)),
    ("transform", shifts(at=lambda self, g: FourierAction.at(self, -g))),
    ("vectors", variant(SO2, transform=lambda self, g, f, grid, components=0: SO2().transform(g, f, grid))()),
    ("coefficients", shifts(analyse=lambda self, f: 2 * FourierAction.analyse(self, f))),
    ("adjoint", shifts({"adjoint": Phases.apply})),
    ("rows", shifts({"rows": lambda self, index: Phases.rows(self, slice(1))})),
    ("generators", shifts(generators=lambda self, f: -FourierAction.generators(self, f))),
]


class Hidden(Centroid):
    """Keeps the true pose among the amplitudes, so that it reconstructs but cannot be steered."""

    def encode(self, data):
        state = super().encode(data)
        return State(torch.cat([state.amplitudes, *state.frame_poses], 1), state.poses, state.times)

    def decode(self, state):
        return super().decode(State(state.amplitudes[:, :1], [state.amplitudes[:, 1:]]))


class FlatTangents(Centroid):
    def tangents(self, state):
        return 0.5 * super().tangents(state)


WRONG_BASES = [
    ("tangents", FlatTangents),
    ("reconstruction", variant(Centroid, decode=lambda self, state: 1.05 * Centroid.decode(self, state))),
    ("unseen", variant(SteerablePOD, encode=lambda self, data: self.reference)),
    ("trajectories", variant(Centroid, fit=lambda self, data: Centroid.fit(self, data) and None)),
    (
        "states",
        variant(Centroid, encode=lambda self, d: Centroid.encode(self, er.Snapshots(d.fields, d.grid))),
    ),
    ("single_rows", variant(Centroid, decode=lambda self, s: Centroid.decode(self, s) + 1e-3 * len(s))),
    ("steerability", Hidden),
    (
        "save_and_load",
        variant(Centroid, export=lambda self: {"mode": self.mode.half().to(self.mode), "grid": self.grid}),
    ),
    ("save_and_load", variant(Centroid, export=lambda self: {})),
]


def travelling(travel):
    return variant(Drift, travel=lambda self, state, times: travel(self.speed * (times - state.times), state))


WRONG_MODELS = [
    ("reconstruction", variant(Drift, decode=lambda self, state: 2 * self.basis.decode(state))),
    (
        "times",
        variant(
            Drift,
            advance=lambda self, s, t: State(s.amplitudes.expand(len(t), -1), s.poses.expand(len(t), 1, 1)),
        ),
    ),
    ("start", travelling(lambda way, state: way + 0.01)),
    ("forecast", travelling(lambda way, state: 0 * way)),
    ("past", travelling(lambda way, state: way.abs())),
    ("restart", travelling(lambda way, state: way + way**2 / 4)),
    ("equivariance", travelling(lambda way, state: way * (1 + state.poses.squeeze()))),
    ("save_and_load", variant(Drift, export=ReducedModel.export)),
]


GROUP_MODULES = [group, lie_group, subgroup, action]


@pytest.fixture
def alone(monkeypatch, check):
    """Leave only the check under test in the suite."""
    for module in [*GROUP_MODULES, basis, model]:
        kept = {
            function: limit for function, limit in module.CHECKS.checks.items() if function.__name__ == check
        }
        monkeypatch.setattr(module.CHECKS, "checks", kept)


def names(table):
    return [name for name, _ in table]


def failures(report):
    assert not report.passed
    with pytest.raises(AssertionError, match="failed"):
        report.require()
    return {result.check for result in report.having("failed")}


@pytest.mark.parametrize(("check", "wrong"), WRONG_GROUPS, ids=names(WRONG_GROUPS))
def test_a_wrong_group_is_caught(alone, check, wrong):
    assert check in failures(check_group(wrong))


@pytest.mark.parametrize(("check", "wrong"), WRONG_BASES, ids=names(WRONG_BASES))
def test_a_wrong_basis_is_caught(alone, check, wrong):
    data = moving_pulse(Translation(), torch.float64)
    assert check in failures(check_basis(wrong(Translation()), data))


@pytest.mark.parametrize(("check", "wrong"), WRONG_MODELS, ids=names(WRONG_MODELS))
def test_a_wrong_model_is_caught(alone, check, wrong):
    assert check in failures(check_model(wrong(Centroid(Translation()))))


def test_every_check_has_a_mistake_to_catch():
    for modules, table in [
        (GROUP_MODULES, WRONG_GROUPS),
        ([basis], WRONG_BASES),
        ([model], WRONG_MODELS),
    ]:
        assert {check.__name__ for module in modules for check in module.CHECKS.checks} == set(names(table))


@pytest.mark.parametrize("subject", subjects("equirom"), ids=str)
def test_every_built_in_passes(subject):
    subject.check().require()


def test_the_required_methods_are_enough():
    report = check_group(Bare())
    report.require()
    assert {result.check for result in report.having("skipped")} == {"exp_and_log", "generators"}
    assert all(result.note for result in report.having("skipped"))
    check_group(turns(0, 1 / 3, 5 / 3)).require()
    check_basis(Centroid(Translation())).require()
    check_model(Drift(Centroid(Translation()))).require()


def test_a_model_passes_without_frames_and_on_a_discrete_group():
    check_model(er.model("opinf", er.basis("pod"))).require()
    report = check_model(er.model("opinf", er.basis("steerable_pod", er.group("cylinder", steps=32), [1])))
    report.require()
    assert {result.check for result in report.having("skipped")} == {"forecast", "past", "restart"}


def test_an_element_may_have_several_forms():
    check_group(variant(SO2, compose=lambda self, g, h: g + h + math.tau)()).require()


def test_constrained_coordinates_need_elements():
    class Turn(Group):
        space_dim = 2

        def identity(self):
            return torch.tensor([1.0, 0.0], dtype=torch.float64)

        def act(self, g, points):
            return torch.view_as_real(torch.complex(*g.unbind(-1)) * torch.complex(*points.unbind(-1)))

        compose = act

        def inverse(self, g):
            return g * g.new_tensor([1, -1])

    assert "override nearest, or pass elements=" in str(check_group(Turn()))
    check_group(Turn(), [[math.cos(a), math.sin(a)] for a in (0.4, 2.0, -1.1)]).require()
    check_group(variant(Turn, nearest=lambda self, g: g / g.norm(dim=-1, keepdim=True))()).require()


def test_checking_leaves_the_random_state_and_the_subject_alone():
    noisy = variant(Centroid, poses=lambda self, data: Centroid.poses(self, data) + 0 * torch.rand(1))
    subject, before = noisy(Translation()), torch.get_rng_state()
    check_basis(subject).require()
    assert torch.get_rng_state().equal(before)
    assert not hasattr(subject, "mode")


@pytest.mark.parametrize("check", [check_group, check_basis, check_model])
def test_a_name_is_not_a_subject(check):
    with pytest.raises(TypeError, match="must be a"):
        check("so2")


NEEDS_OPTIONS = """
@hookimpl
def equirom_groups():
    return {"sized": lambda dim: Translation(dim)}
"""
EXAMPLES = """
@hookimpl
def equirom_examples():
    return {"sized": [{"dim": 1}]}
"""


def test_the_command_says_that_a_factory_needs_options(install, equirom):
    install("mine", NEEDS_OPTIONS)
    unchecked = equirom("check", "mine")
    assert (unchecked.exit_code, "--option" in unchecked.output) == (1, True)
    checked = equirom("check", "sized", "--option", "dim=1")
    assert (checked.exit_code, "error " in checked.output) == (0, True)
    for bad in (
        ["sized", "--option", "dim=0"],
        ["sized", "--option", "size=1"],
        ["--option", "dim"],
        ["sizes"],
    ):
        assert equirom("check", *bad).exit_code == 1


def test_the_command_checks_all_that_is_enabled(install, equirom):
    install("mine", NEEDS_OPTIONS + EXAMPLES)
    er.plugins.disable("equirom")
    assert equirom("check").output.startswith("group mine:sized(dim=1): ")
    assert equirom("check").exit_code == 0
    er.plugins.register("notebook", groups={"wrong": variant(Bare, inverse=lambda self, g: -g)})
    result = equirom("check")
    assert (result.exit_code, result.output.splitlines()[-1]) == (1, "1 passed, 1 failed, 0 not checked")
    assert "g⁻¹ g = g g⁻¹ = e" in result.output


@pytest.mark.usefixtures("site")
def test_a_function_among_the_options_is_given_again_on_loading():
    class Forced(Drift):
        def __init__(self, basis, force):
            super().__init__(basis)

    hooks = {"equirom_models": {"forced": Forced}, "equirom_examples": {"forced": [{"force": abs}]}}
    hooks = {
        name: staticmethod(er.plugins.hookimpl(lambda table=table: table)) for name, table in hooks.items()
    }
    er.plugins.register("notebook", type("Hooks", (), hooks))
    (subject,) = subjects("forced")
    subject.check().require()
