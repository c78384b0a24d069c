"""Turns CSV, Excel, Parquet and JSON Lines files into a header and the lines below it."""

import csv
import io
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from unspur.data.images import names_image
from unspur.data.names import clean_name, fold
from unspur.errors import InputError, first_line, listing

TEXT_SUFFIXES = (".csv", ".tsv")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_JSON_SUFFIXES = (".jsonl",)
TABLE_SUFFIXES = TEXT_SUFFIXES + _WORKBOOK_SUFFIXES + _PARQUET_SUFFIXES + _JSON_SUFFIXES
_SEPARATORS = ",;\t| "
_MOST_TITLE_LINES = 30

Line = tuple[int, Sequence[Any]]


class NotAListingError(InputError):
    """The file lacks the columns of a table of images."""


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    lines: Iterable[Line]
    """Each line's number and cells. It is read on demand, and once."""
    separator: str | None = None


def open_sheet(path: Path, names: Collection[str]) -> Sheet:
    """The header is the line that has most of these column names."""
    wanted = set(map(fold, names))
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        return _open_workbook(path, wanted)
    if path.suffix.lower() in _PARQUET_SUFFIXES:
        return _open_parquet(path)
    if path.suffix.lower() in _JSON_SUFFIXES:
        return _open_json_lines(path)
    return _open_text(path, wanted)


def column_position(path: Path, header: Sequence[str], role: str, name: str) -> int:
    positions = [position for position, cell in enumerate(header) if fold(cell) == fold(name)]
    if not positions:
        choices = listing((repr(cell) for cell in header if cell), 50)
        raise NotAListingError(f"{path} has no column {name!r}; pick one of {choices} with --{role}-column.")
    if len(positions) > 1:
        raise InputError(f"{path} has more than one column named {name!r}; rename or remove one.")
    return positions[0]


def lines_of(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise NotAListingError(f"{path} is not UTF-8 text; save the table as CSV UTF-8.") from error
    except OSError as error:
        raise NotAListingError(f"{path} cannot be read ({error.strerror}); check its permissions.") from error
    if not text.strip():
        raise NotAListingError(f"{path} is empty.")
    return io.StringIO(text).readlines()


def _fit(header: Sequence[str], wanted: set[str]) -> int:
    return len(wanted.intersection(map(fold, header)))


def _open_text(path: Path, wanted: set[str]) -> Sheet:
    lines = lines_of(path)
    readings = [
        (number, separator, [clean_name(cell) for cell in _cells(line, separator)])
        for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1)
        for separator in _SEPARATORS
    ]
    # Spaces divide the words of any title or column name, so they count only if they set two wanted names apart.
    readings = [reading for reading in readings if reading[1] != " " or _fit(reading[2], wanted) > 1]
    start, separator, header = max(readings, key=lambda one: (_fit(one[2], wanted), one[1] != " ", len(one[2])))
    return Sheet(header, _text_lines(path, lines, start, separator), separator)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def _text_lines(path: Path, lines: list[str], start: int, separator: str) -> Iterator[Line]:
    reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True)
    number = start + 1
    try:
        for cells in reader:
            if start + reader.line_num > number and any(_holds_rows(cell, separator) for cell in cells):
                raise InputError(f"A cell in line {number} of {path} runs over the next rows; close its quote.")
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path} is not valid CSV at line {number} ({first_line(error)}); check its quotes."
        ) from error


def _holds_rows(cell: str, separator: str) -> bool:
    """A quote that is left open takes in the rows below it, even in a column that is not read."""
    lines = [line.split(separator) for line in cell.split("\n")]
    return len(lines) > 1 and any(len(cells) > 1 and any(map(names_image, cells)) for cells in lines)


def _open_workbook(path: Path, wanted: set[str]) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    merges = path.suffix.lower() != ".ods"  # calamine cannot read them in that format
    try:
        with CalamineWorkbook.from_path(path) as book:
            grids = {
                about.name: _grid(book.get_sheet_by_name(about.name, load_merged_cells=merges), merges)
                for about in book.sheets_metadata
                if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
            }
    except (CalamineError, OSError) as error:
        raise NotAListingError(f"{path} is not a readable workbook ({first_line(error)}); save it again.") from error
    sheets = {name: _below_header(grid, wanted) for name, grid in grids.items() if grid}
    if not sheets:
        raise NotAListingError(f"{path} is empty.")
    fits = {name: _fit(sheet.header, wanted) for name, sheet in sheets.items()}
    if len(rivals := [name for name, fit in fits.items() if fit > 1]) > 1:
        raise InputError(f"{path} lists images on several sheets ({listing(rivals)}); join them, or keep only one.")
    return sheets[max(fits, key=fits.__getitem__)]


def _grid(sheet: Any, merges: bool) -> list[list[Any]]:
    """The sheet's cells, with a merged cell's value on each of the rows that it spans."""
    grid = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _below_header(grid: list[list[Any]], wanted: set[str]) -> Sheet:
    headers = [[clean_name(cell) for cell in row] for row in grid[:_MOST_TITLE_LINES]]
    index = max(range(len(headers)), key=lambda n: (_fit(headers[n], wanted), sum(map(bool, headers[n]))))
    return Sheet(headers[index], enumerate(grid[index + 1 :], index + 2))


def _open_parquet(path: Path) -> Sheet:
    from pyarrow import ArrowException, parquet  # type: ignore[import-untyped, unused-ignore]

    def unreadable(error: Exception) -> InputError:
        return NotAListingError(f"{path} is not a readable Parquet file ({first_line(error)}); write it again.")

    def lines() -> Iterator[Sequence[Any]]:
        try:
            with parquet.ParquetFile(path) as file:
                for batch in file.iter_batches(1024):
                    yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)
        except (ArrowException, OSError) as error:
            raise unreadable(error) from error

    try:
        return Sheet(parquet.read_schema(path).names, enumerate(lines(), 1))
    except (ArrowException, OSError) as error:
        raise unreadable(error) from error


def _open_json_lines(path: Path) -> Sheet:
    try:
        objects = {number: {**json.loads(line)} for number, line in enumerate(lines_of(path), 1) if line.strip()}
    except (json.JSONDecodeError, TypeError) as error:
        raise NotAListingError(f"{path} does not hold one JSON object on each line; write it again.") from error
    header = list(dict.fromkeys(name for cells in objects.values() for name in cells))
    return Sheet(header, ((number, [cells.get(name) for name in header]) for number, cells in objects.items()))
