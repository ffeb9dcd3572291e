"""Choosing what to check among the things that plugins provide."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from equirom.plugins import lookup
from equirom.plugins.conformance.basis import check_basis
from equirom.plugins.conformance.group import check_group
from equirom.plugins.conformance.kernel import check_kernel
from equirom.plugins.conformance.model import check_model
from equirom.plugins.conformance.report import Report, Result
from equirom.plugins.plugin import BUILTIN, Plugin, Provider, describe, signature
from equirom.plugins.registry import installed, providers, troubles

SHIFTS = f"{BUILTIN}:translation"  # What bases and models are tried on.
# What an outside plugin says in its `equirom_examples` hook.
BUILTIN_EXAMPLES: dict[str, list[dict[str, Any]]] = {
    "translation": [{}, {"dim": 2}],
    "cylinder": [{}, {"steps": 8, "period": 8.0}],
    "product": [
        {"factors": ["equirom:so2", "equirom:affine"]},
        {"factors": ["equirom:scale_ladder", "equirom:affine"]},
    ],
    "cyclic": [{"order": 8}],
    "dihedral": [{"order": 5}],
    "orientations": [{"order": 6}],
    "scale_orientations": [{"order": 4}],
    "subgroup": [{"parent": "equirom:se2", "generators": [[1.0, 0.0, 0.0], [0.0, 1.5, 0.0]]}],
    "semidirect": [{"linear": "equirom:o2"}],
    "nif": [{"ranks": 1, "width": 8, "tolerance": 5e-3}, {"last_layer": True, "tolerance": 5e-3}],
    "autoencoder": [{"ranks": 1, "linear": True}, {"ranks": 1, "tolerance": 1.5e-2}],
    "latent_fourier": [{"ranks": 15, "linear": True}],
}


@dataclass(frozen=True)
class Subject:
    """One thing to check: a provider with a set of options, or else a plugin that failed."""

    plugin: Plugin
    provider: Provider | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        if self.provider is None:
            return f"plugin {self.plugin.label}"
        shown = (
            f"{key}={getattr(value, '__name__', None) or repr(value)}" for key, value in self.options.items()
        )
        return f"{self.provider.kind} {self.provider.full_name}({', '.join(shown)})".removesuffix("()")

    def check(self) -> Report:
        """Build it, and run the checks of its interface."""
        try:
            results = self._results()
        except (Exception, SystemExit) as error:
            results = [Result("build", "", "failed", note=describe(error))]
        return Report(str(self), results)

    def _results(self) -> list[Result]:
        if (provider := self.provider) is None:
            return [Result("load", "", "failed", note=trouble) for trouble in troubles([self.plugin])]
        options, parts = dict(self.options), list[Any]()
        if provider.kind == "basis":
            group = options.pop("group", SHIFTS)
            parts = [lookup.group(group) if isinstance(group, str) else group]
        elif provider.kind == "model":
            parts = [lookup.basis(f"{BUILTIN}:steerable_pod", SHIFTS, ranks=[1], progress=False)]
        expected = signature(provider.factory)
        expected.bind_partial(*parts, **options)  # A wrong option is a failure, but a missing one is not.
        try:
            expected.bind(*parts, **options)
        except TypeError as missing:
            fix = "give options in the equirom_examples hook, or with --option"
            return [Result("build", "", "skipped", note=f"{missing}; {fix}")]
        built = lookup.build(provider, *parts, **options)
        if provider.kind == "model":
            unsaved = {key: value for key, value in self.options.items() if callable(value)}
            return check_model(built, None, **unsaved).results
        if provider.kind == "kernel":
            return check_kernel(built).results
        return (check_group(built) if provider.kind == "group" else check_basis(built)).results


def subjects(*targets: str, options: Mapping[str, Any] | None = None) -> list[Subject]:
    """Return what there is to check. A plugin that failed to load is a subject that fails.

    Parameters
    ----------
    *targets
        Distributions, or names of groups, kernels, bases and models. By default, everything that is enabled.
    options
        Replaces the plugins' own examples.
    """
    plugins, unseen = installed(), providers()
    for target in targets:
        if not any(p.answers_to(target) for p in plugins) and not any(p.answers_to(target) for p in unseen):
            names = dict.fromkeys(
                [*(p.distribution for p in plugins), *sorted(p.origin.name for p in unseen)]
            )
            known = f"nothing is called {target!r}; install it, or choose from {', '.join(names)}"
            raise ValueError("; ".join([known, *troubles(plugins)]))
    found = []
    for plugin in plugins:
        whole = any(map(plugin.answers_to, targets)) if targets else plugin.enabled
        if whole and troubles([plugin]):
            found.append(Subject(plugin))
        examples = plugin.examples | (BUILTIN_EXAMPLES if plugin.distribution == BUILTIN else {})
        for provider in plugin.providers:
            if provider in unseen and (whole or any(map(provider.answers_to, targets))):
                unseen.remove(provider)
                sets = [options] if options else examples.get(provider.origin.name) or [{}]
                found += [
                    Subject(plugin, provider, each)
                    for each in sets
                    if not _for_namesake(provider, plugin, each)
                ]
    if not found:
        raise ValueError(f"there is nothing to check: {', '.join(targets) or 'no plugin'} provides no names")
    return found


def _for_namesake(provider: Provider, plugin: Plugin, options: Mapping[str, Any]) -> bool:
    """Tell whether options are meant for another kind of the same name, as `cylinder` is a group and a kernel."""
    namesakes = [other for other in plugin.providers if other.origin == provider.origin]
    takers = [other for other in namesakes if options.keys() <= signature(other.factory).parameters.keys()]
    return bool(takers) and provider not in takers
