"""Turns a file or a Dataset's item into the picture that a viewer would show."""

import hashlib
import io
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps

from unspur.errors import InputError, first_line

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
    | {".heic", ".heif"}  # Pillow needs a plug-in for these: better named as unreadable than passed over
)
_UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
_DATASET_LOCK = threading.Lock()  # we decode in threads, and a Dataset may share one file handle


@dataclass(frozen=True, slots=True)
class Item:
    """One position in a torch Dataset, or in any sequence of images."""

    dataset: Any
    index: int

    def __str__(self) -> str:
        return f"item {self.index}"


Source = Path | Item


def decode(source: Source) -> Image.Image:
    """The upright 8-bit RGB picture."""
    try:
        if isinstance(source, Item):
            return _as_shown(_fetch(source))
        with Image.open(source) as image:
            image.load()
            return _as_shown(image)
    except _UNREADABLE as error:
        raise _unreadable(source, error) from error


def inspect(source: Source) -> tuple[str, tuple[int, int]]:
    """Check that an image is whole, as cheaply as its format allows. Returns its digest, and its height and width.

    A digest starts with what was hashed: `f` for a file's bytes, `p` for the pixels of an image in memory.
    Saved models hold digests, so the way they are made must not change.
    """
    if isinstance(source, Item):
        picture = decode(source)
        return "p" + _hash(picture.tobytes()), (picture.height, picture.width)
    try:
        content = source.read_bytes()
        with Image.open(io.BytesIO(content)) as image:
            size = (image.height, image.width)
            if image.format == "PNG":
                image.verify()
            else:
                if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                    size = (image.width, image.height)
                image.draft("L", (1, 1))
                image.load()
    except _UNREADABLE as error:
        raise _unreadable(source, error) from error
    return "f" + _hash(content), size


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _unreadable(source: Source, error: Exception) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{source} (no such file)")
    if isinstance(error, Image.UnidentifiedImageError):
        return InputError(f"{source} (not an image that Pillow can open)")
    return InputError(f"{source} ({first_line(error)})")


def _as_shown(image: Image.Image) -> Image.Image:
    if ExifTags.Base.Orientation in image.getexif():
        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save them with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values to white
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _fetch(item: Item) -> Image.Image:
    with _DATASET_LOCK:
        value = item.dataset[item.index]
        image = value[0] if isinstance(value, tuple | list) else value
        if isinstance(image, Image.Image):
            image.load()
            return image
    if isinstance(image, str | Path):
        return decode(Path(image))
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
