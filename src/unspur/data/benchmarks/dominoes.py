"""DaC's Dominoes: nine arrays of MNIST digits stacked with CIFAR-10 vehicles."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from unspur.data.benchmarks.origins import missing, refuse_columns
from unspur.data.images import Item
from unspur.data.names import SplitName
from unspur.data.rows import Data, Row
from unspur.errors import InputError, first_line, listing

_SPLITS: tuple[SplitName, ...] = get_args(SplitName)
_KINDS = ("X", "y", "env")
_FILES = [f"{kind}_{split}.npy" for split in _SPLITS for kind in _KINDS]


@dataclass(frozen=True, eq=False)
class _Pictures:
    """Unlike the array itself, this can be compared and hashed, and so can its items."""

    array: np.ndarray

    def __getitem__(self, index: int) -> np.ndarray:
        return self.array[index]


def recognise(path: Path) -> Path | None:
    # Many sets have an X_train.npy, so that alone is no sign.
    signs = [f"env_{split}.npy" for split in _SPLITS] + ["train_90.pt"]
    return path if any((path / name).is_file() for name in signs) else None


def benchmark_of(root: Path) -> str:
    return "dominoes"


def read(root: Path, columns: Mapping[str, str]) -> Data:
    refuse_columns(root, columns)
    if absent := [name for name in _FILES if not (root / name).is_file()]:
        raise missing("dominoes", root, f"has no {listing(absent, 3)}")
    return Data.of([row for split in _SPLITS for row in _read_split(root, split)])


def _read_split(root: Path, split: SplitName) -> list[Row]:
    images, labels, groups = (_load(root / f"{kind}_{split}.npy") for kind in _KINDS)
    labels, groups = labels.ravel(), groups.ravel()
    if images.ndim != 4 or not len(images) == len(labels) == len(groups):
        raise missing("dominoes", root, f"does not have one y and one env for each {split} image")
    if not np.isin(groups, range(4)).all() or (groups // 2 != labels).any():
        raise InputError(f"In {root}, env_{split}.npy does not number the groups 2 * y + digit; renumber them so.")
    pictures = _Pictures(images)
    return [Row(Item(pictures, n), str(env // 2), str(env % 2), split) for n, env in enumerate(map(int, groups))]


def _load(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, EOFError) as error:
        raise missing("dominoes", path, f"cannot be read ({first_line(error)})") from error
