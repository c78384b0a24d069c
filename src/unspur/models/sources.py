"""Works out what the user means by a model: a name, a hub id, a folder or a module, with or without a checkpoint."""

import copy
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
from huggingface_hub import hf_hub_download
from torch import nn

from unspur.data.history import History
from unspur.downloads import fetching
from unspur.errors import InputError, first_line, listing
from unspur.models import stamps
from unspur.models.checkpoints import fill, read_weights
from unspur.models.libraries import (
    CONFIG,
    WEIGHTS,
    Opened,
    state_dicts,
    timm_models,
    torchvision_models,
    transformers_models,
)

ModelLike = str | os.PathLike[str] | nn.Module
Origin = Literal["hub", "folder", "checkpoint", "memory"]
Found = tuple[Opened, Origin, History]


def open_model(model: ModelLike, checkpoint: str | os.PathLike[str] | None, size: tuple[int, int] | None) -> Found:
    if checkpoint is not None:
        return _from_checkpoint(model, Path(checkpoint).expanduser(), size)
    if isinstance(model, nn.Module):
        opened, history = stamps.read(_adopt(model))
        return opened, "memory", history
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"A model is a name, a folder or an nn.Module, not a {type(model).__name__}.")
    name = os.fspath(model).removeprefix("local-dir:")
    path = Path(name).expanduser()
    if folder := _model_folder(path):
        return _from_folder(folder)
    if timm_models.knows(name):
        with fetching(name):
            return timm_models.pretrained(name), "hub", History()
    if name.startswith(torchvision_models.PREFIX) or torchvision_models.knows(name):
        return torchvision_models.pretrained(name.removeprefix(torchvision_models.PREFIX)), "hub", History()
    if path.is_dir():
        raise InputError(f"{path} has no {CONFIG}, so it is not a model folder.")
    if path.exists():
        raise InputError(f"{path} is a file; give the architecture's name as --model and the file as --checkpoint.")
    hub_id = name.removeprefix("hf-hub:")
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/[\w.@-]+", hub_id) and not path.parent.exists():
        with fetching(hub_id):
            return _from_hub(hub_id), "hub", History()
    raise InputError(f"The model {name} is neither a folder that exists nor a name that timm or torchvision knows.")


def _adopt(module: nn.Module) -> Opened:
    """A copy of the module, without the wrappers that run it in parallel or compiled."""
    while hasattr(module, "_orig_mod") or isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = next(module.children())
    if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
        raise InputError("unspur cannot look inside TorchScript; give the nn.Module that it was made from.")
    try:
        network = copy.deepcopy(module)
    except Exception as error:
        raise InputError(f"{type(module).__name__} cannot be copied ({first_line(error)}).") from error
    for library in (timm_models, torchvision_models, transformers_models):
        if library.owns(network):
            return library.adopt(network)
    return Opened(network, "custom", type(network).__name__)


def _model_folder(path: Path) -> Path | None:
    return next((folder for folder in (path, path / "model") if (folder / CONFIG).is_file()), None)


def _config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}).") from error


def _from_folder(folder: Path, module: nn.Module | None = None) -> Found:
    config = _config(folder / CONFIG)
    if state_dicts.MARK in config:
        given = None if module is None else replace(_adopt(module), library="custom")
        opened = state_dicts.load(folder, config, given)
    elif "model_type" in config:
        opened = transformers_models.pretrained(str(folder))
    else:
        opened = timm_models.pretrained(f"local-dir:{folder}")
    return opened, "folder", History.load(folder)


def _from_hub(hub_id: str) -> Opened:
    repository, _, revision = hub_id.partition("@")
    try:
        config = hf_hub_download(repository, CONFIG, revision=revision or None)
    except Exception as error:
        raise InputError(f"{hub_id} is neither a folder nor a model on the hub ({first_line(error)}).") from error
    if "model_type" in _config(Path(config)):
        return transformers_models.pretrained(hub_id)
    return timm_models.pretrained(f"hf-hub:{hub_id}")


def _from_checkpoint(model: ModelLike, path: Path, size: tuple[int, int] | None) -> Found:
    folder = _model_folder(path.parent if path.name == WEIGHTS else path)
    if folder and (path.is_dir() or state_dicts.MARK in _config(folder / CONFIG)):
        return _from_folder(folder, model if isinstance(model, nn.Module) else None)
    weights, outcomes = read_weights(path), []
    for opened in _architectures(model, size):
        if not (misfits := fill(opened.network, weights)):
            return replace(opened, names=None, headless=False), "checkpoint", History()
        outcomes.append((misfits, opened.architecture))
    misfits, architecture = min(outcomes, key=lambda outcome: len(outcome[0]))
    advice = "; give the size that it was trained at as --image-size" if misfits == ["pos_embed"] else ""
    raise InputError(
        f"{path} does not hold the weights of a {architecture}: they differ in {listing(misfits, 3)}{advice}."
    )


def _architectures(model: ModelLike, size: tuple[int, int] | None) -> Iterator[Opened]:
    """The networks that `model` may mean, since timm and torchvision use some names for different ones."""
    name = model if isinstance(model, str) else ""
    bare = name.removeprefix(torchvision_models.PREFIX)
    if timm_models.knows(name):
        yield timm_models.untrained(name, size)
    if bare != name or torchvision_models.knows(name):
        yield from torchvision_models.variants(bare)
    elif not timm_models.knows(name):
        yield open_model(model, None, size)[0]
