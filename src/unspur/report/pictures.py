"""Small pictures for a page."""

import base64
import io
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

_LONGEST_SIDE = 256
_VEIL = torch.tensor([200.0, 0.0, 200.0]).view(3, 1, 1)
_DARKEST = 0.15


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    caption: str

    @classmethod
    def of(cls, pixels: Tensor, caption: str) -> "Picture":
        image = to_pil_image(pixels).convert("RGB")
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return cls(image, caption)

    @property
    def uri(self) -> str:
        content = io.BytesIO()
        self.image.save(content, "JPEG", quality=85, subsampling=0)
        return data_uri(content.getvalue(), "jpeg")


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def veiled(pixels: Tensor, clear: Tensor) -> Tensor:
    """uint8 pixels (..., C, H, W), purple wherever they are not to be clear."""
    return torch.where(clear, pixels, 0.3 * pixels + 0.6 * _VEIL).byte()


def spotlit(pixels: Tensor, heat: Tensor) -> Tensor:
    """uint8 pixels (..., C, H, W), darkened where the attention (..., 1, H, W) is low."""
    return (pixels * (_DARKEST + (1 - _DARKEST) * heat)).byte()
