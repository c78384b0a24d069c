"""The weights that a fine-tuned model began with, for the methods that train from the start."""

from dataclasses import replace

from unspur.errors import InputError
from unspur.models import files
from unspur.models.classifier import Classifier
from unspur.models.libraries import torchvision_models
from unspur.tracker import Tracker


def pretrained_for(start: Classifier, named: files.ModelLike | None, tracker: Tracker) -> Classifier:
    """The starting model with the named backbone, or else with the one that its library publishes."""
    if named is not None:
        return _with_backbone(start, named)
    try:
        name = _published_name(start)
        restarted = _with_backbone(start, name)
    except InputError as error:
        tracker.note(
            f"Methods that train from the start need pretrained weights. {error} So they begin with this model's own "
            "backbone, which already knows the shortcut; --pretrained names a better one."
        )
        return start
    tracker.note(f"Methods that train from the start begin with the pretrained {name}, not with this model's weights.")
    return restarted


def _published_name(start: Classifier) -> str:
    if start.library == "timm" and (tag := start.network.pretrained_cfg.get("tag")):
        return f"{start.architecture}.{tag}"
    if start.library == "torchvision":
        return torchvision_models.PREFIX + start.architecture
    raise InputError(f"This {start.architecture} does not say which it began with.")


def _with_backbone(start: Classifier, source: files.ModelLike) -> Classifier:
    """The result keeps the starting model's layers and preprocessing, so that it can stand in for it."""
    fresh = files.load(source, image_size=start.preprocessing.size).with_new_classes(start.names)
    theirs, own = fresh.weights(head=False), start.weights(head=False)
    if theirs.keys() != own.keys() or any(theirs[name].shape != own[name].shape for name in own):
        raise InputError(f"The pretrained {fresh.architecture} has other layers than this model.")
    return replace(start.with_weights(theirs), history=fresh.history)
