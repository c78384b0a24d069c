"""A new last layer for the user's own network, which learns from a teacher's labels for unlabelled photos."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from unspur.dac.augment import cropped
from unspur.data.rows import Split
from unspur.evaluation.contest import keeps_accuracy, paired_difference
from unspur.evaluation.groups import evenly_weighted
from unspur.evaluation.selection import at_unit_margin
from unspur.evaluation.validation import FOLDS, OUTER, Validation, stratified_folds
from unspur.methods.heads import Term
from unspur.methods.mirroring import flips_are_harmless
from unspur.methods.task import Fit, Task
from unspur.methods.teacher import Teacher, embed, known_cells, teacher_labels
from unspur.models.heads import Head

RULE = "the head that agrees most with the teacher on unlabelled photos that it was not fitted on"
_SHARPNESS = 10  # softer labels than these leave the training images' bias in charge
_UNLABELLED_SHARE = 0.75
_MIN_PER_CLASS = 10  # a class with fewer photos leaves the rest of its share to the training images
_MAX_CROPS, _CROPS_IN_ALL = 6, 4000
_MIXES = torch.tensor([1, 0.75, 0.5, 0.25])


@dataclass(frozen=True)
class PseudoLabels:
    """What a teacher makes of the unlabelled photos."""

    images: Split
    """With the teacher's labels."""
    probabilities: Tensor
    embeddings: Tensor

    @classmethod
    def of(cls, task: Task, teacher: Teacher) -> "PseudoLabels":
        assert task.unlabelled
        with task.engine.tracker.stage("teacher"):
            embeddings = embed(task, teacher.encoder, teacher.engine, task.unlabelled)
        probabilities = (_SHARPNESS * teacher.heads.at(0)(embeddings)).softmax(1)
        return cls(replace(task.unlabelled, labels=probabilities.argmax(1)), probabilities, embeddings)

    def weights(self, members: Tensor) -> Tensor:
        """(..., N) for the members (bool, same shape), by the teacher's confidence. Each class's sum to at most 1."""
        labels, weights = self.images.labels, members * self.probabilities.amax(1)
        sums = torch.zeros(*members.shape[:-1], len(self.images.classes)).index_add_(-1, labels, weights)
        return weights / sums.clamp_min(_MIN_PER_CLASS)[..., labels]


def distil(task: Task, first: Fit, teacher: Teacher, pseudo: PseudoLabels) -> Fit:
    """The `first` repair stands, unless a head that learned from the photos agrees with the teacher more surely.

    That head is mixed with the first as far as it must be to hold up on validation.
    """
    with task.engine.tracker.stage("unlabelled photos"):
        labels, embeddings = pseudo.images.labels, _with_crops(task, pseudo.images)
        photos = Validation(embeddings[0], labels, labels, stratified_folds(labels, FOLDS, task.generator))
        students = _fit_students(task, first, pseudo, embeddings, photos.views[:OUTER])
    validation = replace(first.validation, cells=known_cells(task, first)[1])
    old = at_unit_margin(first.heads.at(slice(OUTER)), validation)
    students = at_unit_margin(students, validation)

    def on_photos(mix: Tensor) -> Tensor:
        return photos.cross_validated(students.scaled(mix).plus(old.at(0).scaled(1 - mix))).argmax(1) == labels

    def for_validation(mix: Tensor) -> Head:
        return students.at(0).scaled(mix).plus(old.scaled(1 - mix))

    agreed, weights = on_photos(torch.tensor(0.0)), pseudo.weights(photos.views[0])
    weights = weights / weights.sum()
    best, agreement = torch.tensor(0.0), agreed
    for mix in _MIXES:
        gain, error = paired_difference(on_photos(mix), agreed, weights)
        sound = holds_up(validation, validation.cross_validated(for_validation(mix)), validation.cross_validated(old))
        if sound and gain > error and on_photos(mix).float() @ weights > agreement.float() @ weights:
            best, agreement = mix, on_photos(mix)
    student = {"share": float(best), "photos": len(labels)}
    student["agreement_before"], student["agreement"] = (float(each.float().mean()) for each in (agreed, agreement))
    record = first.record | {"teacher": teacher.to_dict(), "student": student}
    if not best:
        return replace(first, record=record, kept_because=first.kept_because and "nothing to learn")
    return replace(
        first,
        heads=for_validation(best),
        validation=validation,
        winners=["student"] + first.winners * bool(best < 1),
        rule=RULE,
        record=without_contest(record),
        fitted_on=teacher_labels(task) | {"unlabelled photos"},
        kept_because=None,
    )


def without_contest(record: dict[str, Any]) -> dict[str, Any]:
    """Less the scores of the last-layer methods, where something has won that was not scored beside them."""
    return {key: value for key, value in record.items() if key != "cross_validated"}


def holds_up(validation: Validation, challenger: Tensor, holder: Tensor) -> bool:
    """Whether validation lets logits (N, K) pass that were made for other images.

    Groups must do as well as before, but for a standard error. Classes may share training's bias, and so may fall.
    """
    everything = validation.views[0]
    if validation.minority.any():
        (new, _), (old, error) = (validation.rate(logits, everything) for logits in (challenger, holder))
        if new < old - error:
            return False
    return bool(keeps_accuracy(validation, challenger, holder, everything))


def _with_crops(task: Task, images: Split) -> Tensor:
    """The user's network's embeddings (1 + crops, N, D). Crops make a few hundred photos go further."""
    engine, flips = task.engine, flips_are_harmless(task)
    draws = torch.rand(
        min(math.floor(_CROPS_IN_ALL / len(images)), _MAX_CROPS), 4, len(images), generator=task.generator
    )
    batches = torch.arange(len(images)).split(engine.batch_size)

    def work(number: int, batch: Tensor) -> Tensor:
        crops = (cropped(batch, each[:, batches[number]], flips) for each in draws)
        return torch.stack([engine.embed(each).cpu() for each in (batch, *crops)])

    return engine.tracker.journal.kept(
        "crops", lambda: torch.cat(engine.each(images.sources, batches, work, "Unlabelled photos"), 1)
    )


def _fit_students(task: Task, first: Fit, pseudo: PseudoLabels, embeddings: Tensor, members: Tensor) -> Head:
    """A head for each set of members (S, N) among the photos. Every class weighs the same."""
    labels, train, copies = pseudo.images.labels, task.train_features.embeddings, len(embeddings)
    weights = _UNLABELLED_SHARE * pseudo.weights(members)
    rest = 1 - torch.zeros(len(members), task.classes).index_add_(1, labels, weights)
    within_class = evenly_weighted(known_cells(task, first)[0])
    within_class /= task.train.labels.bincount(within_class)[task.train.labels]
    terms = [
        Term(train[None], task.train.labels, (rest[:, task.train.labels] * within_class)[None]),
        Term(embeddings.flatten(0, 1)[None], labels.repeat(copies), (weights / copies).repeat(1, copies)[None]),
    ]
    return task.fit_averaged_heads(terms, torch.cat([train, embeddings[0]]))
