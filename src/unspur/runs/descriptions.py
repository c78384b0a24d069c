"""How a run's data and model are described in its results."""

from collections.abc import Sequence, Sized
from typing import Any

import torch

from unspur.data.rows import Data
from unspur.models import files
from unspur.models.classifier import Classifier

IN_MEMORY = "in memory"


def describe_data(data: Data, classes: Sequence[str], train: Sized, val: Sized, test: Sized) -> dict[str, Any]:
    return {
        "fingerprint": data.fingerprint,
        "classes": list(classes),
        "counts": {"train": len(train), "val": len(val), "test": len(test)},
        "skipped": list(map(str, data.skipped)),
    }


def describe_model(model: files.ModelLike, checkpoint: object, classifier: Classifier) -> dict[str, Any]:
    return {
        "model": IN_MEMORY if isinstance(model, torch.nn.Module) else str(model),
        "checkpoint": None if checkpoint is None else str(checkpoint),
        "library": classifier.library,
        "architecture": classifier.architecture,
        "preprocessing": classifier.preprocessing.config(),
    }
