"""The first stage of JTT and CnC: a network that is stopped early, so that it still errs on the rare groups."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from unspur.errors import InputError
from unspur.methods.erm import first_predictions
from unspur.methods.settings import NotNegative, Positive
from unspur.methods.task import Task
from unspur.methods.tuning import Tuned

_SHORTENINGS = 3


@dataclass(frozen=True)
class TwoStages(Tuned):
    first_epochs: Positive = 1
    """T, the length of the first stage. It may be a fraction."""
    first_learning_rate: Positive | None = None
    first_weight_decay: NotNegative | None = None
    first_batch_size: int | None = None
    """These three are the second stage's unless they are given."""


def pseudo_labels(task: Task[Any], settings: TwoStages) -> Tensor:
    """The first network's class (N,) for each training image. It is trained more briefly while it makes no error."""
    own = {name: getattr(settings, f"first_{name}") for name in ("learning_rate", "weight_decay", "batch_size")}
    first = replace(settings.plain(), epochs=None, **{name: value for name, value in own.items() if value is not None})
    for shortening in range(_SHORTENINGS + 1):
        passes = settings.first_epochs / 4**shortening
        predictions = first_predictions(task, replace(first, passes=passes))
        if (predictions != task.train.labels).any():
            if shortening:
                task.engine.tracker.note(f"The first stage made no errors, so it was cut to {passes:.2g} epochs.")
            return predictions
    raise InputError(
        f"This method learns from the training images that a first network gets wrong, and after only {passes:.2g} "
        "epochs that network gets them all right; set a smaller first_epochs, or use dac, which needs no errors."
    )
