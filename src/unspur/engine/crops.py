"""The published baselines' augmentation: a random resized crop and a mirror."""

import numpy as np
from PIL import Image, ImageOps

_LEAST_AREA, _WIDEST, _ATTEMPTS = 0.7, 4 / 3, 10


def random_crop(
    picture: Image.Image, size: tuple[int, int], narrowest: float, random: np.random.Generator
) -> Image.Image:
    """torchvision's version draws from the global generator, which threads would reach in no fixed order."""
    width, height = picture.size
    ratios = np.exp(random.uniform(np.log(narrowest), np.log(_WIDEST), _ATTEMPTS))
    areas = random.uniform(_LEAST_AREA, 1, _ATTEMPTS) * width * height
    drawn = zip(np.sqrt(areas * ratios), np.sqrt(areas / ratios), strict=True)
    largest = min(width, height * _WIDEST), min(height, width / narrowest)
    fitting = next(((across, down) for across, down in drawn if across <= width and down <= height), None)
    across, down = fitting or largest
    left, top = (random.random(2) if fitting else np.full(2, 0.5)) * (width - across, height - down)
    cropped = picture.resize(
        size[::-1], Image.Resampling.BILINEAR, (left, top, min(left + across, width), min(top + down, height))
    )
    return ImageOps.mirror(cropped) if random.random() < 0.5 else cropped
