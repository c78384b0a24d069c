"""The activations that attribution reads, found by watching a network run, so that nobody names a layer."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from unspur.models.heads import listening

Grid = tuple[int, int]

_FINE_STRIDE = 8
_MOST_EXTRA_TOKENS = 8


@dataclass(frozen=True)
class Tap:
    """A module's output that is laid out over the image."""

    module: str | None
    """None for the images themselves."""
    call: int
    """Which of the module's calls in a pass, since a network may use one module in many places."""
    layout: Literal["NCHW", "NHWC", "tokens"]
    grid: Grid
    attended: bool = False
    """Whether attention lies between it and the head."""

    def as_map(self, tensor: Tensor) -> Tensor:
        """The output, or its gradient, as (B, C, h, w). Class, distillation and register tokens are dropped."""
        if self.layout == "tokens":
            tensor = tensor[:, -math.prod(self.grid) :].unflatten(1, self.grid)
        return tensor if self.layout == "NCHW" else tensor.permute(0, 3, 1, 2)

    def run(self, network: nn.Module, images: Tensor) -> Tensor:
        """Run the network, and return this output as the leaf that all later results have a gradient for."""
        leaves: list[Tensor] = []
        calls = itertools.count()

        def cut(tensor: Tensor) -> Tensor:
            torch.set_grad_enabled(True)  # a frozen backbone may run under no_grad
            leaves.append(tensor.detach().requires_grad_())
            return leaves[0].clone()  # the next layer may work in place

        def hook(module: nn.Module, inputs: object, output: Any) -> Any:
            if next(calls) != self.call:
                return output
            return (cut(output[0]), *output[1:]) if isinstance(output, tuple) else cut(output)

        if self.module is None:
            network(cut(images))
        else:
            with network.get_submodule(self.module).register_forward_hook(hook):
                network(images)
        return leaves[0]


@dataclass(frozen=True)
class Taps:
    last: Tap
    """The last one whose cells bear on the logits: under a class token, that is the input of the last block."""
    fine: Tap
    """The one nearest to stride 8, or the middle one in a transformer that keeps one grid throughout."""
    attention: bool
    """Whether the network is a transformer, in whole or in part."""


@torch.enable_grad()
def find_taps(network: nn.Module, head: Sequence[nn.Module], images: Tensor) -> Taps | None:
    """None if no gradient leads back from the head. Only outputs that every path to the head crosses are considered."""
    size = (images.shape[2], images.shape[3])
    images = images.detach().requires_grad_().clone()
    outputs = {images.grad_fn: (Tap(None, 0, "NCHW", size), images)}
    with _recording(network, images, outputs), listening(head) as embeddings:
        network(images)
    embedding = embeddings()
    crossed: list[tuple[Tap, Tensor]] = []
    for node, attended in reversed(list(_bottlenecks(embedding))):
        if node in outputs:
            tap, tensor = outputs[node]
            # A grid that grows, as under VGG's adaptive pooling, holds nothing new.
            if not crossed or math.prod(tap.grid) <= math.prod(crossed[-1][0].grid):
                crossed.append((replace(tap, attended=attended), tensor))
    if any(tap.layout == "tokens" for tap, _ in crossed):
        direction = torch.randn(embedding.shape, generator=torch.Generator().manual_seed(0))
        gradients = torch.autograd.grad(embedding, [tensor for _, tensor in crossed], direction)
        crossed = [each for each, gradient in zip(crossed, gradients, strict=True) if each[0].as_map(gradient).any()]
    if not crossed:
        return None
    taps = [tap for tap, _ in crossed]
    attention = taps[0].attended
    fine = min(reversed(taps), key=lambda tap: abs(math.log(math.prod(size) / math.prod(tap.grid) / _FINE_STRIDE**2)))
    if attention and fine.grid == taps[-1].grid:
        alike = [tap for tap in taps if tap.grid == fine.grid]
        fine = alike[len(alike) // 2]
    return Taps(taps[-1], fine, attention)


@contextmanager
def _recording(network: nn.Module, images: Tensor, outputs: dict[Any, tuple[Tap, Tensor]]) -> Iterator[None]:
    """File each output that lies over the image under its autograd node. The outermost module names it."""
    size = patches = (images.shape[2], images.shape[3])
    calls: Counter[str] = Counter()

    def recorder(name: str) -> Callable[..., None]:
        def record(module: nn.Module, inputs: object, output: Any) -> None:
            nonlocal patches
            tensor = output[0] if type(output) is tuple and output else output
            if isinstance(tensor, Tensor) and tensor.grad_fn and tensor.shape[:1] == images.shape[:1]:
                if isinstance(module, nn.Conv2d):
                    patches = (tensor.shape[2], tensor.shape[3])
                if (tap := _tap(name, calls[name], tensor.shape, size, patches)) and math.prod(tap.grid) > 1:
                    outputs[tensor.grad_fn] = (tap, tensor)
            calls[name] += 1

        return record

    def differentiate(module: nn.Module, inputs: object) -> None:
        torch.set_grad_enabled(True)

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(differentiate))
            hooks.enter_context(module.register_forward_hook(recorder(name)))
        yield


def _tap(name: str, call: int, shape: Sequence[int], size: Grid, patches: Grid) -> Tap | None:
    """Read a layout from a shape. `patches` is the grid of the latest convolution."""

    def skew(grid: Grid) -> float:
        """How many cells a grid is from the image's proportions."""
        return abs(grid[0] * size[1] - grid[1] * size[0]) / max(size) if max(grid) <= 2 * max(size) else math.inf

    if len(shape) == 4:
        first, last = (shape[2], shape[3]), (shape[1], shape[2])
        if skew(first) <= 2 or first == patches:
            return Tap(name, call, "NCHW", first)
        return Tap(name, call, "NHWC", last) if skew(last) <= 2 else None
    if len(shape) == 3 and shape[2] > 1:
        strided = [
            (rounded(size[0] / stride), rounded(size[1] / stride))
            for stride in (2, 4, 7, 8, 14, 16, 28, 32, 64)
            for rounded in (math.floor, math.ceil)
        ]
        for grid in (patches, *sorted(strided, key=math.prod, reverse=True)):
            if math.prod(grid) > 1 and 0 <= shape[1] - math.prod(grid) <= _MOST_EXTRA_TOKENS:
                return Tap(name, call, "tokens", grid)
    return None


def _bottlenecks(result: Tensor) -> Iterator[tuple[Any, bool]]:
    """The autograd nodes that every path to a result crosses, latest first, each with whether attention follows it."""
    frontier: set[Any] = {result.grad_fn} - {None}
    later = ""
    while frontier:
        node = max(frontier, key=lambda each: each._sequence_nr())
        frontier.remove(node)
        if not frontier:
            yield node, "Attention" in later or ("Softmax" in later and "Bmm" in later)
        later += node.name()
        frontier |= {earlier for earlier, _ in node.next_functions if earlier and earlier.next_functions}
