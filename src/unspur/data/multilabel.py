"""Notices label cells that hold several labels, each combination of which would else be a class."""

import re
from collections.abc import Set
from pathlib import Path

from unspur.errors import InputError

_WRAPPING = " []{}()'\""
_FRACTION = re.compile(r"\d+/\d+")


def refuse_several_labels(path: Path, labels: Set[str]) -> None:
    if cell := combination(labels):
        raise InputError(
            f"{path} has several labels in one cell, such as {cell!r}, but an image has one class; "
            "keep one label per image, or give each combination a name of its own, joined by an underscore."
        )


def combination(labels: Set[str]) -> str | None:
    """A label that is made of several. The more common a separator is inside names, the more it takes to show that."""
    alone = {label.strip(_WRAPPING) for label in labels}
    for separator in "|;,/ ":
        split = {label: _parts(label, separator) for label in sorted(labels) if not _FRACTION.fullmatch(label)}
        cells = {label: parts for label, parts in split.items() if len(parts) > 1}
        made_of_labels = [label for label, parts in cells.items() if parts <= alone]
        if separator == " ":  # `tiger cat` may stand beside `tiger` and `cat`
            found = made_of_labels if len(made_of_labels) > max(1, len(cells) / 2) else []
        elif separator == "|":
            found = [label for label, parts in cells.items() if parts & alone] or _reordered(cells)
        else:
            found = made_of_labels or _reordered(cells) or [label for label in cells if _is_list(label)]
        if found:
            return found[0]
    return None


def _parts(label: str, separator: str) -> frozenset[str]:
    return frozenset(part.strip(_WRAPPING) for part in label.split(separator)) - {""}


def _reordered(cells: dict[str, frozenset[str]]) -> list[str]:
    first: dict[frozenset[str], str] = {}
    return [label for label, parts in cells.items() if first.setdefault(parts, label) != label]


def _is_list(label: str) -> bool:
    """As pandas writes a list of names."""
    return label.startswith(("['", '["')) and label.endswith("]")
