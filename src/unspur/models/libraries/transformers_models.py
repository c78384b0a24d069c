"""Hugging Face transformers: hub ids, folders, and their image processors. The library is an optional extra."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from unspur.errors import InputError, first_line
from unspur.models.libraries import Opened
from unspur.models.preprocessing import Preprocessing


def owns(network: nn.Module) -> bool:
    return any(base.__name__ == "PreTrainedModel" for base in type(network).__mro__)


def pretrained(source: str) -> Opened:
    """`source` is a hub id or a folder. Code that comes with a model is never run."""
    with _transformers() as transformers:
        try:
            network, report = transformers.AutoModelForImageClassification.from_pretrained(
                source, trust_remote_code=False, output_loading_info=True
            )
        except Exception as error:  # transformers, the hub client and safetensors each raise their own kinds
            raise InputError(
                f"transformers cannot load {source} as an image classifier ({first_line(error)})."
            ) from error
    missing = [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]
    if any(key.startswith(f"{network.base_model_prefix}.") for key in missing):
        raise InputError(f"{source} lacks some of its weights, such as {min(missing)}.")
    return replace(adopt(network), headless=bool(missing))


def adopt(network: Any) -> Opened:
    """The image processor is the one beside the weights that the network was loaded from, if there is any."""
    config = network.config
    if config.problem_type == "multi_label_classification" and config.num_labels > 1:
        raise InputError(
            "This model gives an image several labels at once, and unspur handles one class for each image; "
            'if it is meant to pick one, set its problem_type to "single_label_classification".'
        )
    names = [config.id2label[index] for index in sorted(config.id2label)]
    if len(names) == 1 or names == [f"LABEL_{index}" for index in range(len(names))]:
        names = getattr(config, "label_names", [])
    preprocessing = load_processor(config.name_or_path, getattr(config, "num_channels", 3))
    return Opened(network, "transformers", type(network).__name__, preprocessing, preprocessing is not None, names)


def save(network: Any, preprocessing: Preprocessing, names: list[str], logits: int, folder: Path) -> None:
    """Write a folder that transformers' pipeline loads. One logit is labelled as the second class, which it scores."""
    config = network.config
    config.id2label = dict(enumerate(names[-logits:]))
    config.label2id = {name: index for index, name in config.id2label.items()}
    network.num_labels = logits
    if logits == 1:
        config.label_names = names
    with _transformers():
        network.save_pretrained(folder)
    save_processor(preprocessing, folder)


def load_processor(source: str, channels: int) -> Preprocessing | None:
    with _transformers() as transformers:
        try:
            processor = source and transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError):
            return None
    return _preprocessing(processor, channels) if processor else None


def save_processor(preprocessing: Preprocessing, folder: Path) -> None:
    with _transformers() as transformers:
        processor = copy.deepcopy(preprocessing.processor) or transformers.ViTImageProcessor(
            size=dict(zip(("height", "width"), preprocessing.size, strict=True)),
            resample=Image.Resampling[preprocessing.interpolation.upper()],
        )
    if _statistics(processor, preprocessing.input_size[0]) != (preprocessing.mean, preprocessing.std):
        settings = {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
        settings |= {name: False for name in ("include_top", "rescale_offset") if hasattr(processor, name)}
        vars(processor).update(settings, image_mean=preprocessing.mean, image_std=preprocessing.std)
    processor.save_pretrained(folder)


@contextmanager
def _transformers() -> Iterator[Any]:
    """The library, without its progress bars and loading reports."""
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            "This model needs transformers; install it with: pip install 'unspur[transformers]'"
        ) from error
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _preprocessing(processor: Any, channels: int) -> Preprocessing:
    """Processors have many settings, so their effect is measured, and then checked on a picture of another shape."""
    _, height, width = _processed(processor, Image.new("L", (64, 48)), channels).shape
    interpolation = Image.Resampling(int(processor.resample)).name.lower()
    found = Preprocessing((channels, height, width), interpolation, *_statistics(processor, channels))
    found = replace(found, crop_mode="processor", processor=processor)
    picture = Image.radial_gradient("L").crop((0, 0, 150, 250)).convert("RGB")
    ours, theirs = found.normalise(found.pixels(picture)), _processed(processor, picture, channels)
    if ours.shape != found.input_size or not torch.allclose(ours, theirs, atol=0.02):
        raise InputError(f"{type(processor).__name__} does not just bring images to one size and normalise them.")
    return found


def _statistics(processor: Any, channels: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and deviation that the processor normalises with, from what it makes of black and white."""
    pictures = (_processed(processor, Image.new("L", (64, 64), level), channels) for level in (0, 255))
    black, white = (picture.flatten(1).median(1).values.double() for picture in pictures)
    mean, std = (tuple(each.round(decimals=6).tolist()) for each in (-black / (white - black), 1 / (white - black)))
    return mean, std


def _processed(processor: Any, picture: Image.Image, channels: int) -> Tensor:
    return processor(picture.convert("L" if channels == 1 else "RGB"), return_tensors="pt")["pixel_values"][0]
