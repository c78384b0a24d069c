"""From image files to batches of the model's pixels."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from unspur.data.images import Source, decode
from unspur.models.preprocessing import Preprocessing
from unspur.parallel.threads import ahead, decoders
from unspur.parallel.training import own_slice, whole

_DETAIL = 2
_MOST_KEPT_BYTES = 256 * 2**20
_WORTH_KEEPING = 4

Prepare = Callable[[int, tuple[int, int]], Tensor]
"""From an image's index, and its batch and place there, to uint8 pixels (C, H, W)."""


def picture_for(source: Source, preprocessing: Preprocessing) -> Image.Image:
    """A large JPEG is decoded at a reduced size, though at least twice the size that it will be resized to."""
    if not preprocessing.smooths:
        return decode(source)
    return decode(source, math.ceil(_DETAIL * max(preprocessing.size) / preprocessing.crop_pct))


def model_pixels(
    source: Source, preprocessing: Preprocessing, thumbnails: dict[object, Tensor] | None = None
) -> Tensor:
    """uint8 (C, H, W). Large photos cost the most to decode, so theirs go into `thumbnails` until that is full."""
    if thumbnails is None or not isinstance(source, Path):
        return preprocessing.pixels(picture_for(source, preprocessing))
    key = source, preprocessing, preprocessing.processor is None
    if key in thumbnails:
        return thumbnails[key]
    picture = picture_for(source, preprocessing)
    pixels = preprocessing.pixels(picture)
    is_large = math.prod(picture.size) >= _WORTH_KEEPING * math.prod(preprocessing.size)
    if is_large and len(thumbnails) * pixels.nbytes < _MOST_KEPT_BYTES:
        thumbnails[key] = pixels
    return pixels


def training_batches(
    batches: Sequence[Tensor], prepare: Prepare, shape: Sequence[int], overlap: bool
) -> Iterator[Tensor]:
    """uint8 pixels for each tensor of indices. Few are held at a time, and each process decodes only its slice.

    Without `overlap`, decoding and training take turns: on a CPU, one busy core holds up all the others' operations.
    """

    def load(number: int) -> Tensor:
        places = list(enumerate(batches[number].tolist()))[own_slice(len(batches[number]))]
        pixels = [prepare(index, (number, at)) for at, index in places]
        return torch.stack(pixels) if pixels else torch.empty(0, *shape, dtype=torch.uint8)

    numbers, threads = range(len(batches)), decoders()
    turns = (list(ahead(load, numbers[first : first + threads], threads)) for first in numbers[::threads])
    parts = ahead(load, numbers, threads) if overlap else itertools.chain.from_iterable(turns)
    for part, batch in zip(parts, batches, strict=True):
        yield whole(part, len(batch))
