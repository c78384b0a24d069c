"""The validation split as methods use it: embeddings, cells, and the views that cross-validate every choice.

A method fits one head for each view. View 0 is all of validation, and gives the head that is shipped. The next five
each lack one fold, and score it. The last ten each lack two, so that a choice among methods is cross-validated too.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.evaluation.groups import evenly_weighted
from unspur.linear import margins
from unspur.models.heads import Head

FOLDS = 5
OUTER = 1 + FOLDS
_LEFT_OUT = [set(folds) for count in range(3) for folds in itertools.combinations(range(FOLDS), count)]
# For an outer view and a fold, the view that lacks that fold as well.
_ALSO_WITHOUT = torch.tensor(
    [[_LEFT_OUT.index(outer | {fold}) for fold in range(FOLDS)] for outer in _LEFT_OUT[:OUTER]]
)
_SMOOTHING = 0.2
_SOFTNESS = 0.05
_ABSENT = 10.0  # an accuracy too high to matter to any minimum
_SCALES = torch.logspace(-2, 3, 21, base=2)


def stratified_folds(cells: Tensor, count: int, generator: torch.Generator, ids: Sequence[str | None] = ()) -> Tensor:
    """Each image's fold (N,), with every cell spread evenly. Images of one id share a fold, if there are enough ids."""
    firsts: dict[object, int] = {}
    leaders = torch.tensor([firsts.setdefault(row if name is None else name, row) for row, name in enumerate(ids)])
    if count <= len(firsts) < len(ids):
        distinct, position = leaders.unique(return_inverse=True)
        return stratified_folds(cells[distinct], count, generator)[position]
    shuffled = torch.randperm(len(cells), generator=generator)
    folds = torch.empty_like(cells)
    folds[shuffled[cells[shuffled].argsort(stable=True)]] = torch.arange(len(cells)) % count
    return folds


def mean_size(margin: Tensor, counted: Tensor) -> Tensor:
    """The mean absolute margin (..., 1) of the counted images: the unit in which a head's logits are measured."""
    return (margin.abs() * counted).sum(-1, keepdim=True) / counted.sum(-1, keepdim=True).clamp_min(1)


def soft_minimum(accuracies: Tensor) -> Tensor:
    """Among cells a few points apart, which is lowest is chance, so all of them count. (..., C) to (...)."""
    return -_SOFTNESS * (-accuracies.nan_to_num(_ABSENT) / _SOFTNESS).logsumexp(-1)


@dataclass(frozen=True)
class Validation:
    embeddings: Tensor
    """(N, D)"""
    labels: Tensor
    cells: Tensor
    """(N,): equal for images of one label and one group, be it given or inferred."""
    folds: Tensor
    inferred: bool = False
    """Whether the cells rest on no group label at all."""

    @cached_property
    def views(self) -> Tensor:
        """Bool (16, N)."""
        return torch.stack([~torch.isin(self.folds, torch.tensor(list(out), dtype=torch.long)) for out in _LEFT_OUT])

    @cached_property
    def members(self) -> Tensor:
        """One-hot cells (N, C)."""
        return F.one_hot(self.cells.unique(return_inverse=True)[1]).float()

    @cached_property
    def minority(self) -> Tensor:
        """Bool (N,): the images outside the largest cell of their class."""
        ranks = self.members.sum(0).argsort(stable=True).argsort()[self.members.argmax(1)]
        largest = ranks.new_zeros(int(self.labels.max()) + 1).scatter_reduce(0, self.labels, ranks, "amax")
        return ranks < largest[self.labels]

    def balancing(self, counted: Tensor) -> Tensor:
        """Weights (..., N) for the counted images that sum to 1, and to the same in each cell."""
        return evenly_weighted(self.cells, counted)

    def by_cell(self, hits: Tensor, counted: Tensor) -> Tensor:
        """The mean (..., C) of hits (..., N) over the counted images of each cell, or NaN where there are none."""
        sizes = counted.float() @ self.members
        return ((hits * counted).float() @ self.members / sizes.clamp_min(1e-12)).where(sizes > 0, torch.nan)

    def smoothed_hits(self, logits: Tensor, counted: Tensor) -> Tensor:
        """A near miss counts nearly as much as a near hit. That breaks the ties of small cells, whatever the scale."""
        margin = margins(logits, self.labels)
        return torch.sigmoid(margin / (_SMOOTHING * mean_size(margin.detach(), counted)).clamp_min(1e-12))

    def rate(self, logits: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
        """The smoothed worst-cell accuracy of logits (..., N, K) on the counted images, and its standard error."""
        accuracies = self.by_cell(self.smoothed_hits(logits, counted), counted)
        lowest, worst = accuracies.nan_to_num(_ABSENT).min(-1, keepdim=True)
        count = (counted.float() @ self.members).expand_as(accuracies).gather(-1, worst)
        share = (lowest.clamp_max(1) * count + 1) / (count + 2)  # a perfect score on few images has an error too
        return soft_minimum(accuracies), (share * (1 - share) / (count + 2)).sqrt()[..., 0]

    def best_of(self, heads: Head, counted: Tensor) -> Tensor:
        """For heads (W, S) and images (W, N), the first of each S with the best plain worst-cell accuracy."""
        hits = heads(self.embeddings).argmax(-1) == self.labels
        return self.by_cell(hits, counted[:, None]).nan_to_num(_ABSENT).amin(-1).argmax(1)

    def held_out(self, heads: Head) -> Tensor:
        """Logits (OUTER, N, K) from a head for each view: for each outer view, by the head that lacked the image."""
        return heads(self.embeddings)[_ALSO_WITHOUT[:, self.folds], torch.arange(len(self.folds))]

    def cross_validated(self, heads: Head) -> Tensor:
        """Each image's logits (N, K) by the head that lacked its fold. Only the outer views' heads are needed."""
        return heads(self.embeddings)[1 + self.folds, torch.arange(len(self.folds))]

    def summary(self, logits: Tensor) -> dict[str, float]:
        accuracies = self.by_cell(logits.argmax(1) == self.labels, self.views[0])
        return {"worst_group": float(accuracies.min()), "group_balanced": float(accuracies.mean())}

    def calibrated(self, heads: Head) -> Head:
        """View 0's head, scaled so that its probabilities fit the cross-validated logits. No prediction changes."""
        scale = self.temperature(self.cross_validated(heads), self.views[0])
        return Head(scale * heads.weight[0], scale * heads.bias[0])

    def temperature(self, logits: Tensor, counted: Tensor) -> Tensor:
        """The factors (...) by which logits (..., N, K) give the truest probabilities, each cell weighing the same."""
        weights = self.balancing(counted)
        own = self.labels.expand(logits.shape[:-1]).unsqueeze(-1)
        fits = [((scale * logits).log_softmax(-1).gather(-1, own)[..., 0] * weights).sum(-1) for scale in _SCALES]
        return _SCALES[torch.stack(fits).argmax(0)]
