"""Empirical risk minimisation: plain fine-tuning of the whole network, which makes a starting model."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

from unspur.data.rows import Split
from unspur.engine.mixed import mixed_precision
from unspur.engine.runner import Engine
from unspur.errors import InputError
from unspur.models.classifier import Classifier
from unspur.tracker import Tracker

_USUAL_EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 5, 30, 200
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class ErmSettings:
    epochs: int | None = None
    """By default 5, or up to 30 where a small set would otherwise get under 200 steps."""
    learning_rate: float = 3e-4
    batch_size: int = 32
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"The number of epochs must be at least 1, not {self.epochs}.")
        if not 0 < self.learning_rate < math.inf:
            raise InputError(f"The learning rate must be positive, not {self.learning_rate}.")
        if self.batch_size < 2:
            raise InputError(f"The batch size must be at least 2, not {self.batch_size}.")

    def steps_per_epoch(self, images: int) -> int:
        """An epoch is cut into batches of nearly equal size, since a last batch of one would break batch norm."""
        return min(math.ceil(images / self.batch_size), images // 2)

    def epochs_for(self, images: int) -> int:
        enough = math.ceil(_LEAST_STEPS / self.steps_per_epoch(images))
        return self.epochs or min(max(_USUAL_EPOCHS, enough), _MOST_EPOCHS)


def erm(start: Classifier, train: Split, settings: ErmSettings, device: torch.device, tracker: Tracker) -> Classifier:
    """AdamW with a warm-up and a cosine decay, keeping the last epoch.

    There is no augmentation, since flips and crops change the label of some images. Batches are drawn from torch's
    global generator, as dropout is.
    """
    engine = Engine(start, device, tracker)
    network = engine.classifier.network.train().requires_grad_(True)
    optimiser = torch.optim.AdamW(
        network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    epochs, steps = settings.epochs_for(len(train)), settings.steps_per_epoch(len(train))
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(train)).tensor_split(steps)]
    warm_up = math.ceil(_WARM_UP_SHARE * len(batches))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / warm_up, 1) * (1 + math.cos(math.pi * step / len(batches))) / 2
    )
    stream = tracker.track(engine.stream(train.sources, batches), f"Training, {epochs} epochs", epochs * len(train))
    for images, batch in zip(stream, batches, strict=True):
        with torch.enable_grad(), mixed_precision(device):
            logits = engine.classifier.logits(images.contiguous(memory_format=torch.channels_last))
            loss = F.cross_entropy(logits, train.labels[batch].to(device))
        if not loss.isfinite():
            raise InputError("Training diverged; try a smaller --learning-rate.")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    optimiser.zero_grad()
    network.to("cpu", memory_format=torch.contiguous_format).eval().requires_grad_(False)
    return replace(engine.classifier, history=start.history.including(fitted=train.digests))
