"""Recognises what the user passed as DATA or IMAGES, and sends it to its reader."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset

from unspur.data.benchmarks import subpopbench, waterbirds
from unspur.data.benchmarks.origins import ORIGINS, refuse_missing, require_images, require_known
from unspur.data.benchmarks.search import locate
from unspur.data.datasets import read_datasets
from unspur.data.folders import (
    NotClassFoldersError,
    find_images,
    find_photos,
    has_images,
    read_folders,
    subfolders,
    wrapped,
)
from unspur.data.images import IMAGE_SUFFIXES, Item, Source
from unspur.data.listings import listing_images
from unspur.data.metadata import read_metadata
from unspur.data.names import in_order
from unspur.data.rows import Data, Row
from unspur.data.sheets import NotAListingError
from unspur.data.table import is_table, only_table, read_paths, read_table, tables_in
from unspur.errors import InputError, listing
from unspur.tracker import log

PathLike = str | os.PathLike[str]
DataLike = PathLike | Dataset[Any] | Mapping[str, Dataset[Any]]
ImagesLike = PathLike | Image.Image | Dataset[Any] | Sequence[Any]
Refusals = dict[Path, InputError]


def read_data(
    data: DataLike,
    columns: Mapping[str, str] | None = None,
    benchmark: str | None = None,
    skip_unreadable: bool = False,
) -> Data:
    """`benchmark` names the one expected: it picks among several in a folder, and says where to get a missing one.

    `skip_unreadable` matters only for a Dataset that fails to give an item, as then it gives no label either.
    """
    require_known(benchmark)
    if isinstance(data, str | os.PathLike):
        path = _existing(data, benchmark)
        found = _read_folder(path, columns or {}, benchmark) if path.is_dir() else _read_file(path, columns or {})
        if benchmark:
            require_images(benchmark, path, found.rows)
    elif columns:
        raise InputError("Column names apply to a table, and the data is a Dataset.")
    else:
        found = read_datasets(data if isinstance(data, Mapping) else {"train": data}, skip_unreadable)
    if not found.rows:
        raise InputError("The data holds no labelled images; give a folder of class folders, or a table.")
    return found


def read_images(images: ImagesLike, columns: Mapping[str, str] | None = None) -> list[Source]:
    """Images without labels: files, folders, tables, or pictures in memory."""
    one = isinstance(images, str | os.PathLike | Image.Image) or (
        isinstance(images, torch.Tensor | np.ndarray) and images.ndim < 4
    )
    many: Any = [images] if one else images
    sources: list[Source] = []
    if isinstance(many, Sequence) and all(isinstance(entry, str | os.PathLike) for entry in many):
        for path in map(_existing, many):
            if path.is_dir():
                sources += find_photos(path)
            else:
                sources += _listed(path, columns or {}) if is_table(path) else [path]
    else:
        sources += [Item(many, index) for index in range(len(many))]
    if not sources:
        raise InputError(f"No images found; the known endings are {listing(sorted(IMAGE_SUFFIXES), 20)}.")
    return sources


def _existing(name: PathLike, benchmark: str | None = None) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        refuse_missing(path, "does not exist", benchmark)
        raise InputError(f"{path} does not exist.")
    return path


def _listed(table: Path, columns: Mapping[str, str]) -> Sequence[Source]:
    if waterbirds.recognise(table):
        return read_paths(table, columns, waterbirds.LAYOUT)
    if subpopbench.recognise(table):
        return [row.source for row in subpopbench.read(table, columns).rows]
    return read_paths(table, columns)


def _read_file(path: Path, columns: Mapping[str, str]) -> Data:
    found = locate(path)
    return found[0].read(columns) if found else Data.of(read_table(path, columns))


def _read_folder(root: Path, columns: Mapping[str, str], benchmark: str | None) -> Data:
    """The benchmark asked for; else the folder's one table of images, its one benchmark, or its class folders."""
    found = locate(root)
    if wanted := [one for one in found if benchmark and one.name == benchmark]:
        return wanted[0].read(columns)
    tables, refusals = _read_tables(root, columns, {one.path for one in found})
    if tables:
        return tables
    if len(found) > 1 and benchmark:
        refuse_missing(root, f"holds no {ORIGINS[benchmark].title}", benchmark)
    if len(found) > 1:
        raise InputError(f"{root} holds several benchmarks ({listing(one.path for one in found)}); pass one of them.")
    if found and (found[0].path.exists() or not refusals):
        if benchmark and found[0].name:
            log.warning("%s holds the benchmark %s, and not %s.", root, found[0].name, benchmark)
        return found[0].read(columns)
    if not refusals and (inner := wrapped(root)) and has_images(inner):
        log.info("Reading %s, the only folder of images in %s.", inner.name, root)
        return _read_folder(inner, columns, benchmark)
    if not has_images(root) and (benchmark or not refusals):
        refuse_missing(root, "holds no images", benchmark)
    return Data.of(read_metadata(root, columns) or _read_class_folders(root, columns, refusals))


def _read_class_folders(root: Path, columns: Mapping[str, str], refusals: Refusals) -> list[Row]:
    """A table that lists the images is the likelier source of labels, so it is never passed over in silence."""
    listings = listing_images(refusals, find_images(root)) if refusals else []
    refusal = next((refusals[table] for table in (*listings, *refusals)), None)
    if refusal and (columns or len(subfolders(root)) < 2):
        raise refusal
    if columns:
        raise InputError(f"Column names apply to a table, and {root} holds none.")
    try:
        rows = read_folders(root)
    except NotClassFoldersError as error:
        if listings:
            finding = str(error).rpartition("; ")[0]
            raise InputError(f"{finding}, and {refusals[listings[0]]}") from error
        raise
    if listings:
        log.warning(
            "The classes are taken from the folders' names (%s), and not from %s, which lists the images; "
            "to read that table, name its columns with --path-column and --label-column.",
            listing(in_order(row.label for row in rows), 3),
            listings[0],
        )
    return rows


def _read_tables(root: Path, columns: Mapping[str, str], others: set[Path]) -> tuple[Data | None, Refusals]:
    """The folder's one table of images apart from `others`, and why each of its other tables is not one."""
    tables, refusals = {}, Refusals()
    for paths in tables_in(root):
        for path in (path for path in paths if path not in others):
            try:
                tables[path] = read_table(path, columns)
            except NotAListingError as error:
                refusals[path] = error
        if tables or others.intersection(paths):
            break
    if not tables:
        return None, refusals
    only_table([*tables, *(path for path in others if path.parent == root and waterbirds.recognise(path))])
    path, rows = tables.popitem()
    log.info("Reading the images listed in %s.", path)
    return Data.of(rows), refusals
