"""Keeps a missing network from costing minutes: the hub's client goes on retrying, and torchvision waits for ever."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import constants, get_session

from unspur.errors import InputError

_PATIENCE, _STALLED = 4, 15


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """If the hub does not answer, the block reads the local cache alone, and its failure is put down to that."""
    was_offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, constants.HF_HUB_OFFLINE or not _answers()
    try:
        yield
    except Exception as error:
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
