"""torchvision's classifiers: by name, and recognised in memory."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision import models

from unspur.downloads import downloads_are_off, giving_up
from unspur.errors import InputError, first_line, listing
from unspur.models.libraries import Opened
from unspur.models.preprocessing import Preprocessing

PREFIX = "torchvision:"
_OPTIONS = ("aux_logits", "transform_input")  # GoogLeNet's and Inception's, which their weights do not show


def knows(name: str) -> bool:
    return name.partition(".")[0] in models.list_models(models)


def owns(network: nn.Module) -> bool:
    return type(network).__module__.startswith("torchvision.models.")


def pretrained(name: str) -> Opened:
    """`name` may choose the weights, as in resnet50.IMAGENET1K_V1."""
    architecture, weights = name.partition(".")[0], _weights(name, "DEFAULT")
    if downloads_are_off() and not Path(torch.hub.get_dir(), "checkpoints", Path(weights.url).name).exists():
        raise InputError(
            f"torchvision's weights for {name} are not on this machine, and HF_HUB_OFFLINE turns downloads off; "
            "unset it, or give a local model."
        )
    try:
        with giving_up():
            network = models.get_model(architecture, weights=weights, progress=False)
    except (OSError, RuntimeError) as error:
        raise InputError(f"torchvision's weights for {name} cannot be fetched ({first_line(error)}).") from error
    return Opened(network, "torchvision", architecture, _preprocessing(weights), True, weights.meta["categories"])


def untrained(name: str, **options: Any) -> Opened:
    architecture, weights = name.partition(".")[0], _weights(name, "IMAGENET1K_V1")
    with warnings.catch_warnings(action="ignore"):
        network = models.get_model(architecture, **options)
    return Opened(network, "torchvision", architecture, _preprocessing(weights))


def variants(name: str) -> Iterator[Opened]:
    """The networks that a checkpoint of this architecture may be for, if it began from torchvision's weights."""
    if name.partition(".")[0] in ("googlenet", "inception_v3"):
        for aux_logits in (True, False):
            yield untrained(name, aux_logits=aux_logits, transform_input=True, init_weights=False)
    else:
        yield untrained(name)


def adopt(network: nn.Module) -> Opened:
    """Name a module by the architecture whose weights have the same shapes, the head's apart."""

    def shapes(module: nn.Module) -> list[object]:
        return [weight.shape[1:] for weight in module.parameters() if weight.ndim > 1]

    for name in models.list_models(models):
        if models.get_model_builder(name).__module__ == type(network).__module__:
            with suppress(RuntimeError, NotImplementedError), torch.device("meta"):  # RegNet needs real tensors
                known = untrained(name, **options_of(network))
                if shapes(known.network) == shapes(network):
                    return Opened(network, "torchvision", name, known.preprocessing)
    return Opened(
        network, "custom", type(network).__name__, Preprocessing((3, 224, 224), crop_pct=0.875, crop_mode="center")
    )


def options_of(network: nn.Module) -> dict[str, Any]:
    return {name: getattr(network, name) for name in _OPTIONS if hasattr(network, name)}


def _weights(name: str, usual: str) -> Any:
    architecture, _, tag = name.partition(".")
    if not knows(architecture):
        raise InputError(f"torchvision has no classifier called {architecture}.")
    choices = models.get_model_weights(architecture).__members__
    if tag and tag not in choices:
        raise InputError(f"torchvision has no weights {tag} for {architecture}; it has {listing(choices)}.")
    return choices.get(tag or usual, choices["DEFAULT"])


def _preprocessing(weights: Any) -> Preprocessing:
    transform = weights.transforms()
    (crop,), (resize,) = transform.crop_size, transform.resize_size
    share = crop / resize
    if math.floor(crop / share) < resize:  # timm rounds down
        share = math.nextafter(share, 0)
    mean, std = tuple(transform.mean), tuple(transform.std)
    return Preprocessing((3, crop, crop), transform.interpolation.value, mean, std, share, "center")
