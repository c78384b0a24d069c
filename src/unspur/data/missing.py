"""Stops early when not one of the listed files exists, and guesses why."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from unspur.data.images import Skipped, UnreadableImagesError, names_image
from unspur.errors import listing

_FOLDERS_SEARCHED = 200
_MOST_NAMED = 3


def all_missing(paths: Iterable[str]) -> bool:
    """Stops at the first file that exists. Listing each folder once is far quicker than asking for every file."""
    names_in = cache(_names_in)
    for path in paths:
        folder, separator, name = path.rpartition(os.sep)
        names = names_in(folder + separator)
        # Some file systems ignore case, and how an accent is encoded.
        if (names is None or name.lower() in names or not name.isascii()) and os.path.lexists(path):
            return False
    return True


def none_exists(paths: Sequence[str]) -> UnreadableImagesError:
    faults = tuple(Skipped(path, "no such file") for path in paths)
    rest = f" and {len(faults) - _MOST_NAMED} more" if len(faults) > _MOST_NAMED else ""
    error = UnreadableImagesError(
        f"{len(faults)} of {len(faults)} images cannot be read: {listing(faults[:_MOST_NAMED])}{rest}; "
        f"{_guess(Path(paths[0]))}."
    )
    error.images = faults
    return error


def _names_in(folder: str) -> frozenset[str] | None:
    """In lower case. None if the folder may not be listed, as its files can still be opened."""
    try:
        return frozenset(path.name.lower() for path in Path(folder).iterdir())
    except PermissionError:
        return None
    except (OSError, ValueError):
        return frozenset()


def _guess(path: Path) -> str:
    if {"http:", "https:", "s3:", "gs:"}.intersection(path.parts):
        return "these are web addresses, so download the images and list their files"
    if found := _namesake(path):
        if found.name == path.name:
            return f"the first may be {found}, so write the paths relative to the table, or in full"
        return f"the first may be {found}, so write each path with its folder and its ending, {found.suffix}"
    if not os.path.isdir(path.parent):  # noqa: PTH112  (Path's raises on a long name)
        return f"there is no folder {path.parent}, so unpack or mount the images there, or correct the paths"
    if not names_image(path.name):
        return "these do not end like image files, so add the ending, or name another column with --path-column"
    return "put the images there, or write the paths relative to the table"


def _namesake(path: Path) -> Path | None:
    """An image of that name, whatever its ending, in the nearest folder that exists or a few folders below it."""
    near = next((folder for folder in path.absolute().parents if os.path.isdir(folder)), None)  # noqa: PTH112
    if near is None or near == near.parent:
        return None
    stem = (path.stem if names_image(path.name) else path.name).casefold()
    for folder, _, names in islice(os.walk(near), _FOLDERS_SEARCHED):
        for name in sorted(filter(names_image, names)):
            if name.rpartition(".")[0].casefold() == stem:
                return Path(folder, name)
    # Paths are often relative to the folder above the table, or to where the command runs.
    inside = path.absolute().relative_to(near)
    with suppress(OSError, ValueError):
        return next((root / inside for root in (near.parent, Path.cwd()) if (root / inside).is_file()), None)
    return None
