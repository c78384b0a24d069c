"""What a repair method is given, and what it hands back."""

import copy
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, Literal, TypeVar

import onnx
import torch
from torch import Tensor

from unspur.dac.attribution import last_block_maps
from unspur.dac.readings import LooksAt, Masks
from unspur.data.rows import Split
from unspur.engine.fast import bf16_shift
from unspur.engine.runner import Engine, Features
from unspur.engine.shared import Shared
from unspur.evaluation.inference import complete_groups, environments
from unspur.evaluation.selection import stack
from unspur.evaluation.validation import FOLDS, Validation, stratified_folds
from unspur.methods import ORIGINAL, KeptBecause
from unspur.methods.heads import Term, fit_heads
from unspur.models.classifier import Classifier
from unspur.models.encoders import Encoder
from unspur.models.export import trace_backbone
from unspur.models.heads import Head
from unspur.parallel import processes

TRAINING, VALIDATION = frozenset({"training classes"}), frozenset({"validation classes", "validation groups"})
_PROBE_SIZE = 32
_AVERAGED_EPOCHS = 12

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
    low_precision: bool = True
    unlabelled: Split | None = None
    """Photos from where the model will be used. Their labels mean nothing."""
    backbone: Encoder | None = None
    """What is to take the place of the user's network."""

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

    @property
    def mixed(self) -> bool:
        """Whether training images go through in bf16. Validation stays exact, and shows a head that this misled."""
        return self._bf16_shift is not None

    @cached_property
    def train_features(self) -> Features:
        def explain(title: str) -> Features:
            features = self.engine.explained(self.train.sources, title, last_block_maps, self.mixed)
            if self._bf16_shift is not None:
                features.embeddings.add_(self._bf16_shift)
            return features

        return self._features("Training images", explain, self.mixed, len(self.train))

    @cached_property
    def val_features(self) -> Features:
        return self._features("Validation images", partial(self._traced_engine.features, self.val.sources))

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

    def once(self, key: Hashable, make: Callable[[], Other]) -> Other:
        """Made once for all the runs on this data, and kept in the journal: tensors in plain containers."""
        return self.shared.get(key, lambda: self.engine.tracker.journal.kept(key, make), self.engine.tracker)

    def fit_heads(self, terms: Sequence[Term], epochs: int, reference: Tensor | None = None) -> Iterator[Head]:
        return fit_heads(terms, self.classes, epochs, self.engine.device, self.generator, reference)

    def fit_averaged_heads(self, terms: Sequence[Term], reference: Tensor | None = None) -> Head:
        """For terms of one variant: the mean over the later epochs, which spares choosing an L2 penalty."""
        later = stack(list(self.fit_heads(terms, _AVERAGED_EPOCHS, reference))[_AVERAGED_EPOCHS // 3 :])
        return Head(*(part[:, 0].mean(0) for part in later))

    def untrained(self) -> Classifier:
        """The pretrained backbone under a new head."""
        assert self.pretrained, "the method's registry line must say restarts=True"
        return self.pretrained.with_new_classes(self.train.classes)

    def _features(self, title: str, make: Callable[[str], Features], *key: object) -> Features:
        with self.engine.tracker.stage("features"):
            return Features(**self.once((title, self.engine.classifier.fingerprint(), *key), lambda: vars(make(title))))

    @cached_property
    def _traced_engine(self) -> Engine:
        """All features come through here, so that their rounding does not depend on which were asked for first."""
        with self.engine.tracker.stage("export"):
            self.engine.use_graph(lambda: self.graph)
        return self.engine

    @cached_property
    def _bf16_shift(self) -> Tensor | None:
        engine, sample = self._traced_engine, self.train.sources[:: math.ceil(len(self.train) / _PROBE_SIZE)]
        if not self.low_precision:
            return None
        key = "bf16", engine.classifier.fingerprint(), len(self.train)
        return self.once(key, lambda: [processes.from_leader(lambda: bf16_shift(engine, sample, last_block_maps))])[0]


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
    kept_because: KeptBecause | None = None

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
    """One for each view of validation, or for its outer views alone."""
    validation: Validation
    """With the cells that chose them."""
    train_cells: Tensor | None = None
    """The same cells for the training images, if they were inferred and a repair bore them out."""

    def applied(self, task: Task[Any]) -> Repair:
        classifier, held_out = task.engine.on_cpu(), task.val_features.logits
        if not self.keeps_original:
            classifier = classifier.with_head(self.validation.calibrated(self.heads))
            held_out = self.validation.cross_validated(self.heads)
        account = {name: getattr(self, name) for name in Account.__dataclass_fields__}
        account["record"] = self.record | {"training_images": "bf16" if task.mixed else "fp32"}
        return Repair(classifier=classifier, held_out=held_out, same_backbone=True, **account)
