"""A frozen encoder under a repaired head, in place of the user's network."""

from dataclasses import replace

from unspur.methods.task import Fit, Repair, Task
from unspur.methods.teacher import fit_teacher, teacher_labels
from unspur.models.encoders import Encoder

RULE = "the encoder that was asked for, under a head for which every known group weighs the same"
_TRAINING_IMAGES = 800  # twice a teacher's, since this head is what ships


def on_backbone(task: Task, first: Fit, encoder: Encoder) -> Repair:
    """The `first` repair, of the user's own network, has found the minority images if there are any."""
    with task.engine.tracker.stage("backbone"):
        teacher = fit_teacher(task, first, encoder, _TRAINING_IMAGES, exact=True)
    head = teacher.validation.calibrated(teacher.heads)
    classifier = encoder.classifier.with_new_classes(task.train.classes).with_head(head)
    return Repair(
        classifier=replace(classifier, history=classifier.history.including(task.train.digests)),
        held_out=teacher.validation.cross_validated(teacher.heads),
        winners=["backbone"],
        rule=RULE,
        record={key: first.record[key] for key in first.record.keys() & {"dac", "intervention"}}
        | {"teacher": teacher.to_dict()},
        fitted_on=teacher_labels(task),
        masks=first.masks,
        rarity=first.rarity,
    )
