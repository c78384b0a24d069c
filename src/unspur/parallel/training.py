"""Training in several processes, with the result of one: each runs a slice of every batch, and all share the loss."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from unspur.parallel import processes


def own_slice(size: int) -> slice:
    rank, count = processes.rank(), processes.count()
    return slice(size * rank // count, size * (rank + 1) // count)


def whole(part: Tensor, size: int) -> Tensor:
    """A batch, from each process's own slice of it."""
    if processes.count() == 1:
        return part
    padded = part.new_zeros(size, *part.shape[1:])
    padded[own_slice(size)] = part
    return processes.summed(padded)


def in_slices(run: Callable[[Tensor], Sequence[Tensor]], images: Tensor) -> Sequence[Tensor]:
    """`run(images)`, where each process runs only its slice. A loss may then mix the images in any way."""
    if not 1 < processes.count() <= len(images):
        return run(images)
    # Dropout must differ between the slices, while all later draws stay the same in every process.
    seed = zlib.crc32(images.sum((1, 2, 3)).cpu().numpy().tobytes())
    with torch.random.fork_rng([images.device] if images.is_cuda else []), _SharedStatistics():
        torch.manual_seed(seed + processes.rank())
        parts = run(images[own_slice(len(images))])
    return [whole(part, len(images)) for part in parts]


def average_gradients(parameters: Iterable[nn.Parameter]) -> None:
    if processes.count() == 1:
        return
    gradients = [each.grad for each in parameters if each.grad is not None]
    mean = processes.summed(torch.cat([each.flatten() for each in gradients])) / processes.count()
    for gradient, part in zip(gradients, mean.split([each.numel() for each in gradients]), strict=True):
        gradient.copy_(part.view(gradient.shape))


class _SharedStatistics(TorchFunctionMode):
    """Batch norm over the whole batch. torch's SyncBatchNorm needs a GPU, and would replace the user's own layers."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if function is F.batch_norm else function)(*args, **kwargs or {})


def _batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return F.batch_norm(inputs, running_mean, running_var, weight, bias, False, momentum, eps)
    values = inputs.float().movedim(1, -1)
    flat = values.flatten(0, -2)
    variance, mean = (each.double() for each in torch.var_mean(flat, 0, correction=0))
    count, total, squares = processes.summed(len(flat) * torch.stack([torch.ones_like(mean), mean, variance + mean**2]))
    mean, variance = (total / count).float(), (squares / count - (total / count) ** 2).float()
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_((variance * count / (count - 1)).detach().float(), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return ((values - mean) * scale + (0 if bias is None else bias)).movedim(-1, 1).to(inputs.dtype)
