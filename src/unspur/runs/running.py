"""Runs one method on a bench, saves its model, and scores what was saved."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from unspur.dac.cores import Masker
from unspur.data.rows import NO_GROUP
from unspur.engine.devices import seeded
from unspur.methods.task import Fit, Repair, Task
from unspur.models.export import trace_backbone
from unspur.report.exhibits import changes
from unspur.report.pages import write_card, write_page
from unspur.report.workings import workings
from unspur.runs.bench import Bench
from unspur.runs.cost import cost_of
from unspur.runs.delivery import deliver
from unspur.runs.descriptions import describe_data, describe_model
from unspur.runs.disagreement import disagreement
from unspur.runs.evidence import answers
from unspur.runs.next_steps import next_steps
from unspur.runs.recipe import Job
from unspur.runs.results import RepairResult


def apply_method(task: Task[Any], job: Job) -> Repair:
    with task.engine.tracker.stage("method"), seeded(job.seed, task.engine.device):
        made = job.declared.fit(task)
        if isinstance(made, Fit):
            made = made.applied(task)
    if not made.keeps_original:
        used = made.selected_by != "nothing" or "validation classes" in made.fitted_on
        photos = task.unlabelled.digests if task.unlabelled and "unlabelled photos" in made.fitted_on else []
        history = made.classifier.history.including(task.train.digests + photos, task.val.digests if used else ())
        made = replace(made, classifier=replace(made.classifier, history=history))
    return replace(made, winners=made.winners or [job.method])


def save_and_score(
    bench: Bench, task: Task[Any], job: Job, made: Repair, staging: Path, out: Path, *, in_full: bool
) -> RepairResult:
    """The model goes into `staging`, which is to become `out`. `in_full` adds ONNX, the control and the pictures."""
    tracker, splits, start = task.engine.tracker, bench.splits, bench.start
    with tracker.stage("export"):
        graph = None if not in_full else task.graph if made.same_backbone else trace_backbone(made.classifier)
    reloaded, delivered = deliver(made.classifier, graph, splits.val, staging, bench.device, tracker)
    with tracker.stage("scoring"):
        found = answers(bench, task, job, made, delivered, with_control=in_full)
        validation, *test = (each.compared(splits.train) for each in found)
    inputs = bench.inputs if job.declared.restarts else replace(bench.inputs, pretrained=None)
    inputs = inputs if job.declared.uses_unlabelled else replace(inputs, unlabelled=None)
    inferred = (
        not bench.grouped
        and made.selected_by != "nothing"
        and (job.declared.composes or not job.declared.trains_network)
    )
    kept_because = {"kept_because": made.kept_because} if made.keeps_original else {}
    result = RepairResult(
        out=out,
        model=reloaded.network,
        test=test[0] if test else None,
        validation=validation,
        selection={"winners": made.winners, "rule": made.rule, "groups_inferred": inferred}
        | kept_because
        | made.record,
        settings=describe_model(inputs.model, inputs.checkpoint, reloaded if bench.backbone else start)
        | {"method": job.method, "looks_at": job.looks_at, "fine_tune": job.fine_tune}
        | {"trained_first": bench.trains_first, "device": str(bench.device), **job.settings},
        recipe={"inputs": inputs.to_dict(), "job": asdict(job), "fingerprints": bench.fingerprints(job)},
        seed=job.seed,
        data=describe_data(bench.data, splits.train.classes, splits.train, splits.val, splits.test),
        labels_used=_labels_used(task, made),
        seconds=tracker.seconds,
        notes=tracker.notes,
    )
    with tracker.stage("scoring"):
        if bench.unlabelled.held_out and job.declared.uses_unlabelled and not made.keeps_original:
            result = replace(result, disagreement=disagreement(bench.unlabelled, task.engine, delivered))
        if bench.backbone:
            result = replace(result, costs=(cost_of(task.engine, splits.val), cost_of(delivered, splits.val)))
    write_card(result, staging / "model")
    if not in_full:
        return result
    with tracker.stage("report"):
        result = replace(result, next_steps=next_steps(result, inputs, job))
        split, _, before, after, _ = found[-1]
        result = replace(result, changes=changes(split, before, after, task.engine, delivered))
        if made.masks:
            shown = workings(task.engine, bench.sample(job), splits.train, task.train_features, made.masks)
            result = replace(result, workings=shown, masker=Masker(task.engine, made.masks, task.train, splits.train))
        write_page("repair", result, staging)
    return result


def _labels_used(task: Task[Any], made: Repair) -> dict[str, str]:
    tagged = int((task.val.groups != NO_GROUP).sum())
    classes = groups = "validation classes, with no group labels"
    if task.grouped:
        some = f"validation classes, and the groups of {tagged} images, from which the rest were predicted"
        groups = some if tagged < len(task.val) else "validation classes and groups"
    fitting = []
    if "training classes" in made.fitted_on:
        own_masks = made.masks is not None and made.masks.decomposer.name == "own"
        fitting.append("training classes" + " and groups" * bool(task.train.group_names) + " and masks" * own_masks)
    if "validation classes" in made.fitted_on:
        fitting.append(groups if "validation groups" in made.fitted_on else classes)
    if "unlabelled photos" in made.fitted_on:
        fitting.append(f"{made.record['teacher']['encoder']}'s labels for the unlabelled photos")

    on_validation = None
    if task.grouped and made.selected_by == "groups":
        on_validation = "validation, to fit" if "validation groups" in made.fitted_on else "validation, to select"
    on_training = "training and validation" if on_validation else "training"
    return {
        "fitting": "; ".join(fitting) or "none",
        "selection": {"groups": groups, "classes": classes, "nothing": "none"}[made.selected_by],
        "reporting": "the scored split's classes and groups; training groups weight the train-weighted average",
        "groups": on_training if task.train.group_names else on_validation or "none",
    }
