"""Decompose-and-Compose (Hosseini Noohdani et al., CVPR 2024), with every setting searched on one bank.

docs/method.md lists where this departs from the paper and from its code.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unspur.dac.attribution import last_block_maps
from unspur.dac.bank import LooksAt, build_bank
from unspur.dac.compose import calibration_images
from unspur.dac.decomposers import Consensus, Decomposer, PerImage, consensus_map
from unspur.dac.pairs import UNUSED, draw_blocks, low_loss_tiers
from unspur.engine.fast import Embed
from unspur.errors import InputError
from unspur.methods.dac_search import Grid, search
from unspur.methods.precision import in_low_precision
from unspur.methods.task import Fit, Task

_CONSENSUS_SAMPLE = 256
_BLOCK_SIZE = 64
_LEAST_PER_CLASS = 50


@dataclass(frozen=True)
class DacSettings:
    alphas: tuple[float, ...] = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
    """Weights of the composites' loss."""
    shares: tuple[float, ...] = (0.2, 0.4, 0.6, 0.8)
    """Values of q, the share of each class with the lowest loss that is composed. DaC-C has no q."""
    epochs: int = 12
    consensus_shares: tuple[float, ...] = (0.6, 0.8)
    """Shares of the image that the consensus masks hide. Empty leaves the poster's masks alone."""
    partners: int = 1
    """Composites per image."""
    core_alone: bool = False
    """Add the official code's third term: alpha times the loss on each core over a plain fill."""
    most_images: int = 3000
    """How many images are composed at most, shared equally among the classes but at least 50 for each."""
    low_precision: bool = True
    """Embed masked images and composites in int8 or bf16, if that passes its check."""

    def __post_init__(self) -> None:
        rules = {
            "alphas": ("one or more positive numbers", self.alphas and min(self.alphas) > 0),
            "shares": ("one or more numbers above 0, up to 1", self.shares and all(0 < q <= 1 for q in self.shares)),
            "consensus_shares": ("between 0 and 1", all(0 < share < 1 for share in self.consensus_shares)),
        } | {name: ("at least 1", getattr(self, name) >= 1) for name in ("epochs", "partners", "most_images")}
        for name, (rule, holds) in rules.items():
            if not holds:
                raise InputError(f"DacSettings.{name} must be {rule}, not {getattr(self, name)!r}.")


def dac(task: Task, settings: DacSettings, looks_at: LooksAt | None) -> Fit:
    return _decompose_and_compose(task, settings, looks_at, sorted(set(settings.shares)))


def dac_c(task: Task, settings: DacSettings, looks_at: LooksAt | None) -> Fit:
    """Composes every correctly classified image, in place of a low-loss share."""
    return _decompose_and_compose(task, settings, looks_at, None)


def _decompose_and_compose(
    task: Task, settings: DacSettings, looks_at: LooksAt | None, shares: Sequence[float] | None
) -> Fit:
    engine, train, tracker = task.engine, task.train, task.engine.tracker
    with tracker.stage("features"):
        real = engine.features(train.sources, "Training images", last_block_maps)

    most_per_class = max(settings.most_images // len(train.classes), _LEAST_PER_CLASS)
    tiers = low_loss_tiers(real.logits, train.labels, shares, most_per_class)
    low_loss = (tiers != UNUSED).nonzero()[:, 0]
    if len(train.labels[low_loss].unique()) < 2:
        raise InputError("DaC-C needs correctly classified images of two classes; train the model further first.")
    low_loss = low_loss[torch.randperm(len(low_loss), generator=task.generator)]
    block_size = min(_BLOCK_SIZE, 4 * engine.batch_size)
    blocks = draw_blocks(tiers, train.labels, block_size, settings.partners, task.generator)

    with tracker.stage("masks"):
        decomposers = [PerImage(real.maps, train.labels), *_consensus(task, low_loss, settings.consensus_shares)]
    readings: list[LooksAt] = [looks_at] if looks_at else ["object", "shortcut"]

    def compose_and_retrain(embed: Embed) -> Fit:
        with tracker.stage("bank"):
            bank = build_bank(engine, embed, train, blocks, decomposers, readings, settings.core_alone)
        if not bank.usable.any():
            raise InputError("Every attribution map is flat, so nothing can be masked; train the model first.")
        with tracker.stage("heads"):
            return search(task, real.embeddings, bank, tiers, Grid(settings.alphas, shares, settings.epochs))

    if not settings.low_precision:
        return compose_and_retrain(engine.embed)
    sample = low_loss[:block_size]
    (images,) = engine.stream(train.sources, [sample])
    return in_low_precision(compose_and_retrain, task, calibration_images(images, real.maps[sample]))


def _consensus(task: Task, shuffled_rows: Tensor, shares: Sequence[float]) -> list[Decomposer]:
    if not shares:
        return []
    engine = task.engine
    batches = engine.stream(task.train.sources, shuffled_rows[:_CONSENSUS_SAMPLE].split(engine.batch_size))
    mean_map = consensus_map(engine.classifier, batches)
    return [Consensus.cut(mean_map, engine.classifier.preprocessing.size, share) for share in shares]
