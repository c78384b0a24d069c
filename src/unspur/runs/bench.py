"""The bench: checked data and a starting model, on which any number of methods can then run."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from unspur.data.layouts import read_data
from unspur.data.masks import check_masks
from unspur.data.rows import Data, Split
from unspur.data.sample import sample_of
from unspur.data.splits import Splits, divide
from unspur.data.survey import survey, typical_size
from unspur.data.tags import read_tags, with_tags
from unspur.engine.devices import seeded
from unspur.engine.runner import Engine
from unspur.engine.shared import Shared
from unspur.errors import InputError
from unspur.evaluation.groups import fully_tagged, groups_can_choose
from unspur.methods.erm import ErmSettings, plainly_trained
from unspur.methods.network import Training
from unspur.methods.registry import METHODS
from unspur.methods.task import Task
from unspur.models import files
from unspur.models.classifier import Classifier
from unspur.models.pretrained import pretrained_for
from unspur.runs.guessing import at_own_size, complete_preprocessing, with_preset
from unspur.runs.matching import has_same_classes, match_classes, require_classes
from unspur.runs.preflight import objection
from unspur.runs.recipe import Inputs, Job
from unspur.tracker import Tracker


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
    shared: Shared = field(default_factory=Shared)

    @property
    def grouped(self) -> bool:
        return groups_can_choose(self.splits.val, self.splits.train)

    @cached_property
    def sample(self) -> Split:
        """Of the training images, for the methods that keep the backbone."""
        return sample_of(self.splits.train)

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
        facts = [version("unspur"), self.fingerprint, self._origin(job), asdict(job)]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:10]

    def fingerprints(self, job: Job) -> dict[str, str | None]:
        """By what a rerun would have to find unchanged."""
        return {
            "data": self.data.fingerprint,
            "model": self.model_fingerprint,
            "pretrained model": self._origin(job),
            "rows": self.fingerprint,
        }

    def _origin(self, job: Job) -> str | None:
        return self._pretrained_fingerprint if job.declared.restarts else None

    @cached_property
    def _pretrained_fingerprint(self) -> str | None:
        return self.pretrained.fingerprint(head=False) if self.pretrained else None

    def task(self, job: Job, tracker: Tracker) -> Task[Any]:
        """A method is handed only the groups that it declares."""
        method, val = job.declared, self.splits.choosing
        train = self.splits.train if method.trains_network else self.sample
        if method.train_groups == "unused" or not fully_tagged(train):
            train = train.without_groups()
        if method.val_groups == "unused":
            val = val.without_groups()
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
            fine_tunes=job.fine_tune,
        )

    def train_start(self, tracker: Tracker) -> Classifier:
        job = Job("erm", self.inputs.start_settings, self.inputs.start_seed)
        return plainly_trained(self.task(job, tracker), self.start_settings)


def set_up(
    inputs: Inputs, methods: Sequence[str], device: torch.device, tracker: Tracker, *, insist: bool, sets_start: bool
) -> Bench:
    """Read and check everything. A method that the data does not suit is an error, or without `insist` is left out."""

    def suited(train: Split, val: Split | None) -> list[str]:
        objections = {name: objection(name, train, val) for name in methods}
        for reason in filter(None, objections.values()):
            if insist:
                raise InputError(reason)
            tracker.note(f"Left out: {reason}")
        return [name for name, reason in objections.items() if not reason]

    with tracker.stage("checks"), seeded(inputs.start_seed, device):
        found = read_data(inputs.data, inputs.columns, inputs.preset, inputs.skip_unreadable)
        require_classes(found)
        tags = read_tags(Path(inputs.groups).expanduser(), found) if inputs.groups else {}
        listed = [Split.of(found.part(name), found.classes) for name in ("train", "val")]
        methods = suited(listed[0], listed[1] if listed[1] and not tags else None)
        if inputs.pretrained is not None and not any(METHODS[name].restarts for name in methods):
            raise InputError("--pretrained is for the methods that train from the start; leave it out.")

        sizes = inputs.image_size, inputs.mean, inputs.std
        loaded = files.load(inputs.model, inputs.checkpoint, inputs.classes, *sizes, found.rows[0].source)
        loaded = with_preset(loaded, inputs.preset, *sizes[:2], tracker)
        loaded.classifier.check_repairable()
        trains_first = loaded.origin == "hub" and not has_same_classes(loaded, found)
        if sets_start and not trains_first:
            raise InputError("The erm settings would train a starting model, and this one is trained; leave them out.")
        if trains_first and inputs.pretrained is not None:
            raise InputError(f"{inputs.model} is itself a pretrained model; leave out --pretrained.")
        start, found = (loaded.with_new_classes(found.classes), found) if trains_first else match_classes(loaded, found)

        found = survey(found, tracker, inputs.skip_unreadable)
        train_rows = found.part("train")
        check_masks(train_rows if any(METHODS[name].composes for name in methods) else [], tracker)
        splits = divide(found, start.names, start.history, tracker, selects=True)
        splits = replace(
            splits, **{name: with_tags(getattr(splits, name), tags, tracker) for name in ("val", "choosing")}
        )
        methods = suited(splits.train, splits.val)
        if splits.val.group_names and not groups_can_choose(splits.val, splits.train):
            tracker.note("Validation has too few images of the rarer groups to choose by, so groups are inferred.")
        size = typical_size([row.size for row in train_rows])
        start = complete_preprocessing(start, loaded, size, train_rows, device, tracker)

        pretrained = None
        if trains_first:
            pretrained = start = start if inputs.image_size or inputs.preset else at_own_size(start, found)
        elif any(METHODS[name].restarts for name in methods):
            pretrained = pretrained_for(start, inputs.pretrained, tracker)
            if pretrained.history.fitted.intersection(splits.val.digests + splits.test.digests):
                raise InputError("The --pretrained model was fitted on validation or test images; name another.")
    return Bench(
        inputs, found, splits, start, trains_first, pretrained, loaded.classifier.fingerprint(), methods, device
    )
