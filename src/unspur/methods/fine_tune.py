"""`fine-tune`: repair the last layer, then train the whole network, and keep that if validation agrees."""

from dataclasses import replace

import torch
from torch import Tensor

from unspur.engine.runner import Engine
from unspur.engine.shared import Shared
from unspur.evaluation.contest import LEAST_CONFIDENCE, blend, confidence, keeps_accuracy
from unspur.evaluation.selection import levelled, stack
from unspur.evaluation.validation import OUTER, Validation
from unspur.methods.auto import taught
from unspur.methods.dac.settings import DacSettings
from unspur.methods.dfr import DfrSettings, dfr
from unspur.methods.distillation import holds_up, without_contest
from unspur.methods.fine_tune_objective import train_network
from unspur.methods.last_layer import ENOUGH_MINORITY, last_layer
from unspur.methods.network import DivergedError
from unspur.methods.ridge import ridge
from unspur.methods.task import TRAINING, VALIDATION, Fit, Repair, Task
from unspur.methods.teacher import TRAINING_IMAGES, best_teacher, known_cells, teacher_labels

_TEACHER_IMAGES = 2000  # without unlabelled photos, training images are all that a teacher can teach on
_KEPT_WITHOUT_PROOF = 0.9  # of the lead over chance: composites cost far more where the scene is the class


def fine_tune(task: Task[DacSettings]) -> Repair:
    """A shortcut that groups show is trained away with composites. Otherwise the knowledge must come from a teacher."""
    tracker, first, teacher = task.engine.tracker, last_layer(task), None
    is_known = task.grouped or not first.keeps_original
    if task.unlabelled or not is_known:
        teacher = best_teacher(task, first, TRAINING_IMAGES if task.unlabelled else _TEACHER_IMAGES)
    first, pseudo = taught(task, first, teacher)
    masks = first.masks if is_known or not pseudo else None
    if not (masks or teacher):
        tracker.note("Fine-tuning is left out, as there are no masks to compose with and no teacher.")
        return first.applied(task)
    try:
        with tracker.stage("fine-tuning"):
            tuned = train_network(task, masks, teacher, pseudo, always_composes=is_known)
    except DivergedError:
        tracker.note("Fine-tuning diverged, so the backbone is left as it was.")
        return first.applied(task)

    held = first.validation.cross_validated(first.heads)
    with tracker.stage("refitting"):
        second = replace(task, engine=Engine(tuned, task.engine.device, tracker), shared=Shared())
        cells = known_cells(task, first)[1]
        validation = replace(first.validation, embeddings=second.val_features.embeddings, cells=cells)
        # Heads that are fitted on validation would forget the unlabelled photos.
        if not pseudo and (task.grouped or validation.minority.sum() >= ENOUGH_MINORITY):
            fit, wins, sure = _by_contest(second, first, validation, held)
        else:
            (fit, wins), sure = _unless_refuted(second, first, validation, held, is_known or bool(pseudo)), None

    logits = validation.cross_validated(fit.heads)
    cross_validated = logits.where(wins[1 + validation.folds, None], held)
    record = first.record | ({"teacher": teacher.to_dict()} if teacher else {})
    record["fine_tuning"] = {"kept": bool(wins[0]), "confidence": sure, "masks": masks and masks.decomposer.name}
    if sure is not None:
        record["cross_validated"] = record["cross_validated"] | {"fine-tuned": validation.summary(logits)}
    elif wins[0]:
        record = without_contest(record)
    if not wins[0]:
        tracker.note("Fine-tuning did no better on validation, so the backbone is left as it was.")
        kept = replace(first, record=record).applied(task)
        return kept if first.keeps_original else replace(kept, held_out=cross_validated)
    fitted_on = fit.fitted_on.union(teacher_labels(task) if teacher else (), ["unlabelled photos"] if pseudo else ())
    made = replace(fit, record=record, fitted_on=fitted_on, kept_because=None).applied(second)
    return replace(made, held_out=cross_validated, same_backbone=False)


def _by_contest(second: Task, first: Fit, validation: Validation, held: Tensor) -> tuple[Fit, Tensor, float]:
    """The best heads on the new backbone, whether they win in each outer view, and how surely on all of validation."""
    heads = {
        "fine-tuned": levelled(validation, stack([second.engine.classifier.head] * len(validation.views))),
        "dfr": dfr(second.passed_on(DfrSettings(), validation)).heads,
        "ridge": ridge(second.passed_on(None, validation)).heads,
    }
    holder = held.expand(OUTER, -1, -1)
    blended = blend(validation, list(heads.values()), [False, True, True], holder)
    sure, winners = confidence(validation, blended.logits, holder, second.generator), blended.named(heads)
    fit = replace(
        first,
        heads=blended.heads,
        validation=validation,
        winners=winners,
        rule="the best heads on the fine-tuned backbone, which beat the last-layer repair in most paired resamples",
        fitted_on=TRAINING if winners == ["fine-tuned"] else TRAINING | VALIDATION,
    )
    # The stage was asked for, so an even chance will do against a repair. The original keeps its stricter guard.
    return fit, sure >= (LEAST_CONFIDENCE if first.keeps_original else 0.5), float(sure[0])


def _unless_refuted(
    second: Task, first: Fit, validation: Validation, held: Tensor, has_grounds: bool
) -> tuple[Fit, Tensor]:
    """Validation lacks the images on which a gain would show, so the tuned network need only hold up on it."""
    head = second.engine.classifier.head
    logits = head(validation.embeddings)
    wins = holds_up(validation, logits, held) and (
        has_grounds or bool(keeps_accuracy(validation, logits, held, validation.views[0], _KEPT_WITHOUT_PROOF))
    )
    rule = "the fine-tuned network, since it held up on validation"
    fit = replace(first, heads=stack([head] * OUTER), validation=validation, winners=["fine-tuned"], rule=rule)
    return replace(fit, fitted_on=TRAINING), torch.full((OUTER,), wins)
