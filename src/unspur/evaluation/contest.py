"""Compares methods by cross-validation, averages the winners, and lets the result stand only if it beats a holder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unspur.evaluation.selection import stack
from unspur.evaluation.validation import OUTER, Validation, soft_minimum
from unspur.models.heads import Head

LEAST_CONFIDENCE = 0.85
_MARGIN_IN_ERRORS = 0.5
_RESAMPLES = 400
_FEW = 3
_LEAST_KEPT = 2 / 3


@dataclass(frozen=True)
class Blend:
    """Everything is given for each outer view, so that the blend is itself cross-validated."""

    heads: Head
    logits: Tensor
    """(OUTER, N, K): the winners' mean held-out logits."""
    winners: Tensor
    """Bool (methods, OUTER)."""

    def named(self, names: Iterable[str]) -> list[str]:
        """Of the methods' names, those that won on all of validation."""
        return [name for name, won in zip(names, self.winners[:, 0], strict=True) if won]


def blend(
    validation: Validation, methods: Sequence[Head], on_validation_alone: Sequence[bool], holder: Tensor
) -> Blend:
    """The mean of the methods within half a standard error of the best, each first scaled to true probabilities.

    A head that rests on validation alone varies far more with the luck of the sample, so it starts that much behind.
    A method with under half of the best gain over the holder's logits (OUTER, N, K) is out, however wide the errors.
    """
    views = validation.views[:OUTER]
    logits = torch.stack([validation.held_out(heads) for heads in methods])
    scores, errors = validation.rate(logits, views)
    top = scores.amax(0)
    weak = scores < torch.minimum(top, (top + validation.rate(holder, views)[0]) / 2)
    scores = (scores - _MARGIN_IN_ERRORS * errors * torch.tensor(on_validation_alone)[:, None]).where(~weak, -torch.inf)
    best = scores.argmax(0, keepdim=True)
    winners = scores >= (scores - _MARGIN_IN_ERRORS * errors).gather(0, best)
    shares = (winners / winners.sum(0) * validation.temperature(logits, views))[:, :, None]
    weight, bias = (part[:, :OUTER] for part in stack(methods))
    heads = Head((shares[..., None] * weight).sum(0), (shares * bias).sum(0))
    return Blend(heads, (shares[..., None] * logits).sum(0), winners)


def confidence(validation: Validation, challenger: Tensor, holder: Tensor, generator: torch.Generator) -> Tensor:
    """For each outer view, how sure it is that the challenger's logits (OUTER, N, K) have the better worst cell.

    That is the share of paired resamples of the images in which they do, or 0 if the mean over the cells falls.
    Inferred rare cells may be mere wrong labels, which any damage to a model "repairs". So there the mean must rise
    in each resample too, and most of the holder's accuracy must remain.
    """
    views, cells = validation.views[:OUTER], validation.members.shape[1]
    # Exponential weights are the Bayesian bootstrap, which never leaves a small cell empty.
    resampled = torch.empty(_RESAMPLES, 1, views.shape[1]).exponential_(generator=generator) * views
    sizes = resampled @ validation.members
    # An imagined hit and miss keep a cell of a few images from passing for certain. They fade in a larger one.
    doubt = (_FEW / (views.float() @ validation.members)).clamp_max(1)
    drawn, mean = [], []
    for logits in (challenger, holder):
        hit, miss = torch.empty(2, _RESAMPLES, 1, cells).exponential_(generator=generator) * doubt
        hits = (validation.smoothed_hits(logits, views) * resampled) @ validation.members
        drawn.append(((hits + hit) / (sizes + hit + miss)).where(sizes > 0, torch.nan))
        mean.append(validation.by_cell(logits.argmax(-1) == validation.labels, views).nanmean(-1))
    better = (soft_minimum(drawn[0]) > soft_minimum(drawn[1])) & (mean[0] >= mean[1])
    if validation.inferred:
        better &= drawn[0].nanmean(-1) > drawn[1].nanmean(-1)
        better &= keeps_accuracy(validation, challenger, holder, views)
    return better.float().mean(0)


def keeps_accuracy(
    validation: Validation, challenger: Tensor, holder: Tensor, counted: Tensor, share: float = _LEAST_KEPT
) -> Tensor:
    """Whether the challenger keeps this share of the holder's lead over chance, with every class weighing the same."""
    by_class = replace(validation, cells=validation.labels)
    new, old = (
        by_class.by_cell(logits.argmax(-1) == validation.labels, counted).nanmean(-1) - 1 / logits.shape[-1]
        for logits in (challenger, holder)
    )
    return new >= share * old


def paired_difference(challenger: Tensor, holder: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The mean (...) of two models' hits (..., N) on the same images, one less the other, and its standard error.

    The weights (N,) sum to 1.
    """
    differences = challenger.float() - holder.float()
    mean = differences @ weights
    return mean, ((differences - mean[..., None]) * weights).norm(dim=-1)
