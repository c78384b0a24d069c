"""Chooses among thousands of heads on validation, without taking the luckiest for the best."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.data.rows import NO_GROUP
from unspur.evaluation.scores import margins
from unspur.models.classifier import Head

FOLDS = 5
_MOST_AVERAGED = 64
RULE = f"the mean of up to {_MOST_AVERAGED} heads within a standard error of the best smoothed worst-group accuracy"
_SMOOTHING = 0.2
_SOFTNESS = 0.05
_ABSENT = 10.0  # an accuracy too high to matter to any minimum
_SCALES = torch.logspace(-2, 3, 41, base=2)

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Choice(Generic[Key]):
    head: Head
    """The mean of the near-best heads, calibrated."""
    averaged: list[tuple[Key, float]]
    """Those heads' keys and scores, best first. A score that chose a head overstates it."""
    cross_validated: Tensor
    """For each validation image (N,), the class predicted by the same choice made without that image's fold."""


def stratified_folds(cells: Tensor, generator: torch.Generator) -> Tensor:
    """Each image's fold (N,), with every cell spread evenly."""
    shuffled = torch.randperm(len(cells), generator=generator)
    folds = torch.empty_like(cells)
    folds[shuffled[cells[shuffled].argsort(stable=True)]] = torch.arange(len(cells)) % FOLDS
    return folds


class Selector(Generic[Key]):
    """Ranks heads by their worst cell's accuracy, and averages those within a standard error of the best.

    It does so once on all of validation and once without each fold, and holds only heads that some list still needs.
    """

    def __init__(self, embeddings: Tensor, labels: Tensor, cells: Tensor, generator: torch.Generator) -> None:
        self._embeddings, self._labels = embeddings, labels
        self._folds = stratified_folds(cells, generator)
        self._cells = cells.unique(return_inverse=True)[1]
        # One view of validation without each fold, then one with everything: (FOLDS + 1, N).
        self._views = ((self._folds != torch.arange(FOLDS + 1)[:, None]) & (cells != NO_GROUP)).float()
        self._counts = self._sum_by_cell(self._views)
        self._keys: list[Key] = []
        self._heads: list[Head] = []
        self._scores = self._errors = torch.empty(0, FOLDS + 1)

    def offer(self, keys: Sequence[Key], heads: Head) -> None:
        """Consider a stack of heads, one for each key."""
        margin = margins(heads(self._embeddings), self._labels)[:, None, :]
        # A near miss counts nearly as much as a near hit. That breaks the ties of small groups, whatever the scale.
        scale = (margin.abs() * self._views).sum(2, keepdim=True) / self._views.sum(1, keepdim=True).clamp_min(1)
        hits = torch.sigmoid(margin / (_SMOOTHING * scale).clamp_min(1e-12))
        accuracy = (self._sum_by_cell(hits * self._views) / self._counts).masked_fill(self._counts == 0, _ABSENT)
        # Among cells a few points apart, which is lowest is chance. A soft minimum counts them all.
        scores = -_SOFTNESS * (-accuracy / _SOFTNESS).logsumexp(2)
        lowest, worst = accuracy.min(2)
        count = self._counts[torch.arange(FOLDS + 1), worst]
        share = (lowest.clamp_max(1) * count + 1) / (
            count + 2
        )  # so that a perfect score on few images has an error too
        errors = (share * (1 - share) / (count + 2)).sqrt()

        self._scores, self._errors = torch.cat([self._scores, scores]), torch.cat([self._errors, errors])
        needed = self._ranking().unique()
        self._scores, self._errors = self._scores[needed], self._errors[needed]
        all_keys = [*self._keys, *keys]
        all_heads = [*self._heads, *(Head(weight.clone(), bias.clone()) for weight, bias in zip(*heads, strict=True))]
        self._keys = [all_keys[index] for index in needed.tolist()]
        self._heads = [all_heads[index] for index in needed.tolist()]

    def choose(self) -> Choice[Key]:
        predictions = torch.empty_like(self._labels)
        for fold in range(FOLDS):
            held_out = self._folds == fold
            predictions[held_out] = self._mean(self._near_best(fold))(self._embeddings[held_out]).argmax(1)
        chosen = self._near_best(FOLDS)
        averaged = [(self._keys[index], float(self._scores[index, FOLDS])) for index in chosen]
        return Choice(self._calibrated(self._mean(chosen)), averaged, predictions)

    def _calibrated(self, head: Head) -> Head:
        """Scale the logits so that the probabilities fit validation. No prediction changes."""
        logits = head(self._embeddings)
        scale = _SCALES[torch.stack([F.cross_entropy(scale * logits, self._labels) for scale in _SCALES]).argmin()]
        return Head(scale * head.weight, scale * head.bias)

    def _sum_by_cell(self, values: Tensor) -> Tensor:
        return values.new_zeros(*values.shape[:-1], int(self._cells.max()) + 1).index_add_(-1, self._cells, values)

    def _ranking(self) -> Tensor:
        return self._scores.argsort(dim=0, descending=True, stable=True)[:_MOST_AVERAGED]

    def _near_best(self, view: int) -> list[int]:
        ranked = self._ranking()[:, view]
        least = self._scores[ranked[0], view] - self._errors[ranked[0], view]
        return ranked[self._scores[ranked, view] >= least].tolist()

    def _mean(self, indices: list[int]) -> Head:
        return Head(*(torch.stack(parts).mean(0) for parts in zip(*(self._heads[i] for i in indices), strict=True)))
