"""A control: plain training with every group drawn equally often (Idrissi et al., CLeaR 2022)."""

from dataclasses import replace

import torch

from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.evaluation.groups import cell_indices
from unspur.methods.network import Lesson, Training, plain_lesson
from unspur.methods.task import Repair, Task
from unspur.methods.tuning import Tuned, best_network


def resample(task: Task[Tuned]) -> Repair:
    """Without training groups, the classes are balanced."""
    return best_network(task, lambda engine, trial: balanced_lesson(engine, task.train, trial))


def balanced_lesson(engine: Engine, train: Split, settings: Training) -> Lesson:
    """An epoch draws as many rows as there are, with replacement, each by the inverse of its group's size."""
    groups = cell_indices(train)
    chances = 1 / groups.bincount()[groups].double()
    return replace(
        plain_lesson(engine, train, settings),
        epoch=lambda: settings.shuffled(torch.multinomial(chances, len(train), replacement=True)),
    )
