"""Opens every image once before long work starts: to find the broken ones, and to learn digests and sizes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unspur.data.images import Facts, Skipped, Source, UnreadableError, UnreadableImagesError, inspect, length_of
from unspur.data.missing import all_missing, none_exists
from unspur.data.overlap import note_two_labels
from unspur.data.rows import Data
from unspur.errors import listing
from unspur.parallel import processes
from unspur.parallel.threads import ahead, decoders
from unspur.tracker import Tracker, log

_MOST_IN_A_LINE, _MOST_LOGGED = 8, 100
_SIZED, _LARGE_FILE = 32, 30_000


@dataclass(frozen=True)
class Inspection:
    sources: list[Source]
    """The readable images, in the order given."""
    digests: list[str]
    sizes: list[tuple[int, int]]
    skipped: tuple[Skipped, ...]


def inspect_all(sources: Sequence[Source], tracker: Tracker, check: Callable[[Source], Facts] = inspect) -> list[Facts]:
    """Each image's digest and size. Unreadable images are named together in one error."""
    return list(_inspect_each(sources, tracker, False, check)[0].values())


def survey_images(sources: Sequence[Source], tracker: Tracker, skip_unreadable: bool = False) -> Inspection:
    """As `survey`, for images without labels."""
    facts, skipped = _inspect_each(sources, tracker, skip_unreadable)
    digests, sizes = map(list, zip(*facts.values(), strict=True))
    return Inspection([sources[index] for index in facts], digests, sizes, skipped)


def survey(data: Data, tracker: Tracker, skip_unreadable: bool = False) -> Data:
    """The data with each row's digest and size filled in. Unreadable images stop it, or move to `skipped`."""
    facts, skipped = _inspect_each([row.source for row in data.rows], tracker, skip_unreadable)
    rows = [replace(data.rows[index], digest=digest, size=size) for index, (digest, size) in facts.items()]
    note_two_labels(rows, tracker)
    return replace(data, rows=rows, skipped=data.skipped + skipped)


def report_unreadable(faults: Sequence[Skipped], total: int, skip: bool, note: Callable[[str], None]) -> None:
    """Stop, or note them if they may be skipped and some images are left."""
    if not faults:
        return
    if len(faults) > _MOST_IN_A_LINE:
        heading = "These" if len(faults) <= _MOST_LOGGED else f"These are the first {_MOST_LOGGED} that"
        log.warning("%s cannot be read:\n%s", heading, "\n".join(map(str, faults[:_MOST_LOGGED])))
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
    def outcome(source: Source) -> Facts | Skipped:
        try:
            return check(source)
        except UnreadableError as error:
            return error.image

    def outcomes(some: Sequence[Source]) -> Iterator[Facts | Skipped]:
        made = ahead(outcome, some, decoders()) if _are_large(some) else map(outcome, some)
        for _, each in zip(tracker.track(some, "Checking images", len(some)), made, strict=True):
            yield each

    if sources and all(isinstance(source, Path) for source in sources) and all_missing(map(str, sources)):
        raise none_exists(list(map(str, sources)))
    found = processes.dealt_out(outcomes, sources)
    faults = tuple(each for each in found if isinstance(each, Skipped))
    report_unreadable(faults, len(sources), skip, tracker.note)
    return {index: each for index, each in enumerate(found) if not isinstance(each, Skipped)}, faults


def _are_large(sources: Sequence[Source]) -> bool:
    """Checking a small file is mostly Python's work, which threads would only slow down."""
    lengths = [length_of(source) or 0 for source in sources[:: len(sources) // _SIZED + 1]]
    return sum(lengths) > _LARGE_FILE * len(lengths)


def typical_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The median height and width."""
    heights, widths = (sorted(side) for side in zip(*sizes, strict=True))
    return heights[len(sizes) // 2], widths[len(sizes) // 2]
