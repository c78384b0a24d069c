"""Empirical risk minimisation: plain fine-tuning of the whole network, which makes a starting model."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unspur.data.rows import Split
from unspur.engine.devices import seeded
from unspur.engine.runner import Engine
from unspur.methods.network import Training, fit_network, plain_lesson
from unspur.methods.settings import Count
from unspur.methods.task import Repair, Task
from unspur.methods.tuning import Tuned, best_network
from unspur.models.classifier import Classifier
from unspur.tracker import Tracker


@dataclass(frozen=True)
class ErmSettings(Tuned):
    checks: Count | None = 1
    """By default the last epoch is kept. Among several checkpoints or trials, plain accuracy chooses."""


def erm(task: Task[ErmSettings]) -> Repair:
    if len(task.trials) > 1 or task.settings.checks != 1:
        return best_network(task, lambda engine, trial: plain_lesson(engine, task.train, trial), by_group=False)
    classifier = plainly_trained(task, task.settings.plain())
    logits = Engine(classifier, task.engine.device, task.engine.tracker).logits(task.val.sources, "Scoring")
    return Repair(classifier=classifier, held_out=logits, rule="the last checkpoint", selected_by="nothing")


def train_plainly(
    start: Classifier, train: Split, settings: Training, device: torch.device, tracker: Tracker
) -> Classifier:
    with tracker.stage("training"):
        engine = Engine(start, device, tracker)
        return fit_network(engine, train, settings, plain_lesson(engine, train, settings), "Training")


def plainly_trained(task: Task[Any], settings: Training) -> Classifier:
    """From the pretrained weights. It is trained once for all the methods that ask for it with one seed."""
    device, tracker = task.engine.device, task.engine.tracker

    def make() -> Classifier:
        with seeded(task.seed, device):
            return train_plainly(task.untrained(), task.train, settings, device, tracker)

    with tracker.stage("training"):
        return task.shared.get((settings, task.seed), make, tracker)


def first_predictions(task: Task[Any], settings: Training) -> Tensor:
    """The class (N,) that a briefly trained network gives each training image, in eval mode and unaugmented."""
    classifier, device, tracker = plainly_trained(task, settings), task.engine.device, task.engine.tracker

    def predict() -> Tensor:
        return Engine(classifier, device, tracker).logits(task.train.sources, "Finding errors").argmax(1)

    return task.once(("predictions", classifier.fingerprint()), predict)
