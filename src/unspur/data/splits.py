"""Divides surveyed rows into training, validation and test images, so that no score rests on a seen image."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from unspur.data.history import History
from unspur.data.overlap import families, ids_of, unseen
from unspur.data.rows import Data, Row, Split
from unspur.errors import InputError, listing
from unspur.tracker import Tracker, log

HELD_OUT_SHARE = 0.2
_LEAST_STAND_INS = 20
_ASK_FOR_UNSEEN = "add images that it has not seen, in a val folder or with the split val"


@dataclass(frozen=True)
class Splits:
    train: Split
    val: Split
    test: Split
    """May be empty."""
    choosing: Split
    """Validation, and after it some training images of any class that it lacks, which could else be given up unseen."""


def divide(
    data: Data,
    classes: tuple[str, ...],
    history: History,
    tracker: Tracker,
    *,
    selects: bool,
) -> Splits:
    """The splits for a run that fits a model. One that `selects` on validation cannot do without unseen images."""
    train, val = data.part("train"), data.part("val")
    _require_every_class(train, classes, "The training split has no images of {}; every class needs some.")
    if val:
        met = history.fitted | _digests(train)
        val = unseen(val, met, "validation", tracker, ids_of(data.rows, met))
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
    present, stand_ins = {row.label for row in val}, []
    if selects and 1 < len(present) < len(classes):
        tracker.note(
            f"Validation has no unseen image of {_absent(val, classes)}, so training images stand in for it when "
            "choosing. They are not scored, and a shortcut in that class cannot show."
        )
        for name in sorted(set(classes) - present):
            own = sorted((row for row in train if row.label == name), key=lambda row: row.digest)
            stand_ins += [replace(row, group=None) for row in own[: max(len(val) // len(present), _LEAST_STAND_INS)]]
    elif selects:
        _require_every_class(val, classes, "No validation image of {} is new to the model; " + _ASK_FOR_UNSEEN + ".")
    met = history.met | _digests(train + val)
    test = unseen(data.part("test"), met, "test", tracker, ids_of(data.rows, met))
    if val or test:
        note_unrecognisable(val + test, history, tracker)
    return Splits(*(Split.of(rows, classes) for rows in (train, val, test, val + stand_ins)))


def note_unrecognisable(rows: Sequence[Row], history: History, tracker: Tracker) -> None:
    if not history.recognises(_digests(rows)):
        tracker.note(
            "Image files cannot be compared with a Dataset's images, and the model was trained on the other kind; "
            "make sure yourself that it has not seen the validation and test images."
        )


def _hold_out(rows: Sequence[Row], seen: Set[str]) -> list[Row]:
    """Unseen rows, the same share of each label and group. Copies of an image, and images of an id, stay together."""
    chosen = [family for family in families(rows) if seen.isdisjoint(_digests(family))]
    count = sum(map(len, chosen))
    if count == len(rows) or count > 2 * HELD_OUT_SHARE * len(rows):  # fewer are most likely what `train` held out
        chosen = _share_of(chosen)
    held_out = {row.digest for family in chosen for row in family}
    trainable = {row.label for row in rows if row.digest not in held_out}
    held_out = {row.digest for family in chosen if {row.label for row in family} <= trainable for row in family}
    return [row for row in rows if row.digest in held_out]


def _share_of(fresh: Sequence[list[Row]]) -> list[list[Row]]:
    """The first families of each label and group that fill its share. A mixed family counts with its rarest."""
    sizes = Counter((row.label, row.group or "") for family in fresh for row in family)
    strata = defaultdict(list)
    for family in fresh:
        cells = {(row.label, row.group or "") for row in family}
        strata[min(cells, key=lambda cell: (sizes[cell], cell))].append(family)
    chosen = []
    for members in strata.values():
        counts = [len(_digests(family)) for family in members]
        wanted = max(1, round(HELD_OUT_SHARE * sum(counts)))
        taken = []
        for family, count in zip(members, counts, strict=True):
            if count < 2 * wanted:
                taken.append(family)
                wanted -= count
        if not taken and len(members) > 1:
            taken = [min(members, key=len)]
        chosen += taken
    return chosen


def _digests(rows: Sequence[Row]) -> set[str]:
    return {row.digest for row in rows}


def _require_every_class(rows: Sequence[Row], classes: tuple[str, ...], message: str) -> None:
    if absent := _absent(rows, classes):
        raise InputError(message.format(absent))


def _absent(rows: Sequence[Row], classes: tuple[str, ...]) -> str:
    present = {row.label for row in rows}
    return listing(repr(name) for name in classes if name not in present)
