"""The bench: checked data and a starting model, on which any number of methods can then run."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any

import torch

from unspur.data.rows import Data, Row, Split
from unspur.data.sample import sample_of
from unspur.data.splits import Splits
from unspur.data.unlabelled import Unlabelled
from unspur.engine.runner import Engine
from unspur.engine.shared import Shared
from unspur.evaluation.groups import fully_tagged, groups_can_choose
from unspur.methods.erm import ErmSettings, plainly_trained
from unspur.methods.network import Training
from unspur.methods.task import Task
from unspur.models.classifier import Classifier
from unspur.models.encoders import Encoder
from unspur.runs.recipe import Inputs, Job
from unspur.tracker import Tracker

MOST_IMAGES = 20_000


@dataclass(frozen=True)
class Bench:
    inputs: Inputs
    data: Data
    splits: Splits
    start: Classifier
    """Still untrained if it `trains_first`, until the result of `train_start` takes its place."""
    trains_first: bool
    pretrained: Classifier | None
    model_fingerprint: str
    """Of the model as it was given."""
    methods: list[str]
    """Those that can run on this data."""
    device: torch.device
    unlabelled: Unlabelled = field(default_factory=Unlabelled)
    backbone: Encoder | None = None
    shared: Shared = field(default_factory=Shared)

    @property
    def grouped(self) -> bool:
        return groups_can_choose(self.splits.val, self.splits.train)

    def sample(self, job: Job) -> Split:
        """The training images for a method that keeps the backbone. Asking DaC to compose more raises the limit."""
        return sample_of(self.splits.train, max(job.settings.get("most_images", 0), MOST_IMAGES))

    @property
    def start_settings(self) -> Training:
        return ErmSettings.trials(self.inputs.start_settings)[0].plain()

    @cached_property
    def fingerprint(self) -> str:
        """Of all that a result depends on, the job apart: content and order, and never a file's name."""
        facts: list[Any] = [self.model_fingerprint, self.start.preprocessing.config(), self.start.names]
        facts += [self.inputs.start_settings, self.inputs.start_seed] if self.trains_first else []
        for split in (self.splits.train, self.splits.val, self.splits.test):
            facts += [split.digests, split.labels.tolist(), split.groups.tolist(), split.group_names]
            facts += [split.ids] if any(split.ids) else []
        facts += [
            mask and mask.is_file() and hashlib.sha256(mask.read_bytes()).hexdigest()
            for mask in self.splits.train.masks
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def key(self, job: Job) -> str:
        """A run's work is reused only while this stays the same."""
        facts = [version("unspur"), self.fingerprint, self._origin(job), asdict(job), *self._additions(job).values()]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:10]

    def fingerprints(self, job: Job) -> dict[str, str | None]:
        """By what a rerun would have to find unchanged."""
        return {
            "data": self.data.fingerprint,
            "model": self.model_fingerprint,
            "pretrained model": self._origin(job),
            "rows": self.fingerprint,
        } | self._additions(job)

    def _additions(self, job: Job) -> dict[str, str | None]:
        """Labels for the unlabelled photos are not among these, since no model depends on them."""
        found: dict[str, str | None] = {}
        if self.inputs.unlabelled is not None and job.declared.uses_unlabelled:
            digests = json.dumps([list(self.unlabelled.fitted), list(self.unlabelled.held_out)])
            found["set of unlabelled photos"] = hashlib.sha256(digests.encode()).hexdigest()
        return found | ({"backbone": self.backbone.classifier.fingerprint(head=False)} if self.backbone else {})

    def _origin(self, job: Job) -> str | None:
        return self._pretrained_fingerprint if job.declared.restarts else None

    @cached_property
    def _pretrained_fingerprint(self) -> str | None:
        return self.pretrained.fingerprint(head=False) if self.pretrained else None

    def task(self, job: Job, tracker: Tracker) -> Task[Any]:
        """A method is handed only the groups that it declares."""
        method, val = job.declared, self.splits.choosing
        train = self.splits.train if method.trains_network and not method.composes else self.sample(job)
        if len(train) < len(self.splits.train):
            tracker.note(f"The last layer is fitted on a sample of {len(train)} training images, as more seldom help.")
        if method.train_groups == "unused" or not fully_tagged(train):
            train = train.without_groups()
        if method.val_groups == "unused":
            val = val.without_groups()
        photos = [Row(source, train.classes[0], digest=digest) for digest, source in self.unlabelled.fitted.items()]
        return Task(
            engine=Engine(self.start, self.device, tracker),
            train=train,
            val=val,
            grouped=self.grouped and method.val_groups != "unused",
            trials=job.trials,
            seed=job.seed,
            shared=self.shared,
            pretrained=self.pretrained,
            looks_at=job.looks_at,
            fine_tunes=method.fine_tunes,
            low_precision=job.settings.get("low_precision", True),
            unlabelled=Split.of(photos, train.classes) if photos and method.uses_unlabelled else None,
            backbone=self.backbone,
        )

    def train_start(self, tracker: Tracker) -> Classifier:
        job = Job("erm", self.inputs.start_settings, self.inputs.start_seed)
        return plainly_trained(self.task(job, tracker), self.start_settings)
