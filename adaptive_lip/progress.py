"""The line that shows how a run is going."""

from time import monotonic
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from .errors import InputError
from .goals.absolute import Absolute
from .goals.base import Goal


class Display:
    """Calls, calls left, bound and target, on standard error. None shows it where someone looks."""

    def __init__(self, shown: bool | None, target: Goal) -> None:
        if shown not in (None, True, False):
            raise InputError(f"progress must be True, False or None; got {shown!r}.")
        console = Console(stderr=True)
        self.shown = console.is_terminal or console.is_jupyter if shown is None else shown
        text = TextColumn("{task.description}", markup=False)
        self._bar = Progress(BarColumn(16), text, TimeElapsedColumn(), console=console)
        self._task, self._target, self._due = self._bar.add_task(""), target, 0.0

    def __enter__(self) -> Self:
        if self.shown:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.shown:
            self._bar.stop()

    def update(self, calls: int, left: int, bound: float, *, now: bool = False) -> None:
        if self.shown and (now or monotonic() > self._due):
            self._due = monotonic() + 0.1
            so_far = f"bound {bound:.4g}, " * isinstance(self._target, Absolute)
            text = f"{calls:,} calls, about {left:,} left; {so_far}target {self._target}"
            self._bar.update(self._task, completed=calls, total=calls + left, description=text)
