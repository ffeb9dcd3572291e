"""Kernels from plugins: their checks, and their files."""

import pytest
import torch

import equirom as er
from equirom.lifting import Cake, CylinderWindows, LiftingKernel, Monogenic, MultiscaleCake
from equirom.plugins.conformance import check_kernel, kernel, subjects


class Bump(LiftingKernel):
    """The required parts and nothing else. It is not symmetric about any axis."""

    subgroup = er.groups.Cyclic(4)

    def __init__(self, width=1.0):
        self.width = width

    def fourier(self, frequencies):
        return torch.exp(-self.width * (frequencies - frequencies.new_tensor([0.3, 1])).square().sum(-1))


class Saved(Bump):
    def config(self):
        return {"width": self.width}


class UndefinedAtZero(Saved):
    def fourier(self, frequencies):
        return frequencies[..., 1] / frequencies.norm(dim=-1)


class AlwaysSingle(Saved):
    def fourier(self, frequencies):
        return super().fourier(frequencies.float())


class StaleClosedForm(Cake):
    def fourier(self, frequencies):
        return super().fourier(frequencies) ** 2


class Lopsided(MultiscaleCake):
    def responses(self, frequencies):
        return super().responses(frequencies).index_fill(0, torch.tensor(0), 0)


class Backwards(Monogenic):
    def representation(self, g):
        return super().representation(g).mT


class BackwardsWindows(CylinderWindows):
    def windows(self, points):
        return super().windows(-points)


class Boastful(Saved):
    sums_to_one = True


class FalselyAxial(Saved):
    axial = True
    directions = property(lambda self: self.matrices[..., 1])


class FalseTwins(Saved):
    directions = torch.ones(4, 1).double()


class Forgetful(Bump):
    def config(self):
        return {}


MISTAKES = [
    (UndefinedAtZero, "values"),
    (AlwaysSingle, "values"),
    (StaleClosedForm, "copies"),
    (Lopsided, "equivariance"),
    (Backwards, "equivariance"),
    (BackwardsWindows, "equivariance"),
    (Boastful, "summation"),
    (FalselyAxial, "shortcuts"),
    (FalseTwins, "shortcuts"),
    (lambda: Forgetful(2.0), "save_and_load"),
]


@pytest.mark.parametrize(("wrong", "check"), MISTAKES)
def test_a_mistake_fails_its_check(wrong, check):
    assert check in {result.check for result in check_kernel(wrong()).having("failed")}


def test_every_check_has_a_mistake_and_passes_what_is_right():
    assert {check.__name__ for check in kernel.CHECKS.checks} == {check for _, check in MISTAKES}
    check_kernel(Saved(2.0)).require()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cake", {"subgroup": er.groups.Dihedral(3), "degree": 0, "overlap": 2, "sigma": None}),
        ("cake3d", {"orientations": 12, "axis": (1, 2, 3)}),
        ("cylinder", {"orientations": 5, "dim": 1}),
        ("monogenic", {"dim": 3}),
    ],
)
def test_other_options_pass(name, options):
    check_kernel(er.kernel(name, **options)).require()


def test_a_kernel_comes_back_from_its_file(tmp_path):
    path, at = tmp_path / "kernel.equirom", torch.tensor([[0.5, 1.0]])
    er.plugins.register("bumps", kernels={"bump": Bump})
    try:
        for original in (Cake(6, degree=1), er.kernel("bump", width=3.0)):
            original.save(path)
            assert er.load(path).responses(at).equal(original.responses(at))
        with pytest.raises(TypeError, match="takes no options"):
            er.load(path, rhs=print)
        with pytest.raises(TypeError, match="without its width"):
            Bump(3.0).save(path)
    finally:
        er.plugins.unregister("bumps")
    with pytest.raises(ValueError, match="needs the kernel 'bump' from the plugin 'bumps'"):
        er.load(path)


def test_options_go_to_the_namesake_that_takes_them():
    assert [each.provider.kind for each in subjects("cylinder", options={"period": 2.0})] == ["group"]
    assert [each.provider.kind for each in subjects("cylinder", options={"degree": 2})] == ["kernel"]
