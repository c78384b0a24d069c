"""What `compare` returns: a row for each method, over its runs."""

import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from unspur.methods.registry import METHODS
from unspur.report.frames import frame
from unspur.report.pages import fragment
from unspur.runs.results import Saved

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_LABELS_FIRST = ("training and validation", "training", "validation, to fit", "validation, to select", "none")

_AFTERWARDS = ("export", "scoring")
MEASURES = ("worst", "plain", "train_weighted", "group_balanced", "seconds")


class Spread(NamedTuple):
    mean: float
    deviation: float | None
    """The sample's, which one run does not have."""


@dataclass(frozen=True)
class Run:
    folder: Path
    """Holds `model/`, and the results.json that `rerun` takes."""
    record: dict[str, Any] = field(repr=False)

    @property
    def method(self) -> str:
        return self.record["settings"]["method"]

    def measure(self, name: str, when: str = "after") -> float | None:
        """One of MEASURES. The seconds are the method's own, its search and any shared work included."""
        if name == "seconds":
            return sum(seconds for stage, seconds in self.record["seconds"].items() if stage not in _AFTERWARDS)
        scores = self.record[when]
        return scores["worst_group"]["accuracy"] if name == "worst" else scores["averages"][name]


@dataclass(frozen=True)
class MethodRow:
    method: str
    runs: list[Run]
    failure: str | None = None

    @property
    def title(self) -> str:
        return METHODS[self.method].title

    @property
    def builds_on_start(self) -> bool:
        return not METHODS[self.method].restarts

    @property
    def group_labels(self) -> str:
        """The most that any run used."""
        used = {run.record["labels_used"]["groups"] for run in self.runs}
        return next((each for each in _MOST_LABELS_FIRST if each in used), "")

    @property
    def advice(self) -> str:
        """The most wary of its runs'."""
        given = {run.record["advice"] for run in self.runs}
        return next(each for each in ("do not ship", "unverified", "original kept", "ship") if each in given)

    def spread(self, measure: str) -> Spread | None:
        values = [value for run in self.runs if (value := run.measure(measure)) is not None]
        return (
            Spread(statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None) if values else None
        )

    def to_dict(self) -> dict[str, Any]:
        row: dict[str, Any] = {"method": self.method, "group_labels": self.group_labels, "seeds": len(self.runs)}
        for name in MEASURES:
            row[name], row[f"{name}_deviation"] = self.spread(name) or (None, None)
        return row | {"after_starting_model": self.builds_on_start, "failure": self.failure}


@dataclass(frozen=True, kw_only=True)
class CompareResult(Saved):
    rows: list[MethodRow]
    start_seconds: float | None
    """How long the starting model took to train, if it was trained here."""

    @property
    def any_run(self) -> Run:
        """Every run has the same scores before, on the same images."""
        return next(run for row in self.rows for run in row.runs)

    @property
    def leader(self) -> MethodRow:
        """The best in the worst group, among those whose every run is fit to ship if there are any."""
        ranked = [(row.advice == "ship", worst.mean, row) for row in self.rows if (worst := row.spread("worst"))]
        return max(ranked, key=lambda each: each[:2])[2]

    def to_frame(self) -> "DataFrame":
        return frame(row.to_dict() for row in self.rows)

    def _repr_html_(self) -> str:
        return fragment("compare", self)

    def to_dict(self) -> dict[str, Any]:
        rows = [
            row.to_dict() | {"runs": [run.folder.relative_to(self.out).as_posix() for run in row.runs]}
            for row in self.rows
        ]
        shared = {name: self.any_run.record[name] for name in ("scored_on", "before")}
        return {"command": "compare", **shared, "rows": rows, "start_seconds": self.start_seconds} | super().to_dict()
