"""A picture of what each reading of the masks would keep, by which a user can settle `--looks-at`."""

from collections.abc import Mapping
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from unspur.dac.decomposers import OUTLINES
from unspur.dac.readings import Masks
from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.report.pictures import veiled

FILE_NAME = "readings.png"
_IMAGES, _HEIGHT, _WIDEST, _CAPTION, _GAP = 8, 112, 168, 30, 6


def save_readings(engine: Engine, train: Split, masks: Masks, folder: Path) -> None:
    rows = masks.examples[:_IMAGES]
    images = engine.images(train.sources, rows)
    cores = {
        "Training images. Below, the right reading leaves the object clear and veils the shortcut.": torch.tensor(True)
    }
    for decomposer in masks.attributions:
        looked_at = decomposer.masks(rows, images).cpu()
        cores[f"--looks-at object, {decomposer.name} masks"] = looked_at
        cores[f"--looks-at shortcut, {decomposer.name} masks"] = ~looked_at
    used = masks.decomposer
    if marker := masks.anchor or (used if used.name in OUTLINES else None):
        finder = "your masks mark" if marker.name == "own" else "DINOv2 finds"
        cores[f"What this run took for the object: what {finder}"] = marker.masks(rows, images).cpu()
    if used is not marker:
        cores[f"What the composites kept: {used.name} masks"] = masks.cores(rows, images).cpu()
    pixels = engine.load(train.sources, rows)
    _sheet({title: veiled(pixels, core) for title, core in cores.items()}).save(folder / FILE_NAME)


def _sheet(strips: Mapping[str, Tensor]) -> Image.Image:
    """Each strip of images (B, 3, H, W) under its title."""
    height, width = next(iter(strips.values())).shape[2:]
    tile = min(round(_HEIGHT * width / height), _WIDEST), _HEIGHT
    size = max(_IMAGES * (tile[0] + _GAP) + _GAP, 700), len(strips) * (_CAPTION + _HEIGHT) + _GAP
    sheet = Image.new("RGB", size, "white")
    for line, (title, images) in enumerate(strips.items()):
        top = line * (_CAPTION + _HEIGHT) + _CAPTION
        ImageDraw.Draw(sheet).text((_GAP, top - 20), title, "black", font_size=15)
        for column, image in enumerate(images):
            sheet.paste(to_pil_image(image).resize(tile), (_GAP + column * (tile[0] + _GAP), top))
    return sheet
