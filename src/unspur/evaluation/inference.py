"""Groups for validation images that lack them: from a few tags, from shortcut detectors, or from the model's errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.linear import ridge_regression, standardising

_LEAST_FIRMNESS = 0.12
_STANDARD_ERRORS = 1.5
_LEAST_CONTRADICTIONS = 3
_NEAR_CHANCE = 0.7
_NEARLY_NONE = 0.02
_RIDGE = 0.5
_NORMAL = torch.distributions.Normal(0.0, 1.0)


@dataclass(frozen=True)
class Detection:
    weights: dict[Any, float]
    """Of the detectors that count. Their logits, weighted so, add up to the pooled detector's."""
    firmness: float
    """The best detector's, on all the images or on the held-out ones."""
    overall_firmness: float
    """On all the images, which luck sways far less."""
    unanimous: list[Any]
    """The detectors that back nearly every held-out label, as one would whose shortcut has no minority images."""

    @property
    def found(self) -> bool:
        return self.firmness >= _LEAST_FIRMNESS


def firmness(margins: Tensor, classes: int) -> float:
    """How much more firmly a classifier's errors contradict their labels than errors of noise would.

    Reading the object, it errs by a little, on hard images. Reading a shortcut, it is as sure on the rare images as
    on the rest. This is the mean size of the wrong margins over that of the right ones, less the same ratio for a
    normal distribution with as many errors: near 0 for the object, and up to 0.7 for a shortcut. A few errors can
    be large by luck, so it is given as a lower bound.
    """
    wrong = margins < 0
    share = wrong.float().mean()
    if wrong.sum() < _LEAST_CONTRADICTIONS or wrong.all():
        return 0.0
    centre = _NORMAL.icdf(1 - share)
    density = _NORMAL.log_prob(centre).exp()
    by_noise = (density / share - centre) / (centre + density / (1 - share))
    luck = 1 + _STANDARD_ERRORS / wrong.sum().sqrt()
    excess = float(-margins[wrong].mean() / margins[~wrong].mean().clamp_min(1e-12) - by_noise * luck)
    # Near chance, a detector has found nothing that goes with the classes, whatever the shape of its errors.
    return excess if share <= _NEAR_CHANCE * (1 - 1 / classes) else min(excess, 0.0)


def detect(detectors: Mapping[Any, Tensor], classes: int, held_out: slice = slice(None)) -> Detection:
    """Weigh would-be shortcut detectors by their margins (N,), leaving out those less than half as firm as the best.

    Training images hold most of the minority, but a network has partly learned them by heart, which softens the errors.
    """
    if not detectors:
        return Detection({}, 0.0, 0.0, [])
    margins = torch.stack(list(detectors.values()))
    unanimous = [key for key, row in detectors.items() if (row[held_out] <= 0).float().mean() <= _NEARLY_NONE]
    overall = torch.tensor([firmness(row, classes) for row in margins])
    each = overall.maximum(torch.tensor([firmness(row[held_out], classes) for row in margins]))
    shares = (each - each.max() / 2).relu() if each.max() > 0 else (each == each.max()).float()
    weights = shares / shares.sum() / margins.abs().mean(1).clamp_min(1e-12)
    counted = {key: weight for key, weight in zip(detectors, weights.tolist(), strict=True) if weight > 0}
    return Detection(counted, float(each.max()), float(overall.max()), unanimous)


def environments(logits: Tensor, labels: Tensor) -> Tensor:
    """Each class divided by EIIL (Creager et al., 2021), whose objective peaks at the sign of this gradient."""
    gradient = (logits.double().softmax(1) * (logits - logits.gather(1, labels[:, None]))).sum(1)
    return 2 * labels + (gradient > 0)


def complete_groups(embeddings: Tensor, labels: Tensor, groups: Tensor) -> Tensor:
    """Fill in the negative groups by ridge regression on the tagged images. A shortcut is easy to read, so few do.

    Every tagged pair of label and group weighs the same, or the fit would read the group off the class.
    """
    tagged = groups >= 0
    if tagged.all():
        return groups
    mean, scale = standardising(embeddings)
    features = F.pad((embeddings - mean) / scale, (0, 1), value=10.0).double()
    _, cell, sizes = torch.stack([labels, groups])[:, tagged].unique(dim=1, return_inverse=True, return_counts=True)
    targets, weights = F.one_hot(groups[tagged]).double(), 1 / (sizes[cell] * len(sizes))
    scores = features @ ridge_regression(features[tagged], targets, _RIDGE, weights)
    # A pair that no tag shows may not exist, and a few wrong guesses would make it the worst cell.
    seen = torch.zeros(int(labels.max()) + 1, scores.shape[1], dtype=torch.bool)
    seen[labels[tagged], groups[tagged]] = True
    allowed = seen | ~seen.any(1, keepdim=True)
    return torch.where(tagged, groups, scores.where(allowed[labels], -torch.inf).argmax(1))
