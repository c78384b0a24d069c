"""The encoders, by name, in the order in which they are tried as teachers."""

from collections.abc import Callable

from unspur.downloads import UnavailableError
from unspur.errors import InputError
from unspur.models import files
from unspur.models.encoders import Encoder
from unspur.models.encoders.dinov2 import dinov2
from unspur.models.encoders.siglip import REPOSITORY, siglip

ENCODERS: dict[str, Callable[[], Encoder]] = {"siglip": siglip, "dinov2": dinov2}


def load_backbone(model: files.ModelLike) -> Encoder:
    """One of ours by name, or any model that `--model` takes."""
    name = model.casefold().replace(REPOSITORY, "siglip") if isinstance(model, str) else None
    if name in ENCODERS:
        try:
            return ENCODERS[name]()
        except UnavailableError as error:
            raise InputError(f"{error}; connect and allow downloads, or give a local model as --backbone.") from error
    loaded = files.load(model)
    if not loaded.knows_normalisation:
        raise InputError("--backbone must come with its preprocessing; give siglip, dinov2, a hub model or a folder.")
    classifier = loaded.with_new_classes(("0", "1"))
    return Encoder(classifier.architecture, classifier)
