"""The class-balanced refit: a new head on the real training images, with every class weighing the same."""

import torch

from unspur.evaluation.selection import RULE, Selector, stack
from unspur.evaluation.validation import Validation
from unspur.methods.heads import Term, class_balanced, fit_heads
from unspur.methods.task import Fit, Task
from unspur.models.classifier import Head

_EPOCHS = 8


def balanced(task: Task, validation: Validation) -> Fit:
    labels = task.train.labels
    weights = class_balanced(labels, torch.ones(1, 1, len(labels), dtype=torch.bool))
    terms = [Term(task.train_features.embeddings[None], labels, weights)]
    epochs = stack(list(fit_heads(terms, task.classes, _EPOCHS, task.engine.device, task.generator)))
    selector = Selector[int](validation)
    selector.offer(range(1, _EPOCHS + 1), Head(*(part[:, 0, 0] for part in epochs)))
    choice = selector.choose()
    return Fit(choice.heads, validation, ["balanced"], RULE, {"balanced": {"epochs": choice.averaged[0]}})
