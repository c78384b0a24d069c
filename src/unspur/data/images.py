"""Reads an image from a file or a Dataset's item, checks it, and gives it a digest."""

import hashlib
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from unspur.data.pictures import (
    SIDEWAYS,
    as_rgb,
    as_shown,
    decode_small,
    opened,
    require_range,
    require_size,
    size_limit,
    turn_of,
    upright,
)
from unspur.errors import InputError, first_line

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
    | {".jp2", ".jpe", ".pbm", ".pnm"}
    | {".heic", ".heif"}  # Pillow needs a plug-in for these: better named as unreadable than passed over
)
_UNREADABLE = (OSError, SyntaxError, ValueError, EOFError, struct.error, Image.DecompressionBombError)
_DIGITS = 20
_DATASET_LOCK = threading.Lock()  # we decode in threads, and a Dataset may share one file handle


@dataclass(frozen=True, slots=True)
class Item:
    """One position in a torch Dataset, or in any sequence of images."""

    dataset: Any
    index: int

    def __str__(self) -> str:
        return f"item {self.index}"


Source = Path | Item
Facts = tuple[str, tuple[int, int]]
"""An image's digest, and its height and width."""


@dataclass(frozen=True, slots=True)
class Skipped:
    source: str
    reason: str

    def __str__(self) -> str:
        return f"{self.source} ({self.reason})"


class UnreadableError(InputError):
    def __init__(self, image: Skipped) -> None:
        super().__init__(image)
        self.image = image


class UnreadableImagesError(InputError):
    """`images` holds every one of them, while the message names the first few."""

    images: Sequence[Skipped] = ()


def names_image(name: str) -> bool:
    return "." + name.strip().rpartition(".")[2].lower() in IMAGE_SUFFIXES and "." in name


def decode(source: Source, least_side: int | None = None) -> Image.Image:
    """The upright 8-bit RGB picture. A JPEG file may be scaled down, as long as each side keeps `least_side`."""
    with reading(source):
        return as_shown(_load(source, least_side))


def inspect(source: Source, any_range: bool = False) -> Facts:
    """Check that an image is whole, as cheaply as its format allows. A mask's values may have `any_range`.

    A digest starts with what was hashed: `f` for a file's bytes, `p` for the pixels of an image in memory.
    Saved models hold digests, so the way they are made must not change.
    """
    with reading(source):
        if isinstance(source, Item):
            image = _load(source)
            require_range(image)
            return "p" + hashlib.sha256(as_rgb(image).tobytes()).hexdigest()[:_DIGITS], (image.height, image.width)
        with opened(source) as image:
            size = _check(image)
            if not any_range:
                require_range(image)
    return digest_of(source), size


def digest_of(source: Source) -> str:
    """As `inspect` gives it, without decoding a file."""
    if isinstance(source, Item):
        return inspect(source)[0]
    with reading(source), source.open("rb") as file:
        return "f" + hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]


def length_of(source: Source) -> int | None:
    """A file's bytes, or None if it is missing. All images in memory have the length -1."""
    with suppress(OSError, ValueError):
        return source.stat().st_size if isinstance(source, Path) else -1
    return None


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Turn the many ways in which decoding fails into an error that names the image."""
    try:
        yield
    except _UNREADABLE as error:
        raise UnreadableError(Skipped(str(source), _reason(error))) from error


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "no such file"
    if isinstance(error, Image.UnidentifiedImageError):
        return "not an image that Pillow can open"
    if isinstance(error, Image.DecompressionBombError):
        return f"over the limit of {size_limit() / 1e6:.3g} megapixels; scale it down"
    return first_line(error)


def _check(image: Image.Image) -> tuple[int, int]:
    """Read the file to its end, and return its upright height and width."""
    if image.format not in ("PNG", "JPEG"):
        return upright(image).size[::-1]
    size = image.size if turn_of(image) in SIDEWAYS else image.size[::-1]
    if image.format == "PNG":
        image.verify()
    else:
        image.draft("L", (1, 1))
        image.load()
    return size


def _load(source: Source, least_side: int | None = None) -> Image.Image:
    if isinstance(source, Item):
        return upright(_fetch(source))
    with opened(source) as image:
        if least_side:
            decode_small(image, least_side)
        return upright(image)


def _fetch(item: Item) -> Image.Image:
    with _DATASET_LOCK:
        value = item.dataset[item.index]
        image = value[0] if isinstance(value, tuple | list) else value
        if isinstance(image, Image.Image):
            require_size(image)
            image.load()
            return image
    if isinstance(image, str | Path):
        return _load(Path(image))
    pixels = np.asarray(image.detach().cpu() if isinstance(image, torch.Tensor) else image)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if pixels.dtype.kind == "f":
        if not (pixels.min() > -1e-3 and pixels.max() < 1 + 1e-3):
            raise ValueError("its values are outside 0 to 1; leave normalising to the model's own preprocessing")
        pixels = (pixels * 255).round().astype(np.uint8)
    if pixels.dtype != np.uint8 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        raise ValueError(f"an array of {pixels.dtype} with shape {pixels.shape} is not an image")
    return Image.fromarray(pixels)
