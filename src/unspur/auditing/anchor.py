"""Checks a guess at the object, by DINOv2's features and so without the audited model.

A model that follows what lies outside a wrong mask may be reading the real object, and that is no shortcut.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from unspur.auditing import LEVEL
from unspur.dac.compose import mean_colour
from unspur.dac.foreground import Foreground
from unspur.engine.runner import Engine
from unspur.evaluation.intervals import wilson

LEAST_LEAD = 0.2
MOST_ECHO = 0.25
_IMAGES, _BATCH, _FOLDS = 128, 16, 4
_RIDGE = 0.3


@dataclass(frozen=True)
class ObjectCheck:
    lead: float
    """A lower bound on how well the object alone tells the class, from 0 at chance to 1."""
    echo: float
    """How much of what tells the classes apart in the object is also outside it, from about 0 to about 1."""

    @property
    def tells_class(self) -> bool:
        return self.lead > LEAST_LEAD

    @property
    def stands_apart(self) -> bool:
        return self.echo < MOST_ECHO


def check_object(
    finder: Foreground, images: Tensor, labels: Tensor, objects: Tensor, outside: Tensor, engine: Engine
) -> ObjectCheck:
    """Each part is described with the rest painted out, since a transformer's patches all see one another."""
    fill, batches = mean_colour(images), torch.arange(len(images))[:_IMAGES].split(_BATCH)

    def describe(parts: Tensor) -> Tensor:
        def alone(rows: Tensor) -> Tensor:
            painted = torch.where(parts[rows], images[rows], fill)
            return finder.describe(painted.to(engine.device), parts[rows].to(engine.device)).cpu()

        return torch.cat(engine.across(alone, batches))

    inside, labels = describe(objects), labels[:_IMAGES]
    return ObjectCheck(lead(inside, labels), echo(inside, describe(outside), labels))


def lead(features: Tensor, labels: Tensor) -> float:
    """How far a cross-validated linear model surely gets from naming the commonest class towards never erring."""
    from sklearn.linear_model import RidgeClassifier  # slow to import, and seldom needed
    from sklearn.model_selection import cross_val_predict

    guesses = cross_val_predict(RidgeClassifier(_RIDGE), features.double().numpy(), labels.numpy(), cv=_FOLDS)
    chance = int(labels.bincount().max()) / len(labels)
    return (wilson(int((guesses == labels.numpy()).sum()), len(labels), LEVEL)[0] - chance) / (1 - chance)


def echo(inside: Tensor, outside: Tensor, labels: Tensor) -> float:
    """From features (N, D): 1 where both parts show the class in the same way, as in a texture, and 0 where not.

    It is how much more an object is like the outsides of its own class than of others, over the same among objects.
    No image is compared with itself, so noise adds nothing.
    """
    alike = labels[:, None] == labels
    fellows = alike & ~torch.eye(len(labels), dtype=torch.bool)
    inside, outside = inside - inside.mean(0), outside - outside.mean(0)
    across, among = (each[fellows].mean() - each[~alike].mean() for each in (inside @ outside.T, inside @ inside.T))
    return float(across / among) if among > 0 else 1.0
