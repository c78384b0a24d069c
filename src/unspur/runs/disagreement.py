"""The held-out unlabelled photos on which the old and the new model disagree, and what labels for them measure."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from unspur.data.tags import key_of
from unspur.data.unlabelled import Unlabelled
from unspur.engine.runner import Engine
from unspur.evaluation.disagreement import gain_from_disagreements
from unspur.evaluation.gain import Gain
from unspur.report.pictures import Picture

_MAX_ASKED, _SHOWN = 100, 16
_MIN_FILLED = 0.8


@dataclass(frozen=True)
class Disagreement:
    images: int
    """The photos that were held out."""
    count: int
    labelled: int
    fixed: int
    broken: int
    to_label: list[tuple[str, str]] = field(repr=False)
    """A random sample of the `count`: each one's name, and its label if it has one yet."""
    pictures: list[Picture] = field(repr=False)

    @property
    def gain(self) -> Gain | None:
        """In plain accuracy on photos like these."""
        if not self.labelled:
            return None
        return gain_from_disagreements(self.images, self.count, self.labelled, self.fixed, self.broken)

    def to_dict(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("images", "count", "labelled", "fixed", "broken")}
        return counts | {"gain": asdict(self.gain) if self.gain else None}


def disagreement(photos: Unlabelled, old: Engine, new: Engine) -> Disagreement:
    digests, sources, names = list(photos.held_out), list(photos.held_out.values()), old.classifier.names
    before, after = (each.logits(sources, "Held-out photos").argmax(1).tolist() for each in (old, new))
    rows = [row for row in range(len(sources)) if before[row] != after[row]]
    labels = {row: photos.labels[digests[row]] for row in rows if digests[row] in photos.labels}
    if unused := len(photos.labels.keys() - photos.held_out.keys()):
        old.tracker.note(f"{unused} labels are not used, as only photos that were kept out of the fit can measure it.")
    # The rows are in a random order. Labels with many gaps were picked in another way, as by another repair's table.
    if labels and len(labels) < _MIN_FILLED * (rows.index(max(labels)) + 1):
        old.tracker.note(
            "The labels are not used, as they are no random sample of this repair's disagreements; fill in its own "
            "to_label.csv from the top, with few gaps."
        )
        counted = {}
    else:
        counted = labels

    def picture(row: int) -> Picture:
        source = sources[row]
        name = source.name if isinstance(source, Path) else source
        return Picture.of(old.pixels(source), f"was {names[before[row]]}\nnow {names[after[row]]}\n{name}")

    return Disagreement(
        images=len(sources),
        count=len(rows),
        labelled=len(counted),
        fixed=sum(after[row] == label for row, label in counted.items()),
        broken=sum(before[row] == label for row, label in counted.items()),
        to_label=[(key_of(sources[row]), names[labels[row]] if row in labels else "") for row in rows[:_MAX_ASKED]],
        pictures=list(map(picture, rows[:_SHOWN])),
    )
