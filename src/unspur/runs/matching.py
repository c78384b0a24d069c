"""Fits a loaded model to the data before any long work: its classes by name, and their order."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

import torch

from unspur.data.rows import Data, Row, Split
from unspur.engine.runner import Engine
from unspur.errors import InputError, listing
from unspur.models.classifier import Classifier
from unspur.models.files import Loaded
from unspur.tracker import Tracker, log

_SAMPLE = 128
_LEAST_PER_CLASS = 8
_CLEAR_GAIN = 0.25


def require_classes(data: Data) -> None:
    if len(data.classes) < 2:
        raise InputError(f"The data has only the class {data.classes[0]!r}, and a classifier needs two or more.")


def require_head(loaded: Loaded) -> None:
    if loaded.headless:
        raise InputError(
            f"This {loaded.classifier.architecture} is a backbone without a classification head; "
            "give it one with unspur train."
        )


def has_same_classes(loaded: Loaded, data: Data) -> bool:
    classifier = loaded.classifier
    if classifier.classes is None:
        return classifier.outputs == len(data.classes) and loaded.origin != "hub" and not loaded.headless
    return set(classifier.classes) == set(data.classes) or _indexes_outputs(data, classifier)


def match_classes(loaded: Loaded, data: Data) -> tuple[Classifier, Data]:
    """The model with its outputs named, and the data with labels among those names."""
    require_head(loaded)
    classifier = loaded.classifier
    if classifier.classes is None:
        if classifier.outputs != len(data.classes):
            raise InputError(
                f"The model has {classifier.outputs} classes and the data has {len(data.classes)} "
                f"({listing(data.classes)}); give a model for these classes, or make one with unspur train."
            )
        if not data.indexed and list(data.classes) != sorted(data.classes):
            raise InputError(
                "The model has no class names, and these classes sort differently as numbers and as text; "
                "list them in the order of its outputs with --classes."
            )
        log.info("The model has no class names, so its outputs are taken as %s.", listing(data.classes))
        return replace(classifier, classes=data.classes), data
    if _indexes_outputs(data, classifier):
        rows = [replace(row, label=classifier.classes[int(row.label)]) for row in data.rows]
        return classifier, replace(data, rows=rows, classes=classifier.classes, indexed=False)
    if not set(data.classes) <= set(classifier.classes):
        raise InputError(
            f"The model's classes ({listing(classifier.classes)}) are not the data's ({listing(data.classes)}); "
            "rename its outputs with --classes, or make a model for this data with unspur train."
        )
    return classifier, data


def check_class_order(classifier: Classifier, train: Sequence[Row], device: torch.device, tracker: Tracker) -> None:
    """Stop if the model plainly knows the training images under other names, and warn if it does not know them."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    sample, count = balanced_sample(train, classifier.names), classifier.outputs
    predictions = Engine(classifier, device, tracker).logits(sample.sources, "Checking the classes").argmax(1)
    confusion = torch.bincount(predictions * count + sample.labels, minlength=count**2).view(count, count).float()
    recall = confusion / confusion.sum(0).clamp_min(1)
    outputs, labels = linear_sum_assignment(recall.numpy(), maximize=True)
    as_named, reordered = float(recall.diagonal().mean()), float(recall[outputs, labels].mean())
    if reordered > as_named + _CLEAR_GAIN:
        order = shlex.quote(",".join(classifier.names[label] for label in labels))
        raise InputError(
            f"The model gets {as_named:.0%} of its training images right, but {reordered:.0%} with its outputs "
            f"in another order; pass --classes {order} if that is the true one."
        )
    if as_named < 1 / count + 0.1:
        tracker.note(
            f"The starting model is near chance ({as_named:.0%}) even on training images, so its masks mean little; "
            "check its weights, --image-size, --mean and --std."
        )


def _indexes_outputs(data: Data, classifier: Classifier) -> bool:
    """Whether the labels are a Dataset's plain integers, which by custom count the model's outputs."""
    indices = set(map(str, range(classifier.outputs)))
    return data.indexed and set(data.classes) == indices and not indices <= set(classifier.names)


def balanced_sample(rows: Sequence[Row], classes: tuple[str, ...]) -> Split:
    return Split.of(balanced_rows(rows, classes), classes)


def balanced_rows(rows: Sequence[Row], classes: tuple[str, ...]) -> list[Row]:
    """Equally many rows of each class, at even steps."""
    wanted = max(_SAMPLE // len(classes), _LEAST_PER_CLASS)
    members: dict[str, list[Row]] = {name: [] for name in classes}
    for row in rows:
        members[row.label].append(row)
    return [row for own in members.values() for row in own[:: max(len(own) // wanted, 1)][:wanted]]
