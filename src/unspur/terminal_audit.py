"""An audit as the command prints it."""

from typing import TYPE_CHECKING

from unspur.terminal import _say, show_scores

if TYPE_CHECKING:
    from unspur.api.audit_result import AuditResult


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
    _say(f"Saved in {result.out}")
