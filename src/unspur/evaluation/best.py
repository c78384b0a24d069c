"""The published baselines' rule: the one candidate with the best worst-cell accuracy on validation."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from unspur.evaluation.validation import OUTER, Validation

T = TypeVar("T")
_TIE_BREAK = 1e-4


class Best(Generic[T]):
    """Holds the winner alone, and for each fold the logits of the candidate that the other folds would choose."""

    choice: T

    def __init__(self, validation: Validation) -> None:
        self._validation = validation
        self._scores = torch.full((OUTER,), -torch.inf)
        self._logits: dict[int, Tensor] = {}

    def offer(self, logits: Tensor, candidates: Sequence[T]) -> list[float]:
        """Logits are (candidates, N, K). Returns their scores. The mean over the cells breaks ties, and then order."""
        validation = self._validation
        accuracies = validation.by_cell(logits.argmax(2) == validation.labels, validation.views[:OUTER, None])
        worst = accuracies.nan_to_num(1).amin(2)
        scores, winners = (worst + _TIE_BREAK * accuracies.nanmean(2).nan_to_num()).max(1)
        for view in (scores > self._scores).nonzero()[:, 0].tolist():
            self._scores[view], self._logits[view] = scores[view], logits[winners[view]].clone()
            if view == 0:
                self.choice = candidates[int(winners[0])]
        return worst[0].tolist()

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("choice", "_scores", "_logits")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    @property
    def cross_validated(self) -> Tensor:
        """(N, K)"""
        folds = self._validation.folds
        return torch.stack([self._logits[view] for view in range(OUTER)])[1 + folds, torch.arange(len(folds))]
