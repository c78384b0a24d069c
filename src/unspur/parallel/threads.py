"""Runs batches on a machine's cores. Results always come in the order of their items."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

MOST_THREADS = 16
"""More would queue for the interpreter's lock, and each holds a batch in memory."""


def decoders() -> int:
    """How many threads read images for work that is done elsewhere."""
    return min(os.cpu_count() or 1, MOST_THREADS)


def ahead(
    work: Callable[[T], R], items: Iterable[T], threads: int, start: Callable[[], None] | None = None
) -> Iterator[R]:
    """Like `map`, with threads working a few items ahead of the reader. Each thread first calls `start`."""
    pool, pending = ThreadPoolExecutor(threads, initializer=start), deque[Future[R]]()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def side_by_side(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Like `map`, with torch's cores dealt out among the items.

    A core for each batch beats all cores on each operation: none waits for another, or for decoding and Python.
    """
    cores = torch.get_num_threads()
    threads = min(cores, len(items), MOST_THREADS)
    if threads < 2:
        yield from map(work, items)
        return

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call of torch would otherwise undo the next line
        torch.set_num_threads(cores // threads)

    try:
        yield from ahead(work, items, threads, take_share)
    finally:
        torch.set_num_threads(cores)  # threads that are started later inherit the latest number
