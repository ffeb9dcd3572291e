"""Lists, arrays and integers give what the same numbers give as float64 tensors."""

import numpy as np
import pytest
import torch

import equirom as er

NAMES = [
    "translation",
    "cylinder",
    "dilation",
    "affine",
    "so2",
    "o2",
    "scale_rotation",
    "se2",
    "sim2",
    "so3",
    "se3",
]
GROUPS = [
    *map(er.group, NAMES),
    er.groups.Trivial(),
    er.group("product", factors=["o2", "affine"]),
    er.group("cyclic", order=8),
    er.group("cylinder", steps=8),
    er.group("product", factors=[er.group("cyclic", order=3), "translation"]),
]


@pytest.mark.parametrize("group", GROUPS, ids=repr)
@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_every_method_converts(group, form):
    lie = group.continuous
    g = [[int(x) if any(lie.identity()) else 4 for x in lie.identity()]] * 2
    v, x = [[1] * lie.dim] * 2, [[2] * (group.space_dim or 1)] * 2
    calls = {"compose": [g, g], "between": [g, g], "inverse": [g], "act": [g, x], "nearest": [g]}
    if group is lie:
        calls |= {name: [g] for name in ("log", "principal", "develop", "component")}
        calls |= {"exp": [v], "haar_density": [v], "step": [g, v], "distance": [g, g], "adjoint": [g]}
    for name, arguments in calls.items():
        method = getattr(group, name)
        expected = method(*(torch.tensor(a, dtype=torch.float64) for a in arguments))
        found = method(*map(form, arguments))
        torch.testing.assert_close(found, expected, check_dtype=bool(len(lie.identity())), msg=name)


def test_what_holds_no_numbers_is_named():
    with pytest.raises(TypeError, match="points must hold numbers"):
        er.group("se2").act([0, 0, 0], ["a", "b"])
