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


def cell_indices(split: Split) -> Tensor:
    """Each image's cell (N,), counted from 0 with none left empty. Every image must have a group, or none."""
    return cells(split).unique(return_inverse=True)[1]


def evenly_weighted(parts: Tensor, members: Tensor | None = None) -> Tensor:
    """Weights (..., N) that average the members (bool, same shape) within each class or cell (N,), then across them."""
    members = torch.ones_like(parts, dtype=torch.bool) if members is None else members
    counts = torch.zeros(*members.shape[:-1], int(parts.max()) + 1).index_add_(-1, parts, members.float())
    present = (counts > 0).sum(-1, keepdim=True)
    return members / (counts[..., parts] * present).clamp_min(1)


def fully_tagged(split: Split) -> bool:
    return bool((split.groups != NO_GROUP).all())


def cell_name(split: Split, cell: int) -> tuple[str, str | None]:
    """A cell's label and group."""
    label, group = divmod(cell, len(split.group_names) + 1)
    return split.classes[label], split.group_names[group - 1] if group else None


def has_groups(split: Split) -> bool:
    """Whether groups divide some class. Otherwise the cells are just the classes, and can show no shortcut."""
    return _outside_largest_groups(split) > 0


def groups_can_choose(val: Split, train: Split) -> bool:
    """Whether validation can tell a repair from its opposite.

    It can if groups divide its classes by enough images, or if its one group is new, so that no shortcut holds there.
    """
    new = len(val.group_names) == 1 and val.group_names[0] not in train.group_names
    return _outside_largest_groups(val) >= LEAST_RARE or (new and fully_tagged(val) and fully_tagged(train))


def _outside_largest_groups(split: Split) -> int:
    tagged = split.groups != NO_GROUP
    sizes = torch.zeros(len(split.classes), max(len(split.group_names), 1))
    sizes.index_put_((split.labels[tagged], split.groups[tagged]), torch.tensor(1.0), accumulate=True)
    return int(sizes.sum() - sizes.amax(1).sum())
