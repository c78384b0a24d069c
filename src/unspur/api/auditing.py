"""`audit`: whether a model leans on a shortcut, and where."""

import operator
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from unspur.api.audit_result import AuditResult
from unspur.auditing.examination import Tags, examine
from unspur.auditing.findings import Findings
from unspur.auditing.next_command import next_command
from unspur.auditing.sampling import unseen_rows
from unspur.dac.readings import LooksAt, check_reading
from unspur.data.layouts import DataLike, PathLike, read_data
from unspur.data.masks import check_masks
from unspur.data.survey import survey, typical_size
from unspur.engine.devices import pick_device, seeded
from unspur.engine.runner import Engine
from unspur.errors import InputError
from unspur.models import files
from unspur.report.pages import write_page
from unspur.runs.descriptions import describe_data, describe_model
from unspur.runs.guessing import complete_preprocessing
from unspur.runs.matching import check_class_order, match_classes, require_classes
from unspur.runs.output import staged
from unspur.tracker import Tracker


def audit(
    data: DataLike,
    model: files.ModelLike,
    out: PathLike,
    *,
    attributes: Sequence[str] | None = None,
    looks_at: LooksAt | None = None,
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
) -> AuditResult:
    """Test `model` for a shortcut on images that it has not seen, and save the evidence in the new folder `out`.

    `attributes` names table columns to test in place of `group`. `looks_at` says what the model attends to, "object"
    or "shortcut". docs/audit.md gives the rules, and docs/reference.md the other options.
    """
    names, columns = (
        list(dict.fromkeys([attributes] if isinstance(attributes, str) else attributes or [])),
        columns or {},
    )
    check_reading(looks_at)
    seed = operator.index(seed)
    if names and "group" in columns:
        raise InputError("--attributes takes the place of --group-column; list that column among the attributes.")
    tracker, where, folder = Tracker(progress), pick_device(device), Path(out).expanduser()
    with staged(folder) as staging, seeded(seed, where):
        with tracker.stage("checks"):
            found = read_data(data, {**columns, "group": names[0]} if names else columns, None, skip_unreadable)
            require_classes(found)
            tags = {name: _column(data, columns, name) for name in names}
            loaded = files.load(model, checkpoint, classes, image_size, mean, std, found.rows[0].source)
            classifier, found = match_classes(loaded, found)
            found = survey(found, tracker, skip_unreadable)
            rows = unseen_rows(found, classifier.history, tracker)
            digests = {row.digest for row in rows}
            train = [row for row in found.part("train") if row.digest not in digests]
            if rows:
                check_masks(rows, tracker)
                size = typical_size([row.size for row in rows])
                classifier = complete_preprocessing(classifier, loaded, size, train, where, tracker)
                if loaded.classifier.classes is None and train:
                    check_class_order(classifier, train, where, tracker)
        findings = Findings()
        if rows:
            if not tags and any(row.group for row in rows):
                tags = {columns.get("group", "group"): lambda row: row.group}
            generator = torch.Generator().manual_seed(seed)
            findings = examine(Engine(classifier, where, tracker), rows, train, tags, looks_at, generator)
        val, test = ([row for row in rows if (row.split == "test") == is_test] for is_test in (False, True))
        shared = {"checkpoint": checkpoint, "classes": classes, "image_size": image_size, "mean": mean, "std": std}
        shared |= {"skip_unreadable": skip_unreadable}
        result = AuditResult(
            out=folder,
            findings=findings,
            scored_on=" and ".join(name for name, part in (("validation", val), ("test", test)) if part) or None,
            next_command=next_command(
                findings, data, model, folder, shared=shared, columns=columns, attributes=names, looks_at=looks_at
            ),
            settings=describe_model(model, checkpoint, classifier)
            | {"attributes": names, "looks_at": looks_at, "device": str(where)},
            seed=seed,
            data=describe_data(found, classifier.names, train, val, test),
            labels_used={"fitting": "none", "selection": "none", "reporting": _labels_used(findings)},
            seconds=tracker.seconds,
            notes=tracker.notes,
        )
        write_page("audit", result, staging)
        result.write(staging)
    return result


def _column(data: DataLike, columns: Mapping[str, str], name: str) -> Tags:
    values = {row.source: row.group for row in read_data(data, {**columns, "group": name}).rows}
    return lambda row: values[row.source]


def _labels_used(findings: Findings) -> str:
    if findings.by_class is None:
        return "none"
    masks = findings.intervention is not None and findings.intervention.anchor == "masks"
    return "the unseen images' classes" + " and groups" * bool(findings.attributes) + " and masks" * masks
