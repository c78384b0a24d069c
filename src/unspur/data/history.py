"""Which images a model has met. They are never passed off as unseen.

Whoever holds an image can find it in this record. So it lies beside the model's folder, which people publish.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from unspur.errors import InputError, first_line

FILE_NAME = "unspur.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class History:
    fitted: frozenset[str] = frozenset()
    """Digests of the images that the weights were fitted on."""
    selected: frozenset[str] = frozenset()
    """Digests of the images that chose among candidates."""
    complete: bool = False
    """Whether `fitted` covers all its training, public pretraining apart. False once it was trained elsewhere."""

    @property
    def met(self) -> frozenset[str]:
        return self.fitted | self.selected

    def including(self, fitted: Iterable[str] = (), selected: Iterable[str] = ()) -> "History":
        return History(self.fitted.union(fitted), self.selected.union(selected), self.complete)

    def recognises(self, digests: Iterable[str]) -> bool:
        """Whether these images would be found if they were on record. A file's digest is not that of its pixels."""
        recorded, given = {digest[0] for digest in self.met}, {digest[0] for digest in digests}
        return not recorded or len(recorded | given) == 1

    def vouches_for(self, digests: Iterable[str]) -> bool:
        """Whether those of these images that are not on record are unseen."""
        return self.complete and self.recognises(digests)

    def save(self, folder: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "complete": self.complete,
            "fitted": sorted(self.fitted),
            "selected": sorted(self.selected),
        }
        _beside(folder).write_text(json.dumps(content), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "History":
        """A folder from before release 0.4 holds its own record."""
        path = next(filter(Path.exists, (folder / FILE_NAME, _beside(folder))), None)
        if path is None:
            return cls()
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] <= FORMAT_VERSION:
                return cls(frozenset(content["fitted"]), frozenset(content["selected"]), content["complete"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}); restore it or remove it.") from error
        raise InputError(f"{path} was written by a newer unspur; upgrade to open it.")


def _beside(folder: Path) -> Path:
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.{FILE_NAME}")
