"""Just Train Twice (Liu et al., ICML 2021): train, find the mistakes, and train afresh with those repeated."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unspur.engine.runner import Engine
from unspur.errors import listing
from unspur.methods.mistakes import TwoStages, pseudo_labels
from unspur.methods.network import Lesson, plain_lesson
from unspur.methods.settings import Count
from unspur.methods.task import Repair, Task
from unspur.methods.tuning import best_network


@dataclass(frozen=True)
class JttSettings(TwoStages):
    upweight: Count = 20
    """Lambda: how often each mistake is in an epoch. That is the paper's count; the official code adds one."""


def jtt(task: Task[JttSettings]) -> Repair:
    labels = task.train.labels

    def lesson(engine: Engine, trial: JttSettings) -> Lesson:
        wrong = pseudo_labels(task, trial) != labels
        if lost := [name for label, name in enumerate(task.train.classes) if wrong[labels == label].all()]:
            engine.tracker.note(f"The first stage got every image of {listing(lost)} wrong; set a larger first_epochs.")
        return plain_lesson(engine, task.train, trial, with_repeats(wrong, trial.upweight))

    return best_network(task, lesson)


def with_repeats(wrong: Tensor, upweight: int) -> Tensor:
    """Every row once, and the wrong ones (bool, N) `upweight` times."""
    return torch.arange(len(wrong)).repeat_interleave(torch.where(wrong, upweight, 1))
