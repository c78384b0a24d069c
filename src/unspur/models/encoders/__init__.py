"""Frozen, pretrained encoders, which know more of the world than the user's training images show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from unspur.models.classifier import Classifier


@dataclass(frozen=True)
class Encoder:
    name: str
    classifier: Classifier
    """Its head is of no use."""
    embed_names: Callable[[Sequence[str]], Tensor] | None = None
    """From class names to unit vectors (K, D) in the space of its embeddings, if it was trained with text."""
