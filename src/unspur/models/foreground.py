"""DINOv2 (Oquab et al., 2023), which has learned without labels where an image's main object is."""

import threading
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.downloads import fetching
from unspur.errors import InputError, first_line

NAME = "vit_small_patch14_dinov2.lvd142m"
_PATCH = 14
_PATCHES = 144


class Dino:
    def __init__(self, device: torch.device) -> None:
        try:
            with torch.random.fork_rng(devices=[]), fetching(NAME):
                network: Any = timm.create_model(NAME, pretrained=True, dynamic_img_size=True)
        except InputError as error:
            raise InputError("DINOv2 cannot be fetched, as the Hugging Face hub cannot be reached") from error
        except Exception as error:  # the hub client raises many kinds
            raise InputError(f"DINOv2 cannot be fetched ({first_line(error)})") from error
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
