"""Deep feature reweighting (Kirichenko et al., ICLR 2023): an L1 head, fitted on group-balanced validation images."""

import torch
from torch import Tensor

from unspur.evaluation.selection import stack
from unspur.evaluation.validation import Validation, stratified_folds
from unspur.methods.lasso import fit_lasso
from unspur.methods.task import Fit, Task
from unspur.models.classifier import Head

_STRENGTHS = torch.tensor([1, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01])
_DRAWS, _DRAWS_FOR_SCORING = 20, 2
_STEPS = 150


def dfr(task: Task, validation: Validation) -> Fit:
    """The official code standardises by the tuning half while tuning. Here every fit shares training's statistics."""
    deviation, mean = torch.std_mean(task.train_features.embeddings, 0, correction=0)
    deviation = deviation.where(deviation > 0, 1)
    views = validation.views

    def fit(members: Tensor, strengths: Tensor) -> Head:
        used = members.any(0)
        features, labels = (validation.embeddings[used] - mean) / deviation, validation.labels[used]
        weight, bias = fit_lasso(features, labels, members[:, used], strengths, task.classes, _STEPS)
        return Head(weight / deviation, bias - weight / deviation @ mean)

    half = stratified_folds(validation.cells, 2, task.generator) == 0
    tuning = balanced_draws(validation, views & half, task.generator).repeat_interleave(len(_STRENGTHS), 0)
    tried = Head(*(part.unflatten(0, (len(views), -1)) for part in fit(tuning, _STRENGTHS.repeat(len(views)))))
    strengths = _STRENGTHS[validation.best_of(tried, views & ~half)]

    draws = torch.tensor([_DRAWS] + [_DRAWS_FOR_SCORING] * (len(views) - 1))
    members = balanced_draws(validation, views.repeat_interleave(draws, 0), task.generator)
    weights, biases = (part.split(draws.tolist()) for part in fit(members, strengths.repeat_interleave(draws)))
    heads = stack([Head(weight.mean(0), bias.mean(0)) for weight, bias in zip(weights, biases, strict=True)])
    rule = "the C with the best worst-group accuracy on a half of validation"
    return Fit(heads, validation, ["dfr"], rule, {"dfr": {"C": round(float(strengths[0]), 2)}})


def balanced_draws(validation: Validation, pools: Tensor, generator: torch.Generator) -> Tensor:
    """From each pool (S, N), as many images of every cell as its smallest cell holds."""
    sizes = pools.float() @ validation.members
    smallest = sizes.where(sizes > 0, torch.inf).amin(1, keepdim=True)
    luck = torch.rand(pools.shape, generator=generator).where(pools, torch.inf)
    drawn = torch.zeros_like(pools)
    for inside in validation.members.T.bool():
        drawn[:, inside] = luck[:, inside].argsort(1).argsort(1) < smallest
    return drawn & pools
