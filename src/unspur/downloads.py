"""Every download goes through here, so that HF_HUB_OFFLINE=1 stops them all and a missing network costs seconds.

The hub's client would go on retrying, and torchvision would wait for ever.
"""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants, get_session, hf_hub_download, try_to_load_from_cache

from unspur.errors import InputError, first_line
from unspur.tracker import log

_PATIENCE, _STALLED = 4, 15


class UnavailableError(InputError):
    """A model that unspur can do without is not to be had. The message has no full stop, so that it can go on."""


def downloads_are_off() -> bool:
    return constants.HF_HUB_OFFLINE


def fetch_files(title: str, repository: str, names: Sequence[str], megabytes: int) -> list[Path]:
    """Files of the hub, from the local cache if they are all there. The hub's client draws the progress bar."""
    cached = [try_to_load_from_cache(repository, name) for name in names]
    if all(isinstance(path, str) for path in cached):
        return [Path(str(path)) for path in cached]
    if downloads_are_off():
        raise UnavailableError(f"{title} is not on this machine, and HF_HUB_OFFLINE turns downloads off")
    if not _answers():
        raise UnavailableError(f"{title} cannot be fetched, as the Hugging Face hub cannot be reached")
    log.info("Fetching %s (%d MB), which is needed only once. HF_HUB_OFFLINE=1 turns downloads off.", title, megabytes)
    try:
        return [Path(hf_hub_download(repository, name)) for name in names]
    except Exception as error:  # the hub client raises many kinds
        raise UnavailableError(f"{title} cannot be fetched ({first_line(error)})") from error


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """If the hub does not answer, the block reads the local cache alone, and its failure is put down to that."""
    was_offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, constants.HF_HUB_OFFLINE or not _answers()
    try:
        yield
    except Exception as error:
        if was_offline:
            raise InputError(
                f"{name} is not on this machine, and HF_HUB_OFFLINE turns downloads off; "
                "unset it, or give a local model."
            ) from error
        if constants.HF_HUB_OFFLINE:
            raise InputError(
                f"{name} is not on this machine, and the Hugging Face hub cannot be reached; "
                "connect, or give a local model."
            ) from error
        raise
    finally:
        constants.HF_HUB_OFFLINE = was_offline


@contextmanager
def giving_up() -> Iterator[None]:
    """Within the block, a download through urllib fails once it has stalled."""
    usual = socket.getdefaulttimeout()
    socket.setdefaulttimeout(usual or _STALLED)
    try:
        yield
    finally:
        socket.setdefaulttimeout(usual)


def _answers() -> bool:
    try:
        get_session().head(constants.ENDPOINT, timeout=_PATIENCE)
    except Exception:  # its HTTP library differs between releases
        return False
    return True
