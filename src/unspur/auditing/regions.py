"""The parts of an image that an audit swaps. Masks are bool (N, 1, H, W)."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from unspur.dac.masking import masks_by_share

SPOT = 0.05
_SPECK = 0.25


def whole(masks: Tensor) -> Tensor:
    """Without holes, and without specks, since a mark far from the object can be taken for a part of it."""
    cleaned = []
    for mask in masks[:, 0].numpy():
        parts = ndimage.label(mask)[0]
        areas = np.bincount(parts.ravel(), mask.ravel())
        cleaned.append(ndimage.binary_fill_holes(mask & (areas >= _SPECK * areas.max())[parts]))
    return torch.from_numpy(np.stack(cleaned))[:, None]


def grown(masks: Tensor, margin: float) -> Tensor:
    """Wider all round, by a share of the image's side."""
    reach = margin * math.sqrt(masks.shape[2] * masks.shape[3])
    wider = [ndimage.distance_transform_edt(~mask) <= reach if mask.any() else mask for mask in masks[:, 0].numpy()]
    return torch.from_numpy(np.stack(wider))[:, None]


def scattered(masks: Tensor, generator: torch.Generator) -> Tensor:
    """The same shapes at random places, wrapping round the edges so that each keeps its size."""
    shifts = (torch.randint(side, (len(masks),), generator=generator).tolist() for side in masks.shape[2:])
    return torch.stack([mask.roll((down, across), (1, 2)) for mask, down, across in zip(masks, *shifts, strict=True)])


def strongest(heat: Tensor, share: float) -> Tensor:
    """The share of each image that has the most attention (N, 1, H, W), or less where the rest has none."""
    return masks_by_share(heat[:, 0], (heat.shape[2], heat.shape[3]), [1 - share])[0] & (heat > 0)
