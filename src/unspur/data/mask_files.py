"""Tells masks from the photos that they lie beside, mostly by the names of files and folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unspur.data.folder_names import is_holder, words_of
from unspur.data.images import UnreadableError, decode

_LOOKED_AT, _MOST_COLOURS = 5, 8
_WORDS = "masks?|segs?|segmentations?|segmaps?|gt|ground[ _-]?truths?"
_MARKED = re.compile(
    rf"(?P<before>.+?)(?:[ _.-]+|(?<=\d))(?:{_WORDS})(?:[ _-]?\d+)?|(?:{_WORDS})[ _.-]+(?P<after>.+)", re.IGNORECASE
)
_FOLDER = re.compile(rf"(.+ )?({_WORDS}|labels|annotations)")
_PHOTO_WORD = re.compile(r"^(image|img)[ _.-]+|[ _.-]+(image|img)$", re.IGNORECASE)

_Key = tuple[Path, str]


@dataclass(frozen=True)
class Sorted:
    photos: dict[Path, Path | None]
    """Each photo, with its mask if it has exactly one."""
    masks: list[Path]


def sort_out_masks(root: Path, images: Sequence[Path]) -> Sorted:
    """A name alone makes no mask, as a photo may show one: its folder must hold the twin of some photo."""
    homes = {folder: _home_of(root, folder) for folder in {image.parent for image in images}}
    photos: dict[_Key, list[Path]] = defaultdict(list)
    suspects: dict[Path, _Key] = {}
    for image in images:
        (home, holds_masks), marked = homes[image.parent], _MARKED.fullmatch(image.stem)
        key = home, _PHOTO_WORD.sub("", marked["before"] or marked["after"] if marked else image.stem)
        if marked or holds_masks:
            suspects[image] = key
        else:
            photos[key].append(image)
    proven = {image.parent for image, key in suspects.items() if key in photos}
    # `masks` beside `images` holds masks however they are named.
    held = {folder.parent for folder in homes if folder != root and is_holder(folder.name)}
    proven |= {folder for folder, (_, holds_masks) in homes.items() if holds_masks and folder.parent in held}
    masks = {image: key for image, key in suspects.items() if image.parent in proven}
    twins: dict[_Key, list[Path]] = defaultdict(list)
    for image, key in masks.items():
        twins[key].append(image)
    own = {photos[key][0]: found[0] for key, found in twins.items() if len(found) == len(photos.get(key, ())) == 1}
    return Sorted({image: own.get(image) for image in images if image not in masks}, list(masks))


def names_masks(folder: str) -> bool:
    return bool(_FOLDER.fullmatch(" ".join(words_of(folder))))


def are_flat(images: Sequence[Path]) -> bool:
    """Whether the first few are drawn in a few colours, as masks are and photos are not."""
    with suppress(UnreadableError):
        return bool(images) and all(decode(image).getcolors(_MOST_COLOURS) for image in images[:_LOOKED_AT])
    return False


def _home_of(root: Path, folder: Path) -> tuple[Path, bool]:
    """The folder without the levels named like `images` or `masks`, and whether one is named like `masks`."""
    parts = folder.relative_to(root).parts
    kept = [part for part in parts if not (names_masks(part) or is_holder(part))]
    return Path(*kept), any(map(names_masks, parts))
