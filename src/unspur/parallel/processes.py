"""Several processes on one run, through Accelerate.

Every process runs the same code on the same values, and they part only inside the functions here. So each must reach
these calls in the same order, from its main thread. In a single process they cost nothing.
"""

import atexit
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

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

    if 0 < torch.cuda.device_count() < int(os.environ.get("LOCAL_WORLD_SIZE", 1)):
        raise InputError(
            "There are more processes than GPUs; start fewer, or set CUDA_VISIBLE_DEVICES= to use the CPU."
        )
    _state = PartialState(cpu=not torch.cuda.is_available())
    atexit.register(_state.destroy_process_group)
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
    for process, part in enumerate(_gathered(together(lambda: list(work(items[rank() :: count()]))))):
        results[process :: count()] = part
    return results


def from_leader(make: Callable[[], T]) -> T:
    """Only the leader calls `make`. The others wait for it, and get its result or its error."""
    made = together(lambda: [make() if leads() else None])
    if _state:
        from accelerate.utils import broadcast_object_list

        broadcast_object_list(made.copy() if leads() else made)
    return cast(T, made[0])


def together(make: Callable[[], T]) -> T:
    """Each process gets its own result. An error in one is raised in all, so that all take the same way on."""
    try:
        value = make()
    except Exception as error:
        _gathered(error)
        raise
    if failure := next(filter(None, _gathered(None)), None):
        raise failure
    return value


def require_same(what: str, value: object) -> None:
    if any(each != value for each in _gathered(value)):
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


def _gathered(value: T) -> list[T]:
    if _state is None:
        return [value]
    from accelerate.utils import gather_object

    return gather_object([value])
