"""The composite image."""

import torch
from torch import Tensor

from unspur.dac.masking import SHARES, masks_by_share


def compose(images: Tensor, cores: Tensor, partners: Tensor, partner_cores: Tensor, fill: Tensor) -> Tensor:
    """m x + (1 - m)(1 - m') x' + (1 - m) m' b: each image's core, over its partner with that one's core painted out.

    Images are (B, C, H, W), cores are bool (B, 1, H, W), and the fill b is (C, 1, 1).
    """
    return torch.where(cores, images, torch.where(partner_cores, fill, partners))


def mean_colour(images: Tensor) -> Tensor:
    """The fill b: the batch's mean in each channel, (C, 1, 1)."""
    return images.mean((0, 2, 3)).view(-1, 1, 1)


def calibration_images(images: Tensor, maps: Tensor) -> Tensor:
    """From shuffled real images, a mix of what the backbone will see: composites both ways, and masked images."""
    masks = masks_by_share(maps.to(images.device), (images.shape[2], images.shape[3]), SHARES)
    positions = torch.arange(len(images), device=images.device)
    cores = masks[positions % len(SHARES), positions] ^ (positions % 2 == 1).view(-1, 1, 1, 1)
    mix = compose(images, cores, images.roll(1, 0), cores.roll(1, 0), mean_colour(images))
    mix[::4] = images[::4] * cores[::4]
    return mix
