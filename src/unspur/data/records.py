"""Picks a table's wanted columns, and tells its rows of images from the titles, totals and remarks among them."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from unspur.data.images import names_image
from unspur.data.names import clean_name, clean_text, fold
from unspur.data.sheets import column_position, open_sheet
from unspur.errors import InputError, listing
from unspur.tracker import log

Record = tuple[int, dict[str, str]]
"""A line's number, and its cells by role."""


def read_records(path: Path, names: Mapping[str, str], required: Collection[str]) -> list[Record]:
    """`names` gives each role's column. A role that is not required is left out if the table lacks its column."""
    sheet = open_sheet(path, names.values())
    folded = [fold(cell) for cell in sheet.header]
    positions = {
        role: column_position(path, sheet.header, role, name)
        for role, name in names.items()
        if role in required or fold(name) in folded
    }
    records, overlong = [], set()
    for line, cells in sheet.lines:
        record = {role: _text(path, line, role, cells[at : at + 1]) for role, at in positions.items()}
        is_header = all(fold(record[role]) == folded[at] for role, at in reversed(positions.items()))
        if is_header or not any(cell.strip() if isinstance(cell, str) else cell is not None for cell in cells):
            continue
        if sheet.separator and any(cell.strip() for cell in cells[len(folded) :]):
            overlong.add(line)
        records.append((line, record))
    records = _without_remarks(path, records)
    for line, record in records:
        if line in overlong:
            raise InputError(f"Line {line} of {path} has more cells than the header; quote any {sheet.separator!r}.")
        if any("\n" in cell for cell in record.values()):
            raise InputError(f"A cell in line {line} of {path} runs over several lines; join them, or close its quote.")
    if not records:
        raise InputError(f"{path} lists no images.")
    return records


def file_named(table: Path, cell: str) -> Path:
    """Invisible marks in the cell are dropped, unless the file's name really has them."""
    path = table.parent / cell.replace("\\", "/")
    if (clean := clean_text(cell)) == cell or os.path.lexists(path):
        return path
    return file_named(table, clean)


def _text(path: Path, line: int, role: str, cells: Sequence[Any]) -> str:
    """The text of the one cell, or none if the line is too short to have it."""
    value = cells[0] if cells else None
    if isinstance(value, list | dict):
        raise InputError(f"Line {line} of {path} has several values as its {role}; write one name or number.")
    if isinstance(value, bytes):
        value = os.fsdecode(value)
    if value is None or value != value:
        return ""
    return value.strip() if isinstance(value, str) else clean_name(value)


def _without_remarks(path: Path, records: list[Record]) -> list[Record]:
    """A remark names no file, and has no label or split that an image has. Other faulty rows stay, to be reported."""
    images = [record for _, record in records if names_image(record["path"])]
    if len(images) in (0, len(records)):
        return records
    spelled = {(role, record[role]) for record in images for role in ("label", "split") if record.get(role)}
    known = {(role, clean_name(cell)) for role, cell in spelled}
    remarks = {
        line
        for line, record in records
        if not any(map(names_image, record.values()))
        and not os.path.isfile(file_named(path, record["path"]))  # noqa: PTH113  (Path's raises on a long remark)
        and known.isdisjoint((role, clean_name(cell)) for role, cell in record.items())
    }
    if remarks:
        log.warning("Passed over lines of %s that name no image: %s.", path, listing(sorted(remarks)))
    return [(line, record) for line, record in records if line not in remarks]
