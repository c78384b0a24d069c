"""`repair`: retrain a model so that it no longer leans on a shortcut."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from unspur.dac.readings import LooksAt
from unspur.data.layouts import DataLike, ImagesLike, PathLike
from unspur.data.tags import write_tag_table
from unspur.data.unlabelled import write_label_table
from unspur.engine.devices import pick_device, seeded
from unspur.errors import InputError
from unspur.linear import margins
from unspur.methods.task import Repair, Task
from unspur.models import files
from unspur.report.readings import save_readings
from unspur.runs.output import keep_journal, staged
from unspur.runs.preflight import first_look
from unspur.runs.recipe import Inputs, Job, SettingsLike, check_inputs, plan, sets_start
from unspur.runs.results import RepairResult
from unspur.runs.running import apply_method, save_and_score
from unspur.runs.setting_up import set_up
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
    unlabelled: ImagesLike | None = None,
    labels: PathLike | None = None,
    backbone: files.ModelLike | None = None,
    settings: SettingsLike = None,
    preset: str | None = None,
    pretrained: files.ModelLike | None = None,
    checkpoint: PathLike | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    mean: files.Statistic | None = None,
    std: files.Statistic | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    seed: int = 0,
    device: str | None = None,
    progress: bool = False,
) -> RepairResult:
    """Repair `model`, and save it with the evidence in the new folder `out`. The caller's model is not changed.

    `looks_at` says what the starting model attends to, "object" or "shortcut". `groups` is a table that tags some
    validation images. `fine_tune` also trains the whole network. `unlabelled` are photos from where the model will be
    used, and `labels` is the filled-in to_label.csv. `backbone` hands back that encoder in place of the model's
    network. docs/reference.md describes the other options.
    """
    planned = plan([method], settings, preset, looks_at, fine_tune, columns)
    seed = operator.index(seed)
    inputs = Inputs.among(locals(), start_settings=planned["erm"], start_seed=seed)
    job = Job(method, planned[method], seed, looks_at, fine_tune)
    return carry_out(inputs, job, out, device, progress, sets_start=sets_start(settings, [method]))


def carry_out(
    inputs: Inputs,
    job: Job,
    out: PathLike,
    device: str | None,
    progress: bool,
    *,
    sets_start: bool = False,
    expected: Mapping[str, str | None] | None = None,
) -> RepairResult:
    """`expected` holds the fingerprints that the bench must have."""
    check_inputs(inputs, [job.declared])
    tracker, where, folder = Tracker(progress), pick_device(device), Path(out).expanduser()
    with staged(folder) as staging, seeded(job.seed, where):
        bench = set_up(inputs, [job.method], where, tracker, insist=True, sets_start=sets_start)
        found = bench.fingerprints(job)
        if changed := [name for name, value in (expected or {}).items() if found.get(name) != value]:
            what = "order of the rows, a tag or a mask" if changed[0] == "rows" else changed[0]
            raise InputError(f"The {what} has changed since the record was made; give the run what it had then.")
        keep_journal(tracker, folder, bench.key(job), where.type)
        if bench.trains_first:
            tracker.note(
                f"{inputs.model} has other classes, so it is first trained on this data, and kept as starting_model/."
            )
            bench = replace(bench, start=bench.train_start(tracker))
            files.save(bench.start, staging / "starting_model")

        task = bench.task(job, tracker)
        with tracker.stage("export"):
            _ = task.graph  # a model that cannot be exported is refused before the long work
        first_look(task, bench.data, bench.splits.val)
        made = apply_method(task, job)
        result = save_and_score(bench, task, job, made, staging, folder, in_full=True)
        if result.selection["groups_inferred"]:
            _ask_for_groups(task, made, staging)
        if result.disagreement and result.disagreement.to_label:
            write_label_table(result.disagreement.to_label, staging)
        result.write(staging)
    return result


def _ask_for_groups(task: Task[Any], made: Repair, folder: Path) -> None:
    """Save the two things by which a user can settle what was only assumed."""
    with task.engine.tracker.stage("export"):
        rarity = -margins(task.val_features.logits, task.val.labels) if made.rarity is None else made.rarity
        write_tag_table(task.val, rarity, folder)
        if made.masks:
            save_readings(task.engine, task.train, made.masks, folder)
