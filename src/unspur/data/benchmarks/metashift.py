"""MetaShift's cats and dogs (Liang and Zou, 2022) as DISC and DaC split them: tested on an unseen context."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from unspur.data.benchmarks.origins import missing, refuse_columns
from unspur.data.folders import find_images
from unspur.data.rows import Data, Row

_ARCHIVE = "MetaDatasetCatDog"
_TRAINING = ("train/cat/cat(sofa)", "train/cat/cat(bed)", "train/dog/dog(bench)", "train/dog/dog(bike)")
_HELD_OUT = ("test/cat/cat(shelf)", "test/dog/dog(shelf)")
_TEST_SHARE = 0.85


def recognise(path: Path) -> Path | None:
    return path if has_contexts(path, _TRAINING + _HELD_OUT, _ARCHIVE) else None


def benchmark_of(root: Path) -> str:
    return "metashift"


def read(root: Path, columns: Mapping[str, str]) -> Data:
    from sklearn.model_selection import train_test_split  # slow to import

    refuse_columns(root, columns)
    train, held_out = (read_contexts(root, folders, "metashift") for folders in (_TRAINING, _HELD_OUT))
    if int(len(held_out) * (1 - _TEST_SHARE)) < 1:
        raise missing("metashift", root, f"has only {len(held_out)} shelf images")
    # The authors draw from an unsorted listing. Sorting keeps their counts, and gives every machine the same split.
    val = set(train_test_split(range(len(held_out)), test_size=_TEST_SHARE, random_state=0)[0])
    return Data.of(train + [replace(row, split="val" if n in val else "test") for n, row in enumerate(held_out)])


def has_contexts(root: Path, folders: Sequence[str], archive: str) -> bool:
    """Whether this is the benchmark, whole or in part. Other sets made with MetaShift's generator are not."""
    present = {root / folder for folder in folders if (root / folder).is_dir()}
    if not present:
        return False
    return len(present) == len(folders) or root.name == archive or present == set(root.glob("*/*/*(*)"))


def read_contexts(root: Path, folders: Sequence[str], benchmark: str) -> list[Row]:
    """The images of folders named like `cat(sofa)`, with the animal as the label and the context as the group."""
    rows = []
    for folder in folders:
        label, context = Path(folder).name.removesuffix(")").split("(")
        if not ((root / folder).is_dir() and (images := find_images(root / folder))):
            raise missing(benchmark, root, f"has no images in {folder}")
        rows += [Row(image, label, context) for image in images]
    return rows
