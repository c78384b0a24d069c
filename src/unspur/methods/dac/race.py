"""Drops the masks that clearly lose on a small bank, so that the full one is made for the others alone."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from unspur.dac.bank import Bank, Variant
from unspur.evaluation.validation import OUTER, Validation
from unspur.methods.dac.search import Grid

TRIAL_SIZE = 256
"""Composites of each variant."""
_ERRORS_BEHIND = 1.5
_ALPHA_STEP = 3


class Race:
    def __init__(self, grid: Grid) -> None:
        self.dropped: dict[Variant, float] = {}
        """With their best scores on the small bank."""
        self._grid = grid
        self._validation: Validation | None = None
        self._bar = torch.full((OUTER,), -math.inf)

    @property
    def is_on(self) -> bool:
        return self._validation is not None

    def start(self, validation: Validation, made: Sequence[Bank] = ()) -> None:
        """The banks already `made` set the first bar, from a part as small as a trial's."""
        self._validation = validation
        for bank in made:
            self._rate(bank.thinned(math.ceil(len(bank.rows) / TRIAL_SIZE)))

    def survivors(self, trial: Bank) -> list[Variant]:
        """Those near the best so far in any outer view. All views then share them, so every fold has some say."""
        scores = self._rate(trial)
        kept = [variant for variant, score in scores.items() if (score >= self._bar).any()]
        self.dropped |= {variant: float(score[0]) for variant, score in scores.items() if variant not in kept}
        return kept

    def _rate(self, bank: Bank) -> dict[Variant, Tensor]:
        """Each variant's best score in each outer view. The bar rises to a little below them."""
        assert self._validation
        validation, best = self._validation, dict[Variant, Tensor]()
        with self._grid.task.engine.tracker.stage("heads"):
            for keys, heads in self._grid.heads([bank], _ALPHA_STEP):
                scores, errors = validation.rate(heads(validation.embeddings)[:, None], validation.views[:OUTER])
                top, index = scores.max(0)
                best[keys[0].variant] = top.maximum(best.get(keys[0].variant, top))
                self._bar = self._bar.maximum(top - _ERRORS_BEHIND * errors[index, torch.arange(OUTER)])
        return best
