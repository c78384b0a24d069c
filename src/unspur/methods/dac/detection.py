"""Without groups: finds the shortcut outside the cores, and with it the minority images of training and validation."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import torch
from torch import Tensor

from unspur.auditing.intervention import Intervention
from unspur.dac.bank import Bank, Variant
from unspur.dac.decomposers import OUTLINES
from unspur.evaluation.inference import Detection, detect
from unspur.linear import margins
from unspur.methods.dac.search import Grid
from unspur.methods.swaps import swap_test
from unspur.methods.task import Task
from unspur.models.heads import Head

MIN_MINORITY = 3
"""Fewer minority images in validation can neither choose a head nor check one."""
_CLEAR_FIRMNESS = 0.2  # twice what a detector reached on any set where swaps showed no shortcut
_FAINT_FIRMNESS = 0.05  # a detector of the object itself stays below this on thousands of images
_NEVER = 0.01


@dataclass(frozen=True)
class Shortcut:
    task: Task
    detectors: Mapping[Variant, Head]

    @cached_property
    def detection(self) -> Detection:
        return detect(self._margins, self.task.classes, slice(len(self.task.train), None))

    @cached_property
    def detector(self) -> Head:
        """Names the class that the shortcut points to."""
        return reduce(Head.plus, (self.detectors[key].scaled(each) for key, each in self.detection.weights.items()))

    @cached_property
    def val_margins(self) -> Tensor:
        return margins(self.detector(self.task.val_features.embeddings), self.task.val.labels)

    @property
    def val_minority(self) -> Tensor:
        return self.val_margins < 0

    @cached_property
    def train_attributes(self) -> Tensor:
        """(N,): the class that each training image's shortcut points to."""
        return self.detector(self.task.train_features.embeddings).argmax(1)

    @property
    def train_cells(self) -> Tensor:
        return 2 * self.task.train.labels + (self.train_attributes != self.task.train.labels)

    @cached_property
    def swaps(self) -> Intervention | None:
        """Run when first asked for, as the swaps cost up to a pass."""
        return swap_test(self.task)

    @property
    def is_clear(self) -> bool:
        """Whether the minority images alone prove it."""
        return self.detection.overall_firmness >= _CLEAR_FIRMNESS

    @property
    def sways_model(self) -> bool:
        return self.swaps is not None and self.swaps.verdict == "shortcut"

    @property
    def may_be_class(self) -> bool:
        """Whether what lies outside the object never contradicts a label, as when the scene is the class."""
        outside = [each for key, each in self._margins.items() if key.decomposer in OUTLINES]
        return not self.is_clear and any((each <= 0).float().mean() <= _NEVER for each in outside)

    @property
    def found(self) -> bool:
        if self.may_be_class:
            return False
        # On a few hundred validation images, luck alone can make a detector firm.
        if self.detection.found and self.detection.overall_firmness >= _FAINT_FIRMNESS:
            return True
        return self.detection.firmness >= _FAINT_FIRMNESS and self.sways_model

    @cached_property
    def _margins(self) -> dict[Variant, Tensor]:
        """On training and then on validation."""
        task = self.task
        parts = (task.train_features, task.train), (task.val_features, task.val)
        return {
            key: torch.cat([margins(head(features.embeddings), split.labels) for features, split in parts])
            for key, head in self.detectors.items()
        }


def find_shortcut(grid: Grid, banks: list[Bank], rounds: Iterator[list[Bank]]) -> Shortcut:
    """Unless the first banks make it clear, the costly ones are added to `banks`."""
    shortcut = Shortcut(grid.task, grid.detectors(banks))
    if shortcut.is_clear:
        return shortcut
    more = next(rounds, [])
    banks += more
    return Shortcut(grid.task, {**shortcut.detectors, **grid.detectors(more)})
