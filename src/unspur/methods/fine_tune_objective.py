"""What the whole network learns: the classes of composites and of unlabelled photos, and encoders' features.

An encoder's features hold far more than a label. They are predicted through a layer that is then dropped.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unspur.dac.augment import cropped, jittered, recomposed
from unspur.dac.cores import Cores
from unspur.dac.readings import Masks
from unspur.engine.runner import Engine
from unspur.linear import ridge_regression
from unspur.methods.dac.settings import DacSettings
from unspur.methods.distillation import PseudoLabels
from unspur.methods.mirroring import flips_are_harmless
from unspur.methods.network import Lesson, Training, fit_network, forward, usual_rate
from unspur.methods.task import Task
from unspur.methods.teacher import Teacher
from unspur.models.classifier import Classifier

_BATCH_SIZE, _BATCH_SIZE_WITH_PHOTOS = 64, 32
_PHOTOS_IN_BATCH = 20
_RATE_FACTOR, _WEIGHT_DECAY = 3, 0.05
_SMOOTHING = 0.1
_CORE_WEIGHT, _TEACHER_WEIGHT = 4, 8
_RIDGE = 0.01
_MIN_COMPOSED = 2  # of fewer, none has a partner


class FeatureLoss(nn.Module):
    """One less the cosine between an encoder's features of an image and their prediction from the network's."""

    def __init__(self, rows: Tensor, embeddings: Tensor, features: Tensor, count: int) -> None:
        """The encoder's `features` and the network's first `embeddings` are of these among `count` rows."""
        super().__init__()
        self._targets = F.normalize(features - features.mean(0))
        self._position = torch.full((count,), -1).index_put_((rows,), torch.arange(len(rows)))
        # It starts as the ridge regression, so that its first gradients do not wreck the backbone.
        mean = embeddings.mean(0)
        weight = ridge_regression(embeddings - mean, self._targets, _RIDGE * (embeddings - mean).var() + 1e-12).T
        weight = 10 * weight  # only the direction counts, and Adam's steps should be small beside the weights
        self.layer = nn.Linear(*weight.shape[::-1])
        self.layer.load_state_dict({"weight": weight, "bias": -weight @ mean})

    def forward(self, embeddings: Tensor, rows: Tensor) -> Tensor:
        positions = self._position[rows]
        targets, known = self._targets[positions].to(embeddings.device), (positions >= 0).to(embeddings.device)
        return ((1 - F.cosine_similarity(self.layer(embeddings), targets)) * known).sum() / known.sum().clamp_min(1)


def train_network(
    task: Task[DacSettings],
    masks: Masks | None,
    teacher: Teacher | None,
    pseudo: PseudoLabels | None,
    *,
    always_composes: bool,
) -> Classifier:
    """Unless it `always_composes`, half of the training images stay whole, as the scene may belong to the class."""
    device, count = task.engine.device, len(task.train)
    images = task.train.joined(pseudo.images) if pseudo else task.train
    targets = F.one_hot(task.train.labels, task.classes).float()
    targets = torch.cat([targets, pseudo.probabilities]) if pseudo else targets
    cores = _cores(task, masks)
    has_core = torch.zeros(len(images), dtype=torch.bool)
    has_core[list(cores.bits) if cores else []] = True
    rows = has_core.nonzero()[:, 0] if always_composes and has_core.any() else torch.arange(count)
    sizes = task.train.labels[rows].bincount(minlength=task.classes)
    class_weights = ((sizes > 0) / sizes.clamp_min(1)).to(device)
    losses = _feature_losses(task, cores, teacher, pseudo, len(images)).to(device)
    flips, engine = flips_are_harmless(task), Engine(task.engine.classifier, device, task.engine.tracker)

    def loss_of(pixels: Tensor, batch: Tensor) -> Tensor:
        composed = has_core[batch] & (always_composes or torch.rand(len(batch)) < 0.5)
        composed &= composed.sum() >= _MIN_COMPOSED
        shown = cropped(pixels, torch.rand(4, len(batch)), flips)
        if cores and composed.any():
            made = recomposed(pixels[composed], cores.of(batch[composed].tolist()).to(device))
            shown[composed] = jittered(made, flips)
        logits, embeddings = forward(engine, shown)
        wanted = targets[batch].to(device)
        loss = F.cross_entropy(logits, wanted, class_weights, reduction="sum", label_smoothing=_SMOOTHING)
        loss = loss / (wanted @ class_weights).sum()
        if "cores" in losses:
            loss = loss + _CORE_WEIGHT * losses["cores"](embeddings, batch)
        if "teacher" in losses:  # its features of a whole image hold the background that a composite has lost
            loss = loss + _TEACHER_WEIGHT * losses["teacher"](embeddings[~composed], batch[~composed])
        return loss

    settings = Training(
        epochs=task.settings.fine_tune_epochs,
        learning_rate=_RATE_FACTOR * usual_rate(engine.classifier),
        batch_size=_BATCH_SIZE_WITH_PHOTOS if pseudo else _BATCH_SIZE,
        weight_decay=_WEIGHT_DECAY,
    )
    photos = torch.arange(count, len(images))
    lesson = Lesson(lambda: _mixed_batches(rows, photos) if pseudo else settings.shuffled(rows), loss_of, state=losses)
    return fit_network(engine, images, settings, lesson, "Fine-tuning")


def _cores(task: Task, masks: Masks | None) -> Cores | None:
    if masks is None:
        return None
    describe = masks.foreground.describe if masks.foreground else None
    return Cores.find(task.engine, task.train, masks, torch.arange(len(task.train)), describe)


def _feature_losses(
    task: Task, cores: Cores | None, teacher: Teacher | None, pseudo: PseudoLabels | None, count: int
) -> nn.ModuleDict:
    """For DINOv2's features of the cores, and for the teacher's of the images that it has seen."""
    losses, own = nn.ModuleDict(), task.train_features.embeddings
    if cores and cores.bits and cores.described is not None:
        rows = torch.tensor(list(cores.bits))
        losses["cores"] = FeatureLoss(rows, own[rows], cores.described, count)
    if teacher:
        rows, features = teacher.train_rows, teacher.train_embeddings
        if pseudo:
            rows, features = torch.cat([rows, torch.arange(len(own), count)]), torch.cat([features, pseudo.embeddings])
            own = torch.cat([own, task.engine.features(pseudo.images.sources, None).embeddings])
        losses["teacher"] = FeatureLoss(rows, own[rows], features, count)
    return losses


def _mixed_batches(rows: Tensor, photos: Tensor) -> Sequence[Tensor]:
    """An epoch as long as both sets together, in which the photos have a fixed share of each batch."""
    steps = math.ceil((len(rows) + len(photos)) / _BATCH_SIZE_WITH_PHOTOS)

    def drawn(pool: Tensor, each: int) -> Tensor:
        order = torch.cat([torch.randperm(len(pool)) for _ in range(math.ceil(steps * each / len(pool)))])
        return pool[order[: steps * each]].view(steps, each)

    return torch.cat(
        [drawn(rows, _BATCH_SIZE_WITH_PHOTOS - _PHOTOS_IN_BATCH), drawn(photos, _PHOTOS_IN_BATCH)], 1
    ).unbind()
