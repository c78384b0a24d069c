"""DINOv2 (Oquab et al., 2023), which has learned without labels where an image's main object is."""

import threading

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.models.encoders.dinov2 import dinov2_network

_PATCH = 14
_PATCHES = 144


class Dino:
    def __init__(self, device: torch.device) -> None:
        network = dinov2_network(dynamic_img_size=True)
        self._network = network.to(device).eval().requires_grad_(False)
        self._heard = heard = threading.local()
        network.blocks[-1].attn.qkv.register_forward_hook(lambda module, inputs, output: setattr(heard, "qkv", output))
        self._mean, self._std = (
            torch.tensor(network.pretrained_cfg[name], device=device).view(3, 1, 1) for name in ("mean", "std")
        )

    def patches(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Pixels from 0 to 1, to unit features (B, h, w, D) and the class token's log attention (B, h, w)."""
        height, width = pixels.shape[2:]
        grid = [max(round(side * (_PATCHES / (height * width)) ** 0.5), 2) for side in (height, width)]
        images = F.interpolate(pixels, [_PATCH * side for side in grid], mode="bicubic", antialias=True)
        attention = self._network.blocks[-1].attn
        tokens = self._network.forward_features((images - self._mean) / self._std)
        queries, keys, _ = self._heard.qkv.float().unflatten(2, (3, attention.num_heads, -1)).unbind(2)
        weights = ((queries[:, :1] * keys[:, 1:]).sum(3) * attention.scale).softmax(1).mean(2)
        return F.normalize(tokens[:, 1:].float(), dim=2).unflatten(1, grid), weights.log().unflatten(1, grid)
