"""The folder for models whose library has none: the state dict under its own keys, and a description."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from unspur.errors import InputError, first_line, listing
from unspur.models.checkpoints import fill, read_weights
from unspur.models.libraries import CONFIG, WEIGHTS, Opened, torchvision_models, transformers_models
from unspur.models.preprocessing import Preprocessing

MARK = "unspur_format"
_VERSION = 1


def save(model: Opened, folder: Path) -> None:
    assert model.preprocessing is not None
    folder.mkdir(parents=True, exist_ok=True)
    # Copies, since safetensors refuses tied weights.
    save_file({key: value.contiguous().clone() for key, value in model.network.state_dict().items()}, folder / WEIGHTS)
    config = {
        MARK: _VERSION,
        "library": model.library,
        "architecture": model.architecture,
        "model_args": torchvision_models.options_of(model.network) if model.library == "torchvision" else {},
        "label_names": model.names,
        "preprocessing": model.preprocessing.config(),
    }
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    if model.preprocessing.processor is not None:
        transformers_models.save_processor(model.preprocessing, folder)


def load(folder: Path, config: dict[str, Any], given: Opened | None) -> Opened:
    """`given` is the architecture, which only the user has for a custom module."""
    try:
        if config[MARK] > _VERSION:
            raise InputError(f"{folder} was written by a newer unspur; upgrade to open it.")
        stored, names = Preprocessing.from_config(config["preprocessing"]), config["label_names"]
        architecture, library = config["architecture"], config["library"]
        if library == "torchvision":
            given = torchvision_models.untrained(architecture, **config["model_args"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder / CONFIG} is damaged ({first_line(error)}).") from error
    if given is None:
        raise InputError(
            f"{folder} holds the weights of a custom {architecture}, and not its code; in Python, "
            "pass the module as the model and this folder as the checkpoint."
        )
    if misfits := fill(given.network, read_weights(folder / WEIGHTS)):
        raise InputError(f"The {architecture} in {folder} is not this model: they differ in {listing(misfits, 3)}.")
    preprocessing: Preprocessing | None = stored
    if stored.crop_mode == "processor":
        preprocessing = transformers_models.load_processor(str(folder), stored.input_size[0])
    return replace(given, preprocessing=preprocessing, described=preprocessing is not None, names=names, headless=False)
