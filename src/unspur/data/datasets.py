"""Reads torch Datasets that yield (image, label) or (image, label, group)."""

from collections.abc import Mapping
from typing import Any

from torch.utils.data import Subset

from unspur.data.images import Item, UnreadableError, reading
from unspur.data.names import clean_name, in_order, split_named
from unspur.data.rows import Data, Row
from unspur.data.survey import report_unreadable
from unspur.errors import InputError
from unspur.tracker import log


def read_datasets(datasets: Mapping[str, Any], skip_unreadable: bool = False) -> Data:
    rows, faults = [], []
    declared: dict[str, None] = {}
    indexed = True
    for word, dataset in datasets.items():
        split = split_named(word)
        if split is None:
            raise InputError(f"{word!r} is not a split; name the Datasets train, val and test.")
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise InputError(f"Data must be a path or Datasets that have a length, not {type(dataset).__name__}.")
        names = _class_names(dataset)
        declared |= dict.fromkeys(names)
        for index in range(len(dataset)):
            try:
                with reading(f"item {index} of the {word} Dataset"):
                    item = dataset[index]
            except UnreadableError as error:
                faults.append(error.image)
                continue
            if not isinstance(item, tuple | list) or len(item) not in (2, 3):
                raise InputError(f"Item {index} of the {word} Dataset is not (image, label) or (image, label, group).")
            label, group = _plain(item[1]), _plain(item[2]) if len(item) == 3 else None
            if label is None:
                raise InputError(f"Item {index} of the {word} Dataset has no label.")
            indexed &= isinstance(label, int)
            if isinstance(label, int) and 0 <= label < len(names):
                label = names[label]
            rows.append(
                Row(Item(dataset, index), clean_name(label), clean_name(group) if group is not None else None, split)
            )
    report_unreadable(faults, len(rows) + len(faults), skip_unreadable, log.warning)
    labels = {row.label for row in rows}
    classes = tuple(name for name in declared if name in labels) if labels <= declared.keys() else in_order(labels)
    return Data(rows, classes, indexed, tuple(faults))


def _class_names(dataset: Any) -> list[str]:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return [clean_name(name) for name in getattr(dataset, "classes", ())]


def _plain(value: Any) -> Any:
    """A Python scalar for a tensor or a NumPy one, and None for a blank."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | tuple):
        raise InputError(f"A Dataset gave {value} as a label or group; each must be one name or number.")
    return None if value == "" or value != value else value
