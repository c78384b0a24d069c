"""Opens every image once before long work starts: to find the broken ones, and to learn digests and sizes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from unspur.data.images import Source, inspect
from unspur.data.rows import Data, Row
from unspur.errors import InputError, listing
from unspur.tracker import Tracker


def inspect_all(sources: Sequence[Source], tracker: Tracker) -> list[tuple[str, tuple[int, int]]]:
    """Each image's digest and size. Unreadable images are named together in one error."""
    facts, faults = [], []
    for source in tracker.track(sources, "Checking images", len(sources)):
        try:
            facts.append(inspect(source))
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError(f"{len(faults)} of {len(sources)} images cannot be read: {listing(faults)}.")
    return facts


def survey(data: Data, tracker: Tracker) -> Data:
    """The data with each row's digest and size filled in."""
    facts = inspect_all([row.source for row in data.rows], tracker)
    rows = [replace(row, digest=digest, size=size) for row, (digest, size) in zip(data.rows, facts, strict=True)]
    return replace(data, rows=rows)


def fingerprint(rows: Sequence[Row]) -> str:
    """A hash of the images, labels, groups and splits, whatever their order and file names."""
    facts = sorted((row.digest, row.label, row.group or "", row.split) for row in rows)
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def typical_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The median height and width."""
    heights, widths = (sorted(side) for side in zip(*sizes, strict=True))
    return heights[len(sizes) // 2], widths[len(sizes) // 2]
