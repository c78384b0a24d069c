"""Which images an audit looks at: unseen ones only, and no more of them than its intervals need."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unspur.data.history import History
from unspur.data.overlap import ids_of, unseen
from unspur.data.rows import Data, Row, Split
from unspur.data.splits import note_unrecognisable
from unspur.tracker import Tracker

_MOST_SCORED, _LEAST_PER_CELL = 1600, 100
MAX_SWAPPED, _MOST_CLASSES = 256, 32
_LEAST_PER_CLASS = 5


def unseen_rows(data: Data, history: History, tracker: Tracker) -> list[Row]:
    """The validation and test images that are new to the model, or without any, those that its record vouches for."""
    train, met = data.part("train"), history.met
    if rows := data.part("val") + data.part("test"):
        met |= {row.digest for row in train}
        rows = unseen(rows, met, "held-out", tracker, ids_of(data.rows, met))
        if rows:
            note_unrecognisable(rows, history, tracker)
    elif history.vouches_for(row.digest for row in train):
        known = ids_of(train, met)
        rows = [row for row in train if row.digest not in met and row.id not in known]
    return list({row.digest: row for row in rows}.values())  # a copy would narrow the intervals, and adds nothing


def to_score(split: Split, order: Tensor) -> Tensor:
    """Bool (N,): the first images of each label and group in a shuffled order, so that rare groups stay whole."""
    cells = torch.stack([split.labels, split.groups]).unique(dim=1, return_inverse=True)[1]
    return _ranks(cells, order) < max(_MOST_SCORED // len(cells.unique()), _LEAST_PER_CELL)


def to_swap(labels: Tensor, eligible: Tensor, generator: torch.Generator) -> Tensor:
    """Indices of eligible images, shuffled, with the classes taking turns. A class with only a few is left out."""
    classes = (labels[eligible].bincount() >= _LEAST_PER_CLASS).nonzero()[:, 0]
    classes = classes[torch.randperm(len(classes), generator=generator)[:_MOST_CLASSES]]
    rows = (eligible & torch.isin(labels, classes)).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)]
    turns = _ranks(labels[rows], torch.arange(len(rows)))
    return rows[turns.argsort(stable=True)[:MAX_SWAPPED]]


def subset(rows: Sequence[Row], chosen: Tensor) -> list[Row]:
    return [row for row, kept in zip(rows, chosen.tolist(), strict=True) if kept]


def _ranks(cells: Tensor, order: Tensor) -> Tensor:
    """Each image's place (N,) within its cell, going by `order`."""
    ranks = torch.empty_like(cells)
    for cell in cells.unique():
        members = order[cells[order] == cell]
        ranks[members] = torch.arange(len(members))
    return ranks
