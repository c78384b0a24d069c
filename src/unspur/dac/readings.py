"""A decomposer's masks, read as marking the object or the shortcut."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from torch import Tensor

from unspur.dac.attribution import last_block_maps
from unspur.dac.decomposers import Decomposer, Own, PerImage, Predict
from unspur.dac.foreground import Foreground
from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.errors import InputError

LooksAt = Literal["object", "shortcut"]


@dataclass(frozen=True)
class Masks:
    """The variant that a repair chose, able to mask further training images."""

    decomposer: Decomposer
    looks_at: LooksAt
    predict: Predict
    examples: Tensor
    """Some of the training rows that it composed, shuffled."""
    pairs: Tensor
    """(M, 2): the rows that gave each composite its core and the rest."""
    attributions: Sequence[Decomposer]
    """The decomposers that mark where the model looks, to which `looks_at` applies."""
    foreground: Foreground | None
    """DINOv2, if the whole network is to be trained."""
    anchor: Decomposer | None
    """What marked the object, if that settled how these masks are read."""

    def cores(self, rows: Tensor, images: Tensor) -> Tensor:
        return as_core(self.decomposer.masks(rows, images), self.looks_at)

    def for_all_of(self, train: Split, engine: Engine) -> "Masks":
        """For the split that the repair's training images were a sample of."""
        decomposer = self.decomposer
        if isinstance(decomposer, PerImage):
            decomposer = replace(
                decomposer, maps=lambda rows, images: engine.maps(last_block_maps, images), labels=train.labels
            )
        elif isinstance(decomposer, Own):
            decomposer = replace(decomposer, paths=train.masks)
        return replace(self, decomposer=decomposer)


def check_reading(looks_at: str | None) -> None:
    if looks_at not in (None, *get_args(LooksAt)):
        raise InputError(f"--looks-at must be object or shortcut, not {looks_at!r}.")


def as_core(masks: Tensor, reading: LooksAt) -> Tensor:
    return masks if reading == "object" else ~masks
