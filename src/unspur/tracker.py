"""Follows a run: seconds per stage, progress bars, and the notes that the user should read."""

import logging
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger("unspur")
T = TypeVar("T")


class Tracker:
    def __init__(self, progress: bool = False) -> None:
        self.seconds: dict[str, float] = {}
        self.notes: list[str] = []
        self._progress = progress
        self._open_stages: list[str] = []
        self._since = time.perf_counter()

    def note(self, text: str) -> None:
        """Warn now, and keep the text for the results."""
        if text not in self.notes:
            self.notes.append(text)
            log.warning("%s", text)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Add the block's time to a stage. Time inside a nested stage counts for that stage alone."""
        self._settle()
        self._open_stages.append(name)
        try:
            yield
        finally:
            self._settle()
            self._open_stages.pop()

    def charge(self, seconds: float) -> None:
        """Count work that another run has done as part of the open stage."""
        self._since -= seconds

    def track(self, items: Iterable[T], title: str | None, total: int) -> Iterator[T]:
        """Yield the items under a bar on standard error. A batch advances it by its length, anything else by 1."""
        if not (self._progress and title):
            yield from items
            return
        columns = (
            TextColumn("{task.description:<24}"),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
        )
        with Progress(*columns, console=Console(stderr=True), refresh_per_second=2, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=total)
            for item in items:
                yield item
                bar.advance(task, len(item) if isinstance(item, Sized) else 1)

    def _settle(self) -> None:
        now = time.perf_counter()
        if self._open_stages:
            name = self._open_stages[-1]
            self.seconds[name] = self.seconds.get(name, 0.0) + now - self._since
        self._since = now
