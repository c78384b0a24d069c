"""Two models' accuracies differ only where their answers do, so labels for a sample of those measure the gain."""

import numpy as np

from unspur.evaluation.gain import Gain

_DRAWS = 4000
_PRIOR = 0.5  # Jeffreys'


def gain_from_disagreements(images: int, disagreements: int, labelled: int, fixed: int, broken: int) -> Gain:
    """The change in plain accuracy, where `labelled` is a random sample of the disagreements among the images.

    It is their share, times the net share of the sample that was fixed. The interval covers the luck of both.
    """
    random = np.random.default_rng(0)
    shares = random.beta(disagreements + _PRIOR, images - disagreements + _PRIOR, _DRAWS)
    outcomes = random.dirichlet(np.array([fixed, broken, labelled - fixed - broken]) + _PRIOR, _DRAWS)
    low, high = np.quantile(shares * (outcomes[:, 0] - outcomes[:, 1]), [0.025, 0.975])
    value = disagreements / images * (fixed - broken) / labelled
    return Gain(value, min(float(low), value), max(float(high), value))
