"""Discovery of plugins, and the table of names that they provide."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pluggy

from equirom.groups.storage import Origin
from equirom.plugins import hooks

HOOKS = {"group": "equirom_groups", "basis": "equirom_bases", "model": "equirom_models"}


class Provider(NamedTuple):
    """A factory, and where it comes from."""

    origin: Origin
    factory: Callable[..., Any]


@dataclass
class Registry:
    """The providers of each kind, and the plugins that failed to load."""

    providers: dict[str, list[Provider]] = field(default_factory=lambda: {kind: [] for kind in HOOKS})
    failures: dict[str, str] = field(default_factory=dict)

    def add(self, plugin: object, distribution: str) -> None:
        """Take in everything that a plugin provides, or nothing if one of its hooks is wrong."""
        # With a manager to itself, a plugin's failure cannot cost another its results.
        manager = pluggy.PluginManager("equirom")
        manager.add_hookspecs(hooks)
        manager.register(plugin)
        manager.check_pending()
        found = {
            kind: [
                Provider(Origin(name, distribution), factory)
                for table in getattr(manager.hook, hook)()
                for name, factory in table.items()
            ]
            for kind, hook in HOOKS.items()
        }
        for kind, providers in found.items():
            self.providers[kind] += providers

    def find(self, kind: str, name: str) -> Provider:
        """Return the provider of `name`, or of `distribution:name`."""
        if not isinstance(name, str):
            raise TypeError(f"the name of a {kind} must be a string, got {name!r}")
        known = self.providers[kind]
        matches = [p for p in known if name in (p.origin.name, f"{p.origin.distribution}:{p.origin.name}")]
        if len(matches) > 1:
            choices = " or ".join(f"'{p.origin.distribution}:{p.origin.name}'" for p in matches)
            raise ValueError(f"several plugins provide the {kind} {name!r}; ask for {choices}")
        if not matches:
            names = ", ".join(sorted({p.origin.name for p in known}))
            broken = "".join(
                f"; the plugin {plugin} failed to load: {why}" for plugin, why in self.failures.items()
            )
            raise ValueError(f"unknown {kind} {name!r}; the known ones are {names}{broken}")
        return matches[0]


@cache
def registry() -> Registry:
    """Return the registry of installed plugins, which the first call discovers."""
    found = Registry()
    points = [(point.dist.name if point.dist else "", point) for point in entry_points(group="equirom")]
    for distribution, point in sorted(points, key=lambda pair: (pair[0], pair[1].name)):
        try:
            found.add(point.load(), distribution)
        except Exception as error:
            found.failures[f"{distribution}:{point.name}"] = f"{type(error).__name__}: {error}"
    return found
