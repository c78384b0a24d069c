"""Builds Dominoes: a digit above a vehicle. The vehicle is the class, and in training the digit mostly goes with it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from unspur.data.images import decode
from unspur.data.names import SplitName
from unspur.data.rows import Data, Row
from unspur.data.survey import survey
from unspur.data.table import write_table
from unspur.errors import InputError
from unspur.tracker import Tracker

_SIDE, _DIGIT_SIDE = 32, 28
_HELD_OUT_SHARE = 0.2
_LEAST = 2
_Pools = Mapping[str, list[Row]]


def write_dominoes(
    folder: Path, digits: _Pools, vehicles: _Pools, correlation: float, seed: int, tracker: Tracker
) -> None:
    """Write the images and their table. The first digit goes with the first vehicle, and no source is used twice."""
    random, labels, groups = np.random.default_rng(seed), list(vehicles), list(digits)
    pools = {name: _divide(rows, random, tracker) for name, rows in {**digits, **vehicles}.items()}
    pairs, rows = [], list[tuple[str, str, str, str]]()
    for split, agreement in (("train", correlation), ("val", 0.5), ("test", 0.5)):
        stock = {name: parts[split] for name, parts in pools.items()}
        scarcest = min(stock, key=lambda name: len(stock[name]))
        if len(stock[scarcest]) < _LEAST:
            raise InputError(f"There are too few different images of {scarcest!r} for a {split} split; add more.")
        count = len(stock[scarcest]) // 2 * 2
        for position, label in enumerate(labels):
            for index in range(count):
                group = groups[position if index < round(agreement * count) else 1 - position]
                pairs.append((stock[group].pop().source, stock[label].pop().source))
                rows.append((f"images/{len(rows):05}.png", label, group, split))
    (folder / "images").mkdir()
    for index in tracker.track(range(len(pairs)), "Stacking images", len(pairs)):
        _stack(*map(decode, pairs[index])).save(folder / rows[index][0])
    write_table(folder, rows)


def _divide(rows: list[Row], random: np.random.Generator, tracker: Tracker) -> dict[str, list[Row]]:
    """The distinct images of each split, shuffled. A split that the source lacks is taken from its training images."""
    surveyed = survey(Data.of(rows), tracker)
    parts: dict[str, list[Row]] = {}
    seen: set[str] = set()
    order: tuple[SplitName, ...] = ("test", "val", "train")
    for split in order:
        fresh = list({row.digest: row for row in surveyed.part(split) if row.digest not in seen}.values())
        seen.update(row.digest for row in fresh)
        parts[split] = [fresh[index] for index in random.permutation(len(fresh))]
    for split in ("test", "val"):
        if not parts[split]:
            count = round(_HELD_OUT_SHARE * len(parts["train"]))
            parts[split], parts["train"] = parts["train"][:count], parts["train"][count:]
    return parts


def _stack(digit: Image.Image, vehicle: Image.Image) -> Image.Image:
    if digit.size == (_DIGIT_SIDE, _DIGIT_SIDE):
        digit = ImageOps.expand(digit, (_SIDE - _DIGIT_SIDE) // 2, "black")
    return Image.fromarray(np.vstack([np.asarray(half.resize((_SIDE, _SIDE))) for half in (digit, vehicle)]))
