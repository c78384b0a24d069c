"""The training images that a last-layer method looks at: all of them, or a sample where more would not help."""

import torch

from unspur.data.rows import Split

_LEAST_PER_CLASS = 200


def sample_of(train: Split, most: int) -> Split:
    """The largest classes are cut down to one size. Images with a mask come first, and the rest go by their digest."""
    if len(train) <= most:
        return train
    sizes = train.labels.bincount()
    limits = torch.arange(_LEAST_PER_CLASS, most + 1)
    totals = sum(limits.clamp_max(size) for size in sizes.tolist())
    limit = _LEAST_PER_CLASS + max(int(torch.as_tensor(totals <= most).sum()) - 1, 0)
    if sizes.max() <= limit:
        return train
    order = torch.tensor(sorted(range(len(train)), key=lambda row: (train.masks[row] is None, train.digests[row])))
    kept = [order[train.labels[order] == label][:limit] for label in range(len(sizes))]
    return train.subset(torch.cat(kept).sort().values)
