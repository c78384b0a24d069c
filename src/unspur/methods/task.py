"""What a repair method is given, and what it hands back."""

from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch import Tensor

from unspur.data.rows import Split
from unspur.engine.runner import Engine, Features
from unspur.models.classifier import Head


@dataclass(frozen=True)
class Task:
    """There are no test images here, and the training split's groups are blank."""

    engine: Engine
    graph: onnx.ModelProto
    """The backbone, traced."""
    train: Split
    val: Split
    val_features: Features
    generator: torch.Generator


@dataclass(frozen=True)
class Fit:
    head: Head
    cross_validated: Tensor
    """For each validation image, the class predicted by a head that was chosen without it."""
    record: dict[str, Any]
    """What was tried and chosen, for results.json."""
