"""What a repair method is given, and what it hands back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx
import torch
from torch import Tensor

from unspur.dac.attribution import last_block_maps
from unspur.dac.bank import LooksAt, Masks
from unspur.data.rows import Split
from unspur.engine.runner import Engine, Features
from unspur.evaluation.groups import groups_can_choose
from unspur.evaluation.inference import complete_groups, environments
from unspur.evaluation.validation import FOLDS, Validation, stratified_folds
from unspur.methods.dac_settings import DacSettings
from unspur.models.classifier import Head

ORIGINAL = "original"


@dataclass(frozen=True)
class Task:
    """There are no test images here, and the training split's groups are blank."""

    engine: Engine
    graph: onnx.ModelProto
    """The backbone, traced."""
    train: Split
    val: Split
    val_features: Features
    settings: DacSettings
    looks_at: LooksAt | None
    generator: torch.Generator
    fine_tunes: bool = False
    """Whether the whole network will be trained next, which is worth the costly masks."""

    @property
    def classes(self) -> int:
        return len(self.train.classes)

    @property
    def grouped(self) -> bool:
        return groups_can_choose(self.val)

    @cached_property
    def train_features(self) -> Features:
        with self.engine.tracker.stage("features"):
            return self.engine.features(self.train.sources, "Training images", last_block_maps)

    @cached_property
    def validation(self) -> Validation:
        """Its cells are the groups, with blanks filled in, or else what the starting model's errors suggest."""
        embeddings, labels = self.val_features.embeddings, self.val.labels
        if self.grouped:
            cells = labels * len(self.val.group_names) + complete_groups(embeddings, labels, self.val.groups)
        else:
            cells = environments(self.val_features.logits, labels)
        return Validation(embeddings, labels, cells, stratified_folds(cells, FOLDS, self.generator), not self.grouped)


@dataclass(frozen=True)
class Fit:
    heads: Head
    """One for each view of validation."""
    validation: Validation
    """With the cells that chose them."""
    winners: list[str]
    """The methods whose mean the head is, or ORIGINAL alone."""
    rule: str
    record: dict[str, Any]
    """What else was tried and chosen, for results.json."""
    masks: Masks | None = None
    rarity: Tensor | None = None
    """Without groups: for each validation image, how likely it is to be of a rare group. Only the order counts."""

    @property
    def keeps_original(self) -> bool:
        return self.winners == [ORIGINAL]
