"""What an unfinished run has worked out so far, kept on disk so that the same command can go on from there."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from unspur.parallel import processes

_WORK_PER_SAVING = 20


class Journal:
    """Without a folder it keeps nothing. A folder serves one model, one set of images and one job.

    A value is made of tensors and plain containers. Each is stored with the seconds that it stands for, and a run
    that reads it is charged those, so that its times do not depend on whether it was interrupted.
    """

    def __init__(self, folder: Path | None = None, charge: Callable[[float], None] = lambda seconds: None) -> None:
        self._folder, self._charge = folder, charge
        self._due = 0.0

    def read(self, key: object) -> Any:
        value, seconds = processes.from_leader(lambda: self._load(key)) if self._folder else (None, 0)
        self._charge(seconds)
        return value

    def write(self, key: object, value: object, seconds: float = 0) -> None:
        if self._folder is None or not processes.leads():
            return
        started, partial = time.perf_counter(), self._folder / "partial"
        self._folder.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            torch.save((value, seconds), file)
        partial.replace(self._path(key))
        self._due = time.perf_counter() + _WORK_PER_SAVING * (time.perf_counter() - started)

    @property
    def due(self) -> bool:
        """Whether enough has happened since the last writing for another to be worth its time."""
        return time.perf_counter() >= self._due

    def kept(self, key: object, make: Callable[[], Any]) -> Any:
        """`make` must leave every random generator as it was."""
        if (found := self.read(key)) is not None:
            return found
        started = time.perf_counter()
        value = make()
        self.write(key, value, time.perf_counter() - started)
        return value

    def _load(self, key: object) -> tuple[Any, float]:
        try:
            return torch.load(self._path(key), map_location="cpu", weights_only=True)
        except Exception:  # absent, or damaged by a power cut, and the work is then simply done again
            return None, 0

    def _path(self, key: object) -> Path:
        assert self._folder
        return self._folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.pt"
