"""timm: names, hub ids and folders."""

import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import resolve_input_data_config
from timm.models import save_for_hf
from torch import nn

from unspur.errors import InputError, first_line
from unspur.models.anatomy import CannotRunError
from unspur.models.libraries import Opened
from unspur.models.preprocessing import Preprocessing


def knows(name: str) -> bool:
    return "/" not in name and ":" not in name and timm.is_model(name)


def owns(network: nn.Module) -> bool:
    return all(hasattr(network, name) for name in ("pretrained_cfg", "get_classifier", "reset_classifier"))


def pretrained(source: str) -> Opened:
    """`source` is a name, or starts with hf-hub: or local-dir:."""
    return adopt(_create(source, f"timm cannot load {source}", pretrained=True), described=True)


def untrained(name: str, size: tuple[int, int] | None) -> Opened:
    opened = adopt(_create(name, f"timm cannot build {name}"))
    assert opened.preprocessing is not None
    if size is None or size == opened.preprocessing.size or not is_fixed(opened.network):
        return opened
    network = _create(name, f"timm cannot build {name} at this --image-size", img_size=size)
    return replace(adopt(network), preprocessing=opened.preprocessing.whole_image_at(size))


def adopt(network: Any, described: bool = False) -> Opened:
    config = network.pretrained_cfg
    head = network.get_classifier()
    headless = isinstance(head[0] if isinstance(head, tuple) else head, nn.Identity)
    if headless:
        network.reset_classifier(2)
    names = config.get("label_names")
    return Opened(
        network,
        "timm",
        config.get("architecture", type(network).__name__),
        Preprocessing.from_config(resolve_input_data_config(network)),
        described or config.get("source") == "local-dir" or is_fixed(network),
        [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names,
        headless,
    )


def save(network: Any, preprocessing: Preprocessing, names: list[str], logits: int, folder: Path) -> None:
    """Write a folder that `timm.create_model("local-dir:...")` loads."""
    _save(network, logits, folder, model_config={"label_names": names}, data_config=preprocessing.config())


def is_fixed(network: Any) -> bool:
    """Whether the network is built for one image size."""
    return network.pretrained_cfg.get("fixed_input_size", False)


def size_step(network: Any) -> int:
    """The sides of an image should be multiples of this, or its last rows and columns would be in no patch."""
    patch = getattr(getattr(network, "patch_embed", None), "patch_size", 1)
    return max(patch) if isinstance(patch, tuple | list) else patch


def at_size(network: Any, size: tuple[int, int], logits: int) -> Any:
    """The network for images of this size. On loading, timm resamples position embeddings to fit."""
    if not is_fixed(network):
        return network
    with (
        tempfile.TemporaryDirectory() as folder,
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
    ):
        _save(network, logits, Path(folder))
        try:
            resized = timm.create_model(f"local-dir:{folder}", pretrained=True, img_size=size)
        except Exception as error:
            raise CannotRunError(
                f"timm cannot rebuild this model for {size[0]}x{size[1]} images ({first_line(error)}); "
                "leave out --image-size."
            ) from error
    return resized.eval().requires_grad_(False)


def small_untrained_network() -> nn.Module:
    """A narrow ResNet that learns from scratch in seconds. Its last map is 1/8 of the image, so it suits small ones."""
    return timm.create_model("resnet10t", channels=(16, 32, 48, 64), stem_width=16, output_stride=8)


def _save(network: Any, logits: int, folder: Path, **options: Any) -> None:
    network.num_classes = logits  # stale if the head was replaced
    save_for_hf(network, str(folder), safe_serialization=True, **options)


def _create(name: str, failure: str, **options: Any) -> Any:
    try:
        return timm.create_model(name, **options)
    except Exception as error:  # timm, the hub client and safetensors each raise their own kinds
        raise InputError(f"{failure} ({first_line(error)}).") from error
