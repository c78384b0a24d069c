"""SubpopBench's tables (Yang et al., 2023), whose file names are seldom relative to the table's own folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from unspur.data.benchmarks import celeba
from unspur.data.benchmarks import metashift_subpopbench as metashift
from unspur.data.benchmarks.origins import lacks_images, named_by, require_images
from unspur.data.folders import subfolders
from unspur.data.names import NUMBERED_SPLITS
from unspur.data.rows import Data, Row
from unspur.data.table import Layout, find_table, read_table
from unspur.errors import InputError

_IMAGENET_BG_EXTRAS = ("mixed_rand", "mixed_same", "mixed_next", "only_fg", "no_fg")
LAYOUT = Layout(
    {"path": "filename", "label": "y", "group": "a", "split": "split"},
    {**NUMBERED_SPLITS, **dict.fromkeys(_IMAGENET_BG_EXTRAS)},
)


def recognise(path: Path) -> Path | None:
    beside = path.resolve().parent / metashift.TABLE
    is_its_folder = path.resolve().name == metashift.ARCHIVE and beside.is_file()
    return find_table(beside if is_its_folder else path, LAYOUT, LAYOUT.columns)


def benchmark_of(table: Path) -> str | None:
    name = named_by(table) or named_by(table.parent)
    return metashift.NAME if name == "metashift" else name


def read(table: Path, columns: Mapping[str, str]) -> Data:
    rows = read_table(table, columns, LAYOUT)
    if all(Path(str(row.source)).name.isdigit() for row in rows):
        raise InputError(f"{table} lists no image files; unspur reads SubpopBench's image sets, and not its texts.")
    if metashift.ARCHIVE in Path(str(rows[0].source)).parts:
        rows = [_of_metashift(row, table.parent) for row in rows]
        require_images(metashift.NAME, table, rows)
        return metashift.in_published_order(rows)
    if len({row.group for row in rows}) == 1:  # how SubpopBench writes a set without attributes
        rows = [replace(row, group=None) for row in rows]
    rows = _rooted(rows, table.parent)
    if name := benchmark_of(table):
        require_images(name, table, rows)
    elif lacks_images(rows):
        raise InputError(
            f"{table} is there without its images, such as {rows[0].source}; "
            "https://github.com/YyzHarry/SubpopBench says where to get each set, which keeps its own terms."
        )
    return Data.of(rows)


def _rooted(rows: list[Row], folder: Path) -> list[Row]:
    """The rows under the first folder that holds their images: the table's own, or one beside the table."""
    if lacks_images(rows) and all(Path(str(row.source)).is_relative_to(folder) for row in rows):
        for root in [celeba.image_folder(folder), *subfolders(folder)]:
            moved = [replace(row, source=root / Path(str(row.source)).relative_to(folder)) for row in rows]
            if not lacks_images(moved):
                return moved
    return rows


def _of_metashift(row: Row, folder: Path) -> Row:
    """The row with its codes as names, and its path moved from the machine that wrote it to the copy by the table."""
    parts = Path(str(row.source)).parts
    root = folder if folder.resolve().name == metashift.ARCHIVE else folder / metashift.ARCHIVE
    inside = parts[len(parts) - parts[::-1].index(metashift.ARCHIVE) :] if metashift.ARCHIVE in parts else ()
    return replace(
        row,
        source=root.joinpath(*inside) if inside and root.is_dir() else row.source,
        label=dict(zip("01", metashift.CLASSES, strict=True)).get(row.label, row.label),
        group=row.group and dict(zip("01", metashift.CONTEXTS, strict=True)).get(row.group, row.group),
    )
