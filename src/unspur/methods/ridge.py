"""DFR's idea with an L2 penalty and weights in place of draws, which wastes no image of a small validation split."""

from typing import Any

from unspur.evaluation.selection import stack
from unspur.methods.heads import Term
from unspur.methods.task import VALIDATION, Fit, Task
from unspur.models.heads import Head

_EPOCHS = 12


def ridge(task: Task[Any]) -> Fit:
    validation = task.validation
    terms = [Term(validation.embeddings[None], validation.labels, validation.balancing(validation.views)[None])]
    reference = task.train_features.embeddings
    epochs = stack(list(task.fit_heads(terms, _EPOCHS, reference)))
    heads = Head(*(part[_EPOCHS // 3 :, 0].mean(0) for part in epochs))
    return Fit(heads=heads, validation=validation, rule="the mean over the later epochs", fitted_on=VALIDATION)
