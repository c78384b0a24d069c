"""A network's last linear layers, found by watching it run, and read and written as one head."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unspur.errors import InputError

_LINKS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda logits: logits,
    lambda logits: logits.softmax(1),
    lambda logits: logits.log_softmax(1),
    torch.sigmoid,
    F.logsigmoid,
)


class Head(NamedTuple):
    """One linear head, (K, D) and (K,), or a stack of them with further dimensions in front."""

    weight: Tensor
    bias: Tensor

    def __call__(self, embeddings: Tensor) -> Tensor:
        """(N, D) to logits (..., N, K)."""
        weight, bias = self.weight.flatten(0, -2).to(embeddings.device), self.bias.flatten().to(embeddings.device)
        return F.linear(embeddings, weight, bias).unflatten(1, self.bias.shape).movedim(0, -2)

    def scaled(self, factors: Tensor | float) -> "Head":
        """The factors have the dimensions of a stack, and may make one of a single head."""
        factors = torch.as_tensor(factors)[..., None]
        return Head(factors[..., None] * self.weight, factors * self.bias)

    def plus(self, other: "Head") -> "Head":
        return Head(self.weight + other.weight, self.bias + other.bias)

    def at(self, index: Any) -> "Head":
        """Part of a stack."""
        return Head(self.weight[index], self.bias[index])

    def unscaled(self, mean: Tensor, scale: Tensor) -> "Head":
        """A head for (features - mean) / scale, as one for the features themselves."""
        weight = self.weight / scale
        return Head(weight, self.bias - weight @ mean)

    def per_class(self) -> "Head":
        """A head with one logit z as a head for two classes, -z/2 and z/2, whose softmax is the sigmoid of z."""
        return self if len(self.bias) > 1 else Head(*(torch.cat([-tensor, tensor]) / 2 for tensor in self))


def is_linear(module: nn.Module) -> bool:
    if isinstance(module, nn.Conv2d):
        return module.kernel_size == module.stride == (1, 1) and module.groups == 1
    return isinstance(module, nn.Linear)


def read_head(layers: Sequence[Any]) -> Head:
    """The head that gives the mean of the layers' outputs from their inputs side by side. It keeps their gradients."""
    weight = torch.cat([layer.weight.flatten(1) for layer in layers], 1)
    bias = sum((layer.bias for layer in layers if layer.bias is not None), weight.new_zeros(len(weight)))
    return Head(weight / len(layers), bias / len(layers))


def write_head(layers: Sequence[Any], head: Head) -> None:
    """The reverse of `read_head(layers).per_class()`. A layer without a bias is given one."""
    if len(layers[0].weight) == 1:
        head = Head(*(tensor[1:] - tensor[:1] for tensor in head))
    weights = (len(layers) * head.weight).split([layer.weight.shape[1] for layer in layers], 1)
    for layer, weight in zip(layers, weights, strict=True):
        layer.weight, layer.bias = (
            nn.Parameter(tensor.detach().to(layer.weight, copy=True).contiguous(), requires_grad=False)
            for tensor in (weight.reshape(layer.weight.shape), head.bias)
        )


def reset_layer(layer: Any, outputs: int) -> None:
    """Give a linear layer this many outputs, and untrained weights."""
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", outputs)
    for name, old in list(layer.named_parameters(recurse=False)):
        setattr(layer, name, nn.Parameter(old.new_empty(outputs, *old.shape[1:]), old.requires_grad))
    layer.reset_parameters()


@contextmanager
def listening(layers: Sequence[nn.Module]) -> Iterator[Callable[[], Tensor]]:
    """Yield a function that gives the embeddings (B, D) which the layers received in the latest forward pass."""
    heard: dict[int, Tensor] = {}  # by position, since the ONNX exporter hands hooks a proxy of their module

    def hear(at: int, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        heard[at] = inputs[0]

    with ExitStack() as hooks:
        for at, layer in enumerate(layers):
            hooks.enter_context(layer.register_forward_pre_hook(partial(hear, at)))
        yield lambda: torch.cat([_pooled(layer, heard[at]) for at, layer in enumerate(layers)], 1)


def find_head(network: nn.Module, images: Tensor) -> tuple[str, ...]:
    """The names of the last layer, or of the last two if their logits are averaged. Empty if neither gives the output.

    A softmax or a sigmoid may follow. Large offsets are added to the last layers' outputs, as if to their biases, so
    that nothing else passes for linear on the small logits of a probe.
    """
    names = {module: name for name, module in network.named_modules() if is_linear(module)}
    calls: list[Any] = []
    with ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_pre_hook(lambda own, inputs: calls.append(own)))
        output = scores_in(network(images))
    if output is None or not calls:
        return ()
    if output.shape[:1] != images.shape[:1]:  # as from view(-1, n) at the wrong size
        raise RuntimeError("it does not give one output for each image")
    if not output.isfinite().all():
        raise InputError("The model gives outputs that are not finite; its weights may be damaged.")
    for count in (1, 2):
        layers = calls[-count:]
        if all(len(layer.weight) * len(images) == output.numel() for layer in layers) and _fits(
            network, images, layers
        ):
            return tuple(names[layer] for layer in layers)
    return ()


def scores_in(output: Any) -> Tensor | None:
    """The class scores in whatever a network returns."""
    if isinstance(output, Mapping):
        output = output.get("logits", list(output.values()))
    if isinstance(output, tuple | list):
        output = next(iter(output), None)
    return output if isinstance(output, Tensor) else None


def _fits(network: nn.Module, images: Tensor, layers: Sequence[Any]) -> bool:
    count = len(layers[0].weight)
    offsets = torch.linspace(-3, 2, len(images) * count).view(len(images), count)

    def shift(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
        shape = (count, 1, 1) if isinstance(layer, nn.Conv2d) else (*[1] * (output.ndim - 2), count)
        return output + offsets.view(-1, *shape)

    with ExitStack() as hooks, listening(layers) as embeddings:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(shift))
        output = scores_in(network(images))
    assert output is not None
    logits, output = read_head(layers)(embeddings()) + offsets, output.reshape(offsets.shape)
    return any((link(logits) - output).abs().max() <= 1e-3 * (1 + output.abs().max()) for link in _LINKS)


def _pooled(layer: nn.Module, inputs: Tensor) -> Tensor:
    """A layer that is applied at every position, and then averaged, could as well be applied to the average."""
    if isinstance(layer, nn.Conv2d):
        return inputs.mean((2, 3))
    # A bare squeeze() also drops the dimension of a batch of one.
    return torch.atleast_2d(inputs) if inputs.ndim <= 2 else inputs.flatten(1, -2).mean(1)
