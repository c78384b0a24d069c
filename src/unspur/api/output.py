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
    """Yield a folder to write in. Its entries move into `out` if the block succeeds, and vanish if it fails.

    The staging folder is inside `out`, which may be a mount point or the working directory and so cannot be renamed.
    """
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; give a new or empty folder as --out.")
    _refuse_contents(out)
    is_new = not out.exists()
    staging, lock = out / _STAGING, FileLock(out / _LOCK, blocking=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{out} is in use by another run; give another folder as --out.") from error
    except OSError as error:
        raise InputError(f"{out} cannot be written to ({error.strerror}); give another folder as --out.") from error
    try:
        _refuse_contents(out)  # another run may have finished just now
        shutil.rmtree(staging, ignore_errors=True)  # what a killed run left
        staging.mkdir()
        yield staging
        # The results go last, so their presence means that the run is whole.
        entries = sorted(staging.iterdir(), key=lambda entry: entry.name == RESULTS)
        if taken := [entry.name for entry in entries if os.path.lexists(out / entry.name)]:
            kept = staging.rename(out / f"unspur-{os.getpid()}")
            raise InputError(f"{listing(taken)} appeared in {out} during the run, so the results are in {kept}.")
        for entry in entries:
            entry.rename(out / entry.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            (out / _LOCK).unlink(missing_ok=True)
            if is_new:
                out.rmdir()  # succeeds only if the run left nothing


def _refuse_contents(out: Path) -> None:
    if out.exists() and (others := sorted(entry.name for entry in out.iterdir() if is_visible(entry.name))):
        raise InputError(f"{out} already holds {listing(others, 3)}; give a new or empty folder as --out.")
