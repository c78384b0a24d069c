"""A network seen as a backbone and one linear head, whatever its architecture."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unspur.data.history import History
from unspur.errors import InputError, first_line
from unspur.models.preprocessing import Preprocessing

_FINE_STRIDE = 8


class Head(NamedTuple):
    """One linear head, (K, D) and (K,), or a stack of them with further dimensions in front."""

    weight: Tensor
    bias: Tensor

    def __call__(self, embeddings: Tensor) -> Tensor:
        """(N, D) to logits (..., N, K)."""
        weight, bias = self.weight.flatten(0, -2).to(embeddings.device), self.bias.flatten().to(embeddings.device)
        return F.linear(embeddings, weight, bias).unflatten(1, self.bias.shape).movedim(0, -2)


@dataclass(frozen=True)
class Classifier:
    network: Any
    """A timm model of our own, in eval mode and float32, with gradients off."""
    preprocessing: Preprocessing
    classes: tuple[str, ...] | None
    """The name of each output, if the model came with names."""
    history: History

    @property
    def architecture(self) -> str:
        return self.network.pretrained_cfg.get("architecture", type(self.network).__name__)

    @property
    def fixed_size(self) -> bool:
        return self.network.pretrained_cfg.get("fixed_input_size", False)

    @property
    def head(self) -> Head:
        layer = self.network.get_classifier()
        weight = layer.weight.detach().flatten(1).cpu()  # a 1x1 convolution is a linear layer too
        return Head(weight, torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach().cpu())

    @property
    def outputs(self) -> int:
        return len(self.head.bias)

    @property
    def names(self) -> tuple[str, ...]:
        """The classes, or the outputs' indices where the model has no names."""
        return self.classes or tuple(map(str, range(self.outputs)))

    def feature_map(self, images: Tensor) -> Tensor:
        """The last block's output, (B, C, h, w) for a CNN."""
        return self.network.forward_features(images)

    def pool(self, feature_map: Tensor) -> Tensor:
        """The head's input, (B, D). Some families normalise or add a layer after pooling."""
        return self.network.forward_head(feature_map, pre_logits=True).flatten(1)

    def embed(self, images: Tensor) -> Tensor:
        return self.pool(self.feature_map(images))

    @contextmanager
    def tap_fine_map(self) -> Iterator[list[Tensor]]:
        """Collect the activations of the stage nearest to stride 8, as leaves that the logits have a gradient for."""
        stages = self.network.feature_info
        stage = min(reversed(stages), key=lambda stage: abs(stage["reduction"] - _FINE_STRIDE))
        tapped: list[Tensor] = []

        def tap(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
            tapped.append(output.detach().requires_grad_())
            return tapped[-1].clone()  # the next layer may work in place

        handle = self.network.get_submodule(stage["module"]).register_forward_hook(tap)
        try:
            yield tapped
        finally:
            handle.remove()

    def copy(self) -> "Classifier":
        return replace(self, network=copy.deepcopy(self.network))

    def with_head(self, head: Head) -> "Classifier":
        changed = self.copy()
        layer = changed.network.get_classifier()
        layer.weight.copy_(head.weight.view_as(layer.weight))
        layer.bias.copy_(head.bias)
        return changed

    def with_new_classes(self, classes: tuple[str, ...]) -> "Classifier":
        """The same backbone under an untrained head."""
        changed = self.copy()
        changed.network.reset_classifier(len(classes))
        changed.network.eval().requires_grad_(False)
        return replace(changed, classes=classes, history=replace(self.history, complete=True))

    def check_head(self) -> None:
        """Stop unless the head, applied to the embedding, gives the network's own logits."""
        layer = self.network.get_classifier()
        if not isinstance(layer, nn.Linear | nn.Conv2d):
            raise InputError(f"{self.architecture} does not end in one linear layer, which unspur needs.")
        if self.outputs < 2:
            raise InputError(f"{self.architecture} has one output, and unspur needs one for each class.")
        probe = self._probe()
        try:
            ours, theirs = self.head(self.embed(probe)), self.network(probe)
        except (RuntimeError, AssertionError) as error:
            height, width = self.preprocessing.size
            raise InputError(
                f"{self.architecture} cannot run on {height}x{width} images ({first_line(error)}); set --image-size."
            ) from error
        if not theirs.isfinite().all():
            raise InputError(f"{self.architecture} gives outputs that are not finite; its weights may be damaged.")
        if ours.shape != theirs.shape or (ours - theirs).abs().max() > 1e-3 * (1 + theirs.abs().max()):
            raise InputError(f"The logits of {self.architecture} do not come from one linear layer, as unspur needs.")

    def check_repairable(self) -> None:
        """Stop unless the model has the spatial maps and the kind of head that a repair works on."""
        probe = self._probe()
        feature_map = self.feature_map(probe)
        channels_first = getattr(self.network, "output_fmt", "NCHW") == "NCHW"
        if not (isinstance(feature_map, Tensor) and feature_map.ndim == 4 and channels_first):
            raise InputError(f"{self.architecture} is not a CNN, and only timm's CNNs can be repaired.")
        if self.network.get_classifier().bias is None:
            raise InputError(f"The last layer of {self.architecture} has no bias, which a repaired head needs.")

    def _probe(self) -> Tensor:
        return torch.randn(2, *self.preprocessing.input_size, generator=torch.Generator().manual_seed(0))
