"""How much a repair gained on the same images, and how much of that could be luck."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from unspur.data.rows import NO_GROUP

_DRAWS = 4000
_MOST_NUMBERS = 4_000_000
_IMAGINED = 0.25


@dataclass(frozen=True)
class Gain:
    """After less before, with its 95% interval."""

    value: float
    low: float
    high: float


def paired_gain(before: Tensor, after: Tensor, cells: Tensor) -> Gain:
    """The change in the worst cell's accuracy, from each image's hit (bool, N) before and after.

    The interval is a Bayesian bootstrap of each cell's four outcomes: right both times, once or never. A quarter of
    an imagined image of each keeps a cell of a few from passing for certain.
    """
    if before.equal(after):
        return Gain(0.0, 0.0, 0.0)
    counted = cells != NO_GROUP
    index = cells[counted].unique(return_inverse=True)[1]
    outcomes = 4 * index + 2 * before[counted] + after[counted]
    counts = outcomes.bincount(minlength=4 * (int(index.max()) + 1)).view(-1, 2, 2).double().numpy()
    draws = min(_DRAWS, max(_MOST_NUMBERS // counts.size, 200))
    drawn = np.random.default_rng(0).gamma(counts + _IMAGINED, size=(draws, *counts.shape))
    value, (low, high) = float(_gain(counts)), np.quantile(_gain(drawn), [0.025, 0.975])
    return Gain(value, min(float(low), value), max(float(high), value))


def _gain(counts: np.ndarray) -> np.ndarray:
    """Counts are (..., cells, hit before, hit after)."""
    sizes = counts.sum((-1, -2))
    return (counts[..., 1].sum(-1) / sizes).min(-1) - (counts[..., 1, :].sum(-1) / sizes).min(-1)
