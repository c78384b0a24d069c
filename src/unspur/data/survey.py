"""Opens every image once before long work starts: to find the broken ones, and to learn digests and sizes."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from unspur.data.images import Facts, Skipped, Source, UnreadableError, inspect
from unspur.data.rows import Data, Row
from unspur.errors import InputError, listing
from unspur.tracker import Tracker, log

_MOST_IN_A_LINE = 8


class UnreadableImagesError(InputError):
    """`images` holds every one of them, while the message names the first few."""

    images: Sequence[Skipped] = ()


@dataclass(frozen=True)
class Inspection:
    sources: list[Source]
    """The readable images, in the order given."""
    sizes: list[tuple[int, int]]
    skipped: tuple[Skipped, ...]


def inspect_all(sources: Sequence[Source], tracker: Tracker, check: Callable[[Source], Facts] = inspect) -> list[Facts]:
    """Each image's digest and size. Unreadable images are named together in one error."""
    return list(_inspect_each(sources, tracker, False, check)[0].values())


def survey_images(sources: Sequence[Source], tracker: Tracker, skip_unreadable: bool = False) -> Inspection:
    """As `survey`, for images without labels."""
    facts, skipped = _inspect_each(sources, tracker, skip_unreadable)
    return Inspection([sources[index] for index in facts], [size for _, size in facts.values()], skipped)


def survey(data: Data, tracker: Tracker, skip_unreadable: bool = False) -> Data:
    """The data with each row's digest and size filled in. Unreadable images stop it, or move to `skipped`."""
    facts, skipped = _inspect_each([row.source for row in data.rows], tracker, skip_unreadable)
    rows = [replace(data.rows[index], digest=digest, size=size) for index, (digest, size) in facts.items()]
    return replace(data, rows=rows, skipped=data.skipped + skipped)


def report_unreadable(faults: Sequence[Skipped], total: int, skip: bool, note: Callable[[str], None]) -> None:
    """Stop, or note them if they may be skipped and some images are left. Either way, each one is named."""
    if not faults:
        return
    if len(faults) > _MOST_IN_A_LINE:
        log.warning("These cannot be read:\n%s", "\n".join(map(str, faults)))
    count, names = f"{len(faults)} of {total} images", listing(faults, _MOST_IN_A_LINE)
    if skip and len(faults) < total:
        note(f"Skipped {count} that cannot be read: {names}.")
        return
    error = UnreadableImagesError(f"{count} cannot be read: {names}; mend or remove them.")
    error.images = tuple(faults)
    raise error


def _inspect_each(
    sources: Sequence[Source], tracker: Tracker, skip: bool, check: Callable[[Source], Facts] = inspect
) -> tuple[dict[int, Facts], tuple[Skipped, ...]]:
    facts, faults = {}, []
    for index, source in enumerate(tracker.track(sources, "Checking images", len(sources))):
        try:
            facts[index] = check(source)
        except UnreadableError as error:
            faults.append(error.image)
    report_unreadable(faults, len(sources), skip, tracker.note)
    return facts, tuple(faults)


def fingerprint(rows: Sequence[Row]) -> str:
    """A hash of the images, labels, groups, splits and ids, whatever their order and file names."""
    facts = sorted((row.digest, row.label, row.group or "", row.split, *filter(None, [row.id])) for row in rows)
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def typical_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The median height and width."""
    heights, widths = (sorted(side) for side in zip(*sizes, strict=True))
    return heights[len(sizes) // 2], widths[len(sizes) // 2]
