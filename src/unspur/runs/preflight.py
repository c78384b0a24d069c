"""What is checked before long work: the groups that a method needs, and the starting model on validation."""

from typing import Any

from unspur.data.rows import NO_GROUP, Data, Split
from unspur.evaluation.groups import LEAST_RARE, groups_can_choose, has_groups
from unspur.evaluation.scores import score
from unspur.methods.registry import METHODS
from unspur.methods.task import Task
from unspur.runs.matching import check_class_order
from unspur.tracker import log

_LEAST_TO_FIT_ON = 8


def objection(name: str, train: Split, val: Split | None) -> str | None:
    """Why the method cannot run on this data. `val` is None while it is not yet settled."""
    method = METHODS[name]
    if method.train_groups == "needed":
        if blank := int((train.groups == NO_GROUP).sum()):
            return (
                f"{name} needs the group of every training image, and {blank} of {len(train)} have none; "
                "fill them in, or use auto, which needs none."
            )
        if not has_groups(train):
            return f"{name} needs training images from two groups in some class, and each has one; use auto."
    if val is None:
        return None
    if method.val_groups == "needed" and not groups_can_choose(val, train):
        return (
            f"{name} needs validation groups, with {LEAST_RARE} images or more of the rarer ones; "
            "tag some, or use auto."
        )
    if method.fits_on_validation and val.labels.unique(return_counts=True)[1].min() < _LEAST_TO_FIT_ON:
        return f"{name} fits on validation, which needs {_LEAST_TO_FIT_ON} images or more of each class."
    return None


def first_look(task: Task[Any], data: Data, val: Split) -> None:
    """The starting model on validation, reported at once so that a wrong class order or preprocessing shows."""
    engine, predictions, labels = task.engine, task.val_features.logits[: len(val)].argmax(1), val.labels
    scores = score(val, predictions)
    log.info(
        "The starting model gets %.1f%% of the validation images right, and %.1f%% in its worst %s.",
        100 * scores.plain,
        100 * scores.worst.accuracy,
        "group" if scores.grouped else "class",
    )
    if (labels.bincount((predictions == labels).float()) < 0.6 * labels.bincount()).any():
        with engine.tracker.stage("checks"):
            check_class_order(engine.classifier, data.part("train"), engine.device, engine.tracker)
