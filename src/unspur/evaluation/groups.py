"""Cells: the sets of images, label by group, whose worst accuracy a repair raises."""

import torch
from torch import Tensor

from unspur.data.rows import NO_GROUP, Split


def cells(split: Split) -> Tensor:
    """Each image's cell (N,), or NO_GROUP. A class in which no image has a group is one cell, so that it counts."""
    width = len(split.group_names) + 1
    tagged = split.groups != NO_GROUP
    counted = tagged | ~torch.isin(split.labels, split.labels[tagged])
    return torch.where(counted, split.labels * width + split.groups + 1, NO_GROUP)


def cell_name(split: Split, cell: int) -> tuple[str, str | None]:
    """A cell's label and group."""
    label, group = divmod(cell, len(split.group_names) + 1)
    return split.classes[label], split.group_names[group - 1] if group else None


def has_groups(split: Split) -> bool:
    """Whether groups divide some class. Otherwise the cells are just the classes, and can show no shortcut."""
    found = cells(split)
    return len(found[found != NO_GROUP].unique()) > len(split.labels.unique())


def infer_cells(shortcut_margins: Tensor, labels: Tensor) -> Tensor:
    """Divide each class by whether its shortcut points to it, from the margins (V, N) of V shortcut detectors.

    A detector that has found the shortcut contradicts the rare images' labels as firmly as it backs the others.
    One that also reads the object is torn on those images, so the firmest contradictor is believed.
    """
    firmness = (-shortcut_margins).relu().sum(1) / shortcut_margins.abs().sum(1).clamp_min(1e-12)
    return 2 * labels + (shortcut_margins[firmness.argmax()] < 0)
