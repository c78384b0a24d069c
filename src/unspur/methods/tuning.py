"""Trains a network for each trial of a method's settings, and keeps the checkpoint that validation likes best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from unspur.engine.devices import seeded
from unspur.engine.runner import Engine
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
    validation = task.validation if by_group else replace(task.validation, cells=torch.zeros_like(task.val.labels))
    best = Best[tuple[dict[str, Any], dict[str, Tensor]]](validation)
    tried: dict[str, dict[str, Any]] = {}
    if saved := tracker.journal.read("best"):
        tried = saved["tried"]
        best.load_state_dict(saved["best"])

    def consider(values: dict[str, Any], passes: float, network: Classifier) -> None:
        key = values | {"passes": round(passes, 3)}
        logits = Engine(network, device, tracker).logits(task.val.sources, None)
        (score,) = best.offer(logits[None], [(key, network.weights())])
        tried[str(key)] = key | {"score": score}
        tracker.journal.write("best", {"tried": tried, "best": best.state_dict()})

    varied = [name for name in task.settings.names() if len({getattr(trial, name) for trial in task.trials}) > 1]
    for number, trial in enumerate(task.trials, 1):
        checks = trial.checks or trial.counted_epochs or _USUAL_CHECKS
        title, values = f"Training, {number} of {len(task.trials)}", {name: getattr(trial, name) for name in varied}
        with seeded(task.seed, device), tracker.stage("training"):
            engine = Engine(origin or task.untrained(), device, tracker)
            try:
                fit_network(
                    engine, task.train, trial, lesson_for(engine, trial), title, checks, partial(consider, values)
                )
            except DivergedError:
                if number == len(task.trials) and not tried:
                    raise
                tracker.note(f"Trial {number} of {len(task.trials)} diverged, and was stopped there.")

    key, weights = best.choice
    rule = f"the checkpoint with the best {'worst-group' if by_group else 'plain'} accuracy on validation"
    return Repair(
        classifier=(origin or task.untrained()).with_weights(weights),
        held_out=best.cross_validated,
        rule=rule if len(tried) > 1 else "the last checkpoint",
        record={"network": {"best": key, "tried": list(tried.values())}},
        selected_by="nothing" if len(tried) == 1 else "groups" if by_group else "classes",
    )
