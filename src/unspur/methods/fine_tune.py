"""Beyond the last layer: train the whole network on composites, refit its head, and keep it if validation agrees."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unspur.dac.augment import jittered, recomposed
from unspur.dac.cores import Cores
from unspur.dac.readings import Masks
from unspur.engine.runner import Engine
from unspur.engine.shared import Shared
from unspur.evaluation.contest import LEAST_CONFIDENCE, blend, confidence
from unspur.evaluation.selection import levelled, stack
from unspur.evaluation.validation import OUTER
from unspur.linear import ridge_regression
from unspur.methods.dac.settings import DacSettings
from unspur.methods.dfr import DfrSettings, dfr
from unspur.methods.network import DivergedError, Lesson, Training, fit_network, forward, usual_rate
from unspur.methods.ridge import ridge
from unspur.methods.task import TRAINING, VALIDATION, Fit, Repair, Task
from unspur.models.classifier import Classifier

_BATCH_SIZE = 64
_RATE_FACTOR, _WEIGHT_DECAY = 3, 0.05
_SMOOTHING = 0.1
_TEACHER_WEIGHT = 4
_RIDGE = 0.01
_FLIP_SAMPLE, _FLIP_TOLERANCE = 512, 0.03


def train_further(task: Task[DacSettings], first: Fit) -> Repair:
    """`first` is the last-layer repair, whose masks and cells are used, and which stands unless it is beaten."""
    tracker, held = task.engine.tracker, first.validation.cross_validated(first.heads)
    if first.masks is None or not (task.grouped or first.rarity is not None):
        tracker.note("Fine-tuning is left out, as there are no masks to compose with or no groups to check it by.")
        return first.applied(task)
    try:
        with tracker.stage("fine-tuning"):
            tuned = _train_on_composites(task, first.masks)
    except DivergedError:
        tracker.note("Fine-tuning diverged, so the backbone is left as it was.")
        return first.applied(task)
    with tracker.stage("refitting"):
        second = replace(task, engine=Engine(tuned, task.engine.device, tracker), shared=Shared())
        validation = replace(first.validation, embeddings=second.val_features.embeddings)
        heads = {"fine-tuned": levelled(validation, stack([tuned.head] * len(validation.views)))}
        heads |= {"dfr": dfr(second.passed_on(DfrSettings(), validation)).heads}
        heads |= {"ridge": ridge(second.passed_on(None, validation)).heads}
        holder = held.expand(OUTER, -1, -1)
        blended = blend(validation, list(heads.values()), [False, True, True], holder)
        sure = confidence(validation, blended.logits, holder, task.generator)

    # The stage was asked for, so an even chance will do against a repair. The original keeps its stricter guard.
    wins = sure >= (LEAST_CONFIDENCE if first.keeps_original else 0.5)
    logits = validation.cross_validated(blended.heads)
    cross_validated = logits.where(wins[1 + validation.folds, None], held)
    record = first.record | {
        "fine_tuning": {"kept": bool(wins[0]), "confidence": float(sure[0]), "masks": first.masks.decomposer.name},
        "cross_validated": first.record["cross_validated"] | {"fine-tuned": validation.summary(logits)},
    }
    if not wins[0]:
        tracker.note("Fine-tuning did no better on validation, so the backbone is left as it was.")
        kept = replace(first, record=record).applied(task)
        return kept if first.keeps_original else replace(kept, held_out=cross_validated)
    winners = blended.named(heads)
    rule = "the best heads on the fine-tuned backbone, which beat the last-layer repair in most paired resamples"
    fit = replace(first, heads=blended.heads, validation=validation, winners=winners, rule=rule, record=record)
    fitted_on = TRAINING if winners == ["fine-tuned"] else TRAINING | VALIDATION
    return replace(fit.applied(second), held_out=cross_validated, same_backbone=False, fitted_on=fitted_on)


def _train_on_composites(task: Task, masks: Masks) -> Classifier:
    """Beside the classes, the network learns DINOv2's features of each core, which hold far more than a label."""
    train, device = task.train, task.engine.device
    cores, teacher = _decompose(task, masks)
    rows = torch.tensor(list(cores.bits))
    position = torch.zeros(len(train), dtype=torch.long).index_put_((rows,), torch.arange(len(rows)))
    sizes = train.labels[rows].bincount(minlength=task.classes).to(device)
    class_weights = (sizes > 0) / sizes.clamp_min(1)
    student = None if teacher is None else _regressor(task.train_features.embeddings[rows], teacher).to(device)
    flips, engine = _flips_are_harmless(task), Engine(task.engine.classifier, device, task.engine.tracker)

    def loss_of(images: Tensor, batch: Tensor) -> Tensor:
        mixed = jittered(recomposed(images, cores.of(batch.tolist()).to(device)), flips)
        logits, embeddings = forward(engine, mixed)
        loss = F.cross_entropy(logits, train.labels[batch].to(device), class_weights, label_smoothing=_SMOOTHING)
        if student is None or teacher is None:
            return loss
        likeness = F.cosine_similarity(student(embeddings), teacher[position[batch]].to(device))
        return loss + _TEACHER_WEIGHT * (1 - likeness).mean()

    settings = Training(
        epochs=task.settings.fine_tune_epochs,
        learning_rate=_RATE_FACTOR * usual_rate(engine.classifier),
        batch_size=_BATCH_SIZE,
        weight_decay=_WEIGHT_DECAY,
    )
    lesson = Lesson(lambda: settings.shuffled(rows), loss_of, state=student or nn.Module())
    return fit_network(engine, train, settings, lesson, "Fine-tuning")


def _decompose(task: Task, masks: Masks) -> tuple[Cores, Tensor | None]:
    """The usable cores, and DINOv2's features of each in their order."""
    describe = masks.teacher.describe if masks.teacher else None
    cores = Cores.find(task.engine, task.train, masks, torch.arange(len(task.train)), describe)
    return cores, None if cores.described is None else F.normalize(cores.described - cores.described.mean(0))


def _regressor(embeddings: Tensor, targets: Tensor) -> nn.Linear:
    """A layer that starts as the ridge regression, so that its first gradients do not wreck the backbone."""
    mean = embeddings.mean(0)
    centred = embeddings - mean
    weight = ridge_regression(centred, targets, _RIDGE * centred.var() + 1e-12).T
    weight = 10 * weight  # only the direction counts, and Adam's steps should be small beside the weights
    layer = nn.Linear(*weight.shape[::-1])
    layer.load_state_dict({"weight": weight, "bias": -weight @ mean})
    return layer


def _flips_are_harmless(task: Task) -> bool:
    """A mirror changes the class of letters and arrows. If it does here, the starting model's accuracy falls."""
    engine = task.engine
    rows = torch.randperm(len(task.val), generator=task.generator)[:_FLIP_SAMPLE]
    mirrored = engine.classifier.head(
        engine.over(task.val.sources_of(rows), lambda images: engine.embed(images.flip(3)))
    )
    hits = [(each.argmax(1) == task.val.labels[rows]).float() for each in (task.val_features.logits[rows], mirrored)]
    return bool((hits[0] - hits[1]).mean() <= _FLIP_TOLERANCE)
