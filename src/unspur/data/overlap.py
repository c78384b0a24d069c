"""Finds what splits and classes have in common: copies of one image, and images of one id, such as a patient."""

from collections.abc import Sequence, Set
from contextlib import suppress
from typing import get_args

from unspur.data.images import UnreadableError, digest_of, length_of
from unspur.data.names import SplitName
from unspur.data.rows import Data, Row
from unspur.errors import listing
from unspur.tracker import Tracker


def unseen(rows: Sequence[Row], seen: Set[str], name: str, tracker: Tracker, ids: Set[str] = frozenset()) -> list[Row]:
    """The rows whose digest is not among those seen, nor their id among `ids`, with a note if there were others."""
    if repeats := [row.source for row in rows if row.digest in seen]:
        tracker.note(
            f"Left out {len(repeats)} of {len(rows)} {name} images that also served to fit or choose the model: "
            f"{listing(repeats, 3)}."
        )
    if related := [row.id for row in rows if row.digest not in seen and row.id in ids]:
        tracker.note(
            f"Left out {len(related)} of {len(rows)} {name} images whose id also served to fit or choose the model: "
            f"{listing(dict.fromkeys(related), 3)}."
        )
    return [row for row in rows if row.digest not in seen and row.id not in ids]


def note_two_labels(rows: Sequence[Row], tracker: Tracker) -> None:
    """Name the surveyed images that are given more than one label, whether as one file or as copies."""
    firsts: dict[str, Row] = {}
    clashes = {row.digest: row for row in rows if firsts.setdefault(row.digest, row).label != row.label}
    if clashes:
        pairs = (
            f"{firsts[digest].source} is {firsts[digest].label!r} and "
            + ("" if firsts[digest].source == row.source else f"its copy {row.source} is ")
            + repr(row.label)
            for digest, row in clashes.items()
        )
        tracker.note(
            f"{len(clashes)} images have more than one label, so no model can get them right: {listing(pairs, 3)}; "
            "keep one label for each."
        )


def ids_of(rows: Sequence[Row], digests: Set[str]) -> set[str]:
    """The ids of the rows that have one of these digests."""
    return {row.id for row in rows if row.id is not None and row.digest in digests}


def kept_apart(rows: Sequence[Row], data: Data, seen: Set[str], name: str, tracker: Tracker) -> list[Row]:
    """One split's surveyed rows, less those that share an image with an earlier split, or an id with it or with `seen`.

    `data` need not be surveyed. If no row would be left, all are kept, with a warning.
    """
    order: tuple[SplitName, ...] = get_args(SplitName)
    earlier = [row for row in data.rows if order.index(row.split) < order.index(rows[0].split)]
    # Only a file of the same length can be a copy, so most of the earlier images are never read.
    lengths, copies = {length_of(row.source) for row in rows}, set()
    for row in earlier:
        with suppress(UnreadableError):
            if row.digest or length_of(row.source) in lengths:
                copies.add(row.digest or digest_of(row.source))
    ids = {row.id for row in earlier if row.id is not None}
    ids |= ids_of(rows, seen)
    if any(row.digest not in copies and row.id not in ids for row in rows):
        return unseen(rows, copies, name, tracker, ids)
    if not all(row.digest in seen for row in rows):
        tracker.note(
            f"Every {name} image or its id also served to fit or choose the model, so the scores overstate it."
        )
    return list(rows)


def families(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows that must stay in one split, as they share an image or an id, directly or through other rows."""
    parents: dict[str, str] = {}

    def head(digest: str) -> str:
        while (parent := parents.setdefault(digest, digest)) != digest:
            parents[digest] = parents[parent]
            digest = parents[parent]
        return digest

    firsts: dict[str, str] = {}
    for row in rows:
        if row.id is not None:
            low, high = sorted((head(firsts.setdefault(row.id, row.digest)), head(row.digest)))
            parents[high] = low
    members: dict[str, list[Row]] = {}
    for row in rows:
        members.setdefault(head(row.digest), []).append(row)
    return [members[digest] for digest in sorted(members)]
