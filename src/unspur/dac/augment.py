"""Composites, crops and shifts that are drawn afresh for each batch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.dac.compose import compose, mean_colour

_FILLERS = 3
_MOST_ZOOM, _MOST_SHIFT = 0.15, 0.1
_MIN_CROP_AREA = 0.4


def recomposed(images: Tensor, cores: Tensor) -> Tensor:
    """Each core over the next image's background, whose hole is filled from further ones.

    Partners are of any class, and every image is composed, so that neither a seam nor a background tells the label.
    """
    fill = mean_colour(images)
    for step in range(_FILLERS, 1, -1):
        fill = torch.where(cores.roll(step, 0), fill, images.roll(step, 0))
    return compose(images, cores, images.roll(1, 0), cores.roll(1, 0), fill)


def jittered(images: Tensor, flips: bool) -> Tensor:
    """A small random zoom and shift, from torch's global generator."""
    count, _, height, width = images.shape
    draws = torch.rand(4, count) * 2 - 1
    shifts = draws[2:].T * 2 * _MOST_SHIFT * min(height, width) / torch.tensor([width, height])
    return _warped(images, (_MOST_ZOOM * draws[0]).exp(), shifts, (draws[1] < 0) & flips)


def cropped(images: Tensor, draws: Tensor, flips: bool) -> Tensor:
    """A crop of each image, at the image's size. `draws` (4, B) are uniform from 0 to 1."""
    sides = torch.lerp(torch.tensor(_MIN_CROP_AREA), torch.tensor(1.0), draws[0]).sqrt()
    return _warped(images, sides, (2 * draws[2:].T - 1) * (1 - sides[:, None]), (draws[1] < 0.5) & flips)


def _warped(images: Tensor, sides: Tensor, shifts: Tensor, mirrored: Tensor) -> Tensor:
    transform = torch.zeros(len(images), 2, 3)
    transform[:, 1, 1] = sides
    transform[:, 0, 0] = torch.where(mirrored, -sides, sides)
    transform[:, :, 2] = shifts
    grid = F.affine_grid(transform.to(images.device), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
