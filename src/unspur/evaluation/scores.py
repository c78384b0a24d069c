"""Accuracy by group, and the three averages."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor

from unspur.data.rows import NO_GROUP, Split
from unspur.evaluation.groups import cell_name, cells, fully_tagged, has_groups
from unspur.evaluation.intervals import wilson

THIN_GROUP = 30
_LEAST_LEAD = 0.1


@dataclass(frozen=True)
class GroupScore:
    label: str
    group: str | None
    count: int
    accuracy: float

    @property
    def name(self) -> str:
        return f"{self.label} / {self.group}" if self.group else self.label

    @property
    def hits(self) -> int:
        return round(self.accuracy * self.count)

    @property
    def interval(self) -> tuple[float, float]:
        """At 95%."""
        return wilson(self.hits, self.count)

    @property
    def thin(self) -> bool:
        return self.count < THIN_GROUP

    def with_interval(self) -> dict[str, Any]:
        return asdict(self) | {"interval": list(self.interval)}


@dataclass(frozen=True)
class Scores:
    """Accuracies run from 0 to 1. Without groups, each class stands as one."""

    groups: list[GroupScore]
    missing: list[tuple[str, str | None]]
    """Pairs of label and group that have no image, and so no score."""
    count: int
    ungrouped: int
    """Images whose group is blank. They count in the plain average alone."""
    grouped: bool
    """Whether groups divide some class, so that a shortcut could show."""
    plain: float
    train_weighted: float | None
    """Groups weighted by their size in training. None unless training has groups, and all of them were scored."""

    @property
    def worst(self) -> GroupScore:
        return min(self.groups, key=lambda group: group.accuracy)

    @property
    def rare_images(self) -> int:
        """How many images lie outside their class's largest group."""
        largest = {group.label: group.count for group in sorted(self.groups, key=lambda group: group.count)}
        return sum(group.count for group in self.groups) - sum(largest.values())

    @property
    def group_balanced(self) -> float:
        return sum(group.accuracy for group in self.groups) / len(self.groups)

    @property
    def at_chance(self) -> bool:
        """Whether, with the classes counting the same, it gets under a tenth of the way from guessing to all right."""
        hits, counts = Counter[str](), Counter[str]()
        for group in self.groups:
            hits[group.label] += group.hits
            counts[group.label] += group.count
        lead = sum(hits[label] / counts[label] for label in counts) - 1
        return lead < _LEAST_LEAD * (len(counts) - 1) and len(counts) > 1

    def to_dict(self) -> dict[str, Any]:
        return {
            "groups": [asdict(group) for group in self.groups],
            "missing": [{"label": label, "group": group} for label, group in self.missing],
            "thin": [group.with_interval() for group in self.groups if group.thin],
            "count": self.count,
            "ungrouped": self.ungrouped,
            "worst_group": asdict(self.worst),
            "averages": {
                "plain": self.plain,
                "train_weighted": self.train_weighted,
                "group_balanced": self.group_balanced,
            },
        }


def score(split: Split, predictions: Tensor, train: Split | None = None) -> Scores:
    """Score predicted class indices. `train` gives only the weights of the train-weighted average."""
    split = _as_scored(split)
    correct, found = predictions == split.labels, cells(split)
    groups = [
        GroupScore(*cell_name(split, cell), count, int(correct[found == cell].sum()) / count)
        for cell, count in _sizes(found).items()
    ]
    accuracies = {(group.label, group.group): group.accuracy for group in groups}
    expected: tuple[str | None, ...] = split.group_names or (None,)
    return Scores(
        groups=groups,
        missing=[
            (label, group)
            for label in split.classes
            for group in expected
            if (label, group) not in accuracies and (label, None) not in accuracies
        ],
        count=len(split),
        ungrouped=int((found == NO_GROUP).sum()),
        grouped=has_groups(split),
        plain=int(correct.sum()) / len(split),
        train_weighted=_train_weighted(accuracies, train) if train else None,
    )


def scored_cells(split: Split) -> Tensor:
    """The cells (N,) that `score` reports."""
    return cells(_as_scored(split))


def _as_scored(split: Split) -> Split:
    """A few tags that divide nothing must not stand for their whole classes."""
    return split if has_groups(split) or fully_tagged(split) else split.without_groups()


def _train_weighted(accuracies: dict[tuple[str, str | None], float], train: Split) -> float | None:
    found = cells(train)
    sizes = {cell_name(train, cell): count for cell, count in _sizes(found).items()}
    if (found == NO_GROUP).any() or not sizes.keys() <= accuracies.keys():
        return None
    return sum(count * accuracies[name] for name, count in sizes.items()) / len(train)


def _sizes(found: Tensor) -> dict[int, int]:
    values, counts = found[found != NO_GROUP].unique(return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))
