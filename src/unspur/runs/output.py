"""The output folder: claimed before work starts, and filled only once everything in it is whole."""

import hashlib
import json
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from unspur.data.folders import is_visible
from unspur.errors import InputError, listing
from unspur.parallel import processes
from unspur.tracker import Tracker, log

RESULTS = "results.json"
_LIBRARIES = ("unspur", "torch", "torchvision", "timm", "onnx", "onnxruntime", "pillow", "numpy")
_STAGING, _READY, _JOURNALS, _LOCK = ".unspur-staging", ".unspur-ready", ".unspur-journals", ".unspur-lock"
_FULL_BELOW = 2**20


class DiskFullError(InputError):
    """Nothing more can be saved."""


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield a folder to write in. Its entries move into `out` if the block succeeds, and vanish if it fails."""
    with claimed(out), replacing(out) as staging:
        yield staging
        processes.from_leader(lambda: _refuse_overwriting(staging, out))
    processes.from_leader(lambda: shutil.rmtree(out / _JOURNALS, ignore_errors=True))


def keep_journal(tracker: Tracker, out: Path, *facts: object) -> None:
    """Let a `staged` run resume. The facts must cover all that its results depend on, or a stale journal is read."""
    described = json.dumps([*facts, versions()], sort_keys=True)
    key = hashlib.sha256(described.encode()).hexdigest()[:20]
    processes.require_same("data, model, options or libraries", key)
    tracker.keep_journal(out / _JOURNALS / key)


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


@contextmanager
def claimed(out: Path, resumes: bool = False) -> Iterator[None]:
    """Keep other runs out of a folder, which must be new or empty unless this run `resumes` in it."""
    with ExitStack() as claim:
        processes.from_leader(lambda: claim.enter_context(_claimed(out, resumes)))
        yield


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """As `staged`, in a folder that is already claimed, and over any files of the same names.

    Of several processes, only the leader's files are kept.
    """
    with ExitStack() as stack:
        if processes.leads():
            yield stack.enter_context(_replacing(out))
        else:
            yield Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes.from_leader(stack.close)


@contextmanager
def _claimed(out: Path, resumes: bool) -> Iterator[None]:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; give a new or empty folder as --out.")
    if not (resumes or (out / _READY).exists()):
        _refuse_contents(out)  # and again under the lock, as another run may be finishing
    is_new, lock = not out.exists(), FileLock(out / _LOCK, blocking=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{out} is in use by another run; give another folder as --out.") from error
    except OSError as error:
        raise InputError(f"{out} cannot be written to ({error.strerror}); give another folder as --out.") from error
    try:
        if (out / _READY).exists():  # a run was killed in the moment of handing over
            _hand_over(out)
        if not resumes:
            _refuse_contents(out)
        yield
    except KeyboardInterrupt:
        if (out / _JOURNALS).exists():
            log.info("Stopped. The same command goes on from here.")
        raise
    finally:
        lock.release()
        with suppress(OSError):
            (out / _LOCK).unlink(missing_ok=True)
            if is_new:
                out.rmdir()  # succeeds only if the run left nothing


@contextmanager
def _replacing(out: Path) -> Iterator[Path]:
    """Stage inside `out`, which may be a mount point or the working directory and so cannot be renamed."""
    staging = out / _STAGING
    shutil.rmtree(staging, ignore_errors=True)  # what a killed run left
    staging.mkdir()
    try:
        yield staging
        staging.rename(out / _READY)
        _hand_over(out)
    except Exception as error:  # each library that writes a file has its own error for a full disk
        if shutil.disk_usage(out).free < _FULL_BELOW:
            raise DiskFullError(
                f"The disk of {out} is full; make room, and the same command goes on from here."
            ) from error
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _hand_over(out: Path) -> None:
    """The results go last, so their presence means that the run is whole."""
    for entry in sorted((out / _READY).iterdir(), key=lambda entry: entry.name == RESULTS):
        entry.replace(out / entry.name)
    (out / _READY).rmdir()


def _refuse_overwriting(staging: Path, out: Path) -> None:
    if taken := [entry.name for entry in staging.iterdir() if os.path.lexists(out / entry.name)]:
        kept = staging.rename(out / f"unspur-{os.getpid()}")
        raise InputError(f"{listing(taken)} appeared in {out} during the run, so the results are in {kept}.")


def _refuse_contents(out: Path) -> None:
    if out.exists() and (others := sorted(entry.name for entry in out.iterdir() if is_visible(entry.name))):
        raise InputError(f"{out} already holds {listing(others, 3)}; give a new or empty folder as --out.")
