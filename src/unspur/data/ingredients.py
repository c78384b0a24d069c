"""MNIST's digits and CIFAR-10's vehicles, from torchvision's download, its raw files, or class folders."""

from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import numpy as np
import torch
from torchvision import datasets
from torchvision.datasets.mnist import read_image_file, read_label_file

from unspur.data.folders import read_folders
from unspur.data.images import Item
from unspur.data.names import SplitName
from unspur.data.rows import Row
from unspur.downloads import downloads_are_off, giving_up
from unspur.errors import InputError, first_line, listing

_PREFIXES: dict[SplitName, str] = {"train": "train", "test": "t10k"}


@dataclass(frozen=True)
class Ingredient:
    title: str
    option: str
    classes: dict[str, str]
    """The name of each class that is used, by its number in the set."""
    download: Callable[[Path], object]
    read_raw: Callable[[Path], list[Row]]


def _mnist_rows(folder: Path) -> list[Row]:
    places = (folder, folder / "raw", folder / "MNIST" / "raw")
    raw = next((place for place in places if (place / "train-images-idx3-ubyte").is_file()), None)
    if raw is None:
        return []
    rows = []
    for split, prefix in _PREFIXES.items():
        images = read_image_file(str(raw / f"{prefix}-images-idx3-ubyte")).numpy()
        rows += _rows(images, read_label_file(str(raw / f"{prefix}-labels-idx1-ubyte")).tolist(), split)
    return rows


def _cifar_rows(folder: Path) -> list[Row]:
    root = folder.resolve().parent if folder.resolve().name == datasets.CIFAR10.base_folder else folder
    if not (root / datasets.CIFAR10.base_folder).is_dir():
        return []
    # torchvision checks each file's checksum before it unpickles it.
    parts = {split: datasets.CIFAR10(root, train=split == "train") for split in _PREFIXES}
    return [row for split, part in parts.items() for row in _rows(part.data, part.targets, split)]


def _rows(images: np.ndarray, labels: list[int], split: SplitName) -> list[Row]:
    return [Row(Item(images, index), str(label), split=split) for index, label in enumerate(labels)]


MNIST = Ingredient(
    "MNIST", "--mnist", {"0": "zero", "1": "one"}, lambda root: datasets.MNIST(root, download=True), _mnist_rows
)
CIFAR = Ingredient(
    "CIFAR-10",
    "--cifar",
    {"1": "automobile", "9": "truck"},
    lambda root: datasets.CIFAR10(root, download=True),
    _cifar_rows,
)


def gather(ingredient: Ingredient, folder: Path | None) -> dict[str, list[Row]]:
    """The rows of each class that is used. Without a folder, the set is downloaded into torch's cache."""
    folder = folder or _download(ingredient)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give {ingredient.option} one that holds {ingredient.title}.")
    try:
        rows = ingredient.read_raw(folder)
    except (AssertionError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{ingredient.title} in {folder} is incomplete or damaged; download it again.") from error
    rows = rows or read_folders(folder)
    found = {
        name: [row for row in rows if row.label.casefold() in (number, name)]
        for number, name in ingredient.classes.items()
    }
    if absent := [f"{number} or {name}" for number, name in ingredient.classes.items() if not found[name]]:
        raise InputError(
            f"{folder} holds neither torchvision's unpacked {ingredient.title} files nor class folders named "
            f"{listing(absent)}; give {ingredient.option} a folder that does."
        )
    return found


def _download(ingredient: Ingredient) -> Path:
    cache = Path(torch.hub.get_dir(), "datasets")
    if downloads_are_off():
        if ingredient.read_raw(cache):
            return cache
        raise InputError(
            f"{ingredient.title} is not on this machine, and HF_HUB_OFFLINE turns downloads off; "
            f"unset it, or give a folder that holds it as {ingredient.option}."
        )
    try:
        with giving_up():
            ingredient.download(cache)
    except (HTTPException, OSError, RuntimeError) as error:
        raise InputError(
            f"{ingredient.title} could not be downloaded ({first_line(error)}); "
            f"check the network, or give a folder that holds it as {ingredient.option}."
        ) from error
    return cache
