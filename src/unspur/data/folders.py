"""Reads class folders, with or without split folders above them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from unspur.data.images import names_image
from unspur.data.names import SplitName, clean_name, likeness, refuse_two_spellings, split_named
from unspur.data.rows import Row
from unspur.errors import InputError, listing
from unspur.tracker import log

_LITTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}
)


def read_folders(root: Path) -> list[Row]:
    parts = _split_folders(root)
    classes = {folder: split for part, split in parts.items() for folder in _class_folders(part, split)}
    rows = [
        Row(path, clean_name(folder.name), split=split)
        for folder, split in classes.items()
        for path in find_images(folder)
    ]
    labels = {row.label for row in rows}
    if rows and (empty := sorted({clean_name(folder.name) for folder in classes} - labels)):
        log.warning("These folders in %s hold no images, and so are not classes: %s.", root, listing(empty))
    # Folders that stand side by side are meant to differ, however alike their names are.
    trained = {row.label for row in rows if row.split == "train"}
    alike = {likeness(name): name for name in sorted(trained)}
    for name in sorted(labels - trained):
        refuse_two_spellings(root, "class folder", {name, alike.get(likeness(name), name)})
    return rows


def wrapped(root: Path) -> Path | None:
    """The folder's only folder, if that is no split or class but the data, as unpacking an archive leaves it."""
    folders = subfolders(root)
    if len(folders) != 1 or split_named(folders[0].name) or _loose_images(root) or not subfolders(folders[0]):
        return None
    return None if _loose_images(folders[0]) else folders[0]


def find_images(root: Path) -> list[Path]:
    """Every image below a folder, in an order that does not depend on the file system."""
    return sorted(_walk_images(root), key=lambda path: path.parts)


def has_images(root: Path) -> bool:
    return any(_walk_images(root))


def subfolders(root: Path) -> list[Path]:
    return [path for path in entries(root) if path.is_dir()]


def entries(root: Path) -> list[Path]:
    try:
        return sorted(path for path in root.iterdir() if is_visible(path.name))
    except OSError as error:
        _refuse_folder(error)


def is_visible(name: str) -> bool:
    """False for what operating systems and editors leave behind."""
    return not name.startswith((".", "~$")) and name.casefold() not in _LITTER


def _split_folders(root: Path) -> dict[Path, SplitName]:
    splits = {folder: split_named(folder.name) for folder in subfolders(root)}
    # A folder named like a split that holds no folders is a class, as `train` is beside `bus`.
    if not any(split and subfolders(folder) for folder, split in splits.items()) and not all(splits.values()):
        return {root: "train"}
    if strays := [folder.name for folder, split in splits.items() if split is None and has_images(folder)]:
        raise InputError(
            f"{root} holds split folders beside other folders of images ({listing(strays)}); "
            "move those into train, val or test, or out of the folder."
        )
    return {folder: split for folder, split in splits.items() if split}


def _class_folders(root: Path, split: SplitName) -> list[Path]:
    if loose := _loose_images(root):
        raise InputError(
            f"{root} holds images outside any class folder ({listing(loose, 3)}); "
            "move each into its class's folder or away, or list the images in a table."
        )
    folders = subfolders(root)
    is_doubled = len(folders) == 1 and split_named(folders[0].name) == split and not _loose_images(folders[0])
    return _class_folders(folders[0], split) if is_doubled else folders


def _loose_images(root: Path) -> list[str]:
    return [path.name for path in entries(root) if names_image(path.name) and path.is_file()]


def _walk_images(root: Path) -> Iterator[Path]:
    for folder, children, names in os.walk(root, onerror=_refuse_folder, followlinks=True):
        children[:] = [name for name in children if is_visible(name) and not _loops(Path(folder, name))]
        yield from (Path(folder, name) for name in names if is_visible(name) and names_image(name))


def _loops(folder: Path) -> bool:
    """Whether it is a link back to a folder above it."""
    return folder.is_symlink() and any(folder.samefile(parent) for parent in folder.absolute().parents)


def _refuse_folder(error: OSError) -> NoReturn:
    raise InputError(f"{error.filename} cannot be read ({error.strerror}); check its permissions.") from error
