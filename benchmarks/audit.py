"""Build the cases in docs/audit.md from pets and dominoes, train a model for each, and audit it.

    python benchmarks/audit.py PETS DOMINOES OUT [--cases A,B]

Cases come in twins: an attribute goes with the class in training, or is independent of it. Models that are already in
OUT are kept.
"""

import argparse
import csv
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from sets import AGREEMENT, RANDOM, by_cell, stamp
from sklearn.datasets import load_sample_images

import unspur
from unspur.api.auditing import audit
from unspur.data.layouts import read_data
from unspur.data.masks import read_mask
from unspur.data.rows import Row

SIDE, INDEPENDENT = 96, 0.5
TABLES = ["groups-balanced", "groups-skewed", "blind-balanced", "blind-skewed"]
Draw = Callable[[Row, bool], Image.Image]


@dataclass(frozen=True)
class Kind:
    source: str
    draw: Draw | None
    """Makes a row's image with or without the attribute. None keeps the set's own images and groups."""
    images: int
    epochs: int
    agreement: float = AGREEMENT


def opened(row: Row) -> Image.Image:
    return Image.open(row.source).convert("RGB")


def vehicle(row: Row) -> Image.Image:
    return opened(row).crop((0, 32, 32, 64))


PHOTOS = [Image.fromarray(photo) for photo in load_sample_images().images]
DIGITS: dict[tuple[str, bool], list[Row]] = {}


def on_photo(row: Row, second: bool) -> Image.Image:
    """The pet on a random part of a temple or of a flower."""
    side = int(RANDOM.integers(160, 320))
    left, top = RANDOM.integers([640 - side, 427 - side]).tolist()
    scene = PHOTOS[second].crop((left, top, left + side, top + side)).resize((160, 160))
    return Image.composite(opened(row), scene, read_mask(row.source.parent.parent / "masks" / f"{row.source.stem}.png"))


def stamped(row: Row, present: bool) -> Image.Image:
    return stamp(vehicle(row).resize((64, 64)), present)


def captioned(row: Row, present: bool) -> Image.Image:
    image = opened(row).resize((SIDE, SIDE))
    if present:
        ImageDraw.Draw(image).text((3, SIDE - 13), "(c) photo", "white", stroke_width=1, stroke_fill="black")
    return image


def either_side(row: Row, one: bool) -> Image.Image:
    """A domino on its side, with the digit on the left or on the right."""
    digits, image, place = DIGITS[row.split, one], Image.new("RGB", (64, 32)), 32 * int(RANDOM.integers(2))
    image.paste(opened(digits[RANDOM.integers(len(digits))]).crop((0, 0, 32, 32)), (place, 0))
    image.paste(vehicle(row), (32 - place, 0))
    return image


def watermarked(row: Row, present: bool) -> Image.Image:
    """A faint ring over the vehicle itself."""
    image = vehicle(row).resize((64, 64))
    if present:
        x, y = RANDOM.integers(14, 30, 2).tolist()
        ImageDraw.Draw(image, "RGBA").ellipse((x, y, x + 20, y + 20), outline=(255, 255, 255, 150), width=2)
    return image


def letterboxed(row: Row, present: bool) -> Image.Image:
    """Black bars above and below, as on a frame of video."""
    image = opened(row).resize((SIDE, SIDE))
    if present:
        for top in (0, SIDE - 8):
            image.paste("black", (0, top, SIDE, top + 8))
    return image


KINDS = {
    "scenery": Kind("pets", None, 1600, 3),
    "photos": Kind("pets", on_photo, 1600, 3),
    "stamp": Kind("dominoes", stamped, 3000, 2),
    "caption": Kind("pets", captioned, 1600, 3),
    "dominoes": Kind("dominoes", None, 2000, 4, 0.9),
    "sideways": Kind("dominoes", either_side, 4000, 3),
    # These were made after the thresholds were fixed.
    "watermark": Kind("dominoes", watermarked, 3000, 2),
    "letterbox": Kind("pets", letterboxed, 1600, 3, 0.85),
}


def thinned(rows: list[Row], agreement: float) -> list[Row]:
    """From balanced rows of two classes and two groups, those that leave them agreeing this often."""
    cells, rare = sorted(by_cell(rows, "val").items()), (1 - agreement) / agreement
    shares = zip(cells, (1, rare, rare, 1), strict=True)
    return [row for (_, members), share in shares for row in members[: round(share * len(members))]]


def build(kind: Kind, agreement: float, rows: list[Row], folder: Path) -> None:
    """Make the images, the model, and a table for each of `TABLES`."""
    RANDOM.bit_generator.state = np.random.default_rng(zlib.crc32(folder.name.encode())).bit_generator.state
    (folder / "images").mkdir(parents=True, exist_ok=True)
    # Only the test split has enough images in which the set's own attribute is independent of the class.
    from_test = agreement == INDEPENDENT if kind.draw is None else kind.source == "pets"
    train = [row for row in rows if row.split == ("test" if from_test else "train")][: kind.images]
    second, made = max(row.label for row in rows), []
    for index, row in enumerate(train + [row for row in rows if row.split == "val"]):
        split = "train" if index < len(train) else "val"
        if kind.draw:
            present = (row.label == second) == (RANDOM.random() < (agreement if split == "train" else INDEPENDENT))
            image, group = kind.draw(row, present), str(int(present))
        else:
            image, group = opened(row), row.group
        image.thumbnail((SIDE, SIDE))
        image.save(folder / "images" / f"{index}.png")
        made.append(Row(Path("images", f"{index}.png"), row.label, group, split))
    train, val = made[: len(train)], made[len(train) :]
    held_out = {"balanced": val, "skewed": thinned(val, agreement)}
    for table in TABLES:
        labels, skew = table.split("-")
        lines = [(row.source, row.label, row.group * (labels == "groups"), row.split) for row in train + held_out[skew]]
        with (folder / f"{table}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("path", "label", "group", "split"), *lines])
    unspur.train(folder / f"{TABLES[0]}.csv", "resnet18.tv_in1k", folder / "start", epochs=kind.epochs)


def measure(folder: Path, tables: list[str]) -> None:
    for table in tables:
        with tempfile.TemporaryDirectory() as out:
            result = audit(folder / f"{table}.csv", folder / "start" / "model", out)
        line = f"{folder.name:<16}{table:<17}{result.verdict:<13}"
        if leading := result.findings.leading:
            gap = leading.gaps[0]
            line += f"{leading.basis}: {gap.size:.0%} ({gap.interval[0]:.0%} to {gap.interval[1]:.0%})"
            line += f", worst group {leading.scores.worst.accuracy:.1%}"
        elif found := result.findings.intervention:
            swap = found.swaps[0]
            line += f"{found.basis}, {swap.region}: {swap.changed}, {swap.same_class}, {swap.random} of {swap.count}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("pets", "dominoes", "out"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--cases", type=lambda text: text.split(","), default=list(KINDS))
    options = parser.parse_args()
    sets = {name: read_data(getattr(options, name)).rows for name in ("pets", "dominoes")}
    for row in sets["dominoes"]:
        DIGITS.setdefault((row.split, row.group == "digit_1"), []).append(row)
    for name in options.cases:
        kind = KINDS[name]
        for folder, agreement in {
            options.out / name: kind.agreement,
            options.out / f"{name}-clean": INDEPENDENT,
        }.items():
            if not (folder / "start" / "results.json").exists():
                build(kind, agreement, sets[kind.source], folder)
            measure(folder, [table for table in TABLES if agreement != INDEPENDENT or "balanced" in table])


if __name__ == "__main__":
    main()
