"""The commands to run after a repair that was declined, fell short or went unmeasured."""

import os
from dataclasses import asdict
from typing import Any

from unspur.command_line import as_argument, beside, command_line
from unspur.data import tags, unlabelled
from unspur.methods.dac.settings import DacSettings
from unspur.runs.recipe import Inputs, Job
from unspur.runs.results import RepairResult, Step

_MAX_STEPS = 3


def next_steps(result: RepairResult, inputs: Inputs, job: Job) -> list[Step]:
    """The most promising first. There is always one, unless the advice is to ship."""
    if result.advice == "ship":
        return []
    data, shared, own = as_argument(inputs.data, "DATA"), _shared_options(inputs), _repair_options(inputs, job)

    def again(sentence: str, suffix: str, **changes: Any) -> Step:
        options = shared | own | changes | {"out": beside(result.out, suffix)}
        return Step(sentence, command_line("repair", data, options))

    steps = []
    if result.after.at_chance:
        sentence = "Check the weights, --classes, --image-size, --mean and --std, and score the starting model:"
        steps.append(Step(sentence, command_line("evaluate", data, shared | {"mask_column": None})))
    if (measured := result.disagreement) and measured.labelled < len(measured.to_label):
        table = result.out / unlabelled.FILE_NAME
        sentence = f"To measure the gain, fill in the label column of {table}, and run:"
        steps.append(again(sentence, "measured", labels=as_argument(table, "")))
    if result.advice != "unverified":
        if result.advice == "original kept" and result.selection.get("intervention", {}).get("verdict") == "shortcut":
            sentence = "If it is the object that decides the class, this repairs the model without waiting for proof:"
            steps.append(again(sentence, "dac", method="dac", fine_tune=None, unlabelled=None, labels=None))
        if not job.declared.uses_unlabelled:
            sentence = "The default method tries several repairs, and keeps the best:"
            steps.append(again(sentence, "auto", method=None, pretrained=None))
        else:
            steps += [again(sentence, suffix, **changes) for sentence, suffix, changes in _stronger(inputs, job)]
    steps = steps[: _MAX_STEPS - 1]
    if result.selection["groups_inferred"]:
        table = result.out / tags.FILE_NAME
        sentence = f"If you suspect something, such as the background, note it in the group column of {table}, and run:"
        steps.append(again(sentence, "tagged", groups=as_argument(table, "")))
    sentence = "Add validation or test images of the cases that you fear for, note their groups, and run:"
    return steps or [again(sentence, "again")]


def _stronger(inputs: Inputs, job: Job) -> list[tuple[str, str, dict[str, Any]]]:
    """What has not been tried yet, the cheapest first."""
    found: list[tuple[str, str, dict[str, Any]]] = []
    if inputs.backbone is not None:
        return found
    if inputs.unlabelled is None:
        sentence = "Photos from where the model will be used can teach it, and need no labels. With a folder of them:"
        found.append((sentence, "unlabelled", {"unlabelled": "PHOTOS"}))
    if not job.declared.fine_tunes:
        found.append(("Training the whole network takes longer, and can learn more:", "tuned", {"fine_tune": True}))
    sentence = "If a larger network may take this one's place, a pretrained encoder has seen far more settings:"
    return [*found, (sentence, "siglip", {"backbone": "siglip", "method": None, "fine_tune": None})]


def _shared_options(inputs: Inputs) -> dict[str, Any]:
    """Those that say how to read the data and the model."""
    options = {name: getattr(inputs, name) for name in ("checkpoint", "classes", "image_size", "mean", "std")}
    columns = {f"{role}_column": name for role, name in (inputs.columns or {}).items()}
    return (
        {"model": as_argument(inputs.model, "MODEL")} | options | columns | {"skip_unreadable": inputs.skip_unreadable}
    )


def _repair_options(inputs: Inputs, job: Job) -> dict[str, Any]:
    usual = asdict(DacSettings())
    photos: Any = inputs.unlabelled
    are_paths = isinstance(photos, list | tuple) and all(isinstance(each, str | os.PathLike) for each in photos)
    named = {"groups": "TABLE", "labels": "TABLE", "pretrained": "PRETRAINED", "backbone": "BACKBONE"}
    settings = asdict(job.trials[0]) if job.declared.composes else {}
    return {
        "method": None if job.method == "auto" else job.method,
        "looks_at": job.looks_at,
        "fine_tune": job.fine_tune,
        "preset": inputs.preset,
        "seed": job.seed or None,
        "set": {name: value for name, value in settings.items() if value != usual[name] and name != "fine_tune_epochs"},
        "unlabelled": None
        if photos is None
        else [as_argument(each, "PHOTOS") for each in (photos if are_paths else [photos])],
    } | {name: as_argument(source, named[name]) for name in named if (source := getattr(inputs, name)) is not None}
