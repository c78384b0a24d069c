"""Loads any model as a Classifier, and saves a Classifier in the format that it came in."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from unspur.data.history import History
from unspur.data.images import Source, decode
from unspur.data.names import clean_name
from unspur.errors import InputError, listing
from unspur.models.anatomy import Anatomy, CannotRunError, dissect, probe
from unspur.models.classifier import Classifier
from unspur.models.libraries import CONFIG, Opened, state_dicts, timm_models, transformers_models
from unspur.models.preprocessing import Preprocessing
from unspur.models.sources import ModelLike, Origin, open_model
from unspur.parallel import processes
from unspur.tracker import log

Statistic = float | Sequence[float]

_USUAL_SIDE = 224
_OTHER_SIDES = (32, 28, 64, 96, 128, 160, 256, 299, 384)
_LARGEST_TRIED = 512
_PASSIVE = ("Identity", "Dropout", "DropPath", "DropBlock", "StochasticDepth")


@dataclass(frozen=True)
class Loaded:
    classifier: Classifier
    origin: Origin
    knows_size: bool
    """Whether the image size came with these weights, and is not merely the architecture's usual one."""
    knows_normalisation: bool
    """Whether the mean and deviation came with these weights or with their architecture."""
    headless: bool
    """Whether the model came without a head, so that the classifier's is an untrained stand-in."""

    def with_new_classes(self, classes: tuple[str, ...]) -> Classifier:
        """Its backbone under a new head. A public model for other classes is taken not to have met the user's images.

        A local one may well have: people relabel their data, and pretrain on it.
        """
        history = self.classifier.history
        history = replace(history, complete=history.complete or self.origin == "hub")
        return replace(self.classifier.with_new_classes(classes), history=history)


def load(
    model: ModelLike,
    checkpoint: str | os.PathLike[str] | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    mean: Statistic | None = None,
    std: Statistic | None = None,
    example: Source | None = None,
) -> Loaded:
    """`classes` names the outputs, and `image_size`, `mean` and `std` replace those parts of the preprocessing.

    The size of an `example` image is among those tried on a module that does not say what size it takes.
    """
    if (mean is None) != (std is None):
        raise InputError("--mean and --std go together; give both or neither.")
    size = (image_size, image_size) if isinstance(image_size, int) else image_size and (image_size[0], image_size[1])
    with torch.random.fork_rng(devices=[]):  # building a network draws random weights
        opened, origin, history = open_model(model, checkpoint, size)
        network = opened.network.float().cpu().eval().requires_grad_(False)
        preprocessing, anatomy = _examine(opened, size, example)
        if origin == "memory" and _is_untrained(network):
            history = replace(history, complete=True)
        classifier = Classifier(network, preprocessing, None, history, opened.library, opened.architecture, anatomy)
        if isinstance(model, nn.Module) and classifier.library != "custom" and not _survives_saving(classifier):
            log.info("This is not a stock %s, so it is treated as a custom module.", classifier.architecture)
            classifier = replace(classifier, library="custom")
    if size is not None and size != preprocessing.size:
        classifier = classifier.with_preprocessing(preprocessing.whole_image_at(size))
    if mean is not None and std is not None:
        classifier = classifier.with_preprocessing(classifier.preprocessing.normalised_by(mean, std))
    if classes is not None and not opened.headless:
        classifier = replace(classifier, classes=_checked_names(classes, classifier.outputs))
    elif opened.names and len(opened.names) == classifier.outputs and not opened.headless:
        classifier = replace(classifier, classes=_distinct(opened.names))
    if processes.count() > 1:
        processes.require_same("model's weights, as when a module is built without a seed", classifier.fingerprint())
    own = opened.preprocessing
    knows_normalisation = mean is not None or (own is not None and own.input_size[0] == preprocessing.input_size[0])
    return Loaded(classifier, origin, opened.described or size is not None, knows_normalisation, opened.headless)


def as_backbone(network: nn.Module, preprocessing: Preprocessing) -> Classifier:
    """One of timm's public networks, which has no head and has not met the user's images."""
    with torch.random.fork_rng(devices=[]):
        opened = timm_models.adopt(network)
    network.eval().requires_grad_(False)
    anatomy = dissect(network, opened.architecture, preprocessing.input_size)
    return Classifier(network, preprocessing, None, History(complete=True), "timm", opened.architecture, anatomy)


def save(classifier: Classifier, folder: Path) -> None:
    network, preprocessing, names = classifier.network, classifier.preprocessing, list(classifier.names)
    if classifier.library in ("timm", "transformers"):
        library = timm_models if classifier.library == "timm" else transformers_models
        library.save(network, preprocessing, names, len(classifier.head_layers[0].weight), folder)
    else:
        state_dicts.save(
            Opened(network, classifier.library, classifier.architecture, preprocessing, True, names), folder
        )
    for weights in folder.glob("*.safetensors"):  # safetensors leaves them readable by their owner alone
        shutil.copymode(folder / CONFIG, weights)
    classifier.history.save(folder)


def reload(classifier: Classifier, folder: Path) -> Classifier:
    """What a user gets from the folder that the classifier was saved in."""
    return (load(classifier.network, folder) if classifier.library == "custom" else load(folder)).classifier


def _examine(opened: Opened, size: tuple[int, int] | None, example: Source | None) -> tuple[Preprocessing, Anatomy]:
    """The first preprocessing that the network runs under: its own, or else one of the likely sizes."""
    first = next((layer for layer in opened.network.modules() if isinstance(layer, nn.Conv2d)), None)
    own = opened.preprocessing
    if own is not None and not opened.described and first and first.in_channels == 1 != own.input_size[0]:
        own = _plain(1, own.size)  # a stock network whose first layer was replaced
    candidates = [own] if own else [_plain(each, (_USUAL_SIDE,) * 2) for each in (3, 1)]
    if size is not None and size != candidates[0].size and opened.library != "timm":
        candidates = [each.whole_image_at(size) for each in candidates]
    elif own is None:
        sizes = [(side, side) for side in _OTHER_SIDES]
        if example is not None:
            with suppress(InputError):  # the survey names it, along with any other broken images
                width, height = decode(example).size
                sizes = [(height, width), *sizes] if max(height, width) <= _LARGEST_TRIED else sizes
        candidates += [each.whole_image_at(other) for other in sizes for each in candidates]
    failures = []
    for candidate in candidates:
        try:
            return candidate, dissect(opened.network, opened.architecture, candidate.input_size)
        except CannotRunError as error:
            failures.append(error)
    raise failures[0]


def _plain(channels: int, size: tuple[int, int]) -> Preprocessing:
    usual = Preprocessing((channels, *size))
    return usual if channels == 3 else usual.normalised_by(0.449, 0.226)  # ImageNet's, over all channels


def _is_untrained(network: nn.Module) -> bool:
    """Whether it has batch norm, and none of that has ever seen a batch."""
    means = [buffer for name, buffer in network.named_buffers() if name.endswith("running_mean")]
    return bool(means) and not any(mean.any() for mean in means)


def _survives_saving(classifier: Classifier) -> bool:
    """Whether its library would rebuild this very network from a folder. It would not if the user has changed it."""

    def layers(network: nn.Module) -> list[tuple[str, str, str]]:
        described = ((name, type(each).__name__, each.extra_repr()) for name, each in network.named_modules())
        return [layer for layer in described if not layer[1].startswith(_PASSIVE)]

    with tempfile.TemporaryDirectory() as folder:
        try:
            save(classifier, Path(folder, "model"))
            rebuilt = replace(classifier, network=open_model(Path(folder, "model"), None, None)[0].network.eval())
            images = probe(classifier.preprocessing.input_size)
            with torch.no_grad():
                torch.testing.assert_close(rebuilt.embed(images), classifier.embed(images), rtol=1e-3, atol=1e-4)
        except Exception:  # each library has its own ways to refuse a changed network
            return False
    return layers(rebuilt.network) == layers(classifier.network)


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Number the names that repeat, as ImageNet's two kinds of crane do."""
    cleaned = list(map(clean_name, names))
    counts = Counter(cleaned)
    return tuple(name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(cleaned))


def _checked_names(names: Sequence[str], outputs: int) -> tuple[str, ...]:
    cleaned = tuple(map(clean_name, names))
    if len(cleaned) != outputs or len(set(cleaned)) != outputs:
        raise InputError(f"The model has {outputs} classes, so it needs as many distinct names, not {listing(names)}.")
    return cleaned
