"""The composite image."""

import torch
from torch import Tensor


def compose(images: Tensor, cores: Tensor, partners: Tensor, partner_cores: Tensor, fill: Tensor) -> Tensor:
    """m x + (1 - m)(1 - m') x' + (1 - m) m' b: each image's core, over its partner with that one's core painted out.

    Images are (B, C, H, W), cores are bool (B, 1, H, W), and the fill b is (C, 1, 1).
    """
    return torch.where(cores, images, torch.where(partner_cores, fill, partners))


def mean_colour(images: Tensor) -> Tensor:
    """The fill b: the batch's mean in each channel, (C, 1, 1)."""
    return images.mean((0, 2, 3)).view(-1, 1, 1)
