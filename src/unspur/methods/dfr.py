"""Deep feature reweighting (Kirichenko et al., ICLR 2023): an L1 head, fitted on group-balanced validation images."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unspur.evaluation.selection import stack
from unspur.evaluation.validation import Validation, stratified_folds
from unspur.methods.lasso import fit_lasso
from unspur.methods.settings import Count, Positive, Settings, Several
from unspur.methods.task import VALIDATION, Fit, Task
from unspur.models.heads import Head

_DRAWS_FOR_SCORING = 2
_STEPS = 150


@dataclass(frozen=True)
class DfrSettings(Settings):
    strengths: Several[Positive] = (1, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)
    """Values of C, the weight of the cross-entropy beside the L1 penalty."""
    draws: Count = 20
    """Balanced subsets, whose heads are averaged."""


def dfr(task: Task[DfrSettings]) -> Fit:
    """The official code standardises by the tuning half while tuning. Here every fit shares training's statistics."""
    deviation, mean = torch.std_mean(task.train_features.embeddings, 0, correction=0)
    deviation = deviation.where(deviation > 0, 1)
    validation, offered = task.validation, torch.tensor(task.settings.strengths)
    views = validation.views

    def fit(members: Tensor, strengths: Tensor) -> Head:
        used = members.any(0)
        features, labels = (validation.embeddings[used] - mean) / deviation, validation.labels[used]
        return fit_lasso(features, labels, members[:, used], strengths, task.classes, _STEPS).unscaled(mean, deviation)

    half = stratified_folds(validation.cells, 2, task.generator) == 0
    tuning = balanced_draws(validation, views & half, task.generator).repeat_interleave(len(offered), 0)
    tried = Head(*(part.unflatten(0, (len(views), -1)) for part in fit(tuning, offered.repeat(len(views)))))
    strengths = offered[validation.best_of(tried, views & ~half)]

    draws = torch.tensor([task.settings.draws] + [_DRAWS_FOR_SCORING] * (len(views) - 1))
    members = balanced_draws(validation, views.repeat_interleave(draws, 0), task.generator)
    weights, biases = (part.split(draws.tolist()) for part in fit(members, strengths.repeat_interleave(draws)))
    heads = stack([Head(weight.mean(0), bias.mean(0)) for weight, bias in zip(weights, biases, strict=True)])
    record = {"dfr": {"C": round(float(strengths[0]), 6)}}
    rule = "the C with the best worst-group accuracy on a half of validation"
    return Fit(heads=heads, validation=validation, rule=rule, record=record, fitted_on=VALIDATION)


def balanced_draws(validation: Validation, pools: Tensor, generator: torch.Generator) -> Tensor:
    """From each pool (S, N), as many images of every cell as its smallest cell holds."""
    sizes = pools.float() @ validation.members
    smallest = sizes.where(sizes > 0, torch.inf).amin(1, keepdim=True)
    luck = torch.rand(pools.shape, generator=generator).where(pools, torch.inf)
    drawn = torch.zeros_like(pools)
    for inside in validation.members.T.bool():
        drawn[:, inside] = luck[:, inside].argsort(1).argsort(1) < smallest
    return drawn & pools
