"""The hooks that a plugin may implement. Each returns `{name: factory}`."""

from collections.abc import Callable, Mapping

import pluggy

from equirom.bases.base import SteerableBasis
from equirom.groups.base import Group
from equirom.roms.base import ReducedModel

hookspec = pluggy.HookspecMarker("equirom")
hookimpl = pluggy.HookimplMarker("equirom")


@hookspec
def equirom_groups() -> Mapping[str, Callable[..., Group]]:
    """Name groups. A factory takes keyword options."""
    raise NotImplementedError


@hookspec
def equirom_bases() -> Mapping[str, Callable[..., SteerableBasis]]:
    """Name bases. A factory takes a group, and keyword options."""
    raise NotImplementedError


@hookspec
def equirom_models() -> Mapping[str, Callable[..., ReducedModel]]:
    """Name reduced models. A factory takes a basis, and keyword options."""
    raise NotImplementedError
