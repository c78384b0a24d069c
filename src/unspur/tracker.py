"""Follows a run: seconds per stage, progress bars, notes for the user, and what it keeps for later."""

import logging
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from torch import Tensor

from unspur.journal import Journal
from unspur.parallel import processes

log = logging.getLogger("unspur")
T = TypeVar("T")


class Tracker:
    def __init__(self, progress: bool = False) -> None:
        self.seconds: dict[str, float] = {}
        self.notes: list[str] = []
        self.journal = Journal()
        self.thumbnails: dict[object, Tensor] = {}
        self._progress = progress and processes.leads()
        self._open_stages: list[str] = []
        self._charged = 0.0
        self._since = self.clock()

    def keep_journal(self, folder: Path) -> None:
        if folder.exists():
            log.info("Going on from where the last run stopped.")
        self.journal = Journal(folder, self.charge)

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
        self._charged += seconds

    def clock(self) -> float:
        return time.perf_counter() + self._charged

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
        now = self.clock()
        if self._open_stages:
            name = self._open_stages[-1]
            self.seconds[name] = self.seconds.get(name, 0.0) + now - self._since
        self._since = now
