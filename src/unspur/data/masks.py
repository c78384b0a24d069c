"""The user's own masks: image files that are not black on the object."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from unspur.data.images import inspect, reading
from unspur.data.pictures import opened, upright
from unspur.data.rows import Row
from unspur.data.survey import inspect_all
from unspur.errors import InputError, listing
from unspur.tracker import Tracker

_MOST_STRETCH = 0.05
_MOST_LABELS = 8


def read_mask(path: Path) -> Image.Image:
    """White on the object. In a cut-out, that is what is opaque, and otherwise what is not black."""
    with reading(path), opened(path) as stored:
        image = upright(stored)
    opacity = np.asarray(image.convert("RGBA").getchannel("A"))
    if opacity.min() < opacity.max():
        inside = opacity > 127
    else:
        values = np.atleast_3d(np.asarray(image if len(image.getbands()) == 1 else image.convert("RGB"))).max(2)
        # A few distinct values are labels, such as 0 and 1. Many are the soft edge of a drawing, or JPEG's noise.
        labels = stored.format != "JPEG" and len(np.unique(values)) <= _MOST_LABELS
        inside = values > (0 if labels else values.max() / 2)
    return Image.fromarray(inside).convert("L")


def check_masks(rows: Sequence[Row], tracker: Tracker) -> None:
    """Stop unless each surveyed row's mask can be read, and has its image's shape at some scale."""
    masked = [(row.mask, row.size) for row in rows if row.mask]
    if not masked:
        return
    facts = inspect_all([mask for mask, _ in masked], tracker, partial(inspect, any_range=True))
    if misfits := [
        mask
        for (mask, (height, width)), (_, size) in zip(masked, facts, strict=True)
        if abs(size[0] * width / (size[1] * height) - 1) > _MOST_STRETCH
    ]:
        raise InputError(f"{len(misfits)} masks do not have their image's shape: {listing(misfits, 3)}.")
