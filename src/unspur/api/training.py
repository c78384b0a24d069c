"""`train`: fine-tune a starting model."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from unspur.data.layouts import DataLike, PathLike, read_data
from unspur.data.splits import divide
from unspur.data.survey import survey
from unspur.engine.devices import pick_device, seeded
from unspur.errors import InputError
from unspur.evaluation.scores import score
from unspur.methods.erm import ErmSettings, train_plainly
from unspur.methods.network import usual_rate
from unspur.models import files
from unspur.models.export import trace_backbone
from unspur.report.pages import write_card
from unspur.runs.delivery import deliver
from unspur.runs.descriptions import describe_data, describe_model
from unspur.runs.guessing import at_own_size, normalisation_for_training, with_preset
from unspur.runs.matching import has_same_classes, match_classes, require_classes
from unspur.runs.output import keep_journal, staged
from unspur.runs.recipe import plan
from unspur.runs.results import TrainResult
from unspur.tracker import Tracker


def train(
    data: DataLike,
    model: files.ModelLike,
    out: PathLike,
    *,
    checkpoint: PathLike | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    mean: files.Statistic | None = None,
    std: files.Statistic | None = None,
    columns: Mapping[str, str] | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    preset: str | None = None,
    skip_unreadable: bool = False,
    seed: int = 0,
    device: str | None = None,
    progress: bool = False,
) -> TrainResult:
    """Fine-tune `model` on the training split by plain risk minimisation, and save it in the new folder `out`.

    Without a validation split, a fifth of the images is held out, which `repair` later finds again, provided that
    the model cannot have seen them. docs/reference.md describes the options.
    """
    named = {"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size}
    given = {**(settings or {}), **{name: value for name, value in named.items() if value is not None}}
    first, *others = ErmSettings.trials(plan(["erm"], given, preset)["erm"])
    if others or first.checks != 1:
        raise InputError("train keeps the last epoch of one run; to choose among several, use repair --method erm.")
    training, seed = first.plain(), operator.index(seed)
    tracker, where, folder = Tracker(progress), pick_device(device), Path(out).expanduser()
    with staged(folder) as staging, seeded(seed, where):
        with tracker.stage("checks"):
            found = read_data(data, columns, preset, skip_unreadable)
            require_classes(found)
            loaded = files.load(model, checkpoint, classes, image_size, mean, std, found.rows[0].source)
            loaded = with_preset(loaded, preset, image_size, mean, tracker)
            keeps_head = has_same_classes(loaded, found)
            if keeps_head:
                start, found = match_classes(loaded, found)
            else:
                start = loaded.with_new_classes(found.classes)
            found = survey(found, tracker, skip_unreadable)
            splits = divide(found, start.names, start.history, tracker, selects=False)
            if image_size is None and preset is None and not (keeps_head and loaded.knows_size):
                start = at_own_size(start, found)
            if not loaded.knows_normalisation:
                start = normalisation_for_training(start, found.part("train"), tracker)
            if start.library == "custom":
                trace_backbone(start)  # if it cannot be exported, say so before the training
        if not (training.epochs or training.passes):
            training = replace(training, epochs=training.usual_epochs(len(splits.train)))
        images = splits.train.digests, splits.train.labels.tolist()
        keep_journal(tracker, folder, images, start.preprocessing.config(), asdict(training), seed, where.type)
        trained = train_plainly(start, splits.train, training, where, tracker)
        with tracker.stage("export"):
            graph = trace_backbone(trained)
        reloaded, engine = deliver(trained, graph, splits.train, staging, where, tracker)
        scored, scored_on = (splits.test, "test") if splits.test else (splits.val, "validation")
        with tracker.stage("scoring"):
            engine.use_graph(lambda: graph)
            logits = engine.logits(scored.sources, "Scoring") if scored else None
        scores = None if logits is None else score(scored, logits.argmax(1), splits.train)
        if scores and scores.at_chance:
            tracker.note("The trained model does no better than chance; check the labels, or train for longer.")
        result = TrainResult(
            out=folder,
            model=reloaded.network,
            scores=scores,
            scored_on=scored_on if scored else None,
            settings=describe_model(model, checkpoint, trained)
            | asdict(training)
            | {"learning_rate": training.learning_rate or usual_rate(trained), "preset": preset, "device": str(where)},
            seed=seed,
            data=describe_data(found, splits.train.classes, splits.train, splits.val, splits.test),
            labels_used={"fitting": "training classes", "selection": "none: the last epoch is kept"},
            seconds=tracker.seconds,
            notes=tracker.notes,
        )
        write_card(result, staging / "model")
        result.write(staging)
    return result
