"""Reads a table of images: our own columns, those that the user names, or a benchmark's."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from unspur.data.folders import is_visible
from unspur.data.rows import Row, SplitName, clean_name, split_named
from unspur.errors import InputError, first_line, listing
from unspur.tracker import log

TABLE_SUFFIXES = (".csv", ".tsv")
_ROLES = ("path", "label", "group", "split", "mask")
_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 30


class NotAListingError(InputError):
    """The file lacks the columns of a table of images."""


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, str]
    """Each role's column, unless the user names another."""
    splits: Mapping[str, SplitName | None]
    """Further spellings of the splits. Rows that map to None are left out."""


OWN = Layout({role: role for role in _ROLES}, {})


@dataclass(frozen=True)
class _Table:
    path: Path
    records: list[tuple[int, dict[str, str]]]
    """Each line's number, and its cells by role."""
    layout: Layout

    def image(self, line: int, cells: dict[str, str], role: str = "path") -> Path:
        return self.path.parent / self.filled(line, cells, role).replace("\\", "/")

    def filled(self, line: int, cells: dict[str, str], role: str) -> str:
        if not cells[role]:
            raise InputError(f"Line {line} of {self.path} has no {role}; fill it in or remove the line.")
        return cells[role]

    def split(self, line: int, cells: dict[str, str]) -> SplitName | None:
        if "split" not in cells:
            return "train"
        word = self.filled(line, cells, "split")
        if clean_name(word) in self.layout.splits:
            return self.layout.splits[clean_name(word)]
        split = split_named(word)
        if split is None:
            raise InputError(f"Line {line} of {self.path} has the split {word!r}; write train, val or test.")
        return split


def read_table(path: Path, columns: Mapping[str, str], layout: Layout = OWN) -> list[Row]:
    """`columns` maps a role (path, label, group, split, mask) to the user's name for that column."""
    table = _open(path, columns, ("path", "label"), layout)
    rows = [
        Row(
            source=table.image(line, cells),
            label=clean_name(table.filled(line, cells, "label")),
            group=clean_name(cells.get("group", "")) or None,
            split=split,
            mask=table.image(line, cells, "mask") if cells.get("mask") else None,
        )
        for line, cells in table.records
        if (split := table.split(line, cells))
    ]
    if others := len(table.records) - len(rows):
        log.warning("Left out %d rows of %s that are in splits other than train, val and test.", others, path)
    _refuse_two_spellings(path, "label", {row.label for row in rows})
    _refuse_two_spellings(path, "group", {row.group for row in rows if row.group})
    return rows


def read_paths(path: Path, columns: Mapping[str, str], layout: Layout = OWN) -> list[Path]:
    table = _open(path, columns, ("path",), layout)
    return [table.image(line, cells) for line, cells in table.records]


def read_groups(path: Path) -> list[tuple[Path, str]]:
    table = _open(path, {}, ("path", "group"), OWN)
    pairs = [(table.image(line, cells), clean_name(cells["group"])) for line, cells in table.records]
    _refuse_two_spellings(path, "group", {group for _, group in pairs})
    return pairs


def write_table(folder: Path, rows: Iterable[tuple[str, str, str, str]]) -> Path:
    """List each image's path, label, group and split in the folder's labels.csv, and return that file's path."""
    table = folder / "labels.csv"
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group", "split"), *rows])
    return table


def find_table(path: Path, layout: Layout, roles: Iterable[str]) -> Path | None:
    """The file itself, or the one table in the folder, if it has the layout."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return only_table([file for file in files if is_visible(file.name) and has_layout(file, layout, roles)])


def only_table(tables: Sequence[Path]) -> Path | None:
    if len(tables) > 1:
        names = listing(table.name for table in tables)
        raise InputError(f"{tables[0].parent} holds several tables ({names}); pass one of them.")
    return tables[0] if tables else None


def has_layout(path: Path, layout: Layout, roles: Iterable[str]) -> bool:
    """Whether the file is a table with the layout's columns for these roles, and without our own path column."""
    if path.suffix.lower() not in TABLE_SUFFIXES or not path.is_file():
        return False
    try:
        header = set(map(_fold, _find_header(lines_of(path), {layout.columns["path"]})[2]))
    except NotAListingError:
        return False
    return "path" not in header and header >= {layout.columns[role] for role in roles}


def column_position(path: Path, header: list[str], role: str, name: str) -> int:
    folded = [_fold(cell) for cell in header]
    if _fold(name) not in folded:
        raise NotAListingError(
            f"{path} has no column {name!r}; pick one of {listing(map(repr, header), 50)} with --{role}-column."
        )
    if folded.count(_fold(name)) > 1:
        raise InputError(f"{path} has more than one column named {name!r}; rename or remove one.")
    return folded.index(_fold(name))


def lines_of(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise NotAListingError(f"{path} is not UTF-8 text; save the table as CSV UTF-8.") from error
    if not text.strip():
        raise NotAListingError(f"{path} is empty.")
    return io.StringIO(text).readlines()


def _open(path: Path, columns: Mapping[str, str], required: tuple[str, ...], layout: Layout) -> _Table:
    if unknown := set(columns) - set(_ROLES):
        raise InputError(f"Only the columns {listing(_ROLES)} can be renamed, not {listing(sorted(unknown))}.")
    lines, names = lines_of(path), {**layout.columns, **columns}
    start, separator, header = _find_header(lines, {layout.columns["path"], names["path"]})
    positions = {
        role: column_position(path, header, role, name)
        for role, name in names.items()
        if role in required or role in columns or _fold(name) in map(_fold, header)
    }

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
    return _Table(path, records, layout)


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
