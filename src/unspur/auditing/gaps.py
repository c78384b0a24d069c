"""With groups: whether accuracy within a class depends on the attribute."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from unspur.auditing import LEVEL, Verdict
from unspur.evaluation.intervals import corrected, gap_interval
from unspur.evaluation.scores import GroupScore, Scores

LEAST_GAP = 0.05
MOST_UNSEEN_GAP = 0.2
LEAST_IMAGES = 10

Basis = Literal["gap", "harder group", "no gap", "unclear gap", "too few"]
_Pair = tuple[GroupScore, GroupScore]


@dataclass(frozen=True)
class Gap:
    """Two groups of one class."""

    strong: GroupScore
    weak: GroupScore
    interval: tuple[float, float]
    """Of the strong group's accuracy less the weak one's, widened for all the comparisons of the audit."""
    at_most: float
    """How large it may be, either way round. It is not widened, since every pair must pass to rule a shortcut out."""
    in_other_classes: bool
    """Whether the same group is the weaker in the other classes too, so that its images may just be harder."""

    @property
    def size(self) -> float:
        return self.strong.accuracy - self.weak.accuracy

    @property
    def thin(self) -> bool:
        return min(self.strong.count, self.weak.count) < LEAST_IMAGES

    @property
    def proven(self) -> bool:
        return not self.thin and self.interval[0] > LEAST_GAP

    @property
    def suspect(self) -> bool:
        return not self.thin and self.interval[0] > 0 and self.size > LEAST_GAP

    def to_dict(self) -> dict[str, Any]:
        return {
            "label": self.weak.label,
            "strong": self.strong.group,
            "weak": self.weak.group,
            "gap": self.size,
            "interval": list(self.interval),
            "at_most": self.at_most,
            "in_other_classes": self.in_other_classes,
        }


@dataclass(frozen=True)
class AttributeFinding:
    name: str
    scores: Scores
    basis: Basis
    gaps: list[Gap]
    """For each class that groups divide, its most telling gap. The one that the basis rests on comes first."""

    @property
    def verdict(self) -> Verdict:
        return "shortcut" if self.basis == "gap" else "none found" if self.basis == "no gap" else "cannot tell"

    def to_dict(self) -> dict[str, Any]:
        own = {"name": self.name, "verdict": self.verdict, "basis": self.basis}
        return own | scores_with_intervals(self.scores) | {"gaps": [gap.to_dict() for gap in self.gaps]}


def scores_with_intervals(scores: Scores) -> dict[str, Any]:
    groups = [group.with_interval() for group in scores.groups]
    return scores.to_dict() | {"groups": groups}


def judge_attributes(attributes: Mapping[str, Scores]) -> list[AttributeFinding]:
    """A finding for each attribute. Every pair of groups, in every class and attribute, counts as a comparison."""
    pairs = {name: _pairs(scores) for name, scores in attributes.items()}
    level = corrected(LEVEL, sum(map(len, pairs.values())))
    return [_judge(name, scores, pairs[name], level) for name, scores in attributes.items()]


def _judge(name: str, scores: Scores, pairs: list[_Pair], level: float) -> AttributeFinding:
    cells = {(group.label, group.group): group for group in scores.groups}
    labels = {label for label, _ in cells}
    gaps = []
    for strong, weak in pairs:
        keys = (((label, strong.group), (label, weak.group)) for label in labels - {weak.label})
        others = [(cells[first], cells[second]) for first, second in keys if first in cells and second in cells]
        interval, plain = (gap_interval(_tally(strong), _tally(weak), each) for each in (level, LEVEL))
        shared = _is_shared(strong.accuracy - weak.accuracy, others)
        gaps.append(Gap(strong, weak, interval, max(map(abs, plain)), shared))

    basis: Basis
    if telling := [gap for gap in gaps if gap.proven and not gap.in_other_classes]:
        basis = "gap"
    elif telling := [gap for gap in gaps if gap.suspect]:
        basis = "harder group" if all(gap.in_other_classes for gap in telling) else "unclear gap"
    else:
        every_class = {gap.weak.label for gap in gaps} == labels and len(labels) > 1
        basis = "no gap" if every_class and all(gap.at_most < MOST_UNSEEN_GAP for gap in gaps) else "too few"
    telling.sort(key=lambda gap: -gap.interval[0])
    by_class: dict[str, Gap] = {}
    for gap in telling + sorted(gaps, key=lambda gap: -gap.at_most):
        by_class.setdefault(gap.weak.label, gap)
    return AttributeFinding(name, scores, basis, list(by_class.values()))


def _pairs(scores: Scores) -> list[_Pair]:
    """Every two groups of one class, the more accurate first. A thin group is paired with the largest alone."""
    pairs = []
    ranked = sorted(scores.groups, key=lambda group: (group.label, -group.count))
    for _, groups in itertools.groupby(ranked, lambda group: group.label):
        largest, *rest = groups
        pairs += [(largest, group) for group in rest]
        pairs += itertools.combinations([group for group in rest if group.count >= LEAST_IMAGES], 2)
    return [pair if pair[0].accuracy >= pair[1].accuracy else (pair[1], pair[0]) for pair in pairs]


def _is_shared(size: float, others: list[_Pair]) -> bool:
    """Whether the same two groups lie the same way round in the other classes: surely, or by half as much.

    A shortcut that hurts one class helps another, whereas dark or blurred images hurt them all.
    """
    if not others:
        return False
    # Weighted as Mantel and Haenszel do, since plain pooling would show a gap wherever a hard class fills one group.
    weights = [first.count * second.count / (first.count + second.count) for first, second in others]
    mean = squared_error = 0.0
    for weight, (first, second) in zip(weights, others, strict=True):
        share, gap = weight / sum(weights), first.accuracy - second.accuracy
        mean += share * gap
        squared_error += (share * (gap - gap_interval(_tally(first), _tally(second), LEVEL)[0])) ** 2
    return mean > min(squared_error**0.5, size / 2)


def _tally(group: GroupScore) -> tuple[int, int]:
    return group.hits, group.count
