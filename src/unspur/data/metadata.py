"""Reads folders with Hugging Face's metadata tables, which lie in the data's folder or in each split's."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from unspur.data.folders import NotClassFoldersError, find_images, has_images, read_folders, split_folders
from unspur.data.listings import listing_images
from unspur.data.names import SplitName, fold, refuse_two_spellings
from unspur.data.rows import Row
from unspur.data.sheets import NotAListingError, open_sheet
from unspur.data.table import OWN, Layout, read_table, tables_in
from unspur.errors import InputError, listing
from unspur.tracker import log

_STEM = "metadata"
_PATH_COLUMNS = ("file_name", "path")


@dataclass(frozen=True)
class _Metadata:
    path: Path
    layout: Layout


def read_metadata(root: Path, columns: Mapping[str, str]) -> list[Row]:
    """The class folders' images with what the tables add, or else the tables' own rows. Empty without such tables."""
    parts = _splits_in(root)
    tables = [table for folder in (root, *parts) if (table := _find(folder, columns, folder in parts))]
    for part in parts:
        _warn_of_unread(part, {table.path for table in tables})
    if not tables:
        return []
    log.info("Reading %s.", listing((table.path for table in tables), 3))
    rows: list[Row] = []
    with suppress(NotClassFoldersError):
        rows = [] if "label" in columns else read_folders(root)
    if len({row.label for row in rows}) > 1:
        for table in tables:
            rows = _annotated(rows, table.path, read_table(table.path, columns, table.layout, labelled=False))
    else:
        rows = [row for table in tables for row in read_table(table.path, columns, table.layout)]
        refuse_two_spellings(root, "label", {row.label for row in rows})
        rows = _in_splits(rows, parts)
    refuse_two_spellings(root, "group", {row.group for row in rows if row.group})
    return rows


def _splits_in(root: Path) -> dict[Path, SplitName]:
    with suppress(NotClassFoldersError):
        return {folder: split for folder, split in split_folders(root).items() if folder != root}
    return {}


def _find(folder: Path, columns: Mapping[str, str], is_split: bool) -> _Metadata | None:
    """The folder's metadata table, if it has a column of files and another that we read."""
    files = [columns["path"]] if "path" in columns else _PATH_COLUMNS
    others = {role: name for role, name in OWN.columns.items() if role != "path" and not (is_split and role == "split")}
    for table in (path for paths in tables_in(folder) for path in paths if path.stem.casefold() == _STEM):
        with suppress(NotAListingError):
            header = set(map(fold, open_sheet(table, {*files, *others.values(), *columns.values()}).header))
            path = next((name for name in files if fold(name) in header), None)
            if path and (columns or header.intersection(others.values())):
                return _Metadata(table, Layout({"path": path, **others}, {}))
    return None


def _warn_of_unread(part: Path, read: set[Path]) -> None:
    tables = [path for paths in tables_in(part) for path in paths]
    if tables and read.isdisjoint(tables) and (unread := listing_images(tables, find_images(part))):
        log.warning(
            "%s lists images and is not read; to use it, call it metadata%s, with a file_name column beside label or "
            "group, or name its columns with options such as --group-column.",
            unread[0],
            unread[0].suffix,
        )


def _in_splits(rows: list[Row], parts: Mapping[Path, SplitName]) -> list[Row]:
    """Rows that a table does not set apart itself are in the split of their folder."""
    homes = [next((part for part in parts if Path(str(row.source)).is_relative_to(part)), None) for row in rows]
    if unlisted := [part for part in parts if part not in homes and has_images(part)]:
        log.warning("Left out %s, whose images no metadata table lists; add one to use them.", listing(unlisted))
    return [
        replace(row, split=parts[home]) if home and row.split == "train" else row
        for row, home in zip(rows, homes, strict=True)
    ]


def _annotated(rows: list[Row], table: Path, listed: list[Row]) -> list[Row]:
    """The table may give an image's path, or its name alone if no other image below the table has that name."""
    below = {path: at for at, row in enumerate(rows) if (path := Path(str(row.source))).is_relative_to(table.parent)}
    names = Counter(path.name for path in below)
    places = {table.parent / path.name: at for path, at in below.items() if names[path.name] == 1} | below
    matches = [(places.get(Path(str(entry.source))), entry) for entry in listed]
    if strays := [entry.source for at, entry in matches if at is None]:
        log.warning(
            "Passed over %d rows of %s that name no one image of the class folders: %s; check their paths.",
            len(strays),
            table,
            listing(strays, 3),
        )
    found = [(at, entry) for at, entry in matches if at is not None]
    _require_agreement(table, {(rows[at].label, entry.label) for at, entry in found if entry.label})
    rows = list(rows)
    for at, entry in found:
        row = rows[at]
        rows[at] = replace(
            row,
            group=entry.group or row.group,
            mask=entry.mask or row.mask,
            id=entry.id or row.id,
            split=entry.split if row.split == "train" else row.split,
        )
    return rows


def _require_agreement(table: Path, pairs: set[tuple[str, str]]) -> None:
    """`pairs` are the folders' names with their images' labels, which may be codes for them, such as 0 and 1."""
    folders, labels = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    for folder, label in sorted(pairs):
        if folder != label and (label in folders or folders[folder] > 1 or labels[label] > 1):
            raise InputError(
                f"{table} gives the label {label!r} to an image in the folder {folder!r}; "
                "make them agree, or pass --label-column label to go by the table."
            )
