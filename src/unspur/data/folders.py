"""Reads class folders, with or without split folders above them."""

import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NoReturn

from unspur.data.folder_names import is_holder, not_classes, renamed_splits
from unspur.data.images import names_image
from unspur.data.mask_files import Sorted, are_flat, names_masks, sort_out_masks
from unspur.data.names import SplitName, clean_name, likeness, refuse_two_spellings, split_named
from unspur.data.rows import Row
from unspur.errors import InputError, listing
from unspur.tracker import log

_LITTER = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}
)


class NotClassFoldersError(InputError):
    """The folders do not say which class the images are of."""


def read_folders(root: Path) -> list[Row]:
    parts = split_folders(root)
    classes = {folder: split for part, split in parts.items() for folder in _class_folders(part, split)}
    found = {folder: sort_out_masks(folder, find_images(folder)) for folder in classes}
    rows = [
        Row(path, clean_name(folder.name), split=split, mask=mask)
        for folder, split in classes.items()
        for path, mask in found[folder].photos.items()
    ]
    _refuse_class_of_masks(found)
    if masks := [mask for each in found.values() for mask in each.masks]:
        unused = len(masks) - sum(row.mask is not None for row in rows)
        log.warning(
            "Took %d files for masks and not for photos (%s)%s; rename any that are photos.",
            len(masks),
            listing(masks, 3),
            f", and left out {unused} of them that are not the one mask of one photo" if unused else "",
        )
    labels = {row.label for row in rows}
    if rows and (empty := sorted({clean_name(folder.name) for folder in classes} - labels)):
        log.warning("These folders in %s hold no images, and so are not classes: %s.", root, listing(empty))
    _warn_of_same_subfolders(root, [folder for folder, split in classes.items() if split == "train"])
    # Folders that stand side by side are meant to differ, however alike their names are.
    trained = {row.label for row in rows if row.split == "train"}
    alike = {likeness(name): name for name in sorted(trained)}
    for name in sorted(labels - trained):
        refuse_two_spellings(root, "class folder", {name, alike.get(likeness(name), name)})
    return rows


def wrapped(root: Path) -> Path | None:
    """The folder's only folder, if that is no split or class but the data, as unpacking an archive leaves it."""
    folders = _lone_holder(root) or subfolders(root)
    if len(folders) != 1 or split_named(folders[0].name) or _loose_images(root) or not subfolders(folders[0]):
        return None
    return None if _loose_images(folders[0]) else folders[0]


def find_images(root: Path) -> list[Path]:
    """Every image below a folder, in an order that does not depend on the file system."""
    return sorted(_walk_images(root), key=lambda path: path.parts)


def find_photos(root: Path) -> list[Path]:
    """The images below a folder, less their masks."""
    found = sort_out_masks(root, find_images(root))
    if found.masks:
        log.warning(
            "Left out %d files that are named like masks (%s); rename any that are photos.",
            len(found.masks),
            listing(found.masks, 3),
        )
    return list(found.photos)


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


def split_folders(root: Path) -> dict[Path, SplitName]:
    """Without split folders, the folder itself is the training split."""
    folders = subfolders(root)
    renamed = renamed_splits([folder.name for folder in folders if has_images(folder)])
    splits = {folder: split_named(folder.name) or renamed.get(folder.name) for folder in folders}
    # A folder named like a split that holds no folders is a class, as `train` is beside `bus`.
    holds_classes = any(split and subfolders(folder) for folder, split in splits.items())
    if not (renamed or holds_classes or all(splits.values())):
        return {root: "train"}
    if strays := [folder.name for folder, split in splits.items() if split is None and has_images(folder)]:
        raise NotClassFoldersError(
            f"{root} holds split folders beside other folders of images ({listing(strays)}); "
            "move those into train, val or test, or out of the folder."
        )
    return {folder: split for folder, split in splits.items() if split}


def _class_folders(root: Path, split: SplitName) -> list[Path]:
    if loose := _loose_images(root):
        raise NotClassFoldersError(
            f"{root} holds images outside any class folder ({listing(loose, 3)}); "
            "move each into its class's folder or away, or list the images in a table."
        )
    folders = subfolders(root)
    if (holder := _lone_holder(root)) and not _loose_images(holder[0]):
        return _class_folders(holder[0], split)
    is_doubled = len(folders) == 1 and (split_named(folders[0].name) == split or folders[0].name == root.name)
    if is_doubled and not _loose_images(folders[0]):
        return _class_folders(folders[0], split)
    if others := not_classes([folder.name for folder in folders if has_images(folder)]):
        raise NotClassFoldersError(
            f"{root} has folders named like parts of a data set, not like classes ({listing(others, 3)}); "
            "put the images in a folder named after each class, or list them in a table with path and label columns."
        )
    return folders


def _refuse_class_of_masks(found: Mapping[Path, Sorted]) -> None:
    """A class may show face masks, so here the pixels decide."""
    suspects = [folder for folder in found if names_masks(folder.name)]
    others = [next(iter(each.photos)) for folder, each in found.items() if folder not in suspects and each.photos]
    for folder in suspects:
        if are_flat(list(found[folder].photos)) and others and not are_flat(others):
            raise NotClassFoldersError(
                f"{folder} holds masks and not a class of photos; move each beside its photo as NAME_mask.png, or away."
            )


def _lone_holder(root: Path) -> list[Path]:
    """The only folder with images, if it is named like `images`."""
    filled = list(islice(filter(has_images, subfolders(root)), 2))
    return filled if len(filled) == 1 and is_holder(filled[0].name) else []


def _warn_of_same_subfolders(root: Path, classes: list[Path]) -> None:
    """Names cannot tell `cat/indoor` beside `dog/indoor` from `monday/cat` beside `tuesday/cat`."""
    inner = {tuple(child.name for child in subfolders(folder)) for folder in classes}
    if len(classes) > 1 and len(inner) == 1 and len(names := inner.pop()) > 1 and not not_classes(names):
        log.warning(
            "The classes in %s are taken to be %s, though each holds the same folders (%s); "
            "if those are the classes, move them up a level.",
            root,
            listing((folder.name for folder in classes), 3),
            listing(names, 3),
        )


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
