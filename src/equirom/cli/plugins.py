"""Commands for plugins."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from equirom.cli.application import app, key_value, plain_errors, say

WIDTH = 100


@app.command("plugins")
def list_plugins() -> None:
    """List the plugins, what each provides, and what has failed."""
    from equirom.plugins.hooks import HOOKS
    from equirom.plugins.registry import installed, providers

    known = providers()
    for plugin in installed():
        status = "disabled" if not plugin.enabled else "FAILED" if plugin.failures else "ok"
        say(f"{plugin.distribution} {plugin.version} ({plugin.entry}): {status}")
        for kind in HOOKS:
            if names := ", ".join(p.origin.name for p in plugin.providers if p.kind == kind):
                for line in textwrap.wrap(f"  {kind}: {names}", WIDTH, subsequent_indent="    "):
                    say(line)
        for failure in plugin.failures:
            say(f"  failure: {failure}")
        for own in plugin.providers:
            for other in known:
                if other != own and (other.kind, other.origin.name) == (own.kind, own.origin.name):
                    say(f"  clash: {other.full_name} is also a {own.kind}; ask for {own.full_name}")


@app.command()
def check(
    targets: Annotated[
        list[str] | None,
        typer.Argument(help="Distributions, or names of groups, kernels, bases and models. By default, all."),
    ] = None,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An option for the factory. VALUE is JSON, or else text."),
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show every measured error, as naming a target does.")
    ] = False,
) -> None:
    """Run the conformance suite. The exit status is 1 if a check fails, or if none could run."""
    from equirom.plugins.conformance import subjects

    with plain_errors():
        chosen = subjects(*targets or [], options=dict(map(key_value, option or [])))
    reports = []
    for subject in chosen:
        reports.append(report := subject.check())
        say(report.summary)
        # In brief, each check that did not pass gets one line, whichever precisions it concerns.
        brief = {(r.check, r.status): r for r in report.results if r.status != "passed"}
        for result in report.results if verbose or targets else brief.values():
            say(f"  {result}")
    passed, failed = sum(r.passed for r in reports), sum(bool(r.having("failed")) for r in reports)
    say(f"{passed} passed, {failed} failed, {len(reports) - passed - failed} not checked")
    raise typer.Exit(1 if failed or not passed else 0)


@app.command()
def new_plugin(
    name: Annotated[str, typer.Argument(help="The package's name, such as equirom-squeeze.")],
    into: Annotated[Path, typer.Option(help="The folder in which to make the package's folder.")] = Path(),
) -> None:
    """Write an installable plugin, with a working group and tests that check it."""
    from equirom.plugins.scaffold import write_plugin

    with plain_errors():
        folder = write_plugin(name, into)
    say(f"Wrote {folder}. In that folder, run:")
    say("  python -m pip install --editable .")
    say("  python -m pytest")
