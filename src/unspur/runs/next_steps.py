"""The commands to run after a repair that was declined, fell short or went unmeasured."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from unspur.command_line import as_argument, beside, command_line, reading_options
from unspur.data import tags, unlabelled
from unspur.methods.dac.settings import DacSettings
from unspur.runs.recipe import Inputs, Job, plan
from unspur.runs.results import RepairResult, Step

Changes = dict[str, Any]


def next_steps(result: RepairResult, inputs: Inputs, job: Job) -> list[Step]:
    """The most promising first. There is always one, unless the advice is to ship."""
    if result.advice == "ship":
        return []
    data, reading = as_argument(inputs.data, "DATA"), reading_options(inputs.model, vars(inputs), inputs.columns)
    options = reading | _repair_options(inputs, job, result.settings["trained_first"])
    steps = []
    if result.after.at_chance:
        sentence = "Check the weights, --classes, --image-size, --mean and --std, and score the starting model:"
        steps.append(Step(sentence, command_line("evaluate", data, reading | {"mask_column": None})))
    if (found := result.disagreement) and found.labelled < len(found.to_label):
        table = as_argument(result.out / unlabelled.FILE_NAME, "")
        command = command_line(
            "rerun", as_argument(result.out, ""), {"labels": table, "out": beside(result.out, "measured")}
        )
        steps.append(Step(f"To measure the gain, fill in the label column of {table} from the top, and run:", command))
    for sentence, suffix, changes in _other_repairs(result, inputs, job):
        changed: Changes = options | changes | {"out": beside(result.out, suffix)}
        changed["set"] = options["set"] | changes.get("set", {})
        if not (changed["fine_tune"] or changed["method"] == "fine-tune"):
            changed["set"] = {name: value for name, value in changed["set"].items() if name != "fine_tune_epochs"}
        steps.append(Step(sentence, command_line("repair", data, changed)))
    return steps


def _other_repairs(result: RepairResult, inputs: Inputs, job: Job) -> Iterator[tuple[str, str, Changes]]:
    """What to say, the new folder's suffix, and the options that change."""
    because, by_default = result.selection.get("kept_because"), {"method": None, "pretrained": None}
    if because == "no teacher":
        yield "If an encoder could not be fetched, connect, allow downloads, and run again:", "again", {}
    if because and result.selection.get("intervention", {}).get("verdict") == "shortcut":
        sentence = "If it is the object that decides the class, this repairs the model without waiting for proof:"
        settings = _without_proof(result.selection.get("dac", {}).get("decomposers", {}))
        yield sentence, "dac", {"method": "dac", "fine_tune": None, "unlabelled": None, "set": settings}
    if result.advice != "unverified" and inputs.backbone is None:
        if not job.declared.composes:
            yield "The default method tries several repairs, and keeps the best:", "auto", by_default
        if inputs.unlabelled is None:
            sentence = (
                "Photos from where the model will be used can teach it, and need no labels. With a folder of them:"
            )
            yield (
                sentence,
                "unlabelled",
                {"unlabelled": "PHOTOS"} | ({} if job.declared.uses_unlabelled else by_default),
            )
        if because != "no teacher":
            sentence = "If a larger network may take this one's place, a pretrained encoder has seen far more settings:"
            yield sentence, "siglip", {"backbone": "siglip", "fine_tune": None} | by_default
        if not (job.declared.fine_tunes or result.selection["groups_inferred"]):
            yield (
                "Training the whole network takes longer, and can learn more:",
                "tuned",
                {"fine_tune": True} | by_default,
            )
    if result.selection["groups_inferred"]:
        table = as_argument(result.out / tags.FILE_NAME, "")
        sentence = f"If you suspect something, such as the background, note it in the group column of {table}, and run:"
        yield sentence, "tagged", {"groups": table}
    else:
        yield "Add validation or test images of the cases that you fear for, note their groups, and run:", "again", {}


def _without_proof(decomposers: Mapping[str, Any]) -> dict[str, Any]:
    """DaC's settings where nothing can choose them: a middling alpha, and the masks that fool the model most.

    Per-image masks are passed over, since they can fool it by hiding the object too.
    """
    fooled = {name: each["fooled"] for name, each in decomposers.items() if not name.startswith("per-image")}
    best = "own" if "own" in fooled else max(fooled, key=fooled.__getitem__, default=None)
    return {"masks": best.partition("-")[0], "alphas": 4} if best else {}


def _repair_options(inputs: Inputs, job: Job, trained_first: bool) -> dict[str, Any]:
    """Without --labels, which are a sample of one repair's disagreements and cannot measure another."""
    photos: Any = inputs.unlabelled
    if photos is not None:
        are_paths = isinstance(photos, list | tuple) and all(isinstance(each, str | os.PathLike) for each in photos)
        photos = [as_argument(each, "PHOTOS") for each in (photos if are_paths else [photos])]
    settings = _changed(asdict(job.trials[0]), asdict(DacSettings())) if job.declared.composes else {}
    start = _changed(inputs.start_settings, plan(["erm"], None, inputs.preset)["erm"]) if trained_first else {}
    stand_ins = {"groups": "TABLE", "pretrained": "PRETRAINED", "backbone": "BACKBONE"}
    given = {name: source for name in stand_ins if (source := getattr(inputs, name)) is not None}
    return {
        "method": None if job.method == "auto" else job.method,
        "looks_at": job.looks_at,
        "fine_tune": job.fine_tune,
        "preset": inputs.preset,
        "seed": job.seed or None,
        "set": settings | {f"erm.{name}": value for name, value in start.items()},
        "unlabelled": photos,
    } | {name: as_argument(source, stand_ins[name]) for name, source in given.items()}


def _changed(settings: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    return {name: "" if value is None else value for name, value in settings.items() if value != usual[name]}
