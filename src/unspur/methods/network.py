"""The one loop that trains a whole network."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.errors import InputError
from unspur.models.classifier import Classifier

Loss = Callable[[Tensor, Tensor], Tensor]
"""From a batch's normalised images, and its training rows."""

_WARM_UP_SHARE = 0.1


class DivergedError(InputError):
    """The loss is no longer finite."""


def fit_network(
    engine: Engine,
    train: Split,
    batches: Sequence[Tensor],
    loss_of: Loss,
    learning_rate: float,
    weight_decay: float,
    title: str,
    extra: Iterable[nn.Parameter] = (),
) -> Classifier:
    """Train the engine's own network by AdamW, with a warm-up and a cosine decay, and return it as it ends."""
    network = engine.classifier.network.train().requires_grad_(True)
    optimiser = torch.optim.AdamW([*network.parameters(), *extra], learning_rate, weight_decay=weight_decay, fused=True)
    warm_up = math.ceil(_WARM_UP_SHARE * len(batches))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / warm_up, 1) * (1 + math.cos(math.pi * step / len(batches))) / 2
    )
    stream = engine.tracker.track(engine.stream(train.sources, batches), title, sum(map(len, batches)))
    for images, rows in zip(stream, batches, strict=True):
        with torch.enable_grad():
            loss = loss_of(images.contiguous(memory_format=torch.channels_last), rows)
        if not loss.isfinite():
            raise DivergedError("Training diverged; try a smaller --learning-rate.")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    optimiser.zero_grad()
    network.eval().requires_grad_(False)
    return replace(engine.on_cpu(), history=engine.classifier.history.including(fitted=train.digests))
