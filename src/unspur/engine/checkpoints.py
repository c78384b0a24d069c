"""Saves training in the run's journal, and takes it up again exactly where it was."""

from collections.abc import Mapping
from typing import Any

from unspur.engine.devices import random_state, restore_random_state
from unspur.engine.runner import Engine


class Checkpoints:
    def __init__(self, engine: Engine, name: object, parts: Mapping[str, Any]) -> None:
        """Each part has a state dict. The name and the first weights tell a run's trainings apart."""
        self._tracker, self._device, self._parts = engine.tracker, engine.device, parts
        self._key, self._started = (name, engine.classifier.fingerprint()), engine.tracker.clock()

    def resume(self) -> int:
        """The steps already taken."""
        if (saved := self._tracker.journal.read(self._key)) is None:
            return 0
        for name, state in saved["parts"].items():
            self._parts[name].load_state_dict(state)
        restore_random_state(saved["random"], self._device)
        return saved["step"]

    def save(self, step: int, last: bool) -> None:
        states = {name: part.state_dict() for name, part in self._parts.items() if not last or name == "network"}
        saved = {"step": step, "parts": states, "random": random_state(self._device)}
        self._tracker.journal.write(self._key, saved, self._tracker.clock() - self._started)
