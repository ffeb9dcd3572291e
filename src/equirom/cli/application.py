"""The command-line application, and what its commands share: errors, output and the parsing of options."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import typer

T = TypeVar("T")

app = typer.Typer(
    help="Reduced-order models for things that move.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn bad input into one line on standard error and exit status 1."""
    try:
        yield
    except (ValueError, TypeError, OSError, ArithmeticError, MemoryError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def say(text: str) -> None:
    """Print one line, in which users' text cannot drive the terminal."""
    from equirom.plugins.plugin import printable

    typer.echo(printable(text))


def key_value(text: str) -> tuple[str, Any]:
    """Split KEY=VALUE, whose value is JSON or else text."""
    key, equals, value = text.partition("=")
    if not equals or not key.isidentifier():
        raise ValueError(f"--option must be KEY=VALUE, such as order=8, got {text!r}")
    try:
        return key, json.loads(value)
    except json.JSONDecodeError:
        return key, value


def listed(text: str | None, convert: Callable[[str], T], option: str, expected: str) -> list[T] | None:
    """Return the items of an option that lists them with commas or spaces."""
    if text is None:
        return None
    try:
        return [convert(word) for word in re.split(r"[,\s]+", text.strip(" ,[]()"))]
    except (ValueError, KeyError):
        raise ValueError(f"{option} takes {expected}, got {text!r}") from None


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path | None]) -> None:
    """Refuse, before any long work, outputs that cannot be written or would replace another file of this run."""
    from equirom.groups.storage import writable

    taken = [path.expanduser().resolve() for path in inputs if path]
    for path in outputs:
        target = writable(path)
        if any(
            target == other or (target.exists() and other.exists() and target.samefile(other))
            for other in taken
        ):
            raise ValueError(f"{path} is already an input or an output of this command; choose another name")
        taken.append(target)
