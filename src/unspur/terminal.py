"""Results as the command prints them. Users' names stay text: never markup, control codes or formulas."""

import csv
import logging
import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from unspur.report import comparison
from unspur.spreadsheet import as_text

if TYPE_CHECKING:
    from unspur.api.results import Comparison, Predictions, RepairResult, TrainResult
    from unspur.api.standings import CompareResult
    from unspur.evaluation.scores import Scores

_THIN_GROUP = 30


class MessageFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = {logging.WARNING: "Note: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        return prefix + _printable(record.getMessage())


def show_scores(title: str, columns: Mapping[str, "Scores"]) -> None:
    """One table, with a column of accuracies for each set of scores on the same images."""
    scores = list(columns.values())
    first, kind = scores[0], "group" if scores[0].grouped else "class"
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("Label", "Group"):
        table.add_column(heading, overflow="fold")
    for heading in ("Images", *columns):
        table.add_column(heading, justify="right")
    for same in zip(*(each.groups for each in scores), strict=True):
        names = _printable(same[0].label), _printable(same[0].group or "")
        table.add_row(*names, str(same[0].count), *(_percent(each.accuracy) for each in same))
    table.add_section()
    table.add_row(f"Worst {kind}", "", "", *(_percent(each.worst.accuracy) for each in scores), style="bold")
    table.add_row("Plain average", "", str(first.count), *(_percent(each.plain) for each in scores))
    table.add_row("Train-weighted average", "", "", *(_percent(each.train_weighted) for each in scores))
    table.add_row(f"{kind.capitalize()}-balanced average", "", "", *(_percent(each.group_balanced) for each in scores))
    print(f"\nAccuracy on {title}")
    Console(markup=False, emoji=False, highlight=False).print(table)
    if first.missing:
        _say("No images, and so no score: " + ", ".join(" / ".join(filter(None, pair)) for pair in first.missing) + ".")
    if first.ungrouped:
        _say(f"{first.ungrouped} images have no group, and count in the plain average alone.")
    if any(group.count < _THIN_GROUP for group in first.groups):
        _say(f"The score of a {kind} with fewer than {_THIN_GROUP} images is largely chance.")


def show_training(result: "TrainResult") -> None:
    if result.scores:
        show_scores(f"{result.scored_on} images", {"Accuracy": result.scores})
    _say(f"Saved in {result.out}")


def show_repair(result: "RepairResult") -> None:
    _show_comparison(result.reported)
    if result.evidence and result.evidence is not result.reported:
        _show_comparison(result.evidence)
    _explain_choice(result)
    if result.selection["groups_inferred"]:
        _explain_assumptions(result)
    if result.outcome == "original kept":
        _say("The original model is kept, since no repair was shown to beat it.")
    elif result.evidence is None:
        _say("Unverified: too few held-out images have groups, so nothing measured whether the shortcut is gone.")
    else:
        before, after = (_percent(each.worst.accuracy) for each in (result.evidence.before, result.evidence.after))
        if result.outcome == "improved":
            _say(f"The worst group rose from {before} to {after}.")
        else:
            _say(f"The repair did not beat the starting model: the worst group went from {before} to {after}.")
    _say(f"Saved in {result.out}")


def show_standings(result: "CompareResult") -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, heading in enumerate(comparison.HEADINGS):
        table.add_column(heading, justify="left" if position < 2 else "right", no_wrap=position >= 2)
    for line in comparison.cells(result):
        table.add_row(*line)
    Console(markup=False, emoji=False, highlight=False).print(table)
    _say(comparison.caption(result))
    _say(f"Saved in {result.out}")


def write_predictions(predictions: "Predictions") -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["path", "prediction", "confidence"])
    for image, label, confidence in zip(predictions.images, predictions.labels, predictions.confidences, strict=True):
        writer.writerow([as_text(image, "./"), as_text(label), f"{confidence:.4f}"])


def _explain_choice(result: "RepairResult") -> None:
    selection = result.selection
    if compared := selection.get("cross_validated"):
        scores = ", ".join(f"{name} {_percent(each['worst_group'])}" for name, each in compared.items())
        _say(f"Cross-validated worst {'inferred ' * selection['groups_inferred']}group: {scores}.")
    winners, tuned = selection["winners"], selection.get("fine_tuning", {}).get("kept")
    choice = winners[0] if len(winners) == 1 else f"the mean of {', '.join(winners)}"
    _say(f"Winner: {choice}{', on the fine-tuned backbone' if tuned and winners != ['fine-tuned'] else ''}.")
    _say(f"Rule: {selection['rule']}.")
    _say(f"Labels that fitted it: {result.labels_used['fitting']}. That chose it: {result.labels_used['selection']}.")
    if any(name.startswith("dac") for name in selection["winners"]):
        best = selection["dac"]["best"]
        reading = "" if best["decomposer"] in ("own", "foreground") else f", read as the {best['looks_at']}"
        share = "" if best["q"] is None else f", q {best['q']:g}"
        _say(f"DaC's first head: {best['decomposer']} masks{reading}, alpha {best['alpha']:g}{share}.")


def _explain_assumptions(result: "RepairResult") -> None:
    if dac := result.selection.get("dac"):
        if not result.settings["looks_at"]:
            finder = {"own": "your masks mark", "foreground": "DINOv2 finds"}.get(dac["anchor"], "the model looks at")
            _say(f"With no groups to go by, the object was assumed to be the core, and to be what {finder}.")
        if dac["basis"] == "no shortcut found":
            _say("Nothing outside that core behaved like a shortcut.")
        _say("readings.png shows both readings of the masks, and --looks-at picks one.")
    if result.validation.after.plain < result.validation.before.plain:
        _say("The plain average falls where the shortcut usually agrees with the label, as a repair gives up its help.")
    _say("To check the result, fill in the group column of to_tag.csv, and run again with --groups and that file.")


def _show_comparison(scores: "Comparison") -> None:
    title = "test images" if scores.scored_on == "test" else scores.scored_on
    show_scores(title, {"Before": scores.before, "After": scores.after})


def _say(text: str) -> None:
    print(_printable(text))


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _percent(accuracy: float | None) -> str:
    return "n/a" if accuracy is None else f"{accuracy:.1%}"
