"""Trains a network for each trial of a method's settings, and keeps the checkpoint that validation likes best."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

import torch

from unspur.engine.runner import Engine, seeded
from unspur.evaluation.best import Best
from unspur.methods.network import DivergedError, Lesson, Training, fit_network
from unspur.methods.settings import Count
from unspur.methods.task import Repair, Task
from unspur.models.classifier import Classifier

_USUAL_CHECKS = 6


@dataclass(frozen=True)
class Tuned(Training):
    checks: Count | None = None
    """How often validation is scored, at even steps. By default after every epoch if `epochs` counts, or 6 times."""


S = TypeVar("S", bound=Tuned)


def best_network(
    task: Task[S],
    lesson_for: Callable[[Engine, S], Lesson],
    *,
    by_group: bool = True,
    origin: Classifier | None = None,
) -> Repair:
    """Every trial has the same seed, and starts from the pretrained weights unless an `origin` is given.

    The best has the highest worst-group accuracy, or without `by_group` the highest plain one.
    """
    device, tracker, by_group = task.engine.device, task.engine.tracker, by_group and task.grouped
    validation = task.validation
    best = Best[tuple[dict[str, Any], Classifier]](
        validation if by_group else replace(validation, cells=torch.zeros_like(validation.cells))
    )
    tried: list[dict[str, Any]] = []
    varied = [name for name in task.settings.names() if len({getattr(trial, name) for trial in task.trials}) > 1]
    for number, trial in enumerate(task.trials, 1):
        checks = trial.checks or (trial.epochs if trial.epochs and not trial.passes else _USUAL_CHECKS)
        title, values = f"Training, {number} of {len(task.trials)}", {name: asdict(trial)[name] for name in varied}
        with seeded(task.seed, device), tracker.stage("training"):
            engine = Engine(origin or task.untrained(), device, tracker)
            try:
                for passes, network in fit_network(engine, task.train, trial, lesson_for(engine, trial), title, checks):
                    logits = Engine(network, device, tracker).features(task.val.sources, None).logits
                    key = values | {"passes": round(passes, 3)}
                    (score,) = best.offer(logits[None], [(key, network)])
                    tried.append(key | {"score": score})
            except DivergedError:
                if number == len(task.trials) and not tried:
                    raise
                tracker.note(f"Trial {number} of {len(task.trials)} diverged, and was stopped there.")
    key, classifier = best.choice
    rule = f"the checkpoint with the best {'worst-group' if by_group else 'plain'} accuracy on validation"
    return Repair(
        classifier=classifier,
        held_out=best.cross_validated,
        rule=rule if len(tried) > 1 else "the last checkpoint",
        record={"network": {"best": key, "tried": tried}},
        selected_by="nothing" if len(tried) == 1 else "groups" if by_group else "classes",
    )
