"""Divides surveyed rows into training, validation and test images, so that no score rests on a seen image."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass

from unspur.data.history import History
from unspur.data.rows import Data, Row, Split
from unspur.errors import InputError, listing
from unspur.tracker import Tracker, log

HELD_OUT_SHARE = 0.2
_ASK_FOR_UNSEEN = "add images that it has not seen, in a val folder or with the split val"


@dataclass(frozen=True)
class Splits:
    train: Split
    val: Split
    test: Split
    """May be empty."""


def divide(data: Data, classes: tuple[str, ...], history: History, tracker: Tracker, *, selects: bool) -> Splits:
    """The splits for a run that fits a model. One that `selects` on validation cannot do without unseen images."""
    train, val = data.part("train"), data.part("val")
    _require_every_class(train, classes, "The training split has no images of {}; every class needs some.")
    if val:
        val = unseen(val, history.fitted | _digests(train), "validation", tracker)
    elif history.vouches_for(_digests(train)):
        val = _hold_out(train, history.fitted)
        held_out = _digests(val)
        train = [row for row in train if row.digest not in held_out]
        log.info("There is no validation split, so %d images are held out as one.", len(val))
    elif selects:
        raise InputError(
            f"There is no validation split and no record of what the model was trained on; {_ASK_FOR_UNSEEN}."
        )
    else:
        tracker.note(
            "There is no validation split, and none is held out, as the starting model may have seen any of these "
            f"images. To repair the result, {_ASK_FOR_UNSEEN}."
        )
    if selects and (again := sum(row.digest in history.selected for row in val)):
        tracker.note(
            f"{again} of {len(val)} validation images already chose this model's head in an earlier repair, "
            "so the validation scores overstate it."
        )
    if selects:
        _require_every_class(val, classes, "No validation image of {} is new to the model; " + _ASK_FOR_UNSEEN + ".")
    test = unseen(data.part("test"), history.fitted | history.selected | _digests(train + val), "test", tracker)
    if val or test:
        note_unrecognisable(val + test, history, tracker)
    return Splits(Split.of(train, classes), Split.of(val, classes), Split.of(test, classes))


def unseen(rows: Sequence[Row], seen: Set[str], name: str, tracker: Tracker) -> list[Row]:
    """The rows whose image is not among those seen, with a note if there were others."""
    if repeats := [row.source for row in rows if row.digest in seen]:
        tracker.note(
            f"Left out {len(repeats)} of {len(rows)} {name} images that also served to fit or choose the model: "
            f"{listing(repeats, 3)}."
        )
    return [row for row in rows if row.digest not in seen]


def note_unrecognisable(rows: Sequence[Row], history: History, tracker: Tracker) -> None:
    if not history.recognises(_digests(rows)):
        tracker.note(
            "Image files cannot be compared with a Dataset's images, and the model was trained on the other kind; "
            "make sure yourself that it has not seen the validation and test images."
        )


def _hold_out(rows: Sequence[Row], seen: Set[str]) -> list[Row]:
    """Unseen rows, the same share of each label and group. Digests decide, so copies stay together."""
    fresh = [row for row in rows if row.digest not in seen]
    if len(fresh) < len(rows) and len(fresh) <= 2 * HELD_OUT_SHARE * len(rows):
        chosen = _digests(fresh)  # most likely what `train` held out
    else:
        strata: dict[tuple[str, str | None], set[str]] = defaultdict(set)
        for row in fresh:
            strata[row.label, row.group].add(row.digest)
        chosen = set()
        for digests in strata.values():
            chosen.update(sorted(digests)[: max(1, round(HELD_OUT_SHARE * len(digests)))])
    trainable = {row.label for row in rows if row.digest not in chosen}
    return [row for row in fresh if row.digest in chosen and row.label in trainable]


def _digests(rows: Sequence[Row]) -> set[str]:
    return {row.digest for row in rows}


def _require_every_class(rows: Sequence[Row], classes: tuple[str, ...], message: str) -> None:
    present = {row.label for row in rows}
    if absent := [repr(name) for name in classes if name not in present]:
        raise InputError(message.format(listing(absent)))
