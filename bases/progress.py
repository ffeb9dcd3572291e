"""A progress bar that appears only once a fit has run for a while."""

import time
from types import TracebackType
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

PATIENCE = 1.0  # Seconds before the bar appears.


class Progress:
    """Shows the stage and the current error on standard error.

    Parameters
    ----------
    stages
        How many times `stage` will be called.
    show
        Whether to draw the bar. None draws it on a terminal or in a notebook.
    """

    def __init__(self, stages: int, show: bool | None) -> None:
        self._stages, self._show, self._start = stages, show, time.monotonic()
        self._name, self._done = "", -1
        self._bar: rich.progress.Progress | None = None

    def stage(self, name: str) -> None:
        """Begin the next stage."""
        self._name, self._done = name, self._done + 1

    def report(self, error: float) -> None:
        """Show the error that the solver has reached."""
        if self._show is False or (self._show is None and time.monotonic() - self._start < PATIENCE):
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

            console = Console(stderr=True)
            visible = self._show or console.is_terminal or console.is_jupyter
            columns = SpinnerColumn(), "{task.description}", BarColumn(), TimeElapsedColumn()
            self._bar = Progress(*columns, console=console, transient=not self._show, disable=not visible)
            self._bar.add_task("", total=self._stages)
            self._bar.start()
        self._bar.update(
            self._bar.task_ids[0], completed=self._done, description=f"{self._name}, error {error:.1e}"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()
