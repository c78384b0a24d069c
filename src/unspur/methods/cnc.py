"""Correct-N-Contrast (Zhang et al., ICML 2022): pull a class together across a first network's predictions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.engine.runner import Engine
from unspur.errors import InputError
from unspur.methods.mistakes import TwoStages, pseudo_labels
from unspur.methods.network import Lesson, forward
from unspur.methods.settings import Count, Positive, Probability, Share
from unspur.methods.task import Repair, Task
from unspur.methods.tuning import best_network


@dataclass(frozen=True)
class CncSettings(TwoStages):
    """`batch_size` is the first stage's alone. In the second, an anchor brings 2M + 2N images."""

    positives: Count = 4
    """M"""
    negatives: Count = 4
    """N"""
    anchors_per_step: Count = 2
    anchor_share: Share = 1
    """Of each class's anchors, in each epoch."""
    temperature: Positive = 0.1
    contrast: Probability = 0.75
    """Lambda: the contrastive loss's share, beside the cross-entropy's."""


class Sampler:
    """A batch holds M images like the anchor, which is the first, M positives, N negatives and N reverse ones."""

    def __init__(self, labels: Tensor, guesses: Tensor, settings: CncSettings) -> None:
        """`guesses` are the predicted classes, as in the paper. The official code's default is to cluster features."""

        def pool(wanted: Tensor, otherwise: Tensor) -> np.ndarray:
            return (wanted if wanted.any() else otherwise).nonzero()[:, 0].numpy()

        right, classes = labels == guesses, range(int(labels.max()) + 1)
        self.anchors = [(right & (labels == c)).nonzero()[:, 0].numpy() for c in classes]
        if not all(map(len, self.anchors)):
            raise InputError(
                "CnC's first stage got a whole class wrong, which leaves it no anchor; raise first_epochs."
            )
        self.positives = [pool(~right & (labels == c), labels == c) for c in classes]
        self.negatives = [pool(~right & (guesses == c), labels != c) for c in classes]
        m = min(settings.positives, *map(len, self.anchors + self.positives))
        n = min(settings.negatives, *map(len, self.anchors + self.negatives))
        self.sizes, self._guesses, self._share = [m, m, n, n], guesses.numpy(), settings.anchor_share

    def epoch(self) -> Iterator[Tensor]:
        random, (m, _, n, _) = np.random.default_rng(int(torch.randint(2**62, ()))), self.sizes
        count = math.ceil(self._share * min(map(len, self.anchors)))
        for anchors in zip(*(random.permutation(pool)[:count] for pool in self.anchors), strict=True):
            for label, anchor in enumerate(anchors):
                alike = [row for row in random.choice(self.anchors[label], m, replace=False) if row != anchor][: m - 1]
                positives = random.choice(self.positives[label], m, replace=False)
                negatives = random.choice(self.negatives[label], n, replace=False)
                other = self._guesses[positives[0]]
                if other == label:  # the class has no errors, so any other will do
                    other = (label + random.integers(1, len(anchors))) % len(anchors)
                reverse = random.choice(self.anchors[other], n, replace=False)
                yield torch.tensor([anchor, *alike, *positives, *negatives, *reverse])


def cnc(task: Task[CncSettings]) -> Repair:
    def lesson(engine: Engine, trial: CncSettings) -> Lesson:
        sampler = Sampler(task.train.labels, pseudo_labels(task, trial), trial)

        def loss(images: Tensor, rows: Tensor) -> Tensor:
            logits, embeddings = forward(engine, images)
            alike, positives, negatives, reverse = embeddings.split(sampler.sizes)
            sides = (alike[0], positives, negatives), (positives[0], alike, reverse)
            pull = sum(contrastive_loss(*side, trial.temperature) for side in sides)
            fit = F.cross_entropy(logits, task.train.labels[rows].to(engine.device))
            return trial.contrast * pull + (1 - trial.contrast) * fit

        return Lesson(sampler.epoch, loss, batches_per_step=trial.anchors_per_step, frozen_norm=True)

    return best_network(task, lesson)


def contrastive_loss(anchor: Tensor, positives: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Embeddings (D,), (M, D) and (N, D)."""
    likeness = F.cosine_similarity(anchor[None], torch.cat([positives, negatives])) / temperature
    return likeness.logsumexp(0) - likeness[: len(positives)].mean()
