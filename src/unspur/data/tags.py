"""The table of images that are worth tagging with a group: written for the user, and read back once filled in."""

import csv
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path

import torch
from torch import Tensor

from unspur.data.images import Item, Source
from unspur.data.rows import Data, Split
from unspur.data.table import read_column
from unspur.errors import InputError, listing
from unspur.spreadsheet import as_text
from unspur.tracker import Tracker

FILE_NAME = "to_tag.csv"
COUNT = 100


def worth_tagging(labels: Tensor, rarity: Tensor) -> Tensor:
    """Rows, equally many of each class: first those most likely to be of a rare group, then a spread of the rest."""
    priority = torch.empty(len(labels))
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0]
        ranked = members[rarity[members].argsort(descending=True, stable=True)]
        rarest = max(COUNT // (2 * len(labels.unique())), 1)
        stride = max((len(ranked) - rarest) // rarest, 1)
        spread = [rank for start in range(stride) for rank in range(rarest + start, len(ranked), stride)]
        priority[ranked[[*range(min(rarest, len(ranked))), *spread]]] = torch.arange(len(ranked)).float()
    return priority.argsort(stable=True)[:COUNT]


def write_tag_table(val: Split, rarity: Tensor, folder: Path) -> None:
    rows = worth_tagging(val.labels, rarity).tolist()
    lines = [(key_of(val.sources[row]), val.classes[val.labels[row]], val.group_of(row) or "") for row in rows]
    write_to_fill(folder / FILE_NAME, ("path", "label", "group"), lines)


def write_to_fill(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table for a spreadsheet, whose rows start with an image's key."""
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        csv.writer(file).writerows([header, *((key, *map(as_text, cells)) for key, *cells in rows)])


def read_filled(path: Path, role: str, known: Set[str]) -> list[tuple[str, str]]:
    """The key and the cell of each row that the user has filled in. A Dataset's `known` keys are no paths."""
    return [(image.name if image.name in known else key_of(image), cell) for image, cell in read_column(path, role)]


def read_tags(path: Path, data: Data) -> dict[str, str]:
    """Each tagged image's group. Stops if the table has no tags, or names images that are not in the data."""
    known = {key_of(row.source) for row in data.rows}
    tags = dict(read_filled(path, "group", known))
    if strangers := [name for name in tags if name not in known]:
        raise InputError(f"{path} tags images that are not in the data: {listing(strangers, 3)}.")
    return tags


def with_tags(val: Split, tags: Mapping[str, str], tracker: Tracker) -> Split:
    if not tags:
        return val
    keys = [key_of(source) for source in val.sources]
    if unused := tags.keys() - set(keys):
        tracker.note(f"{len(unused)} tags are not used, as their images are not in the validation split.")
    return val.with_groups([tags.get(key, val.group_of(row)) for row, key in enumerate(keys)])


def key_of(source: Source) -> str:
    """How a table that goes to the user and back names an image."""
    return str(source if isinstance(source, Item) else source.resolve())
