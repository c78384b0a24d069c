"""Reads and checks the data and the starting model, before any long work."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from unspur.data.images import Source
from unspur.data.layouts import read_data, read_images
from unspur.data.masks import check_masks
from unspur.data.rows import Data, Split
from unspur.data.splits import Splits, divide
from unspur.data.survey import survey, survey_images, typical_size
from unspur.data.tags import read_tags, with_tags
from unspur.data.unlabelled import Unlabelled, prepare_unlabelled, read_labels, without_scored_ids
from unspur.engine.devices import seeded
from unspur.errors import InputError
from unspur.evaluation.groups import groups_can_choose
from unspur.methods.registry import METHODS
from unspur.models import files
from unspur.models.encoders import Encoder
from unspur.models.encoders.registry import load_backbone
from unspur.models.pretrained import pretrained_for
from unspur.parallel import processes
from unspur.runs.bench import Bench
from unspur.runs.guessing import at_own_size, complete_preprocessing, with_preset
from unspur.runs.matching import has_same_classes, match_classes, require_classes
from unspur.runs.preflight import objection
from unspur.runs.recipe import Inputs
from unspur.tracker import Tracker


def set_up(
    inputs: Inputs, methods: Sequence[str], device: torch.device, tracker: Tracker, *, insist: bool, sets_start: bool
) -> Bench:
    """A method that the data does not suit is an error, or without `insist` is left out."""
    with tracker.stage("checks"), seeded(inputs.start_seed, device):
        found = read_data(inputs.data, inputs.columns, inputs.preset, inputs.skip_unreadable)
        require_classes(found)
        tags = read_tags(Path(inputs.groups).expanduser(), found) if inputs.groups else {}
        train, val = (Split.of(found.part(name), found.classes) for name in ("train", "val"))
        methods = _suited(methods, train, val if val and not tags else None, insist, tracker)
        if inputs.pretrained is not None and not any(METHODS[name].restarts for name in methods):
            raise InputError("--pretrained is for the methods that train from the start; leave it out.")

        loaded, trains_first = _load_model(inputs, found, sets_start, tracker)
        start, found = (loaded.with_new_classes(found.classes), found) if trains_first else match_classes(loaded, found)

        photos, labels = _read_unlabelled(inputs, start.names)
        found = survey(found, tracker, inputs.skip_unreadable)
        train_rows = found.part("train")
        check_masks(train_rows if any(METHODS[name].composes for name in methods) else [], tracker)
        splits = divide(found, start.names, start.history, tracker, selects=True)
        splits = replace(
            splits, val=with_tags(splits.val, tags, tracker), choosing=with_tags(splits.choosing, tags, tracker)
        )
        methods = _suited(methods, splits.train, splits.val, insist, tracker)
        if splits.val.group_names and not groups_can_choose(splits.val, splits.train):
            tracker.note("Validation has too few images of the rarer groups to choose by, so groups are inferred.")
        size = typical_size([row.size for row in train_rows])
        start = complete_preprocessing(start, loaded, size, train_rows, device, tracker)
        unlabelled = Unlabelled()
        if photos:
            if "id" in (columns := inputs.columns or {}):
                photos = without_scored_ids(photos, inputs.unlabelled, columns, splits, tracker)
            readable, fits = survey_images(photos, tracker, inputs.skip_unreadable), inputs.backbone is None
            unlabelled = prepare_unlabelled(readable, labels, splits, start.history.met, tracker, fits=fits)
        backbone = None if inputs.backbone is None else _load_backbone(inputs.backbone, splits)

        pretrained = None
        if trains_first:
            pretrained = start = start if inputs.image_size or inputs.preset else at_own_size(start, found)
        elif any(METHODS[name].restarts for name in methods):
            pretrained = pretrained_for(start, inputs.pretrained, tracker)
            if pretrained.history.fitted.intersection(splits.val.digests + splits.test.digests):
                raise InputError("The --pretrained model was fitted on validation or test images; name another.")
    fingerprint = loaded.classifier.fingerprint()
    return Bench(
        inputs, found, splits, start, trains_first, pretrained, fingerprint, methods, device, unlabelled, backbone
    )


def _read_unlabelled(inputs: Inputs, classes: Sequence[str]) -> tuple[list[Source], dict[str, int]]:
    if inputs.unlabelled is None:
        return [], {}
    photos = read_images(
        inputs.unlabelled, {role: name for role, name in (inputs.columns or {}).items() if role == "path"}
    )
    return photos, read_labels(Path(inputs.labels).expanduser(), photos, classes) if inputs.labels else {}


def _load_backbone(model: files.ModelLike, splits: Splits) -> Encoder:
    backbone = processes.together(lambda: load_backbone(model))
    if backbone.classifier.history.fitted.intersection(splits.val.digests + splits.test.digests):
        raise InputError("The --backbone model was fitted on validation or test images; name another.")
    return backbone


def _suited(methods: Sequence[str], train: Split, val: Split | None, insist: bool, tracker: Tracker) -> list[str]:
    objections = {name: objection(name, train, val) for name in methods}
    for reason in filter(None, objections.values()):
        if insist:
            raise InputError(reason)
        tracker.note(f"Left out: {reason}")
    return [name for name, reason in objections.items() if not reason]


def _load_model(inputs: Inputs, found: Data, sets_start: bool, tracker: Tracker) -> tuple[files.Loaded, bool]:
    """The model, and whether it is a public one for other classes, which must first be trained."""
    size, example = inputs.image_size, found.rows[0].source
    loaded = files.load(inputs.model, inputs.checkpoint, inputs.classes, size, inputs.mean, inputs.std, example)
    loaded = with_preset(loaded, inputs.preset, size, inputs.mean, tracker)
    loaded.classifier.check_repairable()
    trains_first = loaded.origin == "hub" and not has_same_classes(loaded, found)
    if sets_start and not trains_first:
        raise InputError("The erm settings would train a starting model, and this one is trained; leave them out.")
    if trains_first and inputs.pretrained is not None:
        raise InputError(f"{inputs.model} is itself a pretrained model; leave out --pretrained.")
    return loaded, trains_first
