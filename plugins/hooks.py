"""The hooks that a plugin may implement. All but the last return `{name: factory}`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pluggy

from equirom.bases.base import SteerableBasis
from equirom.groups.base import Group
from equirom.lifting.kernel import LiftingKernel
from equirom.roms.base import ReducedModel

HOOKS = {
    "group": "equirom_groups",
    "kernel": "equirom_kernels",
    "basis": "equirom_bases",
    "model": "equirom_models",
}
EXAMPLES_HOOK = "equirom_examples"

hookspec = pluggy.HookspecMarker("equirom")
hookimpl = pluggy.HookimplMarker("equirom")


@hookspec
def equirom_groups() -> Mapping[str, Callable[..., Group]]:
    """Name groups. A factory takes keyword options."""
    raise NotImplementedError


@hookspec
def equirom_kernels() -> Mapping[str, Callable[..., LiftingKernel]]:
    """Name lifting kernels. A factory takes keyword options."""
    raise NotImplementedError


@hookspec
def equirom_bases() -> Mapping[str, Callable[..., SteerableBasis]]:
    """Name bases. A factory takes a group, and keyword options."""
    raise NotImplementedError


@hookspec
def equirom_models() -> Mapping[str, Callable[..., ReducedModel]]:
    """Name reduced models. A factory takes a basis, and keyword options."""
    raise NotImplementedError


@hookspec
def equirom_examples() -> Mapping[str, Sequence[Mapping[str, Any]]]:
    """Give, for each name whose factory needs options, the sets of options to check it with."""
    raise NotImplementedError
