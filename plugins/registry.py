"""Discovery of plugins, and the table of names that they provide."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from importlib.metadata import Distribution, EntryPoint, distributions
from types import SimpleNamespace
from typing import Any

from equirom.plugins.hooks import HOOKS, hookimpl
from equirom.plugins.plugin import BUILTIN, NAME, Plugin, Provider, canonical, describe

DISABLE_VARIABLE = "EQUIROM_DISABLE_PLUGINS"
Factories = Mapping[str, Callable[..., Any]]

_loading = threading.RLock()  # Another thread must not see a plugin that is half loaded.


def installed() -> list[Plugin]:
    """Return every plugin, built-ins first, after loading those that are enabled."""
    with _loading:
        plugins = list(_discovered())
        for plugin in plugins:
            if plugin.enabled:
                plugin.load()
    return plugins


def providers(kind: str | None = None) -> list[Provider]:
    """Return what the enabled plugins provide, of one kind or of all."""
    found: list[Provider] = []
    for plugin in installed():
        # Two entry points of a distribution may lead to the same factory.
        found += [p for p in plugin.providers if plugin.enabled and kind in (None, p.kind) and p not in found]
    return found


def find(kind: str, name: str) -> Provider:
    """Return the provider of `name`, or of `distribution:name`."""
    if not isinstance(name, str):
        raise TypeError(f"the name of a {kind} must be a string, got {name!r}")
    known = providers(kind)
    matches = [provider for provider in known if provider.answers_to(name)]
    if len(matches) > 1:
        owners = [p.label for p in installed() if p.enabled and any(m in p.providers for m in matches)]
        choices = dict.fromkeys(repr(match.full_name) for match in matches)
        ask = f"ask for {' or '.join(choices)}, or " if len(choices) > 1 else ""
        raise ValueError(
            f"the plugins {' and '.join(owners)} provide the same {kind} {name!r}; "
            f"{ask}name one of the plugins in {DISABLE_VARIABLE}"
        )
    if not matches:
        names = ", ".join(sorted({provider.origin.name for provider in known})) or "none"
        raise ValueError(
            "; ".join([f"unknown {kind} {name!r}", f"the known ones are {names}", *troubles(installed())])
        )
    return matches[0]


def troubles(plugins: list[Plugin]) -> list[str]:
    """Return a clause for each of these plugins that is disabled or has failed."""
    return [
        f"the plugin {plugin.label} is "
        + (f"broken: {'; '.join(plugin.failures)}" if plugin.enabled else "disabled")
        for plugin in plugins
        if plugin.failures or not plugin.enabled
    ]


def register(
    name: str,
    plugin: object = None,
    *,
    groups: Factories | None = None,
    kernels: Factories | None = None,
    bases: Factories | None = None,
    models: Factories | None = None,
) -> None:
    """Add a plugin to this process, in place of any that was registered under the same name.

    Parameters
    ----------
    name
        Stands in for the distribution, in `name:group` and in saved models.
    plugin
        A module or an object with hooks.
    groups, kernels, bases, models
        `{name: factory}`, in place of `plugin`.
    """
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise ValueError(f"name must be letters, digits, '_', '.' and '-', such as 'mine', got {name!r}")
    tables = {"group": groups, "kernel": kernels, "basis": bases, "model": models}
    made = {HOOKS[kind]: _hook_returning(table) for kind, table in tables.items() if table is not None}
    if (plugin is None) != bool(made):
        raise ValueError("give either plugin, or some of groups, kernels, bases and models")
    new = Plugin(canonical(name), lambda: SimpleNamespace(**made) if made else plugin)
    if any(old.entry and old.answers_to(name) for old in _discovered()):
        raise ValueError(f"{name!r} is an installed plugin; register under another name")
    new.load()
    if new.failures:
        raise ValueError(f"cannot register {name!r}: {'; '.join(new.failures)}")
    _discovered()[:] = [*(old for old in _discovered() if not old.answers_to(name)), new]


def unregister(name: str) -> None:
    """Remove a plugin that `register` added."""
    for plugin in _named(name):
        if plugin.entry:
            raise ValueError(f"{name!r} is installed, not registered; use disable, or uninstall it")
        _discovered().remove(plugin)


def disable(name: str) -> None:
    """Hide a distribution, or one `distribution:entry`, from look-ups in this process."""
    for plugin in _named(name):
        plugin.enabled = False


def enable(name: str) -> None:
    """Undo `disable`, or the effect of `EQUIROM_DISABLE_PLUGINS` on one plugin."""
    for plugin in _named(name):
        plugin.enabled = True


def _hook_returning(table: Factories) -> Callable[[], Factories]:
    return hookimpl(lambda: table)


def _named(name: str) -> list[Plugin]:
    if found := [plugin for plugin in _discovered() if plugin.answers_to(str(name))]:
        return found
    raise ValueError(f"unknown plugin {name!r}; there are {', '.join(p.label for p in _discovered())}")


@cache
def _discovered() -> list[Plugin]:
    """Return the one list of this process's plugins. Making it imports none of them."""
    by_name: dict[str, list[Plugin]] = {}
    # `entry_points` would raise for everyone if one distribution's list were malformed.
    for distribution in distributions():
        if plugins := list(_declared(distribution)):
            by_name.setdefault(plugins[0].distribution, plugins)  # The first on the path hides the others.
    found = [plugin for plugins in by_name.values() for plugin in plugins]
    for name in os.environ.get(DISABLE_VARIABLE, "").replace(",", " ").split():
        for plugin in found:
            if plugin.answers_to(name) or (name == "*" and plugin.distribution != BUILTIN):
                plugin.enabled = False
    return sorted(found, key=lambda plugin: (plugin.distribution != BUILTIN, plugin.label))


def _declared(distribution: Distribution) -> Iterator[Plugin]:
    name, version = None, ""
    try:
        if "[equirom]" not in (distribution.read_text("entry_points.txt") or ""):
            return
        name = "unnamed"
        name, version = canonical(distribution.name), distribution.version
        for point in distribution.entry_points.select(group="equirom"):
            module = point.value.partition(":")[0].strip()
            yield Plugin(name, partial(EntryPoint.load, point), point.name, version, module)
    except Exception as error:
        if name is not None:
            failure = f"its metadata is malformed ({describe(error)}); install it again"
            yield Plugin(name, object, "metadata", version, failures=[failure], started=True)
