"""MaskTune (Asgari et al., NeurIPS 2022): hide what the model looks at most, and train one more epoch."""

from dataclasses import dataclass, replace
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from unspur.dac.attribution import readable_maps
from unspur.engine.runner import Engine
from unspur.methods.erm import ErmSettings
from unspur.methods.network import Lesson, plain_lesson
from unspur.methods.settings import Count, Positive
from unspur.methods.task import Repair, Task
from unspur.methods.tuning import best_network


@dataclass(frozen=True)
class MaskTuneSettings(ErmSettings):
    epochs: Count | None = 1
    learning_rate: Positive | None = 1e-5
    """The paper goes on at ERM's last rate and optimiser state. A saved model holds neither."""
    schedule: Literal["cosine", "constant"] = "constant"
    deviations: Positive = 2
    """How far above its mean a map must be for a pixel to be hidden."""


def masktune(task: Task[MaskTuneSettings]) -> Repair:
    """In a map of a few cells nothing can stand out by two deviations, so small images take an earlier block's."""
    start, title = task.engine, "Finding what it looks at"
    maps = task.once(
        title, lambda: start.over(task.train.sources, lambda images: start.maps(readable_maps, images), title)
    )
    if flat := int((maps.relu().amax((1, 2)) == maps.relu().amin((1, 2))).sum()):
        task.engine.tracker.note(f"{flat} of {len(maps)} attribution maps are flat, so those images are left whole.")

    def lesson(engine: Engine, trial: MaskTuneSettings) -> Lesson:
        def blacken(pixels: Tensor, row: int) -> Tensor:
            return pixels * ~most_salient(maps[row], pixels.shape[1:], trial.deviations)

        return replace(plain_lesson(engine, task.train, trial), edit=blacken)

    return best_network(task, lesson, by_group=False, origin=task.engine.classifier)


def most_salient(attribution: Tensor, size: tuple[int, ...], deviations: float) -> Tensor:
    """From a map (h, w), the pixels (bool, size) that stand out among its positive ones. A flat map has none."""
    heat = attribution.relu()
    heat = F.interpolate((heat - heat.min())[None, None], size, mode="bilinear")[0, 0]
    positive = heat[heat > 0]
    return heat > (positive.mean() + deviations * positive.std(correction=0) if len(positive) else 0)
