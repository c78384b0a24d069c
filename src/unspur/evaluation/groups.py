"""Cells: the sets of images, label by group, whose worst accuracy a repair raises."""

import torch
from torch import Tensor

from unspur.data.rows import NO_GROUP, Split

LEAST_RARE = 5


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
    return _outside_largest_groups(split) > 0


def groups_can_choose(split: Split) -> bool:
    """Whether groups divide the classes by enough images to tell a repair from its opposite."""
    return _outside_largest_groups(split) >= LEAST_RARE


def _outside_largest_groups(split: Split) -> int:
    tagged = split.groups != NO_GROUP
    sizes = torch.zeros(len(split.classes), max(len(split.group_names), 1))
    sizes.index_put_((split.labels[tagged], split.groups[tagged]), torch.tensor(1.0), accumulate=True)
    return int(sizes.sum() - sizes.amax(1).sum())
