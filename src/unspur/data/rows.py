"""What every reader produces, and the columnar form that the rest of the library works on."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from unspur.data.images import Source

SplitName = Literal["train", "val", "test"]
NO_GROUP = -1
NUMBERED_SPLITS: dict[str, SplitName] = {"0": "train", "1": "val", "2": "test"}
"""As the published benchmarks number them. Other tables number folds, or test before validation."""

_SPLIT_WORDS: dict[str, SplitName] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "validate": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True, slots=True)
class Row:
    source: Source
    label: str
    group: str | None = None
    split: SplitName = "train"
    digest: str = ""
    size: tuple[int, int] = (0, 0)
    """Height and width. `survey` fills in this and the digest."""
    mask: Path | None = None


@dataclass(frozen=True)
class Data:
    rows: list[Row]
    classes: tuple[str, ...]
    indexed: bool = False
    """Whether the labels came as output indices, so that `classes` is known to be in a model's order."""

    @classmethod
    def of(cls, rows: list[Row]) -> "Data":
        return cls(rows, in_order(row.label for row in rows))

    def part(self, split: SplitName) -> list[Row]:
        return [row for row in self.rows if row.split == split]


@dataclass(frozen=True)
class Split:
    """Images with their labels (N,) as indices into `classes`, and groups (N,) into `group_names` or NO_GROUP."""

    sources: list[Source]
    digests: list[str]
    masks: list[Path | None]
    labels: Tensor
    groups: Tensor
    classes: tuple[str, ...]
    group_names: tuple[str, ...]

    @classmethod
    def of(cls, rows: Sequence[Row], classes: tuple[str, ...]) -> "Split":
        label_index = {name: index for index, name in enumerate(classes)}
        return cls(
            sources=[row.source for row in rows],
            digests=[row.digest for row in rows],
            masks=[row.mask for row in rows],
            labels=torch.tensor([label_index[row.label] for row in rows], dtype=torch.long),
            groups=torch.empty(0),
            classes=classes,
            group_names=(),
        ).with_groups([row.group for row in rows])

    def with_groups(self, groups: Sequence[str | None]) -> "Split":
        names = in_order(group for group in groups if group is not None)
        index = {None: NO_GROUP} | {name: position for position, name in enumerate(names)}
        return replace(self, groups=torch.tensor([index[name] for name in groups], dtype=torch.long), group_names=names)

    def group_of(self, row: int) -> str | None:
        return None if self.groups[row] == NO_GROUP else self.group_names[self.groups[row]]

    def without_groups(self) -> "Split":
        return self.with_groups([None] * len(self))

    def __len__(self) -> int:
        return len(self.sources)


def split_named(word: str) -> SplitName | None:
    return _SPLIT_WORDS.get(word.strip().casefold())


def clean_name(value: object) -> str:
    """One spelling for a class or group: macOS decomposes accents, and pandas writes 1 as 1.0 beside a blank."""
    name = unicodedata.normalize("NFC", str(value)).strip()
    return re.sub(r"^(-?\d+)\.0$", r"\1", name)


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """The distinct names, by value if all are whole numbers and otherwise as text."""
    ordered = sorted(set(names))
    if all(re.fullmatch(r"-?\d+", name) for name in ordered):
        ordered.sort(key=int)
    return tuple(ordered)
