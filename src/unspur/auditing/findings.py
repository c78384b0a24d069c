"""All the evidence of one audit, and the verdict that follows from it."""

from dataclasses import dataclass, field
from typing import Literal

from unspur.auditing import LEVEL, Verdict
from unspur.auditing.gaps import AttributeFinding
from unspur.auditing.intervention import Intervention, is_idle
from unspur.auditing.swaps import Example
from unspur.evaluation.intervals import wilson
from unspur.evaluation.scores import Scores

Ground = Literal["groups", "intervention", "no unseen images", "near chance", "nothing to swap"]

_ORDER = {"shortcut": 0, "cannot tell": 1, "none found": 2}


@dataclass(frozen=True)
class Findings:
    by_class: Scores | None = None
    """None if there were no unseen images."""
    attributes: list[AttributeFinding] = field(default_factory=list)
    intervention: Intervention | None = None

    @property
    def leading(self) -> AttributeFinding | None:
        """The attribute with the surest shortcut, or else one that is still in doubt."""
        return min(
            self.attributes,
            key=lambda each: (_ORDER[each.verdict], -each.gaps[0].interval[0] if each.gaps else 0),
            default=None,
        )

    @property
    def ground(self) -> Ground:
        """What the verdict rests on. Where groups leave it open, swaps can show a shortcut but not rule it out."""
        if self.by_class is None:
            return "no unseen images"
        by_groups = self.leading.verdict if self.leading else None
        by_swaps = self.intervention.verdict if self.intervention else None
        if by_groups == "shortcut":
            return "groups"
        if by_swaps == "shortcut" and by_groups != "none found":
            return "intervention"
        if _is_near_chance(self.by_class):
            return "near chance"
        return "groups" if by_groups else "intervention" if by_swaps else "nothing to swap"

    @property
    def verdict(self) -> Verdict:
        deciding = {"groups": self.leading, "intervention": self.intervention}.get(self.ground)
        return deciding.verdict if deciding else "cannot tell"

    @property
    def shows_swaps(self) -> bool:
        """Beside a verdict from groups, swaps that settle nothing would only mislead: their object may be wrong."""
        return self.intervention is not None and (self.ground != "groups" or self.intervention.verdict != "cannot tell")

    @property
    def at_risk(self) -> float | None:
        """The accuracy, from 0 to 1, that is lost where the shortcut points the wrong way. None unless one is found."""
        if self.verdict != "shortcut":
            return None
        if self.ground == "groups" and self.leading:
            return self.leading.gaps[0].size
        assert self.by_class is not None
        assert self.intervention is not None
        return self.by_class.group_balanced * self.intervention.swaps[0].effect

    @property
    def examples(self) -> list[Example]:
        """Mostly predictions that changed, or mostly ones that held if the model keeps to the object."""
        if self.intervention is None:
            return []
        swap = self.intervention.swaps[0]
        usual, rare = (swap.held, swap.turned) if is_idle(swap) else (swap.turned, swap.held)
        return usual + rare[:1]


def _is_near_chance(scores: Scores) -> bool:
    """Whether the model cannot be told from guessing, with every class weighing the same."""
    classes = len(scores.groups)
    count = round(classes**2 / sum(1 / group.count for group in scores.groups))
    return classes > 1 and wilson(round(scores.group_balanced * count), count, LEVEL)[0] <= 1 / classes
