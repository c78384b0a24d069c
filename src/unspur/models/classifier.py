"""A network seen as a backbone and one linear head, whatever its architecture."""

import copy
import hashlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from unspur.data.history import History
from unspur.errors import InputError
from unspur.models.anatomy import Anatomy, dissect
from unspur.models.heads import Head, listening, read_head, reset_layer, write_head
from unspur.models.libraries import Library, timm_models
from unspur.models.preprocessing import Preprocessing
from unspur.models.taps import Tap, Taps

_SMALLEST_SIDE = 32  # most CNNs shrink each side 32 times


@dataclass(frozen=True)
class Classifier:
    network: Any
    """Our own copy of the user's nn.Module, in eval mode and float32, with gradients off. It may return probabilities,
    one logit or an object, so call `logits` and not the network."""
    preprocessing: Preprocessing
    classes: tuple[str, ...] | None
    """The name of each class, if the model came with names."""
    history: History
    library: Library
    """Whose format it is saved in."""
    architecture: str
    anatomy: Anatomy

    @property
    def head_layers(self) -> list[Any]:
        return [self.network.get_submodule(name) for name in self.anatomy.head]

    @property
    def head(self) -> Head:
        """A row for each class, even where the network has one logit for two."""
        return Head(*(tensor.detach().cpu() for tensor in read_head(self.head_layers).per_class()))

    @property
    def outputs(self) -> int:
        """The number of classes."""
        return max(len(self.head_layers[0].weight), 2)

    @property
    def names(self) -> tuple[str, ...]:
        """The classes, or their indices where the model has no names."""
        return self.classes or tuple(map(str, range(self.outputs)))

    @property
    def taps(self) -> Taps:
        self.check_repairable()
        assert self.anatomy.taps is not None
        return self.anatomy.taps

    @property
    def is_transformer(self) -> bool:
        return self.anatomy.taps is not None and self.anatomy.taps.attention

    def listening(self) -> AbstractContextManager[Callable[[], Tensor]]:
        """Yield a function that gives the embeddings of the latest forward pass."""
        return listening(self.head_layers)

    def embed(self, images: Tensor) -> Tensor:
        """The head's input, (B, D)."""
        with self.listening() as embeddings:
            self.network(self._laid_out(images))
        return embeddings()

    def logits(self, images: Tensor) -> Tensor:
        """(B, K), differentiable with respect to the network, in either of its modes."""
        return read_head(self.head_layers).per_class()(self.embed(images))

    @torch.enable_grad()
    def tapped(self, images: Tensor, tap: Tap) -> tuple[Tensor, Tensor]:
        """The logits, and the activations at a tap as a leaf. Only what follows the tap is differentiated."""
        with self.listening() as embeddings:
            leaf = tap.run(self.network, self._laid_out(images))
        return self.head(embeddings()), leaf

    def weights(self, head: bool = True) -> dict[str, Any]:
        heads = () if head else tuple(f"{name}." for name in self.anatomy.head)
        return {name: tensor for name, tensor in self.network.state_dict().items() if not name.startswith(heads)}

    def with_weights(self, weights: dict[str, Any]) -> "Classifier":
        """Those that are not given stay."""
        changed = self.copy()
        state = changed.network.state_dict()  # it carries the layers' versions, which some need in order to load
        state.update(weights)
        changed.network.load_state_dict(state)
        return changed

    def fingerprint(self, head: bool = True) -> str:
        """A hash of the weights."""
        hashed = hashlib.sha256()
        for tensor in self.weights(head).values():
            if isinstance(tensor, Tensor):
                hashed.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
        return hashed.hexdigest()

    def copy(self, sharing: Iterable[Tensor] = ()) -> "Classifier":
        # deepcopy refuses the activations that some modules keep from their latest pass.
        kept = (value for layer in self.network.modules() for value in vars(layer).values())
        memo = {id(value): value.detach() for value in kept if isinstance(value, Tensor) and not value.is_leaf}
        return replace(self, network=copy.deepcopy(self.network, memo | {id(each): each for each in sharing}))

    def twin(self) -> "Classifier":
        """A copy that shares the weights."""
        return self.copy([*self.network.parameters(), *self.network.buffers()])

    def with_head(self, head: Head) -> "Classifier":
        """A layer without a bias gets one, which `with_bias_folded` takes away again."""
        changed = self.copy()
        write_head(changed.head_layers, head)
        return changed

    @property
    def has_added_bias(self) -> bool:
        return not self.anatomy.biased and all(layer.bias is not None for layer in self.head_layers)

    def with_bias_folded(self, embeddings: Tensor) -> "Classifier":
        """Move the bias into the weights, along the direction in which these embeddings (N, D) are nearest to 1."""
        features = embeddings.double()
        gram = features @ features.T
        gram.diagonal().add_(1e-5 * gram.diagonal().mean() + 1e-12)
        direction = (features.T @ torch.linalg.solve(gram, features.new_ones(len(gram)))).float()
        weight, bias = self.head
        changed = self.with_head(Head(weight + bias[:, None] * direction, bias))
        for layer in changed.head_layers:
            layer.bias = None
        return changed

    def with_new_classes(self, classes: tuple[str, ...]) -> "Classifier":
        """The same backbone under an untrained head. One logit stays one logit if there are two classes."""
        changed = self.copy()
        for layer in changed.head_layers:
            reset_layer(layer, 1 if (len(layer.weight), len(classes)) == (1, 2) else len(classes))
        return replace(changed, classes=classes)

    def with_preprocessing(self, preprocessing: Preprocessing) -> "Classifier":
        """At a new size the network is examined again, and a timm model that is built for one size is rebuilt."""
        if preprocessing.size == self.preprocessing.size:
            return replace(self, preprocessing=preprocessing)
        network = self.network
        if self.library == "timm":
            network = timm_models.at_size(network, preprocessing.size, len(self.head_layers[0].weight))
        anatomy = dissect(network, self.architecture, preprocessing.input_size)
        return replace(self, network=network, preprocessing=preprocessing, anatomy=anatomy)

    def fitted_to(self, size: tuple[int, int]) -> "Classifier":
        """Taking images of this size whole, if they are no larger than its usual ones and the network can."""
        if size[0] * size[1] > self.preprocessing.size[0] * self.preprocessing.size[1]:
            return self
        step = timm_models.size_step(self.network) if self.library == "timm" else 1
        height, width = (step * round(max(side, _SMALLEST_SIDE) / step) for side in size)
        try:
            return self.with_preprocessing(self.preprocessing.whole_image_at((height, width)))
        except InputError:
            return self

    def check_repairable(self) -> None:
        if self.anatomy.taps is None:
            raise InputError(
                f"No gradient leads from the last layer of {self.architecture} back to the image, so unspur cannot see "
                "where it looks; take any detach() out of its forward method."
            )

    def _laid_out(self, images: Tensor) -> Tensor:
        return images.contiguous() if self.anatomy.memory_format == torch.contiguous_format else images
