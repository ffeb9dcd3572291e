"""Opening model files. What a file names is only compared with what plugins provide, never imported."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from equirom.bases.state import State
from equirom.groups.archive import class_path, read_archive
from equirom.groups.grid import Grid
from equirom.lifting.kernel import LiftingKernel
from equirom.plugins.lookup import INTERFACES, build, classes_in
from equirom.plugins.plugin import Plugin, Provider, canonical, signature
from equirom.plugins.registry import installed, providers, troubles
from equirom.roms.base import ReducedModel

Location = str | os.PathLike[str]


def load(path: Location, **options: Any) -> Any:
    """Open a saved model or kernel. `options` go to a model's constructor, for what a file cannot hold."""
    loaded = read_object(path, options)
    if not isinstance(loaded, ReducedModel | LiftingKernel):
        raise ValueError(
            f"{path} holds a {type(loaded).__name__}, not a model or a kernel; give a file that save wrote"
        )
    if options and isinstance(loaded, LiftingKernel):
        raise TypeError(f"{path} holds a kernel, which takes no options; leave out {', '.join(options)}")
    return loaded


def read_object(path: Location, options: dict[str, Any], classes: Iterable[type] = ()) -> Any:
    """Return whatever a file holds. `classes` may be built although no plugin provides them."""
    given = {class_path(cls): cls for cls in classes}

    def rebuild(label: dict[str, Any], config: dict[str, Any]) -> Any:
        if (kind := label["kind"]) == "grid":
            return Grid(*config.pop("axes"), **config)
        if kind == "state":
            return State(**config)
        if kind not in INTERFACES:
            raise ValueError(f"{path} holds an object of the unknown kind {kind!r}; upgrade equirom")
        config |= options if kind == "model" else {}
        if "name" in label:
            return build(_provider(label, path), **config)
        return (given.get(label["class"]) or _class(label, path))(**config)

    return read_archive(path, rebuild)


def _provider(label: dict[str, Any], path: Location) -> Provider:
    """Return the provider of an object that was built by name."""
    distribution = canonical(label["distribution"])
    for provider in providers(label["kind"]):
        if provider.origin == (label["name"], distribution):
            return provider
    raise _missing(
        f"{path} needs the {label['kind']} {label['name']!r} from the plugin {distribution!r}",
        [plugin for plugin in installed() if plugin.distribution == distribution],
    )


def _class(label: dict[str, Any], path: Location) -> type:
    """Return the class of an object that was built directly, if a factory is it or says it returns it."""
    for provider in providers(label["kind"]):
        factory = provider.factory.func if isinstance(provider.factory, partial) else provider.factory
        with suppress(TypeError, ValueError):  # One factory without a signature must not keep the file shut.
            for cls in classes_in(factory) or classes_in(signature(factory).return_annotation):
                if class_path(cls) == label["class"] and issubclass(cls, INTERFACES[label["kind"]]):
                    return cls
    package = label["class"].partition(".")[0]
    raise _missing(
        f"{path} needs the {label['kind']} {label['class']!r} from the plugin with the module {package!r}",
        [plugin for plugin in installed() if plugin.module.partition(".")[0] == package],
    )


def _missing(need: str, owners: list[Plugin]) -> ValueError:
    if not owners:
        return ValueError(f"{need}; install that plugin, or register it in this process")
    lacking = f"{owners[0].label} does not provide it; use the version that saved the file"
    return ValueError(f"{need}, but {'; '.join(troubles(owners)) or lacking}")
