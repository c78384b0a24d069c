"""The class-balanced refit: a new head on the real training images, with every class weighing the same."""

from dataclasses import dataclass

import torch

from unspur.evaluation.groups import evenly_weighted
from unspur.evaluation.selection import RULE, Selector, stack
from unspur.methods.heads import Term
from unspur.methods.settings import Count, Settings
from unspur.methods.task import Fit, Task
from unspur.models.heads import Head


@dataclass(frozen=True)
class BalancedSettings(Settings):
    epochs: Count = 8


def balanced(task: Task[BalancedSettings]) -> Fit:
    labels, validation, count = task.train.labels, task.validation, task.settings.epochs
    weights = evenly_weighted(labels, torch.ones(1, 1, len(labels), dtype=torch.bool))
    terms = [Term(task.train_features.embeddings[None], labels, weights)]
    epochs = stack(list(task.fit_heads(terms, count)))
    selector = Selector[int](validation)
    selector.offer(range(1, count + 1), Head(*(part[:, 0, 0] for part in epochs)))
    choice = selector.choose()
    return Fit(
        heads=choice.heads, validation=validation, rule=RULE, record={"balanced": {"epochs": choice.averaged[0]}}
    )
