"""The command-line application, and how its commands report errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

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
