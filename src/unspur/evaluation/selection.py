"""Chooses among thousands of heads on validation, without taking the luckiest for the best."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from unspur.evaluation.validation import Validation, mean_size
from unspur.linear import margins
from unspur.models.heads import Head

_MOST_AVERAGED = 64
RULE = f"the mean of up to {_MOST_AVERAGED} heads within a standard error of the best smoothed worst-group accuracy"
_STIFFNESS, _LEVELLING_RATE, _LEVELLING_STEPS = 150, 0.01, 40

Key = TypeVar("Key")


@dataclass(frozen=True)
class Choice(Generic[Key]):
    heads: Head
    """For each view, the mean of its near-best heads."""
    averaged: list[list[Key]]
    """For each view, those heads' keys, best first."""


class Selector(Generic[Key]):
    """Ranks heads that were fitted without validation, in every view at once. It holds only those that lead in one."""

    def __init__(self, validation: Validation) -> None:
        self._validation = validation
        self._keys: list[Key] = []
        self._heads: list[Head] = []
        self._scores = self._errors = torch.empty(0, len(validation.views))

    def offer(self, keys: Sequence[Key], heads: Head) -> float:
        """Consider a stack of heads, one for each key. Returns the best of their scores on all of validation."""
        scores, errors = self._validation.rate(heads(self._validation.embeddings)[:, None], self._validation.views)
        self._scores, self._errors = torch.cat([self._scores, scores]), torch.cat([self._errors, errors])
        needed = self._ranking().unique()
        self._scores, self._errors = self._scores[needed], self._errors[needed]
        all_keys = [*self._keys, *keys]
        all_heads = [*self._heads, *(Head(weight.clone(), bias.clone()) for weight, bias in zip(*heads, strict=True))]
        self._keys = [all_keys[index] for index in needed.tolist()]
        self._heads = [all_heads[index] for index in needed.tolist()]
        return float(scores[:, 0].max())

    def choose(self) -> Choice[Key]:
        heads, averaged = [], []
        for view, ranked in enumerate(self._ranking().T):
            scores = self._scores[:, view]
            near = ranked[scores[ranked] >= scores[ranked[0]] - self._errors[ranked[0], view]].tolist()
            heads.append(Head(*(part.mean(0) for part in stack([self._heads[index] for index in near]))))
            averaged.append([self._keys[index] for index in near])
        return Choice(levelled(self._validation, stack(heads)), averaged)

    def _ranking(self) -> torch.Tensor:
        return self._scores.argsort(dim=0, descending=True, stable=True)[:_MOST_AVERAGED]


@torch.enable_grad()
def levelled(validation: Validation, heads: Head) -> Head:
    """Shift each view's class biases towards its worst cells, less far the fewer images there are to go by."""
    views, logits = validation.views, heads(validation.embeddings)
    scale = mean_size(margins(logits, validation.labels), views)
    stiffness = _STIFFNESS * validation.rate(logits, views)[1].square()
    shift = torch.zeros_like(heads.bias, requires_grad=True)
    optimiser = torch.optim.Adam([shift], _LEVELLING_RATE)
    for _ in range(_LEVELLING_STEPS):
        optimiser.zero_grad()
        score, _ = validation.rate(logits + (scale * shift)[:, None], views)
        (stiffness * shift.square().sum(1) - score).sum().backward()
        optimiser.step()
    return Head(heads.weight, heads.bias + scale * shift.detach())


def at_unit_margin(heads: Head, validation: Validation) -> Head:
    """Each head, scaled to a mean absolute margin of 1 on validation, so that heads can be added up."""
    size = margins(heads(validation.embeddings), validation.labels).abs().mean(-1).clamp_min(1e-12)
    return heads.scaled(1 / size)


def stack(heads: Sequence[Head]) -> Head:
    return Head(*(torch.stack(parts) for parts in zip(*heads, strict=True)))
