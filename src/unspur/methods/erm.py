"""Empirical risk minimisation: plain fine-tuning of the whole network, which makes a starting model."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.data.rows import Split
from unspur.engine.mixed import mixed_precision
from unspur.engine.runner import Engine
from unspur.errors import InputError
from unspur.methods.network import fit_network
from unspur.models.classifier import Classifier
from unspur.tracker import Tracker

_USUAL_EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 5, 30, 200
_RATE_AT_224, _MOST_RATE_FACTOR = 1e-4, 3


@dataclass(frozen=True)
class ErmSettings:
    epochs: int | None = None
    """By default 5, or up to 30 where a small set would otherwise get under 200 steps."""
    learning_rate: float | None = None
    """By default `usual_rate`."""
    batch_size: int = 32
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"The number of epochs must be at least 1, not {self.epochs}.")
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise InputError(f"The learning rate must be positive, not {self.learning_rate}.")
        if self.batch_size < 2:
            raise InputError(f"The batch size must be at least 2, not {self.batch_size}.")

    def steps_per_epoch(self, images: int) -> int:
        """An epoch is cut into batches of nearly equal size, since a last batch of one would break batch norm."""
        return min(math.ceil(images / self.batch_size), images // 2)

    def epochs_for(self, images: int) -> int:
        enough = math.ceil(_LEAST_STEPS / self.steps_per_epoch(images))
        return self.epochs or min(max(_USUAL_EPOCHS, enough), _MOST_EPOCHS)


def usual_rate(classifier: Classifier) -> float:
    """Small steps keep what pretraining learned, but a network must change more to see far smaller images."""
    height, width = classifier.preprocessing.size
    return _RATE_AT_224 * min(max(224 / math.sqrt(height * width), 1), _MOST_RATE_FACTOR)


def erm(start: Classifier, train: Split, settings: ErmSettings, device: torch.device, tracker: Tracker) -> Classifier:
    """There is no augmentation, since flips and crops change the label of some images.

    Batches are drawn from torch's global generator, as dropout is.
    """
    engine = Engine(start, device, tracker)

    def loss_of(images: Tensor, rows: Tensor) -> Tensor:
        with mixed_precision(device):
            return F.cross_entropy(engine.classifier.logits(images), train.labels[rows].to(device))

    epochs, steps = settings.epochs_for(len(train)), settings.steps_per_epoch(len(train))
    batches = [batch for _ in range(epochs) for batch in torch.randperm(len(train)).tensor_split(steps)]
    rate = settings.learning_rate or usual_rate(start)
    return fit_network(engine, train, batches, loss_of, rate, settings.weight_decay, f"Training, {epochs} epochs")
