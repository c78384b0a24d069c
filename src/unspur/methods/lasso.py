"""L1-penalised logistic regression, for many subsets of the same rows at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.models.heads import Head

_POWER_STEPS = 8


def fit_lasso(features: Tensor, labels: Tensor, members: Tensor, strengths: Tensor, classes: int, steps: int) -> Head:
    """For each subset (S, N) and its C (S,), minimise |w|_1 + C sum(CE) by FISTA (Beck and Teboulle, 2009).

    One liblinear call for each of the hundreds of subsets that cross-validation needs would outlast the whole repair.
    """
    inputs, weights = F.pad(features, (0, 1), value=1.0), members.float()
    targets = F.one_hot(labels, classes).T.float()
    direction = torch.ones(len(members), inputs.shape[1])
    for _ in range(_POWER_STEPS):
        direction = (F.normalize(direction) @ inputs.T * weights) @ inputs
    rate = (1 / direction.norm(dim=1).clamp_min(1e-12))[:, None, None] * 2  # the loss curves by at most a half
    shrink = rate / strengths[:, None, None] * F.pad(torch.ones(features.shape[1]), (0, 1))
    current = ahead = torch.zeros(len(members), classes, inputs.shape[1])
    for step in range(steps):
        errors = ((ahead @ inputs.T).softmax(1) - targets) * weights[:, None]
        moved = ahead - rate * (errors @ inputs)
        previous, current = current, moved - moved.clamp(-shrink, shrink)
        ahead = current + step / (step + 3) * (current - previous)
    return Head(current[..., :-1], current[..., -1])
