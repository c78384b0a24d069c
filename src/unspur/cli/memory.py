"""Settings for a process that does nothing but run one command. The Python functions leave their caller's alone."""

import atexit
import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # mallopt's names for them


def tune_memory() -> None:
    # torch's modules are millions of objects, and sweeping them again and again, and at exit, costs over a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # glibc would hand each batch's activations back to the system, and the next batch would fault them all in again.
    if platform.libc_ver()[0] == "glibc":
        for name, value in {_TRIM_THRESHOLD: 2**30, _MMAP_THRESHOLD: 2**25, _ARENA_MAX: 1}.items():
            ctypes.CDLL(None).mallopt(name, value)
