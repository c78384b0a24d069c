"""A teacher: a head on a frozen encoder, joined with what the class names say.

Where training shows a class in one setting alone, those images cannot teach the others. The encoder has seen them.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from unspur.data.rows import NO_GROUP, Split
from unspur.data.sample import evenly_sampled
from unspur.downloads import UnavailableError
from unspur.engine.runner import Engine
from unspur.evaluation.contest import paired_difference
from unspur.evaluation.groups import evenly_weighted
from unspur.evaluation.inference import complete_groups
from unspur.evaluation.selection import at_unit_margin
from unspur.evaluation.validation import OUTER, Validation
from unspur.methods.heads import Term
from unspur.methods.task import TRAINING, VALIDATION, Fit, Task
from unspur.models.encoders import Encoder
from unspur.models.encoders.registry import ENCODERS
from unspur.models.heads import Head
from unspur.parallel import processes

TRAINING_IMAGES = VALIDATION_IMAGES = 400
"""An encoder costs several passes of a small network, and a head on it gains little from more images than these."""
_MAX_NAMES_WEIGHT = 0.5
_NAMES_HELP = 0.25  # below this weight, the domain may be one that has no words


@dataclass(frozen=True)
class Teacher:
    encoder: Encoder
    engine: Engine
    heads: Head
    """One for each outer view of `validation`, with a mean absolute margin of about 1."""
    validation: Validation
    """A sample of the task's, with the encoder's embeddings."""
    val_rows: Tensor
    train_rows: Tensor
    train_embeddings: Tensor
    names_weight: float

    @property
    def hits(self) -> Tensor:
        return self.validation.cross_validated(self.heads).argmax(1) == self.validation.labels

    def lead_over(self, hits: Tensor) -> tuple[Tensor, Tensor]:
        """In group-balanced accuracy, over a model with these hits on its sample. And the standard error of that."""
        return paired_difference(self.hits, hits, evenly_weighted(self.validation.cells))

    def to_dict(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder.name,
            "names_weight": self.names_weight,
            "accuracy": float(self.hits.float() @ evenly_weighted(self.validation.cells)),
            "balances_groups": bool(self.validation.minority.any()),
            "training_images": len(self.train_rows),
        }


def best_teacher(task: Task, first: Fit, training_images: int = TRAINING_IMAGES) -> Teacher | None:
    """SigLIP, or DINOv2 where the class names say little and it does better. None, with a note, if neither will do.

    A teacher must be as accurate as the starting model and as its `first` repair, but for a standard error.
    """
    tracker, best = task.engine.tracker, None
    rivals = task.val_features.logits, first.validation.cross_validated(first.heads)
    for load in ENCODERS.values():
        try:
            with tracker.stage("teacher"):
                encoder = task.shared.get(load, partial(processes.together, load), tracker)
                teacher = fit_teacher(task, first, encoder, training_images)
        except UnavailableError as error:
            tracker.note(f"{error}, so the repair goes on without it as a teacher.")
            continue
        leads = [teacher.lead_over((each.argmax(1) == task.val.labels)[teacher.val_rows]) for each in rivals]
        if behind := [float(-lead) for lead, error in leads if lead < -error]:
            tracker.note(
                f"{teacher.encoder.name} is not used as a teacher, since on validation it is {100 * max(behind):.1f} "
                "points less accurate than your own network."
            )
        elif best is None or torch.gt(*teacher.lead_over(best.hits)):
            best = teacher
        if best and best.names_weight >= _NAMES_HELP:
            break
    return best


def fit_teacher(
    task: Task, first: Fit, encoder: Encoder, training_images: int = TRAINING_IMAGES, exact: bool = False
) -> Teacher:
    """Every group that the `first` repair knows of weighs the same. `exact` takes all of validation, in fp32."""
    engine = Engine(encoder.classifier, task.engine.device, task.engine.tracker)
    train_cells, val_cells = known_cells(task, first)
    train_rows = evenly_sampled(train_cells, task.train.digests, training_images)
    val_rows = evenly_sampled(val_cells, task.val.digests, len(task.val) if exact else VALIDATION_IMAGES)
    train, val = task.train.subset(train_rows), task.val.subset(val_rows)
    train_embeddings = embed(task, encoder, engine, train)
    validation = replace(
        first.validation,
        embeddings=embed(task, encoder, engine, val, exact),
        labels=val.labels,
        cells=val_cells[val_rows],
        folds=first.validation.folds[val_rows],
    )

    members = torch.cat([torch.ones(OUTER, len(train), dtype=torch.bool), validation.views[:OUTER]], 1)
    weights = evenly_weighted(torch.cat([train_cells[train_rows], validation.cells]), members)
    embeddings, labels = torch.cat([train_embeddings, validation.embeddings]), torch.cat([train.labels, val.labels])
    fitted = task.fit_averaged_heads([Term(embeddings[None], labels, weights[None])])
    heads, weight = at_unit_margin(fitted, validation), 0.0
    if embed_names := encoder.embed_names:
        names = task.once(("names", encoder.name), lambda: embed_names(train.classes))
        heads, weight = with_names(heads, Head(names, torch.zeros(len(names))), validation)
    return Teacher(encoder, engine, heads, validation, val_rows, train_rows, train_embeddings, weight)


def with_names(heads: Head, names: Head, validation: Validation) -> tuple[Head, float]:
    """The heads mixed with the zero-shot one, and its weight: half if it does as well as they, and 0 at chance.

    The weight is halved for as long as the mix is less accurate than the heads alone.
    """
    names, weights = at_unit_margin(names, validation), evenly_weighted(validation.cells)

    def hits(each: Head) -> Tensor:
        return validation.cross_validated(each).argmax(1) == validation.labels

    chance, fitted = 1 / len(names.bias), hits(heads)
    zero_shot = names(validation.embeddings).argmax(1) == validation.labels
    share = (zero_shot.float() @ weights - chance) / (fitted.float() @ weights - chance).clamp_min(1e-6)
    for weight in (_MAX_NAMES_WEIGHT * float(share.clamp(0, 1)) ** 2 / 2**step for step in range(4)):
        mixed = heads.scaled(1 - weight).plus(names.scaled(weight))
        lead, error = paired_difference(hits(mixed), fitted, weights)
        if lead >= -2 * error:
            return mixed, weight
    return heads, 0.0


def teacher_labels(task: Task) -> frozenset[str]:
    """Those that a teacher's head is fitted on."""
    return TRAINING | (VALIDATION if task.grouped else {"validation classes"})


def known_cells(task: Task, first: Fit) -> tuple[Tensor, Tensor]:
    """Of training and of validation: by groups where they are given or were borne out, and else by class."""
    if task.grouped:
        embeddings = torch.cat([task.train_features.embeddings, task.val_features.embeddings])
        labels, blank = torch.cat([task.train.labels, task.val.labels]), torch.full_like(task.train.labels, NO_GROUP)
        groups = complete_groups(embeddings, labels, torch.cat([blank, task.val.groups]))[: len(blank)]
        return task.train.labels * len(task.val.group_names) + groups, first.validation.cells
    if first.train_cells is None:
        return task.train.labels, task.val.labels
    return first.train_cells, first.validation.cells


def embed(task: Task, encoder: Encoder, engine: Engine, images: Split, exact: bool = False) -> Tensor:
    """(N, D). Each set of images is embedded once, for all seeds and across interruptions."""
    mixed = task.low_precision and not exact
    return task.once(
        (encoder.name, mixed, tuple(images.digests)),
        lambda: engine.over(images.sources, lambda batch: engine.embed(batch, mixed), f"Running {encoder.name}"),
    )
