"""`repair`: retrain a model's last layer so that it no longer leans on a shortcut."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor

from unspur.api.delivery import deliver, describe_data, describe_model
from unspur.api.guessing import complete_preprocessing
from unspur.api.matching import check_class_order, has_same_classes, match_classes, require_classes
from unspur.api.output import staged
from unspur.api.results import Comparison, RepairResult
from unspur.api.training import at_own_size
from unspur.dac.bank import LooksAt
from unspur.data.layouts import DataLike, PathLike, read_data
from unspur.data.rows import Split
from unspur.data.splits import Splits, divide
from unspur.data.survey import survey, typical_size
from unspur.engine.runner import Engine, pick_device, seeded
from unspur.errors import InputError, listing
from unspur.evaluation.groups import has_groups
from unspur.evaluation.scores import score
from unspur.methods.dac import DacSettings
from unspur.methods.erm import ErmSettings, erm
from unspur.methods.registry import METHODS
from unspur.methods.task import Task
from unspur.models import files
from unspur.models.export import trace_backbone
from unspur.tracker import Tracker, log


def repair(
    data: DataLike,
    model: files.ModelLike,
    out: PathLike,
    *,
    method: str = "dac",
    looks_at: LooksAt | None = None,
    settings: DacSettings | None = None,
    checkpoint: PathLike | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    mean: files.Statistic | None = None,
    std: files.Statistic | None = None,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: bool = False,
) -> RepairResult:
    """Repair `model`, and save it with the evidence in the new folder `out`. The caller's model is not changed.

    `looks_at` says what the starting model attends to, "object" or "shortcut". It is needed only if validation has
    no groups. docs/reference.md describes the other options.
    """
    if method not in METHODS:
        raise InputError(f"There is no method {method!r}; choose one of {listing(METHODS)}.")
    if looks_at not in (None, *get_args(LooksAt)):
        raise InputError(f"--looks-at must be object or shortcut, not {looks_at!r}.")
    settings = settings or DacSettings()
    tracker, where, folder = Tracker(progress), pick_device(device), Path(out).expanduser()
    with staged(folder) as staging, seeded(seed, where):
        with tracker.stage("checks"):
            found = read_data(data, columns)
            require_classes(found)
            loaded = files.load(model, checkpoint, classes, image_size, mean, std, found.rows[0].source)
            loaded.classifier.check_repairable()
            trains_first = loaded.origin == "hub" and not has_same_classes(loaded, found)
            if trains_first:
                start = loaded.with_new_classes(found.classes)
            else:
                start, found = match_classes(loaded, found)
            if given := found.part("val"):
                _require_direction(Split.of(given, start.names), looks_at)  # now, as the survey can take a while
            found = survey(found, tracker)
            splits = divide(found, start.names, start.history, tracker, selects=True)
            _require_direction(splits.val, looks_at)
            train_rows = found.part("train")
            size = typical_size([row.size for row in train_rows])
            start = complete_preprocessing(start, loaded, size, train_rows, where, tracker)

        if trains_first:
            tracker.note(
                f"{model} has other classes, so it is first trained on this data, and kept as starting_model/."
            )
            with tracker.stage("training"):
                start = erm(
                    start if image_size else at_own_size(start, found), splits.train, ErmSettings(), where, tracker
                )
                files.save(start, staging / "starting_model")

        engine = Engine(start, where, tracker)
        with tracker.stage("features"):
            val_features = engine.features(splits.val.sources, "Validation images")
            val_before = score(splits.val, val_features.logits.argmax(1), splits.train)
        log.info(
            "The starting model gets %.1f%% of the validation images right, and %.1f%% in its worst %s.",
            100 * val_before.plain,
            100 * val_before.worst.accuracy,
            "group" if val_before.grouped else "class",
        )
        if _misses_a_class(splits.val, val_features.logits):
            with tracker.stage("checks"):
                check_class_order(start, train_rows, where, tracker)
        with tracker.stage("export"):
            graph = trace_backbone(start)

        generator = torch.Generator().manual_seed(seed)
        task = Task(engine, graph, splits.train.without_groups(), splits.val, val_features, generator)
        fit = METHODS[method](task, settings, looks_at)

        history = start.history.including(fitted=splits.train.digests, selected=splits.val.digests)
        repaired = replace(start.with_head(fit.head), history=history)
        reloaded, engine = deliver(repaired, graph, splits.val, staging, where, tracker)
        test = None
        if splits.test:
            with tracker.stage("scoring"):
                features = engine.features(splits.test.sources, "Test images")
            # Only the head changed, so one pass through the reloaded model gives both scores.
            before, after = (logits.argmax(1) for logits in (start.head(features.embeddings), features.logits))
            test = Comparison(score(splits.test, before, splits.train), score(splits.test, after, splits.train), "test")
        val_after = score(splits.val, fit.cross_validated, splits.train)
        result = RepairResult(
            out=folder,
            model=reloaded.network,
            test=test,
            validation=Comparison(val_before, val_after, "validation, nested cross-validated"),
            selection=fit.record,
            settings=describe_model(model, checkpoint, start)
            | {"method": method, "looks_at": looks_at, "trained_first": trains_first, "device": str(where)}
            | asdict(settings),
            seed=seed,
            data=describe_data(found, splits),
            labels_used=_labels_used(splits),
            seconds=tracker.seconds,
            notes=tracker.notes,
        )
        result.write(staging)
    return result


def _require_direction(val: Split, looks_at: LooksAt | None) -> None:
    if looks_at is None and not has_groups(val):
        raise InputError(
            "Validation has no groups that divide a class, so unspur cannot tell what the model attends to; "
            "add a group column, or pass --looks-at object or --looks-at shortcut."
        )


def _misses_a_class(split: Split, logits: Tensor) -> bool:
    """Whether most images of some class are wrong, which a wrong class order or a useless model would cause."""
    hits = torch.bincount(split.labels, (logits.argmax(1) == split.labels).float())
    return bool((hits < 0.6 * torch.bincount(split.labels)).any())


def _labels_used(splits: Splits) -> dict[str, str]:
    groups = "and groups" if has_groups(splits.val) else "alone, with groups inferred from the composites"
    return {
        "fitting": "training classes",
        "selection": f"validation classes {groups}",
        "reporting": "the scored split's classes and groups; training groups only weight the train-weighted average",
    }
