"""Opens image files within a size limit, and turns any mode into the picture that a viewer would show."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

MOST_PIXELS = 179_000_000
"""Pillow refuses about as many by default, but any library in the process can lift its limit."""
_WHITE_16 = 65535
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = frozenset(_TURNS[orientation] for orientation in (5, 6, 7, 8))
_ORIENTATION_HOLDERS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The image with only its header read."""
    with Image.open(path) as image:
        require_size(image)
        yield image


def decode_small(image: Image.Image, least_side: int) -> None:
    """Have a JPEG load at a half, a quarter or an eighth. The scale must divide both sides, or a crop would shift."""
    scales = (n for n in (8, 4, 2) if math.gcd(*image.size) % n == 0 and min(image.size) >= n * least_side)
    if scale := next(scales, None):
        image.draft(None, (image.width // scale, image.height // scale))


def require_size(image: Image.Image) -> None:
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError


def size_limit() -> int:
    """Ours, or Pillow's if that is lower."""
    return min(MOST_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MOST_PIXELS))


def upright(image: Image.Image) -> Image.Image:
    image.load()  # a TIFF turns itself as it loads
    if (turn := turn_of(image)) is None:
        return image
    # Pillow's exif_transpose writes the other tags back, which fails on any that has the wrong type.
    turned = image.transpose(turn)
    turned.info = {key: value for key, value in image.info.items() if key not in _ORIENTATION_HOLDERS}
    return turned


def turn_of(image: Image.Image) -> Image.Transpose | None:
    """What makes the image upright, by the tags read so far. Viewers pass over a damaged EXIF block too."""
    with suppress(SyntaxError, ValueError, struct.error):
        # A PNG's own getexif would decode it, in case the tag comes after the pixels.
        return _TURNS.get(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return None


def as_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB, over white. Digests of images in memory are made from this, so its results must not change."""
    if is_deep(image):  # Pillow's own conversion clips these values instead of scaling them
        values = np.asarray(image) * 255 if image.mode == "F" else np.asarray(image) / (_WHITE_16 / 255)
        image = Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def as_shown(image: Image.Image) -> Image.Image:
    """`as_rgb`, after what a viewer takes from beside the pixels: a printing profile, or a clear shade of grey."""
    require_range(image)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):  # viewers pass over a faulty profile too
            inks, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    if is_deep(image) and "transparency" in image.info:
        values = np.asarray(image)
        image = Image.fromarray(np.where(values == image.info["transparency"], _WHITE_16, values))
    return as_rgb(image)


def is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def require_range(image: Image.Image) -> None:
    """32-bit pixels have no agreed black and white, so only the usual ranges are taken."""
    if image.mode in ("F", "I"):
        values, white = np.asarray(image), 1 if image.mode == "F" else _WHITE_16
        if not (values.min() > -1e-3 and values.max() < white + 1e-3):
            raise ValueError(f"its values are outside 0 to {white}; save it with 8 or 16 bits, unsigned")
