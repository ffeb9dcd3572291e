"""Equivariant reduced-order models: every moving structure gets its own pose in a group."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from equirom import bases, groups, lifting, plugins, roms
    from equirom.bases import Snapshots, State, SteerableBasis
    from equirom.fitting import fit
    from equirom.groups import Grid, Group
    from equirom.lifting import LiftingKernel
    from equirom.plugins import basis, group, kernel, load, model
    from equirom.roms import ReducedModel
    from equirom.roms.files import read

__all__ = [
    "Grid",
    "Group",
    "LiftingKernel",
    "ReducedModel",
    "Snapshots",
    "State",
    "SteerableBasis",
    "bases",
    "basis",
    "fit",
    "group",
    "groups",
    "kernel",
    "lifting",
    "load",
    "model",
    "plugins",
    "read",
    "roms",
]

# Names load on first use, so that the command line can answer --help without importing torch.
_HOMES = {
    "groups": ("Grid", "Group"),
    "lifting": ("LiftingKernel",),
    "bases": ("Snapshots", "State", "SteerableBasis"),
    "roms": ("ReducedModel",),
    "roms.files": ("read",),
    "plugins": ("basis", "group", "kernel", "load", "model"),
    "fitting": ("fit",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"equirom.{home}"), name)
    if name in __all__:
        return import_module(f"equirom.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("equirom")
    raise AttributeError(f"module 'equirom' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
