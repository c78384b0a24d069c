"""Finds benchmarks at a path, or in the folder that they were unpacked into."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from unspur.data.benchmarks import celeba, dominoes, metashift, metashift_subpopbench, subpopbench, waterbirds
from unspur.data.benchmarks.origins import named_by
from unspur.data.folders import subfolders
from unspur.data.rows import Data
from unspur.tracker import log

# Where a folder holds one benchmark in several forms, the first is read.
_READERS = (celeba, waterbirds, subpopbench, metashift, metashift_subpopbench, dominoes)
_DEEPEST = 3


@dataclass(frozen=True)
class Found:
    reader: ModuleType
    path: Path
    """The benchmark's table, or its folder if it has none. In a half-present copy, the table may not exist."""

    @property
    def name(self) -> str | None:
        return self.reader.benchmark_of(self.path)

    def read(self, columns: Mapping[str, str]) -> Data:
        log.info("Reading the benchmark in %s.", self.path)
        return self.reader.read(self.path, columns)


def locate(path: Path, depth: int = _DEEPEST) -> list[Found]:
    """The benchmarks at or below a path. The search enters only lone folders and those with a benchmark's name."""
    here = [Found(reader, marker) for reader in _READERS if (marker := reader.recognise(path))]
    if whole := [found for found in here if found.path.exists()]:
        return whole[:1]
    folders = subfolders(path) if depth and path.is_dir() else []
    entered = [
        folder
        for folder in folders
        if len(folders) == 1 or named_by(folder) or (named_by(path) and folder.name == "data")
    ]
    return [found for folder in entered for found in locate(folder, depth - 1)] or here[:1]
