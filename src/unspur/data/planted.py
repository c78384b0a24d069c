"""The demo's data: scikit-learn's handwritten digits, over a background that nearly always gives the class away."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from unspur.data.table import write_table

SIDE = 48
_DIGIT_SIDE = 24
_BRIGHTNESS = 0.6
_CLASSES = ("even", "odd")
_SCENES = ("temple", "flower")
_IMAGES = {"train": 2400, "val": 600, "test": 1000}
_TRAINING_AGREEMENT = 0.95


def write_planted_set(folder: Path, seed: int) -> None:
    """Write the images and their table. No handwritten digit is in two splits."""
    random = np.random.default_rng(seed)
    digits = load_digits()
    photos = [Image.fromarray(photo).reduce(2) for photo in load_sample_images().images]
    pools = [np.array_split(random.permutation(digits.images[digits.target % 2 == label]), 4) for label in (0, 1)]
    parts = {"train": (0, 1), "val": (2,), "test": (3,)}
    rows = []
    (folder / "images").mkdir(parents=True)
    for split, count in _IMAGES.items():
        glyphs = [np.concatenate([pool[part] for part in parts[split]]) for pool in pools]
        for index in range(count):
            label = index % 2
            agrees = random.random() < _TRAINING_AGREEMENT if split == "train" else index % 4 < 2
            scene = label if agrees else 1 - label
            path = f"images/{split}-{index:04}.png"
            draw_digit(random.choice(glyphs[label]), photos[scene], random).save(folder / path, compress_level=1)
            rows.append((path, _CLASSES[label], _SCENES[scene], split))
    write_table(folder, rows)


def draw_digit(glyph: np.ndarray, photo: Image.Image, random: np.random.Generator) -> Image.Image:
    """A glyph (8 x 8, from 0 to 16) in white, somewhere near the middle of a random crop of the photo."""
    left, top = (int(random.integers(side - SIDE)) for side in photo.size)
    image = photo.crop((left, top, left + SIDE, top + SIDE)).point(lambda value: value * _BRIGHTNESS)
    ink = Image.fromarray((glyph * 255 / 16).astype(np.uint8)).resize(
        (_DIGIT_SIDE, _DIGIT_SIDE), Image.Resampling.BILINEAR
    )
    x, y = (SIDE - _DIGIT_SIDE) // 2 + random.integers(-4, 5, 2)
    image.paste("white", (int(x), int(y)), ink)
    return image
