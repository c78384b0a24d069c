"""MetaShift's cats and dogs as SubpopBench (Yang et al., 2023) splits them, for a copy that comes without its table."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from unspur.data.benchmarks.metashift import has_contexts, read_contexts
from unspur.data.benchmarks.origins import refuse_columns
from unspur.data.names import SplitName
from unspur.data.rows import Data, Row
from unspur.tracker import log

NAME = "metashift-subpopbench"
ARCHIVE = "MetaShift-Cat-Dog-indoor-outdoor"
TABLE = "metadata_metashift.csv"
CLASSES = ("dog", "cat")
CONTEXTS = ("outdoor", "indoor")
_FOLDERS = ("train/cat/cat(indoor)", "train/dog/dog(outdoor)", "test/cat/cat(outdoor)", "test/dog/dog(indoor)")
_SHARES: dict[SplitName, float] = {"test": 0.25, "val": 0.1}
_SEED = 42


def recognise(path: Path) -> Path | None:
    return path if has_contexts(path, _FOLDERS, ARCHIVE) else None


def benchmark_of(root: Path) -> str:
    return NAME


def read(root: Path, columns: Mapping[str, str]) -> Data:
    """The folders called train and test are not the split: all images are pooled, and the splits drawn at random."""
    refuse_columns(root, columns)
    rows = read_contexts(root, _FOLDERS, NAME)
    log.warning("There is no %s beside %s, so SubpopBench's draw is repeated on the sorted images.", TABLE, root)
    random, left = np.random.RandomState(_SEED), np.arange(len(rows))
    for split, share in _SHARES.items():
        drawn = random.choice(left, int(len(rows) * share), replace=False)
        left = np.setdiff1d(left, drawn)
        for index in drawn:
            rows[index] = replace(rows[index], split=split)
    return in_published_order(rows)


def in_published_order(rows: list[Row]) -> Data:
    """Dogs come first, the reverse of DaC's split, and a checkpoint without class names follows that."""
    return Data(rows, CLASSES, indexed=True) if {row.label for row in rows} == set(CLASSES) else Data.of(rows)
