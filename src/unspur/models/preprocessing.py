"""How a picture becomes a model's input. It is timm's own evaluation transform, split so that batches share work."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from timm.data import create_transform, resolve_input_data_config
from torch import Tensor, nn

from unspur.errors import InputError

SMALLEST_SIDE = 32
"""A CNN shrinks each side 32 times, so smaller images are enlarged to this."""


@dataclass(frozen=True)
class Preprocessing:
    input_size: tuple[int, int, int]
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_pct: float
    crop_mode: str

    @classmethod
    def of(cls, network: nn.Module) -> "Preprocessing":
        config = resolve_input_data_config(network)
        channels, height, width = config["input_size"]
        if channels not in (1, 3):
            raise InputError(f"The model takes {channels} channels, and unspur reads only grey and colour images.")
        return cls(
            input_size=(channels, height, width),
            interpolation=config["interpolation"],
            mean=tuple(config["mean"]),
            std=tuple(config["std"]),
            crop_pct=config["crop_pct"],
            crop_mode=config["crop_mode"],
        )

    @property
    def size(self) -> tuple[int, int]:
        return self.input_size[1:]

    def whole_image_at(self, size: tuple[int, int]) -> "Preprocessing":
        """Resize to this height and width, and crop nothing."""
        height, width = (max(side, SMALLEST_SIDE) for side in size)
        return replace(self, input_size=(self.input_size[0], height, width), crop_pct=1.0, crop_mode="squash")

    def fitted_to(self, size: tuple[int, int]) -> "Preprocessing":
        """Take images whole at their own size, unless they are larger than this preprocessing makes them."""
        return self.whole_image_at(size) if size[0] * size[1] <= self.size[0] * self.size[1] else self

    def pixels(self, image: Image.Image) -> Tensor:
        """Resize and crop an RGB picture: uint8 (C, H, W)."""
        return self._resize(image.convert("L") if self.input_size[0] == 1 else image)

    def normalise(self, pixels: Tensor) -> Tensor:
        """uint8 (B, C, H, W) to the network's float32 input."""
        mean, std = (torch.tensor(values, device=pixels.device).view(-1, 1, 1) for values in (self.mean, self.std))
        return pixels.float().div_(255).sub_(mean).div_(std)

    def config(self) -> dict[str, Any]:
        return asdict(self)

    @cached_property
    def _resize(self) -> Callable[[Image.Image], Tensor]:
        return create_transform(**self.config(), normalize=False)
