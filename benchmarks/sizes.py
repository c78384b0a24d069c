"""Resize a data set for the speed benchmarks: in its number of images, or in their pixels.

    python benchmarks/sizes.py DATA OUT --images 200 [--photos 4000x3000]
    python benchmarks/sizes.py --wide-model OUT

Every split, label and group keeps its share. Images past DATA's own number are its images again with new noise, so
such a set is for timing alone. The wide model is a small ResNet with ResNet-50's 2,048 features, by which the memory
for a very large set can be measured in minutes.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from unspur.data.images import decode
from unspur.data.layouts import read_data
from unspur.data.table import write_table

NOISE = 4


def resize(data: str, out: Path, images: int, size: tuple[int, ...] | None) -> None:
    rows, cells, random, listed = read_data(data).rows, defaultdict(list), np.random.default_rng(0), []
    for row in rows:
        cells[row.split, row.label, row.group].append(row)
    out.mkdir(parents=True)
    for members in cells.values():
        for index in range(max(round(len(members) * images / len(rows)), 1)):
            row, name = members[index % len(members)], f"{len(listed)}.jpg"
            picture = decode(row.source)
            pixels = np.asarray(picture.resize(size) if size else picture, np.int16)
            noisy = pixels + random.integers(-NOISE, NOISE + 1, (*pixels.shape[:2], 1), np.int16)
            Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(out / name, quality=92)
            listed.append((name, row.label, row.group or "", row.split))
    write_table(out, listed)


def save_wide_model(out: Path) -> None:
    import timm

    arguments = {"layers": (1, 1, 1, 1), "channels": (32, 64, 128, 512), "base_width": 16}
    network = timm.create_model("resnet50", **arguments)
    timm.models.save_for_hf(network, out, model_args=arguments, safe_serialization=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?")
    parser.add_argument("out", type=Path)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--photos", type=lambda text: tuple(map(int, text.split("x"))), help="Width and height.")
    parser.add_argument("--wide-model", action="store_true")
    options = parser.parse_args()
    if options.wide_model:
        save_wide_model(options.out)
    else:
        resize(options.data, options.out, options.images, options.photos)


if __name__ == "__main__":
    main()
