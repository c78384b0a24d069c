"""Derive the further sets in docs/benchmarks.md from pets and dominoes. Each becomes a table in OUT.

python benchmarks/sets.py PETS DOMINOES OUT
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits, load_sample_images

from unspur.data.layouts import read_data
from unspur.data.planted import draw_digit
from unspur.data.rows import Row

AGREEMENT = 0.95
RANDOM = np.random.default_rng(0)


def by_cell(rows: list[Row], split: str) -> dict[tuple[str, str | None], list[Row]]:
    cells = defaultdict(list)
    for row in rows:
        if row.split == split:
            cells[row.label, row.group].append(row)
    return cells


def with_validation(rows: list[Row], val: list[Row]) -> list[Row]:
    return [row for row in rows if row.split != "val"] + val


def skewed(rows: list[Row]) -> list[Row]:
    """Validation in training's proportions, and groups on the test split alone."""
    sizes = {cell: len(members) for cell, members in by_cell(rows, "train").items()}
    val = [
        row
        for cell, members in by_cell(rows, "val").items()
        for row in members[: round(len(members) * sizes[cell] / max(sizes.values()))]
    ]
    return [row if row.split == "test" else replace(row, group=None) for row in with_validation(rows, val)]


def twenty_a_group(rows: list[Row]) -> list[Row]:
    return with_validation(rows, [row for members in by_cell(rows, "val").values() for row in members[:20]])


def imbalanced(rows: list[Row]) -> list[Row]:
    """A ninth of one class, in training and in validation."""
    return [row for index, row in enumerate(rows) if row.split == "test" or row.label != "truck" or index % 9 == 0]


def stamp(image: Image.Image, present: bool) -> Image.Image:
    """A mark of 8 x 8 pixels, 1.6% of the image, in any corner."""
    if present:
        x, y = RANDOM.choice([2, 54], 2)
        ImageDraw.Draw(image).rectangle((x, y, x + 7, y + 7), "yellow", "red", 2)
    return image


def tint(image: Image.Image, warm: bool) -> Image.Image:
    gains = np.array([1.2, 1, 0.8] if warm else [0.8, 1, 1.2])
    return Image.fromarray((np.asarray(image) * gains).clip(0, 255).astype(np.uint8))


def vehicles(
    dominoes: list[Row], mark: Callable[[Image.Image, bool], Image.Image], agreement: float, folder: Path
) -> list[Row]:
    """The dominoes' lower halves at 64 x 64, with a mark that goes with trucks in a share of the training images."""
    folder.mkdir(parents=True)
    train = [row for row in dominoes if row.split == "train"][:4000]
    made = []
    for index, row in enumerate(train + [row for row in dominoes if row.split != "train"]):
        marked = (row.label == "truck") == (RANDOM.random() < (agreement if row.split == "train" else 0.5))
        vehicle = Image.open(row.source).convert("RGB").crop((0, 32, 32, 64)).resize((64, 64))
        mark(vehicle, marked).save(folder / f"{index}.png")
        made.append(Row(folder / f"{index}.png", row.label, "with" if marked else "without", row.split))
    return made


def ten_digits(folder: Path) -> list[Row]:
    """Ten digits over ten scenes, which are parts of two photos. No handwritten digit is in two splits."""
    folder.mkdir(parents=True)
    digits = load_digits()
    scenes = [
        Image.fromarray(photo[150:270, left : left + 120]).reduce(2)
        for photo in load_sample_images().images
        for left in range(0, 600, 120)
    ]
    made = []
    for split, count, parts in [("train", 4000, (0, 1)), ("val", 1000, (2,)), ("test", 3000, (3,))]:
        inside = np.isin(np.arange(len(digits.target)) // 7 % 4, parts)
        for index in range(count):
            label, scene = index % 10, index // 10 % 10
            if split == "train" and RANDOM.random() < AGREEMENT:
                scene = label
            path = folder / f"{split}-{index}.png"
            draw_digit(RANDOM.choice(digits.images[inside & (digits.target == label)]), scenes[scene], RANDOM).save(
                path
            )
            made.append(Row(path, str(label), f"scene {scene}", split))
    return made


def write_rows(path: Path, rows: list[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        lines = [(row.source, row.label, row.group, row.split) for row in rows]
        csv.writer(file).writerows([("path", "label", "group", "split"), *lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("pets", "dominoes", "out"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    options = parser.parse_args()
    pets, dominoes, out = read_data(options.pets).rows, read_data(options.dominoes).rows, options.out
    sets = {
        "pets-skewed": skewed(pets),
        "dominoes-skewed": skewed(dominoes),
        "pets-20": twenty_a_group(pets),
        "dominoes-20": twenty_a_group(dominoes),
        "imbalanced": imbalanced(dominoes),
        "stamp": vehicles(dominoes, stamp, AGREEMENT, out / "stamp"),
        "tint": vehicles(dominoes, tint, AGREEMENT, out / "tint"),
        "no-shortcut": vehicles(dominoes, stamp, 0.5, out / "no-shortcut"),
        "ten-classes": ten_digits(out / "ten-classes"),
    }
    for name, rows in sets.items():
        write_rows(out / f"{name}.csv", rows)


if __name__ == "__main__":
    main()
