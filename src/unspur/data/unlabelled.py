"""Photos from where the model will be used, and the table by which a user labels some of them."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from unspur.data.copies import are_copies, thumbnails
from unspur.data.images import Source
from unspur.data.names import likeness
from unspur.data.splits import Splits
from unspur.data.survey import survey_images
from unspur.data.table import read_column
from unspur.data.tags import key_of
from unspur.errors import InputError, listing
from unspur.spreadsheet import as_text
from unspur.tracker import Tracker

FILE_NAME = "to_label.csv"
MAX_FITTED = 4000
"""The teacher's time grows with them, and on a CPU this many take minutes."""
MAX_HELD_OUT = 1000
HELD_OUT_SHARE = 0.15
MIN_IMAGES = 20


@dataclass(frozen=True)
class Unlabelled:
    """Images by their digests, and in the order of those, which is random and the same in every run."""

    fitted: dict[str, Source] = field(default_factory=dict)
    held_out: dict[str, Source] = field(default_factory=dict)
    """No model learns from these, so that labels for them measure it."""
    labels: dict[str, int] = field(default_factory=dict)
    """The classes that the user has given since."""


def prepare_unlabelled(
    sources: Sequence[Source], labels: Mapping[str, int], splits: Splits, tracker: Tracker, *, fits: bool, skip: bool
) -> Unlabelled:
    """`labels` come from `read_labels`. Unless the run `fits` on them, all are held out."""
    found = survey_images(sources, tracker, skip)
    given = dict(sorted(zip(found.digests, found.sources, strict=True), key=lambda pair: pair[0]))
    known = {*splits.train.digests, *splits.val.digests, *splits.test.digests}
    digests = [digest for digest in given if digest not in known][: MAX_FITTED + MAX_HELD_OUT]
    looks = thumbnails([given[digest] for digest in digests], tracker)
    new = ~are_copies(looks, thumbnails(splits.val.sources + splits.test.sources, tracker))
    copies = [given[digest] for digest in given if digest in known]
    copies += [given[digests[row]] for row in (~new).nonzero()[:, 0].tolist()]
    rows = new.nonzero()[:, 0]
    if len(rows) < MIN_IMAGES:
        repeats = f", as {len(copies)} are copies of labelled images" if copies else ""
        raise InputError(f"--unlabelled gives {len(rows)} new photos{repeats}; give at least {MIN_IMAGES}.")
    if copies:
        tracker.note(
            f"Left out {len(copies)} unlabelled photos that are copies of training, validation or test images: "
            f"{listing(copies, 3)}."
        )

    count = min(round(HELD_OUT_SHARE * len(rows)) if fits else len(rows), MAX_HELD_OUT)
    held_out, fitted = rows[:count], rows[count:][: MAX_FITTED * fits]
    fitted = fitted[~are_copies(looks[fitted], looks[held_out])]
    if fits and len(given) - len(copies) > count + MAX_FITTED:
        tracker.note(f"The model learns from a random {len(fitted)} of the {len(given)} unlabelled photos.")

    def part(chosen: torch.Tensor) -> dict[str, Source]:
        return {digests[row]: given[digests[row]] for row in chosen.tolist()}

    named = {digest: labels.get(key_of(source)) for digest, source in zip(found.digests, found.sources, strict=True)}
    return Unlabelled(part(fitted), part(held_out), {key: label for key, label in named.items() if label is not None})


def read_labels(path: Path, sources: Sequence[Source], classes: Sequence[str]) -> dict[str, int]:
    """Each labelled photo's class, by `key_of`. Stops at a photo or a class that is not known."""
    known = {key_of(source) for source in sources}
    indices = {spell(name): index for spell in (likeness, str) for index, name in enumerate(classes)}
    labels: dict[str, int] = {}
    for image, name in read_column(path, "label"):
        key, label = (
            image.name if image.name in known else key_of(image),
            indices.get(name, indices.get(likeness(name))),
        )
        if key not in known:
            raise InputError(f"{path} labels {image}, which is not among the --unlabelled photos; give the same ones.")
        if label is None:
            raise InputError(f"{path} calls {image.name} {name!r}; write one of {listing(classes)}, or leave it blank.")
        if labels.setdefault(key, label) != label:
            raise InputError(f"{path} gives {image.name} two classes; keep one.")
    return labels


def write_label_table(rows: Sequence[tuple[str, str]], folder: Path) -> None:
    """No model's answer is shown, since it would sway whoever fills the table in."""
    with (folder / FILE_NAME).open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *((image, as_text(label)) for image, label in rows)])
