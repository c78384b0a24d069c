"""Matches tables with the images below them, where they give a file's name and not its path."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from unspur.data.folder_names import is_holder
from unspur.data.folders import find_images, subfolders
from unspur.data.records import Record, file_named
from unspur.data.sheets import open_sheet
from unspur.errors import InputError, listing

_LINES_LOOKED_AT = 1000


def listing_images(tables: Iterable[Path], images: Iterable[Path]) -> list[Path]:
    """The tables that name some of the images in any column, the one that names most first."""
    # A bare number is too often something else than a file's name.
    names = {name for image in images for name in (image.name, image.stem) if not name.isdigit()}
    counts: dict[Path, int] = {}
    for table in tables:
        with suppress(InputError):
            lines = islice(open_sheet(table, ()).lines, _LINES_LOOKED_AT)
            counts[table] = sum(any(_file_name(cell) in names for cell in cells) for _, cells in lines)
    return sorted(filter(counts.__getitem__, counts), key=lambda table: -counts[table])


def look_in_holders(table: Path, records: list[Record]) -> None:
    """Give a path to each bare file name that is not beside the table, but in a folder such as `images_001`."""
    bare = [cells for _, cells in records if cells["path"] and _file_name(cells["path"]) == cells["path"]]
    if not bare or os.path.lexists(file_named(table, bare[0]["path"])):
        return
    places = held_images(table.parent)
    for cells in bare:
        if (found := places.get(cells["path"])) and not os.path.lexists(file_named(table, cells["path"])):
            if len(found) > 1:
                raise InputError(
                    f"{table} lists {cells['path']}, which may be {listing(found, 3)}; write its folder too."
                )
            cells["path"] = found[0].relative_to(table.parent).as_posix()


def held_images(folder: Path) -> dict[str, list[Path]]:
    """The images in the folder's shards and holders, by file name."""
    places = defaultdict(list)
    for holder in subfolders(folder):
        for image in find_images(holder) if is_holder(holder.name) else ():
            places[image.name].append(image)
    return places


def _file_name(cell: object) -> str:
    return cell.replace("\\", "/").rpartition("/")[2] if isinstance(cell, str) else ""
