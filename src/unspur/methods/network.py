"""The one loop that trains a whole network. A method supplies only what differs from plain training."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torchvision.transforms.functional import to_pil_image

from unspur.data.rows import Split
from unspur.engine.checkpoints import Checkpoints
from unspur.engine.crops import random_crop
from unspur.engine.devices import mixed_precision
from unspur.engine.loading import Prepare, picture_for
from unspur.engine.runner import Engine
from unspur.errors import InputError
from unspur.methods.settings import Count, NotNegative, Positive, Settings, Share
from unspur.models.classifier import Classifier
from unspur.parallel import processes
from unspur.parallel.training import average_gradients, in_slices

_WARM_UP_SHARE, _MOMENTUM = 0.1, 0.9
_USUAL_EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 5, 30, 200
_RATE_AT_224, _MOST_RATE_FACTOR = 1e-4, 3


class DivergedError(InputError):
    """The loss is no longer finite."""


@dataclass(frozen=True)
class Training(Settings):
    epochs: Count | None = None
    """In the method's own epochs, which may be far shorter or longer than the training set."""
    passes: Positive | None = None
    """The length as a multiple of the training set, which is the same work for every method. It overrides `epochs`.
    With neither, 5, or up to 30 where a small set would otherwise get under 200 steps."""
    learning_rate: Positive | None = None
    """By default `usual_rate`."""
    batch_size: Annotated[int, Field(ge=2)] = 32
    weight_decay: NotNegative = 0.01
    optimiser: Literal["adamw", "sgd"] = "adamw"
    """SGD has a momentum of 0.9, and its weight decay is a plain L2 term."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """The cosine starts with a warm-up."""
    augment: bool = False
    """A random crop and mirror. Off by default, since they change the label of some images."""
    narrowest: Share = 0.75
    """The least width of such a crop, over its height."""

    @property
    def counted_epochs(self) -> int | None:
        """`epochs`, unless `passes` overrides it."""
        return None if self.passes else self.epochs

    def shuffled(self, rows: Tensor) -> Sequence[Tensor]:
        """An epoch in batches of nearly equal size, since a last batch of one would break batch norm."""
        return rows[torch.randperm(len(rows))].tensor_split(self._steps(len(rows)))

    def usual_epochs(self, images: int) -> int:
        return min(max(_USUAL_EPOCHS, math.ceil(_LEAST_STEPS / self._steps(images))), _MOST_EPOCHS)

    def plain(self) -> "Training":
        """Without what a method has added."""
        return Training(**{name: getattr(self, name) for name in Training.names()})

    def _steps(self, images: int) -> int:
        return max(min(math.ceil(images / self.batch_size), images // 2), 1)


@dataclass(frozen=True)
class Lesson:
    """Its random draws come from torch's global generator, as dropout's do."""

    epoch: Callable[[], Iterable[Tensor]]
    """Draws one epoch's batches of training rows."""
    loss: Callable[[Tensor, Tensor], Tensor]
    """From a batch's normalised images, and its rows."""
    edit: Callable[[Tensor, int], Tensor] | None = None
    """Changes a row's uint8 pixels, in the frame that the model sees, ahead of any augmentation."""
    state: nn.Module = field(default_factory=nn.Module)
    """What else the loss learns or remembers. Its parameters are trained along with the network's."""
    batches_per_step: int = 1
    frozen_norm: bool = False
    """Whether batch norm keeps its statistics."""
    rows_per_image: int = 1
    """How many rows are mixed into each image that the network sees."""


def usual_rate(classifier: Classifier) -> float:
    """Small steps keep what pretraining learned, but a network must change more to see far smaller images."""
    height, width = classifier.preprocessing.size
    return _RATE_AT_224 * min(max(224 / math.sqrt(height * width), 1), _MOST_RATE_FACTOR)


def forward(engine: Engine, images: Tensor) -> tuple[Tensor, Tensor]:
    """The logits and embeddings of a training batch, in float32 though worked out in mixed precision."""

    def run(part: Tensor) -> tuple[Tensor, Tensor]:
        with mixed_precision(engine.device), engine.classifier.listening() as heard:
            logits = engine.classifier.logits(part.contiguous(memory_format=torch.channels_last))
        return logits.float(), heard().float()

    logits, embeddings = in_slices(run, images)
    return logits, embeddings


def plain_lesson(engine: Engine, train: Split, settings: Training, rows: Tensor | None = None) -> Lesson:
    """Mean cross-entropy over shuffled batches, of all rows unless some are given."""
    listed = torch.arange(len(train)) if rows is None else rows
    return Lesson(
        lambda: settings.shuffled(listed),
        lambda images, batch: F.cross_entropy(forward(engine, images)[0], train.labels[batch].to(engine.device)),
    )


def fit_network(
    engine: Engine,
    train: Split,
    settings: Training,
    lesson: Lesson,
    title: str,
    checks: int = 1,
    check: Callable[[float, Classifier], None] | None = None,
) -> Classifier:
    """Train the engine's own network, and return a copy as it ends. It resumes from the run's journal.

    `check` is given the passes made and a copy of the network, at `checks` even steps of which the end is the last.
    """
    batches, size = _draw(lesson, settings, len(train)), lesson.batches_per_step
    steps, seed = math.ceil(len(batches) / size), int(torch.randint(2**62, ())) if settings.augment else 0
    processes.require_same("random draws, as from a Dataset that augments", batches[0].tolist())
    stops = {math.ceil(steps * number / checks) for number in range(1, checks + 1)}
    passes = [rows / lesson.rows_per_image / len(train) for rows in itertools.accumulate(map(len, batches))]
    network = engine.classifier.network.requires_grad_(True)
    optimiser, schedule = _optimiser(
        [*network.parameters(), *lesson.state.parameters()], settings, engine.classifier, steps
    )
    parts = {"network": network, "lesson": lesson.state, "optimiser": optimiser, "schedule": schedule}
    checkpoints = Checkpoints(engine, (title, settings), parts)
    done = checkpoints.resume()
    batches, skipped = batches[done * size :], done * size

    stream = engine.stream(batches, _preparation(engine, train, settings, lesson, seed, skipped))
    work = zip(engine.tracker.track(stream, title, sum(map(len, batches))), batches, strict=True)
    whole_passes = 0
    for step in range(done + 1, steps + 1):
        _set_training(network, lesson.frozen_norm)
        for images, rows in itertools.islice(work, size):
            with torch.enable_grad():
                loss = lesson.loss(images, rows) / size
            if not loss.isfinite():
                raise DivergedError("Training diverged; try a smaller learning rate.")
            loss.backward()
        average_gradients(optimiser.param_groups[0]["params"])
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        made = passes[min(step * size, len(passes)) - 1]
        if check and step in stops:
            check(made, _copy(engine, train))
        if step == steps or (int(made) > whole_passes and engine.tracker.journal.due):
            checkpoints.save(step, last=step == steps)
        whole_passes = int(made)
    next(work, None)  # closes the progress bar
    return _copy(engine, train)


def _copy(engine: Engine, train: Split) -> Classifier:
    copy = engine.on_cpu()
    copy.network.eval().requires_grad_(False)
    return replace(copy, history=copy.history.including(fitted=train.digests))


def _draw(lesson: Lesson, settings: Training, images: int) -> list[Tensor]:
    if epochs := settings.counted_epochs:
        return [batch for _ in range(epochs) for batch in lesson.epoch()]
    left, batches = (settings.passes or settings.usual_epochs(images)) * images * lesson.rows_per_image, []
    while True:
        for batch in lesson.epoch():
            batches.append(batch)
            if (left := left - len(batch)) <= 0:
                return batches


def _optimiser(
    parameters: list[nn.Parameter], settings: Training, classifier: Classifier, steps: int
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
    rate, warm_up = settings.learning_rate or usual_rate(classifier), math.ceil(_WARM_UP_SHARE * steps)
    optimiser: torch.optim.Optimizer
    if settings.optimiser == "sgd":
        optimiser = torch.optim.SGD(parameters, rate, _MOMENTUM, weight_decay=settings.weight_decay)
    else:
        optimiser = torch.optim.AdamW(parameters, rate, weight_decay=settings.weight_decay, fused=True)

    def factor(step: int) -> float:
        if settings.schedule == "constant":
            return 1
        return min((step + 1) / warm_up, 1) * (1 + math.cos(math.pi * step / steps)) / 2

    return optimiser, torch.optim.lr_scheduler.LambdaLR(optimiser, factor)


def _set_training(network: nn.Module, frozen_norm: bool) -> None:
    network.train()
    for layer in network.modules() if frozen_norm else ():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.eval()


def _preparation(engine: Engine, train: Split, settings: Training, lesson: Lesson, seed: int, skipped: int) -> Prepare:
    preprocessing = engine.classifier.preprocessing

    def plain(row: int) -> Tensor:
        pixels = engine.pixels(train.sources[row])
        return lesson.edit(pixels, row) if lesson.edit else pixels

    def prepare(row: int, place: tuple[int, int]) -> Tensor:
        if not settings.augment:
            return plain(row)
        picture = to_pil_image(plain(row)) if lesson.edit else picture_for(train.sources[row], preprocessing)
        random = np.random.default_rng([seed, skipped + place[0], place[1]])
        return preprocessing.as_is(random_crop(picture, preprocessing.size, settings.narrowest, random))

    return prepare
