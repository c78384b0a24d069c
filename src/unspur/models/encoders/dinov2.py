"""DINOv2 (Oquab et al., 2023), which was trained without labels or text."""

from typing import Any

import timm
import torch

from unspur.downloads import fetch_files
from unspur.models import files
from unspur.models.encoders import Encoder
from unspur.models.preprocessing import Preprocessing

NAME, ARCHITECTURE, MEGABYTES = "DINOv2", "vit_small_patch14_dinov2.lvd142m", 88
PREPROCESSING = Preprocessing((3, 224, 224), "bicubic")


def dinov2() -> Encoder:
    return Encoder(NAME, files.as_backbone(dinov2_network(img_size=PREPROCESSING.size), PREPROCESSING))


def dinov2_network(**options: Any) -> Any:
    (weights,) = fetch_files(NAME, f"timm/{ARCHITECTURE}", ["model.safetensors"], MEGABYTES)
    with torch.random.fork_rng(devices=[]):
        return timm.create_model(ARCHITECTURE, pretrained=True, pretrained_cfg_overlay={"file": weights}, **options)
