"""What every reader produces, and the columnar form that the rest of the library works on."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from unspur.data.images import Skipped, Source
from unspur.data.names import SplitName, in_order

NO_GROUP = -1
_LISTS = ("sources", "digests", "masks", "ids")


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
    id: str | None = None
    """What the image is of, such as a patient, where that must not be in two splits."""


@dataclass(frozen=True)
class Data:
    rows: list[Row]
    classes: tuple[str, ...]
    indexed: bool = False
    """Whether the labels came as output indices, so that `classes` is known to be in a model's order."""
    skipped: tuple[Skipped, ...] = ()
    """The unreadable images that were left out of `rows` on request."""

    @classmethod
    def of(cls, rows: list[Row]) -> "Data":
        return cls(rows, in_order(row.label for row in rows))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the surveyed images, labels, groups, splits and ids, whatever their order and file names."""
        facts = sorted(
            (row.digest, row.label, row.group or "", row.split, *filter(None, [row.id])) for row in self.rows
        )
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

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
    ids: list[str | None]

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
            ids=[row.id for row in rows],
        ).with_groups([row.group for row in rows])

    def with_groups(self, groups: Sequence[str | None]) -> "Split":
        names = in_order(group for group in groups if group is not None)
        index = {None: NO_GROUP} | {name: position for position, name in enumerate(names)}
        return replace(self, groups=torch.tensor([index[name] for name in groups], dtype=torch.long), group_names=names)

    def sources_of(self, rows: Tensor) -> list[Source]:
        return [self.sources[row] for row in rows.tolist()]

    def subset(self, rows: Tensor) -> "Split":
        listed = {name: [getattr(self, name)[row] for row in rows.tolist()] for name in _LISTS}
        return replace(self, labels=self.labels[rows], groups=self.groups[rows], **listed)  # type: ignore[arg-type]

    def joined(self, other: "Split") -> "Split":
        """These images and then the other's, without groups."""
        listed = {name: getattr(self, name) + getattr(other, name) for name in _LISTS}
        return replace(self, labels=torch.cat([self.labels, other.labels]), **listed).without_groups()

    def group_of(self, row: int) -> str | None:
        return None if self.groups[row] == NO_GROUP else self.group_names[self.groups[row]]

    def without_groups(self) -> "Split":
        return self.with_groups([None] * len(self))

    def __len__(self) -> int:
        return len(self.sources)
