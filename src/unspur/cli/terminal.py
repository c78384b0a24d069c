"""Results as the command prints them. Users' names stay text: never markup, control codes or formulas."""

import csv
import logging
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from unspur.command_line import as_argument, beside, command_line
from unspur.errors import listing
from unspur.report import comparison, sentences
from unspur.report.sentences import percent
from unspur.spreadsheet import as_text

if TYPE_CHECKING:
    from unspur.api.audit_result import AuditResult
    from unspur.api.standings import CompareResult
    from unspur.evaluation.scores import Scores
    from unspur.runs.results import Comparison, Predictions, RepairResult, TrainResult


class MessageFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = {logging.WARNING: "Note: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        return prefix + _printable(record.getMessage())


def show_scores(title: str, columns: Mapping[str, "Scores"]) -> None:
    """One table, with a column of accuracies for each set of scores on the same images."""
    scores = list(columns.values())
    last = columns.get("After", scores[0])
    first, kind = scores[0], "group" if scores[0].grouped else "class"
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("Label", "Group"):
        table.add_column(heading, overflow="fold")
    for heading in ("Images", *columns):
        table.add_column(heading, justify="right")
    for same in zip(*(each.groups for each in scores), strict=True):
        names = _printable(same[0].label), _printable(same[0].group or "")
        table.add_row(*names, str(same[0].count), *(percent(each.accuracy) for each in same))
    table.add_section()
    table.add_row(f"Worst {kind}", "", "", *(percent(each.worst.accuracy) for each in scores), style="bold")
    table.add_row("Plain average", "", str(first.count), *(percent(each.plain) for each in scores))
    table.add_row("Train-weighted average", "", "", *(percent(each.train_weighted) for each in scores))
    table.add_row(f"{kind.capitalize()}-balanced average", "", "", *(percent(each.group_balanced) for each in scores))
    print(f"\nAccuracy on {title}")
    Console(markup=False, emoji=False, highlight=False).print(table)
    if first.missing:
        _say("No images, and so no score: " + ", ".join(" / ".join(filter(None, pair)) for pair in first.missing) + ".")
    if first.ungrouped:
        _say(f"{first.ungrouped} images have no group, and count in the plain average alone.")
    if thin := sorted((each for each in last.groups if each.thin), key=lambda each: each.accuracy):
        ranges = ("{} ({:.0%} to {:.0%})".format(each.name, *each.interval) for each in thin)
        _say(f"Too few images to trust, as the 95% intervals show: {listing(ranges, 4)}.")


def show_training(result: "TrainResult") -> None:
    if result.scores:
        show_scores(f"{result.scored_on} images", {"Accuracy": result.scores})
    show_saved(result.out)


def show_audit(result: "AuditResult") -> None:
    attributes = result.findings.attributes
    for attribute in attributes:
        # A name's repr holds no control codes.
        show_scores(f"{result.scored_on} images, by {attribute.name!r}", {"Accuracy": attribute.scores})
    if result.scores and not attributes:
        show_scores(f"{result.scored_on} images", {"Accuracy": result.scores})
    _say("")
    for sentence in filter(None, (result.conclusion, *result.evidence, result.where_it_looks, result.what_is_at_risk)):
        _say(sentence)
    _say(result.advice)
    _say(f"  {result.next_command}")
    show_saved(result.out)


def show_repair(result: "RepairResult") -> None:
    _show_comparison(result.reported)
    if result.evidence and result.evidence is not result.reported:
        _show_comparison(result.evidence)
    if compared := result.selection.get("cross_validated"):
        scores = ", ".join(f"{name} {percent(each['worst_group'])}" for name, each in compared.items())
        _say(f"Cross-validated worst {'inferred ' * result.selection['groups_inferred']}group: {scores}.")
    for part in (sentences.choice, sentences.assumptions, sentences.teaching, sentences.sizes_of_change):
        for sentence in part(result):
            _say(sentence)
    for sentence in ("", sentences.conclusion(result), *sentences.why_kept(result)):
        _say(sentence)
    for step in result.next_steps:
        _say(step.sentence)
        _say(f"  {step.command}")
    show_saved(result.out)


def show_standings(result: "CompareResult") -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, heading in enumerate(comparison.HEADINGS):
        table.add_column(heading, justify="left" if position < 2 else "right", no_wrap=position >= 2)
    for line in comparison.cells(result):
        table.add_row(*line)
    Console(markup=False, emoji=False, highlight=False).print(table)
    _say(comparison.caption(result))
    _say(comparison.conclusion(result))
    if result.leader.advice != "ship":
        _say("For a report on the leading method, with the reasons and what to try next:")
        record = as_argument(result.leader.runs[0].folder, "")
        _say("  " + command_line("rerun", record, {"out": beside(result.out, result.leader.method)}))
    show_saved(result.out)


def show_saved(out: Path) -> None:
    _say(f"Saved in {out}" + (f"; the report is {out / 'report.html'}" if (out / "report.html").exists() else ""))


def write_predictions(predictions: "Predictions") -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["path", "prediction", "confidence"])
    for image, label, confidence in zip(predictions.images, predictions.labels, predictions.confidences, strict=True):
        writer.writerow([as_text(image, "./"), as_text(label), f"{confidence:.4f}"])


def _show_comparison(scores: "Comparison") -> None:
    title = "test images" if scores.scored_on == "test" else scores.scored_on
    show_scores(title, scores.columns)


def _say(text: str) -> None:
    print(_printable(text))


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
