"""Finds images that are other images saved again or resized, which their digests cannot show."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from unspur.data.images import Source, decode
from unspur.parallel.threads import ahead, decoders
from unspur.tracker import Tracker

THUMBNAIL_SIDE = 16
# The root mean square difference of two thumbnails, over their own spread. Resizing and JPEG stay well below it.
MAX_DIFFERENCE = 0.08
MAX_PIXEL_DIFFERENCE = 16  # of 255: frames of a fixed camera differ little on the whole, but much in one place
_BATCH = 1024


def thumbnails(sources: Sequence[Source], tracker: Tracker) -> Tensor:
    """uint8 (N, D)."""

    def thumbnail(source: Source) -> Tensor:
        picture = decode(source, 8 * THUMBNAIL_SIDE).resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR)
        return pil_to_tensor(picture).flatten()

    counted = tracker.track(sources, "Looking for copies", len(sources))
    made = [each for _, each in zip(counted, ahead(thumbnail, sources, decoders()), strict=True)]
    return torch.stack(made) if made else torch.empty(0, 3 * THUMBNAIL_SIDE**2, dtype=torch.uint8)


def are_copies(candidates: Tensor, originals: Tensor) -> Tensor:
    """Bool (N,): which of the first thumbnails look the same as any of the second."""
    found = torch.zeros(len(candidates), dtype=torch.bool)
    images = candidates.float()
    limits = MAX_DIFFERENCE * (images - images.mean(1, keepdim=True)).norm(dim=1, keepdim=True)
    for batch in originals.split(_BATCH):
        alike = torch.cdist(images - 128, batch.float() - 128) <= limits
        rows, columns = alike.any(1), alike.any(0)
        worst = torch.cdist(images[rows], batch[columns].float(), torch.inf)
        found[rows] |= (alike[rows][:, columns] & (worst <= MAX_PIXEL_DIFFERENCE)).any(1)
    return found
