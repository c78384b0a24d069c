"""The training images that a head is fitted on: all of them, or a sample where more would not help."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unspur.data.rows import Split

_LEAST_PER_CLASS = 200
_LEAST_PER_GROUP = 10


def sample_of(train: Split, most: int) -> Split:
    """Images with a mask come first, and the rest go by their digest."""
    if len(train) <= most:
        return train
    keys = [(mask is None, digest) for mask, digest in zip(train.masks, train.digests, strict=True)]
    rows = evenly_sampled(train.labels, keys, most, _LEAST_PER_CLASS)
    return train if len(rows) == len(train) else train.subset(rows)


def evenly_sampled(parts: Tensor, keys: Sequence[Any], most: int, least_per_part: int = _LEAST_PER_GROUP) -> Tensor:
    """Sorted rows. The largest classes or groups (N,) are cut down to one size, keeping the lowest keys."""
    sizes = parts.bincount()
    limits = torch.arange(least_per_part, max(most, least_per_part) + 1)
    totals = sum(limits.clamp_max(size) for size in sizes.tolist())
    limit = least_per_part + max(int(torch.as_tensor(totals <= most).sum()) - 1, 0)
    order = torch.tensor(sorted(range(len(parts)), key=keys.__getitem__))
    return torch.cat([order[parts[order] == part][:limit] for part in parts.unique()]).sort().values
