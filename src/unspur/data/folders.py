"""Reads class folders, with or without split folders above them."""

import os
from collections.abc import Iterator
from pathlib import Path

from unspur.data.images import IMAGE_SUFFIXES
from unspur.data.rows import Row, SplitName, clean_name, split_named
from unspur.errors import InputError, listing


def read_folders(root: Path) -> list[Row]:
    splits = {folder: split_named(folder.name) for folder in subfolders(root)}
    # A folder named like a split that holds no folders is a class, as `train` is beside `bus`.
    if not any(split and subfolders(folder) for folder, split in splits.items()) and not all(splits.values()):
        return _read_classes(root, "train")
    if strays := [folder.name for folder, split in splits.items() if split is None and has_images(folder)]:
        raise InputError(
            f"{root} holds split folders beside other folders of images ({listing(strays)}); "
            "move those into train, val or test, or out of the folder."
        )
    return [row for folder, split in splits.items() if split for row in _read_classes(folder, split)]


def find_images(root: Path) -> list[Path]:
    """Every image below a folder, in an order that does not depend on the file system."""
    return sorted(_walk_images(root), key=lambda path: path.parts)


def has_images(root: Path) -> bool:
    return any(_walk_images(root))


def _walk_images(root: Path) -> Iterator[Path]:
    for folder, children, names in os.walk(root, followlinks=True):
        children[:] = filter(is_visible, children)
        yield from (Path(folder, name) for name in names if _is_image(name))


def subfolders(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and is_visible(path.name))


def is_visible(name: str) -> bool:
    """False for what operating systems and editors leave behind."""
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def _is_image(name: str) -> bool:
    return is_visible(name) and Path(name).suffix.lower() in IMAGE_SUFFIXES


def _read_classes(root: Path, split: SplitName) -> list[Row]:
    if loose := sorted(path.name for path in root.iterdir() if _is_image(path.name) and path.is_file()):
        raise InputError(
            f"{root} holds images outside any class folder ({listing(loose, 3)}); "
            "move each into its class's folder or away, or list the images in a table."
        )
    return [
        Row(path, clean_name(folder.name), split=split) for folder in subfolders(root) for path in find_images(folder)
    ]
