"""Lets a module in memory remember its preprocessing, classes and history, as a model's folder does."""

import uuid
import zlib
from dataclasses import replace

import torch
from torch import nn

from unspur.data.history import History
from unspur.models.classifier import Classifier
from unspur.models.libraries import Opened
from unspur.models.preprocessing import Preprocessing

_ATTRIBUTE = "unspur"
_HISTORIES: dict[str, History] = {}
"""By a stamp's key. They stay in this process, so that a pickled module tells nothing of the images."""


def stamp(classifier: Classifier) -> None:
    """The stamp holds none of unspur's types, so the module can be pickled and used without it."""
    _HISTORIES[key := uuid.uuid4().hex] = classifier.history
    vars(classifier.network)[_ATTRIBUTE] = {
        "label_names": list(classifier.names),
        "preprocessing": classifier.preprocessing.config(),
        "processor": classifier.preprocessing.processor,
        "history_key": key,
        "checksum": _checksum(classifier.network),
    }


def read(opened: Opened) -> tuple[Opened, History]:
    """Take the stamp off, if there is one. Weights that have changed since may have been trained on anything."""
    found = vars(opened.network).pop(_ATTRIBUTE, None)
    if found is None:
        return opened, History()
    preprocessing = replace(Preprocessing.from_config(found["preprocessing"]), processor=found["processor"])
    # A module that was pickled before release 0.4 holds its own.
    history = History(**found["history"]) if "history" in found else _HISTORIES.get(found["history_key"], History())
    history = replace(history, complete=history.complete and found["checksum"] == _checksum(opened.network))
    return replace(opened, preprocessing=preprocessing, described=True, names=found["label_names"]), history


def _checksum(network: nn.Module) -> list[int]:
    tensors = (tensor.detach().cpu().flatten().contiguous() for tensor in network.parameters())
    return [zlib.crc32(tensor.view(torch.uint8).numpy().data) for tensor in tensors]
