"""CelebA (Liu et al., 2015) as its authors, torchvision, Kaggle, WILDS and DaC lay it out."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from unspur.data.benchmarks.origins import missing, require_images
from unspur.data.names import NUMBERED_SPLITS
from unspur.data.rows import Data, Row
from unspur.data.sheets import column_position, lines_of
from unspur.errors import InputError

IMAGES = "img_align_celeba"
_DAC_TABLE = "celeba_split.csv"
_ATTRIBUTES = ("list_attr_celeba.txt", "list_attr_celeba.csv", _DAC_TABLE)
_PARTITIONS = ("list_eval_partition.txt", "list_eval_partition.csv")
_COLUMNS = {"label": "Blond_Hair", "group": "Male"}
_VALUES = {"-1": "0", "0": "0", "1": "1"}


def recognise(path: Path) -> Path | None:
    if not path.is_dir():
        return path if path.name in _ATTRIBUTES else None
    while path.name in (IMAGES, "Img"):
        path = path.parent
    return _find(path, "Anno", _ATTRIBUTES) or (path / _ATTRIBUTES[0] if image_folder(path).is_dir() else None)


def benchmark_of(table: Path) -> str:
    return "celeba"


def read(table: Path, columns: Mapping[str, str]) -> Data:
    if not table.exists():
        raise missing("celeba", table, "does not exist")
    if columns.keys() - _COLUMNS.keys():
        raise InputError("CelebA takes only --label-column and --group-column, each naming one of its attributes.")
    root = table.parent.parent if table.parent.name == "Anno" else table.parent
    partition = table if table.name == _DAC_TABLE else _find(root, "Eval", _PARTITIONS)
    if partition is None:
        raise missing("celeba", root, f"has no {_PARTITIONS[0]}")
    splits = dict(_records(partition, {"split": "split"} if partition == table else {}))
    folder, rows = image_folder(root), []
    for name, (label, group) in _records(table, {**_COLUMNS, **columns}):
        split = NUMBERED_SPLITS.get(splits[name][0]) if name in splits else None
        if split is None:
            raise missing("celeba", partition, f"gives {name} no split 0, 1 or 2")
        if label not in _VALUES or group not in _VALUES:
            raise InputError(f"{table} has {label!r} and {group!r} for {name}; attributes must be -1, 0 or 1.")
        rows.append(Row(folder / name, _VALUES[label], _VALUES[group], split))
    if len(rows) < len(splits):
        raise missing("celeba", table, f"lists only {len(rows)} of the {len(splits)} images in {partition.name}")
    require_images("celeba", table, rows)
    return Data.of(rows)


def image_folder(root: Path) -> Path:
    """The authors' share keeps the images under Img, and Kaggle nests their folder twice."""
    folder = root / "Img" / IMAGES if (root / "Img" / IMAGES).is_dir() else root / IMAGES
    return folder / IMAGES if (folder / IMAGES).is_dir() else folder


def _find(root: Path, subfolder: str, names: Sequence[str]) -> Path | None:
    places = (folder / name for name in names for folder in (root, root / subfolder))
    return next((place for place in places if place.is_file()), None)


def _records(path: Path, columns: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Each image's name with its cells in these columns, or else with its last cell.

    Commas or spaces divide the cells, whatever the ending. A count may stand above the header, which may be absent
    or lack a name for the first column, so columns are counted from the right.
    """
    header: list[str] = []
    positions, width = [-1], 0
    for number, line in enumerate(lines_of(path), 1):
        cells = line.replace(",", " ").replace('"', "").split()
        name = next((cell for cell in cells if cell.endswith(".jpg")), None)
        if not cells or (name is None and not width):
            header = cells or header
            continue
        if not width and columns:
            positions = [column_position(path, header, role, columns[role]) - len(header) for role in columns]
        width = width or max(len(cells), len(header), 2)
        if name is None or len(cells) != width:
            raise missing("celeba", path, f"is damaged at line {number}")
        yield name, [cells[position] for position in positions]
