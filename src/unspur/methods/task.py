"""What a repair method is given, and what it hands back."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, Literal, TypeVar

import onnx
import torch
from torch import Tensor

from unspur.dac.attribution import last_block_maps
from unspur.dac.bank import LooksAt, Masks
from unspur.data.rows import Split
from unspur.engine.fast import bf16_is_close
from unspur.engine.runner import Engine, Features
from unspur.engine.shared import Shared
from unspur.evaluation.inference import complete_groups, environments
from unspur.evaluation.validation import FOLDS, Validation, stratified_folds
from unspur.models.classifier import Classifier, Head
from unspur.models.export import trace_backbone

ORIGINAL = "original"
TRAINING, VALIDATION = frozenset({"training classes"}), frozenset({"validation classes", "validation groups"})
_PROBE_SIZE = 32

S = TypeVar("S")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Task(Generic[S]):
    """There are no test images here, and no groups that the method has not declared."""

    engine: Engine
    """Holds the starting model."""
    train: Split
    val: Split
    grouped: bool
    """Whether validation's groups can choose among candidates."""
    trials: Sequence[S]
    """The method's settings: several, if it is to try each."""
    seed: int
    shared: Shared = field(default_factory=Shared)
    pretrained: Classifier | None = None
    """What a method that trains from the start begins with."""
    looks_at: LooksAt | None = None
    fine_tunes: bool = False
    """Whether the whole network will be trained next, which is worth the costly masks."""

    @property
    def settings(self) -> S:
        return self.trials[0]

    @property
    def classes(self) -> int:
        return len(self.train.classes)

    @cached_property
    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)

    @cached_property
    def graph(self) -> onnx.ModelProto:
        """The backbone, traced."""
        return self.shared.get("graph", lambda: trace_backbone(self.engine.on_cpu()), self.engine.tracker)

    @cached_property
    def mixed(self) -> bool:
        """Whether training images go through in bf16. Validation stays exact, and shows a head that this misled."""
        if not getattr(self.settings, "low_precision", True):
            return False
        engine, sample = self.engine, self.train.sources[:: math.ceil(len(self.train) / _PROBE_SIZE)]
        check = partial(bf16_is_close, engine, sample, last_block_maps)
        key = "bf16", engine.classifier.fingerprint()
        return self.shared.get(key, lambda: engine.tracker.journal.kept(key, check), engine.tracker)

    @cached_property
    def train_features(self) -> Features:
        explain = partial(self.engine.explained, self.train.sources, attribute=last_block_maps, mixed=self.mixed)
        return self._features("Training images", explain, self.mixed, len(self.train))

    @cached_property
    def val_features(self) -> Features:
        with self.engine.tracker.stage("export"):
            self.engine.use_graph(lambda: self.graph)
        return self._features("Validation images", partial(self.engine.features, self.val.sources))

    @cached_property
    def validation(self) -> Validation:
        """Its cells are the groups, with blanks filled in, or else what the starting model's errors suggest."""
        embeddings, labels = self.val_features.embeddings, self.val.labels
        if self.grouped:
            cells = labels * len(self.val.group_names) + complete_groups(embeddings, labels, self.val.groups)
        else:
            cells = environments(self.val_features.logits, labels)
        folds = stratified_folds(cells, FOLDS, self.generator, self.val.ids)
        return Validation(embeddings, labels, cells, folds, not self.grouped)

    def passed_on(self, settings: Other, validation: Validation) -> "Task[Other]":
        """For a method that runs as a part of another, on the same features and random draws, and these cells."""
        task: Task[Any] = copy.copy(self)
        vars(task).update(
            trials=[settings], validation=validation, generator=self.generator, train_features=self.train_features
        )
        return task

    def untrained(self) -> Classifier:
        """The pretrained backbone under a new head."""
        assert self.pretrained, "the method's registry line must say restarts=True"
        return self.pretrained.with_new_classes(self.train.classes)

    def _features(self, title: str, make: Callable[[str], Features], *key: object) -> Features:
        engine = self.engine
        with engine.tracker.stage("features"):
            return self.shared.get((title, *key), lambda: engine.kept(title, lambda: make(title)), engine.tracker)


@dataclass(frozen=True, kw_only=True)
class Account:
    """How a result came about."""

    rule: str
    record: dict[str, Any] = field(default_factory=dict)
    """What else was tried and chosen, for results.json."""
    winners: list[str] = field(default_factory=list)
    """The methods whose mean it is, or ORIGINAL alone. Empty stands for the method that was run."""
    fitted_on: frozenset[str] = TRAINING
    """The labels that it was fitted to, beside any training groups that the method declares."""
    selected_by: Literal["groups", "classes", "nothing"] = "groups"
    """Which of validation's labels chose it, as far as it has them."""
    masks: Masks | None = None
    rarity: Tensor | None = None
    """Without groups: for each validation image, how likely it is to be of a rare group. Only the order counts."""

    @property
    def keeps_original(self) -> bool:
        return self.winners == [ORIGINAL]


@dataclass(frozen=True, kw_only=True)
class Repair(Account):
    classifier: Classifier
    held_out: Tensor
    """(N, K): each validation image's logits, by what was fitted and chosen without it."""
    same_backbone: bool = False


@dataclass(frozen=True, kw_only=True)
class Fit(Account):
    """A repair of the last layer alone."""

    heads: Head
    """One for each view of validation."""
    validation: Validation
    """With the cells that chose them."""

    def applied(self, task: Task[Any]) -> Repair:
        classifier, held_out = task.engine.on_cpu(), task.val_features.logits
        if not self.keeps_original:
            classifier = classifier.with_head(self.validation.calibrated(self.heads))
            held_out = self.validation.cross_validated(self.heads)
        account = {name: getattr(self, name) for name in Account.__dataclass_fields__}
        return Repair(classifier=classifier, held_out=held_out, same_backbone=True, **account)
