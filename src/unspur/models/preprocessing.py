"""How a picture becomes a model's input. It is the model's own evaluation transform, split so batches share work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, create_transform
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from unspur.errors import InputError


@dataclass(frozen=True)
class Preprocessing:
    """The fields are timm's."""

    input_size: tuple[int, int, int]
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = IMAGENET_DEFAULT_STD
    crop_pct: float = 1.0
    crop_mode: str = "squash"
    processor: Any = field(default=None, repr=False, compare=False)
    """A Hugging Face image processor. If there is one, it does the resizing and cropping."""

    def __post_init__(self) -> None:
        channels = self.input_size[0]
        if channels not in (1, 3):
            raise InputError(f"The model takes {channels} channels, and unspur reads only grey and colour images.")
        if min(self.size) < 1:
            raise InputError("The image size must be positive, not {}x{}.".format(*self.size))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Preprocessing":
        values = {name: config[name] for name in _SETTINGS}
        values.update({name: tuple(values[name]) for name in ("input_size", "mean", "std")})
        return cls(**values)

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SETTINGS}

    @property
    def size(self) -> tuple[int, int]:
        return self.input_size[1:]

    @property
    def smooths(self) -> bool:
        """Whether a large picture is averaged down, so that its finest detail never reaches the model."""
        if self.processor is not None:
            return bool(getattr(self.processor, "do_resize", False) and getattr(self.processor, "resample", 0))
        return self.interpolation != "nearest"

    def whole_image_at(self, size: tuple[int, int]) -> "Preprocessing":
        """Resize to this height and width, and crop nothing."""
        if getattr(self.processor, "do_flip_channel_order", False):
            raise InputError("This model works only with its own image processor; leave out --image-size.")
        return replace(self, input_size=(self.input_size[0], *size), crop_pct=1.0, crop_mode="squash", processor=None)

    def normalised_by(self, mean: float | Sequence[float], std: float | Sequence[float]) -> "Preprocessing":
        """Each is one number, or one for each channel, on a scale where white is 1."""
        channels = self.input_size[0]
        means, stds = (torch.as_tensor(values, dtype=torch.float64).flatten() for values in (mean, std))
        if {len(means), len(stds)} - {1, channels} or not (torch.cat([means, stds.log()]).isfinite().all()):
            raise InputError(
                f"--mean and --std each need one number, or one for each of the model's {channels} channels, "
                f"and --std must be positive; they are {mean} and {std}."
            )
        return replace(self, mean=tuple(means.expand(channels).tolist()), std=tuple(stds.expand(channels).tolist()))

    def pixels(self, image: Image.Image) -> Tensor:
        """Resize and crop an RGB picture: uint8 (C, H, W)."""
        return self._resize(image.convert("L") if self.input_size[0] == 1 else image)

    def as_is(self, image: Image.Image) -> Tensor:
        """A picture that already has the model's size: uint8 (C, H, W)."""
        return pil_to_tensor(image.convert("L" if self.input_size[0] == 1 else "RGB"))

    def mask(self, image: Image.Image) -> Tensor:
        """Resize and crop a grey mask as `pixels` does its picture: bool (1, H, W), true where it is not zero."""
        return self._resize_mask(image.convert("L" if self.input_size[0] == 1 else "RGB"))[:1] != 0

    def normalise(self, pixels: Tensor) -> Tensor:
        """uint8 (B, C, H, W) to the network's float32 input."""
        mean, std = self._statistics(pixels.device)
        return pixels.float().div_(255).sub_(mean).div_(std)

    def unnormalise(self, images: Tensor) -> Tensor:
        """The network's input, as pixels from 0 to 1."""
        mean, std = self._statistics(images.device)
        return images * std + mean

    def _statistics(self, device: torch.device) -> Tensor:
        return torch.tensor([self.mean, self.std], dtype=torch.float32, device=device)[..., None, None]

    @cached_property
    def _resize(self) -> Callable[[Image.Image], Tensor]:
        if self.processor is not None:
            return self._processed()
        return create_transform(**self.config(), normalize=False)

    @cached_property
    def _resize_mask(self) -> Callable[[Image.Image], Tensor]:
        if self.processor is not None:
            return self._processed(resample=Image.Resampling.NEAREST)
        padded_black = replace(self, interpolation="nearest", mean=(0,) * self.input_size[0])  # timm pads with the mean
        return padded_black._resize

    def _processed(self, **options: Any) -> Callable[[Image.Image], Tensor]:
        options |= {"do_rescale": False, "do_normalize": False, "return_tensors": "pt"}
        if hasattr(self.processor, "include_top"):  # EfficientNet's second normalisation
            options["include_top"] = False
        return lambda image: self.processor(image, **options)["pixel_values"][0].to(torch.uint8)


_SETTINGS = [each.name for each in fields(Preprocessing) if each.name != "processor"]
