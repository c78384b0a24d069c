"""Reads a table of images: our own columns, columns that the user names, or the Waterbirds layout."""

import csv
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from unspur.data.rows import Row, SplitName, clean_name, split_named
from unspur.errors import InputError, first_line, listing

TABLE_SUFFIXES = (".csv", ".tsv")
_ROLES = ("path", "label", "group", "split", "mask")
_WATERBIRDS = {"path": "img_filename", "label": "y", "group": "place", "split": "split"}
_WATERBIRDS_SPLITS: dict[str, SplitName] = {"0": "train", "1": "val", "2": "test"}
_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 30


class NotAListingError(InputError):
    """The file lacks the columns of a table of images."""


@dataclass(frozen=True)
class _Table:
    path: Path
    records: list[tuple[int, dict[str, str]]]
    """Each line's number, and its cells by role."""
    waterbirds: bool

    def image(self, line: int, cells: dict[str, str], role: str = "path") -> Path:
        return self.path.parent / self.filled(line, cells, role).replace("\\", "/")

    def filled(self, line: int, cells: dict[str, str], role: str) -> str:
        if not cells[role]:
            raise InputError(f"Line {line} of {self.path} has no {role}; fill it in or remove the line.")
        return cells[role]

    def split(self, line: int, cells: dict[str, str]) -> SplitName:
        if "split" not in cells:
            return "train"
        word = self.filled(line, cells, "split")
        split = split_named(word) or (_WATERBIRDS_SPLITS.get(clean_name(word)) if self.waterbirds else None)
        if split is None:
            raise InputError(f"Line {line} of {self.path} has the split {word!r}; write train, val or test.")
        return split


def read_table(path: Path, columns: Mapping[str, str]) -> list[Row]:
    """`columns` maps a role (path, label, group, split, mask) to the user's name for that column."""
    table = _open(path, columns, required=("path", "label"))
    rows = [
        Row(
            source=table.image(line, cells),
            label=clean_name(table.filled(line, cells, "label")),
            group=clean_name(cells.get("group", "")) or None,
            split=table.split(line, cells),
            mask=table.image(line, cells, "mask") if cells.get("mask") else None,
        )
        for line, cells in table.records
    ]
    _refuse_two_spellings(path, "label", {row.label for row in rows})
    _refuse_two_spellings(path, "group", {row.group for row in rows if row.group})
    return rows


def read_paths(path: Path, columns: Mapping[str, str]) -> list[Path]:
    table = _open(path, columns, required=("path",))
    return [table.image(line, cells) for line, cells in table.records]


def read_groups(path: Path) -> list[tuple[Path, str]]:
    table = _open(path, {}, required=("path", "group"))
    pairs = [(table.image(line, cells), clean_name(cells["group"])) for line, cells in table.records]
    _refuse_two_spellings(path, "group", {group for _, group in pairs})
    return pairs


def _open(path: Path, columns: Mapping[str, str], required: tuple[str, ...]) -> _Table:
    if unknown := set(columns) - set(_ROLES):
        raise InputError(f"Only the columns {listing(_ROLES)} can be renamed, not {listing(sorted(unknown))}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise NotAListingError(f"{path} is not UTF-8 text; save the table as CSV UTF-8.") from error
    if not text.strip():
        raise NotAListingError(f"{path} is empty.")
    lines = io.StringIO(text).readlines()
    start, separator, header = _find_header(lines, {"path", _WATERBIRDS["path"], columns.get("path", "path")})
    folded = [_fold(name) for name in header]
    waterbirds = _WATERBIRDS["path"] in folded and "path" not in folded
    # A benchmark's outlines are a ceiling to compare with, so they are read only if their column is named.
    names = (_WATERBIRDS if waterbirds else {role: role for role in _ROLES}) | dict(columns)
    for role, name in names.items():
        if _fold(name) not in folded and (role in required or role in columns):
            raise NotAListingError(
                f"{path} has no column {name!r}; pick one of {listing(map(repr, header), 20)} with --{role}-column."
            )
        if folded.count(_fold(name)) > 1:
            raise InputError(f"{path} has more than one column named {name!r}; rename or remove one.")
    positions = {role: folded.index(_fold(name)) for role, name in names.items() if _fold(name) in folded}

    records = []
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    try:
        for raw in reader:
            line, cells = start + 1 + reader.line_num, [cell.strip() for cell in raw]
            if not any(cells) or cells == header:
                continue
            if any(cells[len(header) :]):
                raise InputError(f"Line {line} of {path} has more cells than the header; quote any {separator!r}.")
            cells += [""] * (len(header) - len(cells))
            record = {role: cells[position] for role, position in positions.items()}
            if any("\n" in cell for cell in record.values()):
                raise InputError(f"A cell of {path} runs over several lines, up to line {line}; close its quote.")
            records.append((line, record))
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV at line {reader.line_num}: {first_line(error)}.") from error
    if not records:
        raise InputError(f"{path} lists no images.")
    return _Table(path, records, waterbirds)


def _find_header(lines: list[str], path_names: set[str]) -> tuple[int, str, list[str]]:
    """The line, separator and cells that name the path column; failing that, the widest line, for the error."""
    wanted = {_fold(name) for name in path_names}
    readings = [
        (number, separator, [cell.strip() for cell in cells])
        for number, line in enumerate(lines[:_MOST_TITLE_LINES])
        for separator in _SEPARATORS
        for cells in csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    ]
    headers = [reading for reading in readings if wanted.intersection(map(_fold, reading[2]))]
    return max(headers or readings, key=lambda reading: len(reading[2]))


def _fold(name: str) -> str:
    return name.strip().casefold().replace(" ", "_")


def _refuse_two_spellings(path: Path, role: str, names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in sorted(names):
        other = seen.setdefault(name.casefold(), name)
        # Single letters are let through: in character recognition, A and a are two classes.
        if other != name and len(name) > 1:
            raise InputError(
                f"{path} has the {role}s {other!r} and {name!r}; spell them alike, or rename one if they differ."
            )
