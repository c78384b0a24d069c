"""`repair`: retrain a model's last layer so that it no longer leans on a shortcut."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import Tensor

from unspur.api.delivery import deliver, describe_data, describe_model
from unspur.api.guessing import complete_preprocessing
from unspur.api.matching import has_same_classes, match_classes, require_classes
from unspur.api.output import staged
from unspur.api.preflight import check_groups, first_look, pick_method
from unspur.api.results import Comparison, RepairResult
from unspur.api.training import at_own_size
from unspur.dac.bank import LooksAt
from unspur.data.layouts import DataLike, PathLike, read_data
from unspur.data.masks import check_masks
from unspur.data.rows import NO_GROUP, Split
from unspur.data.splits import Splits, divide
from unspur.data.survey import survey, typical_size
from unspur.data.tags import read_tags, with_tags, write_tag_table
from unspur.engine.runner import Engine, pick_device, seeded
from unspur.evaluation.scores import margins, score
from unspur.methods.auto import ON_VALIDATION
from unspur.methods.dac_settings import DacSettings
from unspur.methods.erm import ErmSettings, erm
from unspur.methods.fine_tune import train_further
from unspur.methods.task import Fit, Task
from unspur.models import files
from unspur.models.export import trace_backbone
from unspur.report.readings import save_readings
from unspur.tracker import Tracker


def repair(
    data: DataLike,
    model: files.ModelLike,
    out: PathLike,
    *,
    method: str = "auto",
    looks_at: LooksAt | None = None,
    groups: PathLike | None = None,
    fine_tune: bool = False,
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

    `looks_at` says what the starting model attends to, "object" or "shortcut". `groups` is a table that tags some
    validation images. `fine_tune` also trains the whole network. docs/reference.md describes the other options.
    """
    chosen = pick_method(method, looks_at, fine_tune, settings)
    settings = settings or DacSettings()
    tracker, where, folder = Tracker(progress), pick_device(device), Path(out).expanduser()
    with staged(folder) as staging, seeded(seed, where):
        with tracker.stage("checks"):
            found = read_data(data, columns)
            require_classes(found)
            tags = read_tags(Path(groups).expanduser(), found) if groups else {}
            loaded = files.load(model, checkpoint, classes, image_size, mean, std, found.rows[0].source)
            loaded.classifier.check_repairable()
            trains_first = loaded.origin == "hub" and not has_same_classes(loaded, found)
            if trains_first:
                start = loaded.with_new_classes(found.classes)
            else:
                start, found = match_classes(loaded, found)
            found = survey(found, tracker)
            train_rows = found.part("train")
            check_masks(train_rows if chosen.composes else [], tracker)
            splits = divide(found, start.names, start.history, tracker, selects=True)
            splits = replace(splits, val=with_tags(splits.val, tags, tracker))
            check_groups(splits.val, method, tracker)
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
        val_features = first_look(engine, found, splits)
        with tracker.stage("export"):
            graph = trace_backbone(start)
        generator = torch.Generator().manual_seed(seed)
        train = splits.train.without_groups()
        task = Task(engine, graph, train, splits.val, val_features, settings, looks_at, generator, fine_tune)
        fit = chosen.fit(task)
        if not task.grouped:
            _ask_for_groups(task, fit, staging)
        final, val_after = task, fit.validation.cross_validated(fit.heads)
        if fine_tune:
            final, fit, val_after = train_further(task, fit)

        repaired = start
        if fit.keeps_original:
            val_after = val_features.logits
        else:
            history = start.history.including(fitted=splits.train.digests, selected=splits.val.digests)
            backbone = start if final is task else final.engine.on_cpu()
            repaired = replace(backbone.with_head(fit.validation.calibrated(fit.heads)), history=history)
        reloaded, delivered = deliver(repaired, final.graph, splits.val, staging, where, tracker)
        test = None
        if splits.test:
            with tracker.stage("scoring"):
                after = delivered.features(splits.test.sources, "Test images")
                # Where only the head changed, one pass through the reloaded model gives both scores.
                before = after if final is task else engine.features(splits.test.sources, "Test images, before")
            test = _compare(splits.test, start.head(before.embeddings), after.logits, splits, "test")
        result = RepairResult(
            out=folder,
            model=reloaded.network,
            test=test,
            validation=_compare(
                splits.val, val_features.logits, val_after, splits, "validation, nested cross-validated"
            ),
            selection={"winners": fit.winners, "rule": fit.rule, "groups_inferred": not task.grouped} | fit.record,
            settings=describe_model(model, checkpoint, start)
            | {"method": method, "looks_at": looks_at, "fine_tune": fine_tune}
            | {"trained_first": trains_first, "device": str(where)}
            | (asdict(settings) if chosen.composes else {}),
            seed=seed,
            data=describe_data(found, splits),
            labels_used=_labels_used(task, fit),
            seconds=tracker.seconds,
            notes=tracker.notes,
        )
        result.write(staging)
    return result


def _ask_for_groups(task: Task, fit: Fit, folder: Path) -> None:
    """Save the two things by which a user can settle what was only assumed."""
    with task.engine.tracker.stage("export"):
        rarity = -margins(task.val_features.logits, task.val.labels) if fit.rarity is None else fit.rarity
        write_tag_table(task.val, rarity, folder)
        if fit.masks:
            save_readings(task.engine, task.train, fit.masks, folder)


def _compare(split: Split, before: Tensor, after: Tensor, splits: Splits, name: str) -> Comparison:
    return Comparison(score(split, before.argmax(1), splits.train), score(split, after.argmax(1), splits.train), name)


def _labels_used(task: Task, fit: Fit) -> dict[str, str]:
    tagged = int((task.val.groups != NO_GROUP).sum())
    if not task.grouped:
        validation = "validation classes, with no group labels"
    elif tagged < len(task.val):
        validation = f"validation classes, and the groups of {tagged} images, from which the rest were predicted"
    else:
        validation = "validation classes and groups"
    fitting = []
    tuned = fit.record.get("fine_tuning", {}).get("kept")
    if tuned or {"dac", "dac-c", "dac+groups", "balanced"}.intersection(fit.winners):
        own_masks = fit.masks is not None and fit.masks.decomposer.name == "own"
        fitting.append("training classes" + " and masks" * own_masks)
    if {"dac+groups", *ON_VALIDATION}.intersection(fit.winners):
        fitting.append(validation)
    return {
        "fitting": "; ".join(fitting) or "none",
        "selection": validation,
        "reporting": "the scored split's classes and groups; training groups only weight the train-weighted average",
    }
