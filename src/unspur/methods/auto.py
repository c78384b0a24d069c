"""`auto`: the best repair that keeps the backbone frozen."""

from dataclasses import replace

from unspur.methods.backbone import on_backbone
from unspur.methods.distillation import PseudoLabels, distil
from unspur.methods.last_layer import last_layer, unchanged
from unspur.methods.task import Fit, Repair, Task
from unspur.methods.teacher import Teacher, best_teacher


def auto(task: Task) -> Fit | Repair:
    if task.backbone:
        return on_backbone(task, unchanged(task) if task.grouped else last_layer(task), task.backbone)
    first = last_layer(task)
    return taught(task, first, best_teacher(task, first))[0] if task.unlabelled else first


def taught(task: Task, first: Fit, teacher: Teacher | None) -> tuple[Fit, PseudoLabels | None]:
    """The last layer after learning from any unlabelled photos, and the teacher's labels for them."""
    if not task.unlabelled:
        return first, None
    if teacher is None:
        return replace(first, kept_because=first.kept_because and "no teacher"), None
    pseudo = PseudoLabels.of(task, teacher)
    return distil(task, first, teacher, pseudo), pseudo
