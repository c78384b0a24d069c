"""Loads a timm model from a name, a folder, a checkpoint or memory, and saves one as a folder."""

import copy
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import timm
import torch
from timm.models import load_state_dict, save_for_hf
from torch import nn

from unspur.data.history import History
from unspur.data.rows import clean_name
from unspur.errors import InputError, first_line, listing
from unspur.models.classifier import Classifier
from unspur.models.preprocessing import Preprocessing

ModelLike = str | os.PathLike[str] | nn.Module
Origin = Literal["hub", "folder", "checkpoint", "memory"]


@dataclass(frozen=True)
class Loaded:
    classifier: Classifier
    origin: Origin
    knows_size: bool
    """Whether the preprocessing came with these weights, and is not merely the architecture's default."""


def load(
    model: ModelLike,
    checkpoint: str | os.PathLike[str] | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
) -> Loaded:
    """`classes` names the outputs, and `image_size` replaces the preprocessing's resize and crop."""
    with torch.random.fork_rng(devices=[]):  # building a network draws random weights
        network, origin, history = _open(model, checkpoint)
    network = network.float().cpu().eval().requires_grad_(False)
    described = origin in ("hub", "folder") or network.pretrained_cfg.get("source") == "local-dir"
    classifier = Classifier(network, Preprocessing.of(network), None, history)
    if image_size is not None:
        classifier = _at_size(classifier, image_size)
    if isinstance(network.get_classifier(), nn.Identity) and origin == "hub":
        classifier = replace(classifier.with_new_classes(("", " ")), classes=None, history=history)
    classifier.check_head()
    names = classes if classes is not None else _stored_names(classifier)
    if names is not None:
        classifier = replace(classifier, classes=_checked_names(names, classifier.outputs))
    return Loaded(classifier, origin, described or image_size is not None or classifier.fixed_size)


def save(classifier: Classifier, folder: Path) -> None:
    """Write a folder that `timm.create_model("local-dir:...")` loads."""
    save_for_hf(
        classifier.network,
        str(folder),
        model_config={"label_names": list(classifier.names)},
        safe_serialization=True,
        data_config=classifier.preprocessing.config(),
    )
    classifier.history.save(folder)


def small_untrained_network() -> nn.Module:
    """A narrow ResNet that learns from scratch in seconds. Its last map is 1/8 of the image, so it suits small ones."""
    return timm.create_model("resnet10t", channels=(16, 32, 48, 64), stem_width=16, output_stride=8)


def _open(model: ModelLike, checkpoint: str | os.PathLike[str] | None) -> tuple[Any, Origin, History]:
    if isinstance(model, nn.Module):
        if checkpoint is not None:
            raise InputError("A checkpoint goes with an architecture's name, not with a model in memory.")
        if not all(hasattr(model, name) for name in ("forward_head", "get_classifier", "pretrained_cfg")):
            raise InputError(f"{type(model).__name__} is not a timm model; build it with timm.create_model.")
        # Its weights may have been trained since it was loaded, so no record of seen images can be trusted.
        return copy.deepcopy(model), "memory", History()
    name = os.fspath(model).removeprefix("local-dir:")
    if checkpoint is not None:
        return _from_checkpoint(name, Path(checkpoint).expanduser()), "checkpoint", History()
    path = Path(name).expanduser()
    if path.is_dir() and not (path / "config.json").exists() and (path / "model" / "config.json").exists():
        path = path / "model"
    if (path / "config.json").is_file():
        return (
            _create(f"local-dir:{path}", f"{path} is not a model folder that timm can load"),
            "folder",
            History.load(path),
        )
    if _is_architecture(name):
        return _create(name, f"The pretrained weights of {name} cannot be fetched"), "hub", History()
    if path.is_dir():
        raise InputError(f"{path} has no config.json, so it is not a model folder in timm's format.")
    if path.exists():
        raise InputError(f"{path} is a file; give the architecture's name as --model and the file as --checkpoint.")
    hub_id = name.removeprefix("hf-hub:")
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/[\w.@-]+", hub_id) and not path.parent.exists():
        return _create(f"hf-hub:{hub_id}", f"{name} is neither a folder nor a timm model on the hub"), "hub", History()
    raise InputError(f"The model {name} is neither a folder that exists nor a name that timm knows.")


def _is_architecture(name: str) -> bool:
    return "/" not in name and timm.is_model(name)


def _create(name: str, failure: str, *, pretrained: bool = True, **options: Any) -> Any:
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # timm, the hub client and safetensors each raise their own kinds
        raise InputError(f"{failure} ({first_line(error)}).") from error


def _from_checkpoint(architecture: str, path: Path) -> Any:
    if not _is_architecture(architecture):
        raise InputError(f"--checkpoint needs a timm architecture as --model, and {architecture} is not one.")
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        weights = load_state_dict(str(path), weights_only=True)
    except Exception as error:
        raise InputError(
            f"{path} is not a plain state dict; save model.state_dict() with safetensors or torch.save."
        ) from error
    network = _create(architecture, f"timm cannot build {architecture}", pretrained=False)
    head = weights.get(f"{network.pretrained_cfg.get('classifier')}.weight")
    if head is not None:
        network.reset_classifier(len(head))
    expected = network.state_dict()
    misfits = [key for key in expected if key in weights and weights[key].shape != expected[key].shape]
    misfits += [key for key in sorted(expected.keys() ^ weights.keys()) if not key.endswith("num_batches_tracked")]
    if misfits:
        raise InputError(f"{path} does not hold the weights of a {architecture}: they differ in {listing(misfits, 3)}.")
    network.load_state_dict(weights, strict=False)
    return network


def _at_size(classifier: Classifier, image_size: int | tuple[int, int]) -> Classifier:
    size = (image_size, image_size) if isinstance(image_size, int) else (image_size[0], image_size[1])
    if min(size) < 1:
        raise InputError(f"The image size must be positive, not {image_size}.")
    if size == classifier.preprocessing.size:
        return classifier
    if classifier.fixed_size:
        raise InputError(f"{classifier.architecture} works only at its own image size; leave out --image-size.")
    return replace(classifier, preprocessing=classifier.preprocessing.whole_image_at(size))


def _stored_names(classifier: Classifier) -> Sequence[str] | None:
    names = classifier.network.pretrained_cfg.get("label_names")
    if isinstance(names, dict):
        names = [names[key] for key in sorted(names, key=int)]
    return names if names and len(names) == classifier.outputs else None


def _checked_names(names: Sequence[str], outputs: int) -> tuple[str, ...]:
    cleaned = tuple(map(clean_name, names))
    if len(cleaned) != outputs or len(set(cleaned)) != outputs:
        raise InputError(
            f"The model has {outputs} outputs, so it needs as many distinct classes, not {listing(names)}."
        )
    return cleaned
