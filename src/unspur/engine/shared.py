"""Work that several runs need, done once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakSet

from unspur.tracker import Tracker

T = TypeVar("T")


class Shared:
    """It belongs to one starting model and one set of images. Every run that uses a result is charged its time."""

    def __init__(self) -> None:
        self._done: dict[Hashable, tuple[Any, float, WeakSet[Tracker]]] = {}

    def get(self, key: Hashable, make: Callable[[], T], tracker: Tracker) -> T:
        """`make` must leave every random generator as it was, or a run would depend on which ran before it."""
        if key not in self._done:
            started = tracker.clock()
            self._done[key] = make(), tracker.clock() - started, WeakSet([tracker])
        value, seconds, charged = self._done[key]
        if tracker not in charged:
            charged.add(tracker)
            tracker.charge(seconds)
        return value

    def put(self, key: Hashable, value: object, seconds: float) -> None:
        self._done[key] = value, seconds, WeakSet()
