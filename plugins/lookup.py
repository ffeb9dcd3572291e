"""Turning names into objects."""

from typing import Any, get_args

from equirom.bases.base import SteerableBasis
from equirom.groups.base import Group
from equirom.lifting.kernel import LiftingKernel
from equirom.plugins.plugin import Provider, signature
from equirom.plugins.registry import find
from equirom.roms.base import ReducedModel

INTERFACES = {"group": Group, "kernel": LiftingKernel, "basis": SteerableBasis, "model": ReducedModel}


def group(name: str, /, **options: Any) -> Group:
    """Return the group with this name, such as `group("translation", dim=2)`.

    An option that the factory annotates as a group, or as a list of groups, may be given by name.
    """
    built: Group = build(find("group", name), **options)
    return built


def kernel(name: str, /, **options: Any) -> LiftingKernel:
    """Return the lifting kernel with this name, such as `kernel("cake", orientations=8)`."""
    built: LiftingKernel = build(find("kernel", name), **options)
    return built


def basis(name: str, /, *args: Any, **options: Any) -> SteerableBasis:
    """Return an unfitted basis, such as `basis("steerable_pod", G, ranks=[1, 1])`. `G` may be a name."""
    if args:
        args = (_groups(args[0]), *args[1:])
    if "group" in options:
        options["group"] = _groups(options["group"])
    built: SteerableBasis = build(find("basis", name), *args, **options)
    return built


def model(name: str, /, *args: Any, **options: Any) -> ReducedModel:
    """Return an unfitted reduced model, such as `model("opinf", basis)`."""
    built: ReducedModel = build(find("model", name), *args, **options)
    return built


def build(provider: Provider, /, *args: Any, **options: Any) -> Any:
    """Call a provider's factory, and stamp the result with its origin."""
    kind, (name, distribution), expected = provider.kind, provider.origin, signature(provider.factory)
    try:
        expected.bind(*args, **options)
    except TypeError as error:
        known = ", ".join(expected.parameters) or "no options"
        raise TypeError(f"the {kind} {name!r} takes {known}: {error}") from None
    for key in options.keys() & expected.parameters.keys():
        classes = classes_in(expected.parameters[key].annotation)
        if str not in classes and any(Group in cls.__mro__ for cls in classes):
            options[key] = _groups(options[key])
    built = provider.factory(*args, **options)
    if not isinstance(built, INTERFACES[kind]):
        raise TypeError(
            f"{distribution} returned {built!r} for the {kind} {name!r}, not a {INTERFACES[kind].__name__}"
        )
    vars(built)["origin"] = provider.origin  # Plain assignment would fail on a frozen dataclass.
    if isinstance(built, Group | LiftingKernel):
        vars(built)["_lookup_options"] = options
    return built


def classes_in(annotation: Any) -> list[type]:
    """Return the classes that an annotation mentions, through unions and containers."""
    if isinstance(annotation, type):
        return [annotation]
    return [cls for part in get_args(annotation) for cls in classes_in(part)]


def _groups(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_groups(item) for item in value]
    return group(value) if isinstance(value, str) else value
