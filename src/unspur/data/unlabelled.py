"""Photos from where the model will be used, and the table by which a user labels some of them."""

import os
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

import torch

from unspur.data.copies import are_copies, thumbnails
from unspur.data.images import Source
from unspur.data.names import likeness
from unspur.data.splits import Splits
from unspur.data.survey import Inspection
from unspur.data.table import is_table, read_ids
from unspur.data.tags import key_of, read_filled, write_to_fill
from unspur.errors import InputError, listing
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
    found: Inspection, labels: Mapping[str, int], splits: Splits, met: Set[str], tracker: Tracker, *, fits: bool
) -> Unlabelled:
    """`labels` come from `read_labels`, and `met` are the digests on the model's record.

    Unless the run `fits` on the photos, all may be held out.
    """
    given = dict(sorted(zip(found.digests, found.sources, strict=True), key=lambda pair: pair[0]))
    known = {*splits.train.digests, *splits.val.digests, *splits.test.digests}
    digests = [digest for digest in given if digest not in known][: MAX_FITTED + MAX_HELD_OUT]
    looks = thumbnails([given[digest] for digest in digests], tracker)
    new = ~are_copies(looks, thumbnails(splits.val.sources + splits.test.sources, tracker))
    copies = [given[digest] for digest in given if digest in known]
    copies += [given[digests[row]] for row in (~new).nonzero()[:, 0].tolist()]

    count = min(round(HELD_OUT_SHARE * int(new.sum())), MAX_HELD_OUT) if fits else MAX_HELD_OUT
    held_out = (new & torch.tensor([digest not in met for digest in digests], dtype=torch.bool)).nonzero()[:count, 0]
    rest = new.index_fill(0, held_out, False).nonzero()[: MAX_FITTED * fits, 0]
    repeated = are_copies(looks[rest], looks[held_out])
    copies += [given[digests[row]] for row in rest[repeated].tolist()]
    fitted = rest[~repeated]
    if len(fitted) + len(held_out) < MIN_IMAGES or (fits and not len(fitted)):
        repeats = f", as {len(copies)} are copies of labelled images or of each other" if copies else ""
        raise InputError(
            f"--unlabelled gives {len(fitted) + len(held_out)} new photos{repeats}; give at least {MIN_IMAGES}."
        )
    if copies:
        tracker.note(
            f"Left out {len(copies)} unlabelled photos that are copies of labelled images or of each other: "
            f"{listing(copies, 3)}."
        )
    if fits and len(given) - len(copies) > len(fitted) + len(held_out):
        tracker.note(f"The model learns from a random {len(fitted)} of the {len(given)} unlabelled photos.")

    def part(rows: torch.Tensor) -> dict[str, Source]:
        return {digests[row]: given[digests[row]] for row in rows.tolist()}

    named = {digest: labels.get(key_of(source)) for digest, source in zip(found.digests, found.sources, strict=True)}
    return Unlabelled(part(fitted), part(held_out), {key: label for key, label in named.items() if label is not None})


def without_scored_ids(
    photos: Sequence[Source], images: object, columns: Mapping[str, str], splits: Splits, tracker: Tracker
) -> list[Source]:
    """Less the photos of a patient, say, whom validation or test images show. `images` is what the user gave."""
    given = images if isinstance(images, list | tuple) else [images]
    paths = [Path(each).expanduser() for each in given if isinstance(each, str | os.PathLike)]
    ids = {image: name for table in filter(is_table, paths) for image, name in read_ids(table, columns).items()}
    if not ids:
        tracker.note(
            f"The unlabelled photos come without the column {columns['id']!r}, so make sure yourself that they share "
            "no id with validation or test images."
        )
    scored = {*splits.val.ids, *splits.test.ids} - {None}
    kept = [photo for photo in photos if not (isinstance(photo, Path) and ids.get(photo) in scored)]
    if not kept:
        raise InputError("Every unlabelled photo shares its id with a validation or test image; give others.")
    if len(kept) < len(photos):
        tracker.note(f"Left out {len(photos) - len(kept)} unlabelled photos whose id a validation or test image has.")
    return kept


def read_labels(path: Path, sources: Sequence[Source], classes: Sequence[str]) -> dict[str, int]:
    """Each labelled photo's class, by `key_of`. Stops at a photo or a class that is not known."""
    known = {key_of(source) for source in sources}
    indices = {spell(name): index for spell in (likeness, str) for index, name in enumerate(classes)}
    labels: dict[str, int] = {}
    for key, name in read_filled(path, "label", known):
        if key not in known:
            raise InputError(f"{path} labels {key}, which is not among the --unlabelled photos; give the same ones.")
        if (label := indices.get(name, indices.get(likeness(name)))) is None:
            raise InputError(f"{path} calls {key} {name!r}; write one of {listing(classes)}, or leave it blank.")
        if labels.setdefault(key, label) != label:
            raise InputError(f"{path} gives {key} two classes; keep one.")
    return labels


def write_label_table(rows: Sequence[tuple[str, str]], folder: Path) -> None:
    """No model's answer is shown, since it would sway whoever fills the table in."""
    write_to_fill(folder / FILE_NAME, ("path", "label"), rows)
