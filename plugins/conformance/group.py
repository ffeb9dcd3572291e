"""Checks of `Group`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from equirom.groups import DiscreteSubgroup, Group, LieGroup
from equirom.plugins.conformance import action, lie_group, subgroup
from equirom.plugins.conformance.report import (
    DTYPES,
    ROUND_OFF,
    Checklist,
    NotApplicableError,
    Report,
    Result,
    difference,
    worst,
)
from equirom.plugins.conformance.samples import Samples
from equirom.plugins.conformance.saving import reloaded

GUESSED = (
    "elements were made by perturbing the identity's coordinates; if that leaves the group, "
    "override nearest, or pass elements= to check_group"
)

CHECKS = Checklist[Samples]()


def check_group(group: Group, elements: Any = None) -> Report:
    """Check a group: its axioms, its action on points and fields, and its sub-interface.

    Parameters
    ----------
    group
        A `Group`, `LieGroup` or `DiscreteSubgroup`.
    elements
        `(n, p)` elements to try. By default they come from `elements` or `exp`, or else are `nearest`
        to random coordinates around the identity.
    """
    if not isinstance(group, Group):
        raise TypeError(f"group must be a Group, such as group('so2'), got {group!r}")
    cases = {dtype: Samples(group, dtype, elements) for dtype in DTYPES}
    results = CHECKS.run(cases)
    if isinstance(group, DiscreteSubgroup):
        results += subgroup.CHECKS.run(cases)
    elif isinstance(group, LieGroup):
        results += lie_group.CHECKS.run(cases)
    else:
        results.append(Result("exp_and_log", "", "skipped", note="it is not a LieGroup"))
        if elements is None and any(result.status == "failed" for result in results):
            results.append(Result("elements", "", "skipped", note=GUESSED))
    return Report(f"group {type(group).__name__}", results + action.CHECKS.run(cases))


@CHECKS.add(ROUND_OFF)
def identity(s: Samples) -> float:
    """e g = g e = g, and e x = x."""
    g, e = s.elements, s.identity
    products = (s.group.compose(e, g), s.group.compose(g, e))
    return worst([*(s.distance(product, g) for product in products), difference(s.images(e), s.points)])


@CHECKS.add(ROUND_OFF)
def inverse(s: Samples) -> float:
    """g⁻¹ g = g g⁻¹ = e."""
    g, back = s.elements, s.group.inverse(s.elements)
    return worst(
        s.distance(s.group.compose(*pair), s.identity.expand_as(g)) for pair in [(back, g), (g, back)]
    )


@CHECKS.add(ROUND_OFF)
def associativity(s: Samples) -> float:
    """(g h) k = g (h k)."""
    (g, h, k), compose = (s.elements.roll(i, 0) for i in range(3)), s.group.compose
    return s.distance(compose(compose(g, h), k), compose(g, compose(h, k)))


@CHECKS.add(ROUND_OFF)
def act(s: Samples) -> float:
    """(g h) x = g (h x)."""
    g, h = s.elements, s.elements.roll(1, 0)
    return difference(s.images(s.group.compose(g, h)), s.group.act(g[:, None], s.images(h)))


@CHECKS.add(0.0)
def moves(s: Samples) -> float:
    """Some element moves some point. Otherwise every law would hold, whatever compose does."""
    if (s.elements == s.identity).all():
        if isinstance(s.group, LieGroup) and s.group.dim:
            return 1.0
        raise NotApplicableError("the only element is the identity")
    images = s.images(s.elements)
    return float(not difference(images, s.points.expand_as(images)) > ROUND_OFF[s.dtype])


@CHECKS.add(ROUND_OFF)
def between(s: Samples) -> float:
    """between(g, h) = g⁻¹ h."""
    g, h = s.elements, s.elements.roll(1, 0)
    return s.distance(s.group.between(g, h), s.group.compose(s.group.inverse(g), h))


@CHECKS.add(ROUND_OFF)
def nearest(s: Samples) -> float:
    """The element nearest to an element is that element."""
    return s.distance(s.group.nearest(s.elements), s.elements)


@CHECKS.add(ROUND_OFF)
def broadcasting(s: Samples) -> float:
    """A batch gives what its members give one at a time."""
    g, h, x, group = s.elements[-2:], s.elements[-3:], s.points[:3], s.group

    def table(method: Callable[[Tensor, Tensor], Tensor], columns: Tensor) -> Tensor:
        return torch.stack([torch.stack([method(row, column) for column in columns]) for row in g])

    products = table(group.compose, h)
    inverses = torch.stack([torch.stack([group.inverse(k) for k in row]) for row in products])
    return worst(
        [
            s.distance(group.compose(g[:, None], h), products),
            s.distance(group.inverse(products), inverses),
            difference(group.act(g[:, None], x), table(group.act, x)),
        ]
    )


@CHECKS.add(0.0)
def arguments_kept(s: Samples) -> float:
    """No method changes its arguments."""
    calls: list[tuple[Callable[..., Tensor], tuple[Tensor, ...]]] = [
        (s.group.compose, (s.elements, s.elements.roll(1, 0))),
        (s.group.inverse, (s.elements,)),
        (s.group.act, (s.elements[-1], s.points)),
    ]
    errors: list[float] = []
    for method, arguments in calls:
        copies = [argument.clone() for argument in arguments]
        method(*copies)
        errors += map(difference, copies, arguments)
    return worst(errors)


@CHECKS.add(ROUND_OFF)
def save_and_load(s: Samples) -> float:
    """A group built from its config() composes, acts and rounds as before."""
    g, h, near = s.elements, s.elements.roll(1, 0), s.gentle

    def behaviour(group: Group) -> list[Tensor]:
        listed = [group.table] if isinstance(group, DiscreteSubgroup) else []
        return [group.compose(g, h), group.act(g[:, None], s.points), group.nearest(near), *listed]

    return worst(map(difference, behaviour(reloaded(s.group)), behaviour(s.group)))
