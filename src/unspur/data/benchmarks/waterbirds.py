"""Waterbirds (Sagawa et al., 2020), as released and as WILDS keeps it. DFR lists CelebA in the same layout."""

from collections.abc import Mapping
from pathlib import Path

from unspur.data.benchmarks.origins import missing, named_by, require_images
from unspur.data.names import NUMBERED_SPLITS
from unspur.data.rows import Data
from unspur.data.table import Layout, find_table, has_layout, read_table

# Outlines are a ceiling to compare with, so a mask column is read only if it is named.
LAYOUT = Layout({"path": "img_filename", "label": "y", "group": "place", "split": "split"}, NUMBERED_SPLITS)
_RELEASED = Layout({**LAYOUT.columns, "background": "place_filename"}, NUMBERED_SPLITS)
_TABLE = "metadata.csv"
_ARCHIVES = ("waterbird_complete95_forest2water2", "waterbirds_v1.0")


def recognise(path: Path) -> Path | None:
    if table := find_table(path / _TABLE, LAYOUT, ["path"]) or find_table(path, LAYOUT, ["path"]):
        return table
    # Without their table, the species' folders would pass for 200 classes.
    return path / _TABLE if path.name in _ARCHIVES and not (path / _TABLE).exists() else None


def benchmark_of(table: Path) -> str:
    return "celeba" if "celeba" in (named_by(table), named_by(table.parent)) else "waterbirds"


def read(table: Path, columns: Mapping[str, str]) -> Data:
    if not table.exists():
        raise missing("waterbirds", table, "does not exist")
    rows = read_table(table, columns, LAYOUT)
    # Other sets borrow the layout, so only a table that is plainly a benchmark's is sent to its download.
    if "img_align_celeba" in str(rows[0].source):
        require_images("celeba", table, rows)
    elif named_by(table.parent) or has_layout(table, _RELEASED, _RELEASED.columns):
        require_images(benchmark_of(table), table, rows)
    return Data.of(rows)
