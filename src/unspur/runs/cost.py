"""A model's size and speed, for a repair that hands back another architecture."""

import time
from dataclasses import dataclass

import torch

from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.models.classifier import Classifier

_TIMED_IMAGES = 16


@dataclass(frozen=True)
class Cost:
    architecture: str
    parameters: int
    megabytes: float
    milliseconds: float
    """For one decoded image of a batch, in PyTorch and fp32 on the run's device."""


def cost_of(engine: Engine, sample: Split) -> Cost:
    images = engine.images(sample.sources, torch.arange(_TIMED_IMAGES) % len(sample))
    for _ in range(2):  # the first pass prepares kernels
        started = time.perf_counter()
        engine.run(Classifier.embed, [images])
    seconds, weights = time.perf_counter() - started, list(engine.classifier.network.parameters())
    return Cost(
        architecture=engine.classifier.architecture,
        parameters=sum(each.numel() for each in weights),
        megabytes=sum(each.nbytes for each in weights) / 1e6,
        milliseconds=1000 * seconds / len(images),
    )
