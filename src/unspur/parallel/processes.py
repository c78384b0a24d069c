"""Several processes on one run, through Accelerate.

Every process runs the same code on the same values, and they part only inside the functions here. So each must reach
these calls in the same order, from its main thread. In a single process they cost nothing.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from unspur.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

_state: Any = None


def join_processes() -> None:
    """Share all later work among the processes that torchrun or `accelerate launch` started, if there are several.

    Each of them must then make the same calls of unspur, with the same arguments.
    """
    global _state
    if _state is not None or int(os.environ.get("WORLD_SIZE", 1)) < 2 or "RANK" not in os.environ:
        return
    from accelerate import PartialState  # slow to import

    _state = PartialState(cpu=not torch.cuda.is_available())
    # Unlike arithmetic could lead them to different choices, and so to work that does not fit together.
    hardware = torch.cpu.get_capabilities().get("cpu_name"), torch.cuda.is_available() and torch.cuda.get_device_name()
    require_same("processor, thread count or version of torch", (hardware, torch.get_num_threads(), torch.__version__))


def count() -> int:
    return _state.num_processes if _state else 1


def rank() -> int:
    return _state.process_index if _state else 0


def leads() -> bool:
    """Whether this is the one process that prints and saves."""
    return rank() == 0


def own_gpu() -> torch.device:
    return _state.device if _state and _state.device.type == "cuda" else torch.device("cuda")


def dealt_out(work: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T]) -> list[R]:
    """`work` maps some items to their results, on the CPU. Each process does its part, and gets every result."""
    results: list[Any] = [None] * len(items)
    for process, part in enumerate(_from_each(lambda: list(work(items[rank() :: count()])))):
        results[process :: count()] = part
    return results


def from_leader(make: Callable[[], T]) -> T:
    """Only the leader calls `make`. The others wait for it, and get its result or its error."""
    return _from_each(lambda: make() if leads() else None)[0]  # type: ignore[return-value]


def require_same(what: str, value: object) -> None:
    if any(each != value for each in _from_each(lambda: value)):
        raise InputError(f"The processes differ in their {what}; give each the same.")


def summed(tensor: Tensor) -> Tensor:
    """The sum of every process's tensor. Its gradient is summed likewise."""
    return _Sum.apply(tensor) if _state else tensor


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        from accelerate.utils import reduce

        return reduce(tensor.contiguous().to(_state.device), "sum").to(tensor.device)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return summed(gradients[0])


def _from_each(make: Callable[[], T]) -> list[T]:
    """An error in one process is raised in all, so that none is left waiting."""
    if _state is None:
        return [make()]
    from accelerate.utils import gather_object

    own: tuple[Any, Exception | None]
    try:
        own = make(), None
    except Exception as error:
        own = None, error
    outcomes = gather_object([own])
    outcomes[rank()] = own
    for _, failure in outcomes:
        if failure:
            raise failure
    return [value for value, _ in outcomes]
