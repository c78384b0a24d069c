"""The output folder: claimed before work starts, and filled only once everything in it is whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from unspur.data.folders import is_visible
from unspur.errors import InputError, listing

RESULTS = "results.json"
_STAGING, _LOCK = ".unspur-staging", ".unspur-lock"


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield a folder to write in. Its entries move into `out` if the block succeeds, and vanish if it fails."""
    with claimed(out), replacing(out) as staging:
        yield staging
        if taken := [entry.name for entry in staging.iterdir() if os.path.lexists(out / entry.name)]:
            kept = staging.rename(out / f"unspur-{os.getpid()}")
            raise InputError(f"{listing(taken)} appeared in {out} during the run, so the results are in {kept}.")


@contextmanager
def claimed(out: Path, resumes: bool = False) -> Iterator[None]:
    """Keep other runs out of a folder, which must be new or empty unless this run `resumes` in it."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; give a new or empty folder as --out.")
    if not resumes:
        _refuse_contents(out)
    is_new, lock = not out.exists(), FileLock(out / _LOCK, blocking=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{out} is in use by another run; give another folder as --out.") from error
    except OSError as error:
        raise InputError(f"{out} cannot be written to ({error.strerror}); give another folder as --out.") from error
    try:
        if not resumes:
            _refuse_contents(out)  # another run may have finished just now
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (out / _LOCK).unlink(missing_ok=True)
            if is_new:
                out.rmdir()  # succeeds only if the run left nothing


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """As `staged`, in a folder that is already claimed, and over any files of the same names.

    The staging folder is inside `out`, which may be a mount point or the working directory and so cannot be renamed.
    """
    staging = out / _STAGING
    shutil.rmtree(staging, ignore_errors=True)  # what a killed run left
    staging.mkdir()
    try:
        yield staging
        # The results go last, so their presence means that the run is whole.
        for entry in sorted(staging.iterdir(), key=lambda entry: entry.name == RESULTS):
            entry.replace(out / entry.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _refuse_contents(out: Path) -> None:
    if out.exists() and (others := sorted(entry.name for entry in out.iterdir() if is_visible(entry.name))):
        raise InputError(f"{out} already holds {listing(others, 3)}; give a new or empty folder as --out.")
