"""DFR's idea with an L2 penalty and weights in place of draws, which wastes no image of a small validation split."""

from typing import Any

from unspur.methods.heads import Term
from unspur.methods.task import VALIDATION, Fit, Task


def ridge(task: Task[Any]) -> Fit:
    validation = task.validation
    terms = [Term(validation.embeddings[None], validation.labels, validation.balancing(validation.views)[None])]
    heads = task.fit_averaged_heads(terms, task.train_features.embeddings)
    return Fit(heads=heads, validation=validation, rule="the mean over the later epochs", fitted_on=VALIDATION)
