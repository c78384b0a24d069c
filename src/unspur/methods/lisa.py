"""LISA (Yao et al., ICML 2022): mix images of one class across groups, or of one group across classes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.evaluation.groups import cell_indices
from unspur.methods.network import Lesson, forward
from unspur.methods.settings import Positive, Probability
from unspur.methods.task import Repair, Task
from unspur.methods.tuning import Tuned, best_network

_MOST_PAIRS = 4


@dataclass(frozen=True)
class LisaSettings(Tuned):
    batch_size: Annotated[int, Field(ge=2)] = 16
    """From each group."""
    mix: Literal["mixup", "cutmix"] = "mixup"
    alpha: Positive = 2
    """The shares are drawn from Beta(alpha, alpha)."""
    same_label: Probability = 0.5
    """How often a step mixes within classes, and not within groups."""


def lisa(task: Task[LisaSettings]) -> Repair:
    def lesson(engine: Engine, trial: LisaSettings) -> Lesson:
        beta = torch.distributions.Beta(trial.alpha, trial.alpha)

        def loss(images: Tensor, rows: Tensor) -> Tensor:
            targets = F.one_hot(task.train.labels[rows], task.classes).float().to(engine.device)
            if trial.mix == "mixup":
                images, targets = mixup(images, targets, beta.sample((len(rows) // 2,)).to(engine.device))
            else:  # one box a step, where the official code draws one for each pair of groups
                images, targets = cutmix(images, targets, float(beta.sample()), torch.rand(2).tolist())
            return F.cross_entropy(forward(engine, images)[0], targets)

        return Lesson(lambda: pairs(task.train, trial), loss, rows_per_image=2 if trial.mix == "mixup" else 1)

    return best_network(task, lesson)


def pairs(train: Split, settings: LisaSettings) -> Iterator[Tensor]:
    """An epoch, which ends with the smallest group. A batch's first half is to be mixed with its second.

    Each class (or attribute) gives two of its groups, or its only one twice. A step takes up to four such pairs.
    """
    groups, size = cell_indices(train), settings.batch_size
    shuffled = torch.randperm(len(train))
    members = shuffled[groups[shuffled].argsort(stable=True)].split(groups.bincount().tolist())
    one_of_each = torch.stack([rows[0] for rows in members])
    by_label, by_attribute = (
        [(keys == key).nonzero()[:, 0] for key in keys.unique()]
        for keys in (train.labels[one_of_each], train.groups[one_of_each])
    )
    for step in range(math.ceil(min(map(len, members)) / size)):
        within_labels = torch.rand(()) < settings.same_label or max(map(len, by_attribute)) == 1
        families, halves = by_label if within_labels else by_attribute, []
        for family in (families[index] for index in torch.randperm(len(families))[:_MOST_PAIRS]):
            one, other = family[torch.randperm(len(family))][[0, -1]]
            first, second = (members[group][step * size : (step + 1) * size] for group in (one, other))
            halves.append(torch.stack([first[: len(second)], second[: len(first)].flip(0)]))
        yield torch.cat(halves, 1).flatten()


def mixup(images: Tensor, targets: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Each of the first half (2B, ...) with its share (B,), and the second half's with the rest."""
    (images, other_images), (targets, other_targets) = images.chunk(2), targets.chunk(2)
    return other_images.lerp(images, shares.view(-1, 1, 1, 1)), other_targets.lerp(targets, shares[:, None])


def cutmix(images: Tensor, targets: Tensor, share: float, centre: list[float]) -> tuple[Tensor, Tensor]:
    """The halves swap a box of about 1 - share of the area, around a centre that is given from 0 to 1."""
    reach, box = math.sqrt(1 - share) / 2, torch.zeros_like(images[0, 0], dtype=torch.bool)
    sides = zip(centre, box.shape, strict=True)
    box[tuple(slice(round(max(at - reach, 0) * side), round((at + reach) * side)) for at, side in sides)] = True
    half = len(images) // 2
    return torch.where(box, images.roll(half, 0), images), targets.lerp(targets.roll(half, 0), box.float().mean())
