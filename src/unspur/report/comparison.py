"""A comparison's table, as Markdown, CSV and LaTeX, and its plot."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from unspur.spreadsheet import as_text

if TYPE_CHECKING:
    from unspur.api.standings import CompareResult, MethodRow, Spread

HEADINGS = ("Method", "Group labels", "Worst", "Average", "Time", "Seeds")
_TEXT_COLUMNS = 2
_LATEX = {"\\": r"\textbackslash{}", "±": r"$\pm$", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {sign: "\\" + sign for sign in "&%$#_{}"}


def write_comparison(result: "CompareResult", folder: Path) -> None:
    from unspur.report.charts import accuracy_against_time  # matplotlib is slow to import

    (folder / "table.md").write_text(markdown(result), encoding="utf-8")
    (folder / "table.tex").write_text(latex(result), encoding="utf-8")
    records = [row.to_dict() for row in result.rows]
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in each.values()] for each in records)
        csv.writer(file).writerows([list(records[0]), *cells])
    accuracy_against_time(result).savefig(folder / "plot.png", dpi=150)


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
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text)

    rule = ["---"] * _TEXT_COLUMNS + ["---:"] * (len(HEADINGS) - _TEXT_COLUMNS)
    head, *body = _lines(result, escaped, " | ")
    return (
        "".join(f"| {line} |\n" for line in (head, " | ".join(rule), *body))
        + f"\n{escaped(_one_line(caption(result)))}\n"
    )


def latex(result: "CompareResult") -> str:
    """Needs the package booktabs."""

    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    head, *body = (line + r" \\" for line in _lines(result, escaped, " & "))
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
            rf"\caption{{{escaped(_one_line(caption(result)))}}}",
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


def _one_line(text: str) -> str:
    return " ".join(text.split())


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
