"""DFR's idea with an L2 penalty and weights in place of draws, which wastes no image of a small validation split."""

from typing import Any

from unspur.evaluation.selection import stack
from unspur.methods.heads import Term, fit_heads
from unspur.methods.task import VALIDATION, Fit, Task
from unspur.models.classifier import Head

_EPOCHS = 12


def ridge(task: Task[Any]) -> Fit:
    validation = task.validation
    terms = [Term(validation.embeddings[None], validation.labels, validation.balancing(validation.views)[None])]
    reference = task.train_features.embeddings
    epochs = stack(list(fit_heads(terms, task.classes, _EPOCHS, task.engine.device, task.generator, reference)))
    heads = Head(*(part[_EPOCHS // 3 :, 0].mean(0) for part in epochs))
    return Fit(heads=heads, validation=validation, rule="the mean over the later epochs", fitted_on=VALIDATION)
