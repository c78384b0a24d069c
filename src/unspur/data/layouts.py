"""Recognises what the user passed as DATA or IMAGES, and sends it to its reader."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset

from unspur.data.datasets import read_datasets
from unspur.data.folders import find_images, is_visible, read_folders, subfolders
from unspur.data.images import IMAGE_SUFFIXES, Item, Source
from unspur.data.rows import Data, Row, in_order
from unspur.data.table import TABLE_SUFFIXES, NotAListingError, read_paths, read_table
from unspur.errors import InputError, listing
from unspur.tracker import log

PathLike = str | os.PathLike[str]
DataLike = PathLike | Dataset[Any] | Mapping[str, Dataset[Any]]
ImagesLike = PathLike | Image.Image | Dataset[Any] | Sequence[Any]

_NOT_CLASSES = frozenset({"images", "imgs", "masks"})


def read_data(data: DataLike, columns: Mapping[str, str] | None = None) -> Data:
    if isinstance(data, str | os.PathLike):
        path = _existing(data)
        rows = _read_folder(path, columns or {}) if path.is_dir() else read_table(path, columns or {})
        found = Data(rows, in_order(row.label for row in rows))
    elif columns:
        raise InputError("Column names apply to a table, and the data is a Dataset.")
    else:
        found = read_datasets(data if isinstance(data, Mapping) else {"train": data})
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
                sources += find_images(path)
            else:
                sources += read_paths(path, columns or {}) if path.suffix.lower() in TABLE_SUFFIXES else [path]
    else:
        sources += [Item(many, index) for index in range(len(many))]
    if not sources:
        raise InputError(f"No images found; the known endings are {listing(sorted(IMAGE_SUFFIXES), 20)}.")
    return sources


def _existing(name: PathLike) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path


def _read_folder(root: Path, columns: Mapping[str, str]) -> list[Row]:
    """The folder's one table of images if it has one, and otherwise its class folders."""
    tables, refusals = {}, []
    for path in sorted(root.iterdir()):
        if path.suffix.lower() in TABLE_SUFFIXES and is_visible(path.name) and path.is_file():
            try:
                tables[path] = read_table(path, columns)
            except NotAListingError as error:
                refusals.append(error)
    if len(tables) > 1:
        raise InputError(f"{root} holds several tables ({listing(path.name for path in tables)}); pass one of them.")
    if tables:
        path, rows = tables.popitem()
        log.info("Reading the images listed in %s.", path)
        return rows
    folders = {folder.name.casefold() for folder in subfolders(root)}
    if refusals and (columns or len(folders) < 2 or folders & _NOT_CLASSES):
        raise refusals[0]
    if columns:
        raise InputError(f"Column names apply to a table, and {root} holds none.")
    return read_folders(root)
