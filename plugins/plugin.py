"""One plugin: calling its hooks, each under a guard, and keeping what they return."""

import difflib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pluggy

from equirom.groups.storage import Origin
from equirom.plugins import hooks
from equirom.plugins.hooks import EXAMPLES_HOOK, HOOKS

BUILTIN = "equirom"
NAME = re.compile(r"\w[\w.-]*")  # A colon would be ambiguous in `distribution:name`.
SPECS = (*HOOKS.values(), EXAMPLES_HOOK)


class Provider(NamedTuple):
    """A factory, and where it comes from."""

    kind: str
    origin: Origin
    factory: Callable[..., Any]

    @property
    def full_name(self) -> str:
        """The name that no other distribution can take, `distribution:name`."""
        return f"{self.origin.distribution}:{self.origin.name}"

    def answers_to(self, name: str) -> bool:
        """Return whether `name` is this provider's name, with or without its distribution."""
        distribution, colon, own = name.rpartition(":")
        return own == self.origin.name and (not colon or canonical(distribution) == self.origin.distribution)


@dataclass(eq=False)
class Plugin:
    """An entry point, or something registered in this process.

    Attributes
    ----------
    distribution, entry, version
        Where it comes from. Only an installed plugin has an entry point and a version.
    providers
        What it contributes. A hook that fails contributes nothing, and the others are kept.
    examples
        The options that the conformance suite builds each name with.
    failures
        What went wrong, one sentence each.
    enabled
        Whether look-ups see it. A plugin is not imported while it is disabled.
    """

    distribution: str
    source: Callable[[], object] = field(repr=False)
    entry: str = ""
    version: str = ""
    module: str = ""
    providers: list[Provider] = field(default_factory=list, repr=False)
    examples: dict[str, list[dict[str, Any]]] = field(default_factory=dict, repr=False)
    failures: list[str] = field(default_factory=list)
    enabled: bool = True
    started: bool = field(default=False, repr=False)

    @property
    def label(self) -> str:
        """`distribution:entry`, or the name that it was registered under."""
        return f"{self.distribution}:{self.entry}" if self.entry else self.distribution

    def answers_to(self, name: str) -> bool:
        """Return whether `name` is this plugin's distribution or its label."""
        distribution, _, entry = name.partition(":")
        return canonical(distribution) == self.distribution and entry in ("", self.entry)

    def load(self) -> None:
        """Import the plugin and call its hooks, unless that has begun or must wait."""
        if self.started or (self.distribution != BUILTIN and _being_imported(self.module)):
            return
        self.started = True  # First, because the plugin may itself look something up.
        try:
            with self._guard("loading"):
                self._collect(self.source())
        except KeyboardInterrupt:
            self.started, self.providers, self.failures = False, [], []
            raise

    def _collect(self, namespace: object) -> None:
        # With a manager to itself, a plugin's failure cannot cost another its results.
        manager = pluggy.PluginManager("equirom")
        manager.add_hookspecs(hooks)
        manager.register(namespace, self.label)
        marked = {caller.name: caller for caller in manager.get_hookcallers(namespace) or []}
        for name, caller in marked.items():
            if name not in SPECS and not all(impl.optionalhook for impl in caller.get_hookimpls()):
                closest = difflib.get_close_matches(name, SPECS, 1, 0)[0]
                self.failures.append(f"{name} is not a hook; the closest is {closest}")
        self.failures += [
            f"{name} is not marked; put @equirom.plugins.hookimpl above it"
            for name in SPECS
            if name not in marked and hasattr(namespace, name)
        ]
        if not marked and not self.failures:
            self.failures.append(f"it has no hooks; define one of {', '.join(HOOKS.values())}")
        for kind, name in HOOKS.items():
            if name in marked:
                with self._guard(name):
                    self.providers += [self._provider(kind, *item) for item in _items(marked[name]())]
        if EXAMPLES_HOOK in marked:
            with self._guard(EXAMPLES_HOOK):
                self.examples = {name: self._options(name, o) for name, o in _items(marked[EXAMPLES_HOOK]())}

    def _provider(self, kind: str, name: Any, factory: Any) -> Provider:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ValueError(f"a name must be letters, digits, '_', '.' and '-', got {name!r}")
        if not callable(factory):
            raise TypeError(f"{name!r} must map to a class or a function, got {type(factory).__name__}")
        return Provider(kind, Origin(name, self.distribution), factory)

    def _options(self, name: Any, sets: Any) -> list[dict[str, Any]]:
        if not isinstance(sets, list | tuple) or not all(isinstance(options, Mapping) for options in sets):
            raise TypeError(f"{name!r} must map to a list of dictionaries of options, got {sets!r}")
        return [dict(options) for options in sets]

    @contextmanager
    def _guard(self, step: str) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A script's sys.exit() must not end the user's program.
            self.failures.append(f"{step} failed with {describe(error)}")


def canonical(distribution: str) -> str:
    """Return the spelling that pip treats all forms of a distribution's name as."""
    return re.sub(r"[-_.]+", "-", distribution).lower()


def describe(error: BaseException) -> str:
    """Return the type and the message of an exception on one line."""
    try:
        return printable(f"{type(error).__name__}: {' '.join(str(error).split())}").removesuffix(": ")
    except Exception:
        return type(error).__name__


def printable(text: str) -> str:
    """Return `text` with its control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def signature(factory: Callable[..., Any]) -> inspect.Signature:
    """Return a factory's signature, with its annotations evaluated where that works."""
    try:
        return inspect.signature(factory, eval_str=True)
    except Exception:  # An annotation may name something that only a type checker imports.
        return inspect.signature(factory)


def _items(tables: list[Any]) -> list[tuple[Any, Any]]:
    for table in tables or [None]:  # pluggy drops a None.
        if not isinstance(table, Mapping):
            raise TypeError(f"it must return a dictionary, got {type(table).__name__}")
    return [item for table in tables for item in table.items()]


def _being_imported(module: str) -> bool:
    """Return whether the package of `module` is part of the way through its import, so may lack its hooks."""
    package = module.partition(".")[0]
    return any(
        getattr(getattr(loaded, "__spec__", None), "_initializing", False)
        for name, loaded in sys.modules.copy().items()
        if name.partition(".")[0] == package
    )
