"""What `audit` returns, and how it is written as results.json."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from unspur.auditing import Verdict, wording
from unspur.auditing.findings import Findings
from unspur.auditing.gaps import scores_with_intervals
from unspur.auditing.swaps import Example
from unspur.evaluation.scores import Scores
from unspur.report.frames import scores_frame
from unspur.report.pages import fragment
from unspur.runs.results import Saved

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True)
class AuditResult(Saved):
    seed: int
    labels_used: dict[str, str]
    findings: Findings = field(repr=False)
    scored_on: str | None
    next_command: str
    """Quoted for a POSIX shell. DATA and MODEL stand for those that were given in memory."""

    @property
    def verdict(self) -> Verdict:
        return self.findings.verdict

    @property
    def at_risk(self) -> float | None:
        return self.findings.at_risk

    @property
    def scores(self) -> Scores | None:
        """By the groups of the leading attribute, or else by class. None if there were no unseen images."""
        return self.findings.leading.scores if self.findings.leading else self.findings.by_class

    @property
    def examples(self) -> list[Example]:
        return self.findings.examples

    @property
    def conclusion(self) -> str:
        return wording.conclusion(self.findings)

    @property
    def evidence(self) -> list[str]:
        return wording.evidence(self.findings)

    @property
    def where_it_looks(self) -> str | None:
        return wording.where_it_looks(self.findings)

    @property
    def what_is_at_risk(self) -> str | None:
        return wording.what_is_at_risk(self.findings)

    @property
    def advice(self) -> str:
        """The sentence that leads up to `next_command`."""
        return wording.advice(self.findings)

    def to_frame(self) -> "DataFrame":
        return scores_frame({"accuracy": self.scores} if self.scores else {})

    def _repr_html_(self) -> str:
        return fragment("audit", self)

    def to_dict(self) -> dict[str, Any]:
        findings, sentences = self.findings, ("conclusion", "evidence", "where_it_looks", "what_is_at_risk", "advice")
        return {
            "command": "audit",
            "seed": self.seed,
            "labels_used": self.labels_used,
            "verdict": self.verdict,
            "ground": findings.ground,
            "at_risk": self.at_risk,
            **{name: getattr(self, name) for name in (*sentences, "next_command", "scored_on")},
            "before": scores_with_intervals(self.scores) if self.scores else None,
            "attributes": [each.to_dict() for each in findings.attributes],
            "intervention": findings.intervention.to_dict() if findings.intervention else None,
        } | super().to_dict()
