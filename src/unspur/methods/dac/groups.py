"""DaC together with the validation groups: its best setting again, with a third term on validation, cells balanced."""

import torch

from unspur.evaluation.selection import stack
from unspur.methods.dac.fitting import DacFit
from unspur.methods.dac.loss import dac_terms
from unspur.methods.heads import Term
from unspur.methods.task import TRAINING, VALIDATION, Fit, Task
from unspur.models.heads import Head

_FULL_WEIGHT_AT = 2000
"""Validation weighs as much as the training images and composites together once it has this many images."""


def dac_with_groups(task: Task, dac: DacFit) -> Fit:
    validation, best = dac.validation, dac.best
    settings = [(key.alpha, dac.grid.shares.index(key.q)) for key in best]
    terms: list[Term] = []
    for bank in dac.banks:
        real, composed = dac_terms(task.train_features.embeddings, task.train.labels, bank, settings)
        terms = terms or [real]
        for index, variant in enumerate(bank.variants):
            if (chosen := torch.tensor([key.variant == variant for key in best])).any():
                weights = composed.weights[index] * chosen[:, None]
                terms.append(Term(composed.embeddings[index][None], composed.labels, weights[None]))
    # Balancing leans on the smallest cells, so it is the effective number of images that counts.
    balancing = validation.balancing(validation.views)
    share = (1 / balancing.square().sum(1, keepdim=True).clamp_min(1e-12) / _FULL_WEIGHT_AT).clamp_max(1)
    mass = torch.tensor([1.0 + key.alpha for key in best])[:, None]
    terms.append(Term(validation.embeddings[None], validation.labels, (mass * share * balancing)[None]))

    last = max(key.epoch for key in best)
    epochs = list(task.fit_heads(terms, last))
    heads = [Head(*(part[0, view] for part in epochs[key.epoch - 1])) for view, key in enumerate(best)]
    return Fit(
        heads=stack(heads),
        validation=validation,
        rule="DaC's best setting",
        record={"dac+groups": {"validation_weight": float(share[0])}},
        fitted_on=TRAINING | VALIDATION,
    )
