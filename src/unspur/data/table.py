"""Reads a table of images: our own columns, those that the user names, or a benchmark's."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import tee
from pathlib import Path

from unspur.data.folders import entries
from unspur.data.listings import held_images, look_in_holders
from unspur.data.missing import all_missing, none_exists
from unspur.data.multilabel import refuse_several_labels
from unspur.data.names import SplitName, clean_name, clean_text, fold, one_spelling, split_named
from unspur.data.records import Record, file_named, read_records
from unspur.data.rows import Row
from unspur.data.sheets import TABLE_SUFFIXES, TEXT_SUFFIXES, NotAListingError, column_position, open_sheet
from unspur.errors import InputError, listing
from unspur.tracker import log

_ROLES = ("path", "label", "group", "split", "mask", "id")
_LONG_TABLE = 10_000
_MAY_MEAN_BLANK = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "none", "null", "-", "?"})


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, str]
    """Each role's column, unless the user names another."""
    splits: Mapping[str, SplitName | None]
    """Further spellings of the splits. Rows that map to None are left out."""


# Many tables have a row number called id, so ids are read only if their column is named.
OWN = Layout({role: role for role in _ROLES if role != "id"}, {})


@dataclass(frozen=True)
class _Table:
    path: Path
    records: list[Record]
    layout: Layout

    def image(self, line: int, cells: dict[str, str], role: str = "path") -> Path:
        return file_named(self.path, self.filled(line, cells, role))

    def filled(self, line: int, cells: dict[str, str], role: str) -> str:
        if not cells[role]:
            raise InputError(f"Line {line} of {self.path} has no {role}; fill it in or remove the line.")
        return cells[role]

    def split(self, line: int, cells: dict[str, str]) -> SplitName | None:
        if "split" not in cells:
            return "train"
        word = self.filled(line, cells, "split")
        if self.layout.splits and (name := clean_name(word)) in self.layout.splits:
            return self.layout.splits[name]
        split = split_named(word)
        if split is None:
            raise InputError(f"Line {line} of {self.path} has the split {word!r}; write train, val or test.")
        return split


def read_table(path: Path, columns: Mapping[str, str], layout: Layout = OWN, *, labelled: bool = True) -> list[Row]:
    """`columns` maps a role (path, label, group, split, mask, id) to the user's name for that column.

    Unless the table must be `labelled`, a row's label may be empty.
    """
    table = _open(path, columns, ("path", "label") if labelled else ("path",), layout)
    if not labelled:
        _respell(path, table.records)
    rows = [
        Row(
            source=table.image(line, cells),
            label=table.filled(line, cells, "label") if labelled else cells.get("label", ""),
            group=cells.get("group") or None,
            split=split,
            mask=table.image(line, cells, "mask") if cells.get("mask") else None,
            id=cells.get("id") or None,
        )
        for line, cells in table.records
        if (split := table.split(line, cells))
    ]
    if labelled:
        refuse_several_labels(path, {row.label for row in rows})
    if others := len(table.records) - len(rows):
        log.warning("Left out %d rows of %s that are in splits other than train, val and test.", others, path)
    if "id" in columns and (unknown := sum(row.id is None for row in rows)):
        log.warning("%d rows of %s have no id, so each is taken to stand alone.", unknown, path)
    return rows


def read_paths(path: Path, columns: Mapping[str, str], layout: Layout = OWN) -> list[Path]:
    table = _open(path, columns, ("path",), layout)
    return [table.image(line, cells) for line, cells in table.records]


def read_ids(path: Path, columns: Mapping[str, str]) -> dict[Path, str]:
    """Of the images that have one. The table need not have that column."""
    layout = Layout({"path": columns.get("path", "path"), "id": columns["id"]}, {})
    table = _open(path, {}, ("path",), layout)
    return {table.image(line, cells): clean_name(cells["id"]) for line, cells in table.records if cells.get("id")}


def read_column(path: Path, role: str) -> list[tuple[Path, str]]:
    """The images of a table that a user has filled in, with their `group` or `label`. Blank cells are passed over."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    table = _open(path, {}, ("path", role), OWN)
    if filled := [(table.image(line, cells), cells[role]) for line, cells in table.records if cells[role]]:
        return filled
    raise InputError(f"The {role} column of {path} is empty; fill it in for as many images as you can.")


def write_table(folder: Path, rows: Iterable[tuple[str, str, str, str]]) -> Path:
    """List each image's path, label, group and split in the folder's labels.csv, and return that file's path."""
    table = folder / "labels.csv"
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group", "split"), *rows])
    return table


def tables_in(folder: Path) -> list[list[Path]]:
    """The folder's text tables, then its others, which are often what those were exported from."""
    files = [path for path in entries(folder) if is_table(path)]
    return [[path for path in files if (path.suffix.lower() in TEXT_SUFFIXES) == text] for text in (True, False)]


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and path.is_file()


def find_table(path: Path, layout: Layout, roles: Iterable[str]) -> Path | None:
    """The file itself, or the one text table in the folder, if it has the layout."""
    files = tables_in(path)[0] if path.is_dir() else [path]
    return only_table([file for file in files if has_layout(file, layout, roles)])


def only_table(tables: Sequence[Path]) -> Path | None:
    if len(tables) > 1:
        names = listing(table.name for table in tables)
        raise InputError(f"{tables[0].parent} holds several tables ({names}); pass one of them.")
    return tables[0] if tables else None


def has_layout(path: Path, layout: Layout, roles: Iterable[str]) -> bool:
    """Whether the file is a table with the layout's columns for these roles, and without our own path column."""
    if not path.is_file():
        return False
    try:
        header = set(map(fold, open_sheet(path, {"path", *layout.columns.values()}).header))
    except NotAListingError:
        return False
    return "path" not in header and header >= {layout.columns[role] for role in roles}


def _open(path: Path, columns: Mapping[str, str], required: tuple[str, ...], layout: Layout) -> _Table:
    if unknown := set(columns) - set(_ROLES):
        raise InputError(f"Only the columns {listing(_ROLES)} can be renamed, not {listing(sorted(unknown))}.")
    if layout is OWN:  # a benchmark's reader looks elsewhere for its images, and says where to get them
        _require_some_file(path, {**layout.columns, **columns}, {*required, *columns})
    records = read_records(path, {**layout.columns, **columns}, {*required, *columns})
    look_in_holders(path, records)
    if "label" in required or "group" in required:
        _respell(path, records)
    return _Table(path, records, layout)


def _require_some_file(path: Path, names: Mapping[str, str], required: Set[str]) -> None:
    """A long table is slow to read in full, so one that has none of its files is refused from that column alone."""
    sheet = open_sheet(path, names.values())
    at = {role: column_position(path, sheet.header, role, names[role]) for role in _ROLES if role in required}["path"]
    cells = (line[at] for _, line in sheet.lines if len(line) > at and isinstance(line[at], str))
    folder = f"{path.parent}{os.sep}" if path.parent.parts else ""
    spelled = (clean_text(cell).replace("\\", "/").replace("/", os.sep) for cell in cells)
    checked, kept = tee(cell if os.path.isabs(cell) else folder + cell for cell in spelled if cell)  # noqa: PTH117
    if all_missing(checked) and len(files := list(kept)) >= _LONG_TABLE:
        held = {folder + name for name in held_images(path.parent)}
        if held.isdisjoint(files):
            raise none_exists(files)


def _respell(path: Path, records: list[Record]) -> None:
    """Give each label, group and id its one spelling."""
    for role in ("label", "group", "id"):
        cleaned = {cell: clean_name(cell) for cell in {cells.get(role) for _, cells in records} if cell}
        spelling = one_spelling(path, role, set(cleaned.values()))
        for _, cells in records:
            if cells.get(role):
                cells[role] = spelling[cleaned[cells[role]]]
        if role == "group" and (doubtful := sorted(name for name in spelling if name.casefold() in _MAY_MEAN_BLANK)):
            log.warning("%r in %s is read as a group; empty those cells if it means unknown.", doubtful[0], path)
