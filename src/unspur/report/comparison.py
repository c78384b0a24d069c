"""A comparison's table, as Markdown, CSV and LaTeX, and its plot."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from unspur.report.escapes import for_latex, for_markdown
from unspur.spreadsheet import as_text

if TYPE_CHECKING:
    from unspur.api.standings import CompareResult, MethodRow, Spread

HEADINGS = ("Method", "Group labels", "Worst", "Average", "Time", "Seeds")
_TEXT_COLUMNS = 2


def write_comparison(result: "CompareResult", folder: Path) -> None:
    (folder / "table.md").write_text(markdown(result), encoding="utf-8")
    (folder / "table.tex").write_text(latex(result), encoding="utf-8")
    records = [row.to_dict() for row in result.rows]
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in each.values()] for each in records)
        csv.writer(file).writerows([list(records[0]), *cells])
    (folder / "plot.png").write_bytes(plot(result))


def plot(result: "CompareResult") -> bytes:
    from unspur.report.charts import accuracy_against_time  # matplotlib is slow to import

    content = io.BytesIO()
    accuracy_against_time(result).savefig(content, format="png", dpi=150)
    return content.getvalue()


def conclusion(result: "CompareResult") -> str:
    leader, before = result.leader, 100 * (result.any_run.measure("worst", "before") or 0)
    scores = f"{_percent(leader.spread('worst'))}%, against {before:.1f}% for the starting model"
    return {
        "ship": f"{leader.title} does best in the worst group, of those that always gain: {scores}.",
        "unverified": f"Unverified, as too few held-out images have groups. By class, {leader.title} leads: {scores}.",
        "original kept": f"No method always beat the starting model, with its {before:.1f}% in the worst group.",
        "do not ship": f"Do not ship yet, as no gain is sure with every seed. {leader.title} leads: {scores}.",
    }[leader.advice]


def cells(result: "CompareResult") -> list[list[str]]:
    """The table's body. The starting model has a row of its own unless it is ERM's first run."""
    body = [_line(row) for row in result.rows]
    erm = [run.record for row in result.rows for run in row.runs if row.method == "erm"]
    if result.start_seconds is None or not erm or erm[0]["after"] != erm[0]["before"]:
        scores = [f"{100 * (result.any_run.measure(name, 'before') or 0):.1f}" for name in ("worst", "plain")]
        body.insert(0, ["Starting model", "", *scores, duration(result.start_seconds), ""])
    return body


def caption(result: "CompareResult") -> str:
    record = result.any_run.record
    kind = "group" if any(each["group"] for each in record["before"]["groups"]) else "class"
    text = (
        f"Accuracy in % ({record['scored_on']}) for {', '.join(result.data['classes'][:4])}"
        f"{' and more' * (len(result.data['classes']) > 4)}: the worst {kind}, and the plain average over the images, "
        "as mean ± deviation over the seeds. Time includes a method's search, and + marks time on top of training the "
        "starting model, which every seed shares."
    )
    return " ".join([text, *(f"{row.title} failed. {row.failure}" for row in result.rows if row.failure)])


def markdown(result: "CompareResult") -> str:
    rule = ["---"] * _TEXT_COLUMNS + ["---:"] * (len(HEADINGS) - _TEXT_COLUMNS)
    head, *body = _lines(result, for_markdown, " | ")
    return "".join(f"| {line} |\n" for line in (head, " | ".join(rule), *body)) + f"\n{for_markdown(caption(result))}\n"


def latex(result: "CompareResult") -> str:
    """Needs the package booktabs."""
    head, *body = (line + r" \\" for line in _lines(result, for_latex, " & "))
    columns = "l" * _TEXT_COLUMNS + "r" * (len(HEADINGS) - _TEXT_COLUMNS)
    table = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            *table,
            rf"\caption{{{for_latex(caption(result))}}}",
            "\\end{table}\n",
        ]
    )


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return (
        f"{seconds:.0f} s"
        if seconds < 1000
        else f"{seconds / 60:.0f} min"
        if seconds < 10_000
        else f"{seconds / 3600:.1f} h"
    )


def _lines(result: "CompareResult", escaped: Callable[[str], str], separator: str) -> list[str]:
    return [separator.join(map(escaped, line)) for line in (HEADINGS, *cells(result))]


def _line(row: "MethodRow") -> list[str]:
    if (seconds := row.spread("seconds")) is None:
        return [row.title, "", "failed", "", "", "0"]
    scores = [_percent(row.spread(name)) for name in ("worst", "plain")]
    return [
        row.title,
        row.group_labels,
        *scores,
        "+" * row.builds_on_start + duration(seconds.mean),
        str(len(row.runs)),
    ]


def _percent(spread: "Spread | None") -> str:
    assert spread
    return f"{100 * spread.mean:.1f}" + ("" if spread.deviation is None else f" ± {100 * spread.deviation:.1f}")
