"""Turning names, and the names in a model file, into objects."""

import inspect
import os
from typing import Any, get_args

from equirom.bases.base import SteerableBasis
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.grid import Grid
from equirom.groups.storage import Storable
from equirom.plugins.registry import Provider, registry
from equirom.roms.archive import class_path, read_archive
from equirom.roms.base import ReducedModel

INTERFACES = {"group": Group, "basis": SteerableBasis, "model": ReducedModel}


def group(name: str, /, **options: Any) -> Group:
    """Return the group with this name, such as `group("translation", dim=2)`."""
    built: Group = _build("group", registry().find("group", name), **options)
    return built


def basis(name: str, /, *args: Any, **options: Any) -> SteerableBasis:
    """Return an unfitted basis, such as `basis("steerable_pod", G, ranks=[1, 1])`. `G` may be a name."""
    if args and isinstance(args[0], str):
        args = (group(args[0]), *args[1:])
    if isinstance(options.get("group"), str):
        options["group"] = group(options["group"])
    built: SteerableBasis = _build("basis", registry().find("basis", name), *args, **options)
    return built


def model(name: str, /, *args: Any, **options: Any) -> ReducedModel:
    """Return an unfitted reduced model, such as `model("opinf", basis)`."""
    built: ReducedModel = _build("model", registry().find("model", name), *args, **options)
    return built


def load(path: str | os.PathLike[str], **options: Any) -> ReducedModel:
    """Open a saved model. `options` go to the model's constructor, for what a file cannot hold."""

    def build(label: dict[str, Any], config: dict[str, Any]) -> Storable:
        if (kind := label["kind"]) == "grid":
            return Grid(*config.pop("axes"), **config)
        if kind == "state":
            return State(**config)
        built: Storable = _build(
            kind, _provider(label, path), **config | (options if kind == "model" else {})
        )
        return built

    loaded = read_archive(path, build)
    if not isinstance(loaded, ReducedModel):
        raise ValueError(f"{path} holds a {type(loaded).__name__}, not a model; give a file that fit saved")
    return loaded


def _build(kind: str, provider: Provider, /, *args: Any, **options: Any) -> Any:
    signature = inspect.signature(provider.factory)
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "no options"
        raise TypeError(f"the {kind} {provider.origin.name!r} takes {known}: {error}") from None
    built = provider.factory(*args, **options)
    if not isinstance(built, INTERFACES[kind]):
        raise TypeError(
            f"{provider.origin.distribution} returned {built!r} for the {kind} {provider.origin.name!r}"
        )
    built.origin = provider.origin
    return built


def _provider(label: dict[str, Any], path: str | os.PathLike[str]) -> Provider:
    """Return the provider of a saved object: by its name, or by its class if it was built directly."""
    for provider in registry().providers[label["kind"]]:
        if "name" in label:
            if provider.origin == (label["name"], label["distribution"]):
                return provider
            continue
        made = provider.factory
        made = made if isinstance(made, type) else inspect.signature(made, eval_str=True).return_annotation
        if any(
            isinstance(cls, type) and class_path(cls) == label["class"] for cls in get_args(made) or [made]
        ):
            return provider
    needed = f"the plugin {label['distribution']!r}" if "name" in label else "the plugin that provides it"
    raise ValueError(
        f"{path} needs the {label['kind']} {label.get('name', label['class'])!r}; install {needed}"
    )
