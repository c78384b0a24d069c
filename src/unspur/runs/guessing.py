"""Settles a model's preprocessing: by a preset, or from training images for the parts that it came without."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from unspur.data.images import decode
from unspur.data.rows import Data, Row, Split
from unspur.data.survey import typical_size
from unspur.engine.runner import Engine
from unspur.errors import InputError
from unspur.methods.presets import preset_named
from unspur.models.anatomy import probe
from unspur.models.classifier import Classifier
from unspur.models.files import Loaded
from unspur.models.preprocessing import Preprocessing
from unspur.runs.matching import balanced_sample
from unspur.tracker import Tracker, log

_SAMPLE_FOR_STATISTICS = 32


def complete_preprocessing(
    classifier: Classifier,
    loaded: Loaded,
    size: tuple[int, int],
    labelled: Sequence[Row],
    device: torch.device,
    tracker: Tracker,
) -> Classifier:
    """Try the likely sizes and normalisations on the labelled rows, which must not be those that are then scored.

    `size` is that of a typical image. Without labelled rows, the user is asked.
    """
    if loaded.knows_size and loaded.knows_normalisation:
        return classifier
    own = classifier if loaded.knows_size else classifier.fitted_to(size)
    candidates = [classifier] if own.preprocessing.size == classifier.preprocessing.size else [own, classifier]
    if len(candidates) == 1 and loaded.knows_normalisation:
        log.info("The weights come without preprocessing, so the usual one, at %s, is used.", _size(classifier))
        return classifier
    if not labelled:
        needed = [] if loaded.knows_size else [" or ".join(f"--image-size {_size(each)}" for each in candidates)]
        if not loaded.knows_normalisation:
            needed.append(f"--mean and --std (ImageNet's are {_statistics(classifier)})")
        raise InputError(f"The weights do not say how images were prepared for them; pass {', and '.join(needed)}.")
    sample = balanced_sample(labelled, classifier.names)
    if not loaded.knows_normalisation:
        candidates = [variant for each in candidates for variant in _normalisations(each, sample)]
    best = candidates[0]
    if len(candidates) > 1:
        best = max(candidates, key=lambda candidate: _separation(candidate, sample, device, tracker))
    if not loaded.knows_size:
        tracker.note(f"The weights come without an image size, so {_size(best)} is used; --image-size sets another.")
    if not loaded.knows_normalisation:
        _note_normalisation(best, tracker)
    return best


def at_own_size(classifier: Classifier, data: Data) -> Classifier:
    """Small images are taken whole at their own size, since enlarging them costs time and adds nothing."""
    fitted = classifier.fitted_to(typical_size([row.size for row in data.part("train")]))
    with suppress(RuntimeError):  # Inception's auxiliary head, which runs only in training, needs large images
        fitted.copy().network.train()(probe(fitted.preprocessing.input_size))
        classifier = fitted
    log.info("Training at %dx%d pixels.", *classifier.preprocessing.size)
    return classifier


def with_preset(loaded: Loaded, name: str | None, size: object, mean: object, tracker: Tracker) -> Loaded:
    """The model under a benchmark's preprocessing, but for a size or a normalisation that the user gave."""
    if (preset := preset_named(name)) is None:
        return loaded
    own, wanted = loaded.classifier.preprocessing, preset.preprocessing
    if size is not None:
        wanted = replace(wanted, input_size=own.input_size)
    if mean is not None:
        wanted = replace(wanted, mean=own.mean, std=own.std)
    if own.input_size[0] != len(wanted.mean):
        raise InputError(f"The preset {name} is for colour images, and this model takes grey ones.")
    if loaded.origin != "hub" and loaded.knows_size and own != wanted:
        tracker.note(f"The preset {name} replaces the preprocessing that this model came with.")
    classifier = loaded.classifier.with_preprocessing(wanted)
    return replace(loaded, classifier=classifier, knows_size=True, knows_normalisation=True)


def normalisation_for_training(classifier: Classifier, train: Sequence[Row], tracker: Tracker) -> Classifier:
    """The one that its batch norm remembers, or else ImageNet's. Training adapts the network to either."""
    chosen = _normalisations(classifier, balanced_sample(train, classifier.names))[0]
    _note_normalisation(chosen, tracker)
    return chosen


def _normalisations(classifier: Classifier, sample: Split) -> list[Classifier]:
    """The classifier under each common normalisation, or under the one that its first batch norm was trained with."""
    usual = classifier.preprocessing
    sources = sample.sources[:: max(len(sample) // _SAMPLE_FOR_STATISTICS, 1)]
    pixels = torch.stack([usual.pixels(decode(source)) for source in sources])
    std, mean = (each.round(decimals=3).tolist() for each in torch.std_mean(pixels.double() / 255, (0, 2, 3)))
    options = [usual, usual.normalised_by(0.5, 0.5), usual.normalised_by(0, 1)]
    if min(std) > 0:
        options.append(usual.normalised_by(mean, std))
    layer = next((each for each in classifier.network.modules() if isinstance(each, nn.BatchNorm2d)), None)
    if layer is not None and layer.running_mean is not None and layer.running_mean.any():
        options = [min(options, key=lambda option: _surprise(classifier, layer, option, pixels))]
    return [classifier.with_preprocessing(option) for option in options]


def _surprise(classifier: Classifier, layer: nn.BatchNorm2d, option: Preprocessing, pixels: Tensor) -> float:
    """How far the layer's input is from its running statistics: the KL divergence of two Gaussians, doubled."""
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0].clone())):
        classifier.embed(option.normalise(pixels))
    if not seen:
        return 0
    assert layer.running_mean is not None
    assert layer.running_var is not None
    variance, mean = torch.var_mean(seen[0], (0, 2, 3))
    expected = layer.running_var + layer.eps
    ratio = (variance + layer.eps) / expected
    return float((ratio - ratio.log() - 1 + (mean - layer.running_mean).square() / expected).mean())


def _separation(classifier: Classifier, sample: Split, device: torch.device, tracker: Tracker) -> float:
    """How far apart the classes' mean outputs lie. Unlike accuracy, it does not depend on the class order."""
    logits = Engine(classifier, device, tracker).logits(sample.sources, "Trying a preprocessing")
    means = torch.stack([logits[sample.labels == label].softmax(1).mean(0) for label in sample.labels.unique()])
    return float((means - means.mean(0)).square().sum())


def _note_normalisation(classifier: Classifier, tracker: Tracker) -> None:
    tracker.note(
        f"The model does not say how to normalise images, so {_statistics(classifier)} is a guess; "
        "state the true ones if they differ."
    )


def _size(classifier: Classifier) -> str:
    return "{}x{}".format(*classifier.preprocessing.size)


def _statistics(classifier: Classifier) -> str:
    values = (classifier.preprocessing.mean, classifier.preprocessing.std)
    return "--mean {} --std {}".format(*(",".join(f"{value:g}" for value in each) for each in values))
