"""Derive the sets on which docs/benchmarks.md measures a repair without groups. Each becomes tables in OUT.

    python benchmarks/untagged.py PETS DOMINOES LESIONS OUT

NAME.csv has groups on its test split alone, and 250 validation images that are as skewed as training. NAME-design.csv
has the other validation images in place of the test split, for making design choices. NAME-groups.csv has all of
validation, with its groups.
"""

import argparse
import csv
from dataclasses import replace
from pathlib import Path

from PIL import Image
from sets import AGREEMENT, RANDOM, by_cell, stamp, tint, vehicles, write_rows
from sklearn.datasets import load_sample_images

from unspur.data.layouts import read_data
from unspur.data.masks import read_mask
from unspur.data.rows import Row

VALIDATION, SIDE = 250, 96


def tables(rows: list[Row]) -> dict[str, list[Row]]:
    train, test = ([row for row in rows if row.split == name] for name in ("train", "test"))
    sizes = {group: round(VALIDATION * len(each) / len(train)) for group, each in by_cell(rows, "train").items()}
    val = by_cell(rows, "val")
    kept = [row for group, members in val.items() for row in members[: sizes.get(group, 0)]]
    rest = [replace(row, split="test") for group, members in val.items() for row in members[sizes.get(group, 0) :]]
    untagged = [replace(row, group=None) for row in train + kept]
    return {"": untagged + test, "-design": untagged + rest, "-groups": rows}


def four_classes(pets: Path, folder: Path) -> list[Row]:
    """Cats and dogs with short and long hair, each mostly on one of four scenes, which are halves of two photos."""
    folder.mkdir(parents=True)
    halves = [Image.fromarray(photo[:, at : at + 320]) for photo in load_sample_images().images for at in (0, 320)]
    scenes = [halves[0], halves[1], halves[2], halves[3].convert("L").convert("RGB")]
    with (pets / "metadata.csv").open(encoding="utf-8") as file:
        records = list(csv.DictReader(file))
    made = []
    for index, record in enumerate(records):
        split, is_cat, is_long = (
            ("train", "val", "test")[int(record["split"])],
            record["photo"][0].isupper(),
            record["y"],
        )
        usual = 2 * is_cat + int(is_long)
        # Half of validation is in its usual scene, so that it has enough such images to be thinned to the skew.
        agrees = RANDOM.random() < {"train": AGREEMENT, "val": 0.5, "test": 0.25}[split]
        scene = usual if agrees else (usual + int(RANDOM.integers(1, 4))) % 4
        left, top = RANDOM.integers([160, 267]).tolist()
        background = scenes[scene].crop((left, top, left + 160, top + 160))
        image = Image.composite(Image.open(pets / record["img_filename"]), background, read_mask(pets / record["mask"]))
        image.resize((SIDE, SIDE)).save(folder / f"{index}.png")
        label = f"{('short', 'long')[int(is_long)]}-haired {('dog', 'cat')[is_cat]}"
        made.append(Row(folder / f"{index}.png", label, f"scene {scene}", split))
    return made


def scene_is_class(pets: list[Row], folder: Path) -> list[Row]:
    """Forest or sea is the class, and it is the pet in front that merely goes with it."""
    folder.mkdir(parents=True)
    made = []
    for index, row in enumerate([row for row in pets if row.split == "train"][:1600] + pets[3600:]):
        Image.open(row.source).resize((SIDE, SIDE)).save(folder / f"{index}.png")
        made.append(Row(folder / f"{index}.png", row.group, row.label, row.split))
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("pets", "dominoes", "lesions", "out"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    options = parser.parse_args()
    pets = sorted(read_data(options.pets).rows, key=lambda row: row.split != "train")
    dominoes, out = read_data(options.dominoes).rows, options.out
    sets = {
        "pets": pets,
        "dominoes": dominoes,
        "stamp": vehicles(dominoes, stamp, AGREEMENT, out / "stamp"),
        "tint": vehicles(dominoes, tint, AGREEMENT, out / "tint"),
        "no-shortcut": vehicles(dominoes, stamp, 0.5, out / "no-shortcut"),
        "four-classes": four_classes(options.pets, out / "four-classes"),
        "scene": scene_is_class(pets, out / "scene"),
    }
    for name, rows in sets.items():
        for suffix, table in tables(rows).items():
            write_rows(out / f"{name}{suffix}.csv", table)
    lesions = read_data(options.lesions).rows
    seen = [replace(row, group=None) for row in lesions if row.split != "test"]
    test = [row for row in lesions if row.split == "test"]
    for suffix, part in {"": test, "-design": test[::2], "-odd": test[1::2]}.items():
        write_rows(out / f"lesions{suffix}.csv", seen + part)


if __name__ == "__main__":
    main()
