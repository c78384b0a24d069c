"""Plain maths on embeddings and logits."""

import torch
from torch import Tensor


def standardising(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Each feature's mean and scale, (D,) twice. A feature that is nearly always off is not blown up."""
    deviation, mean = torch.std_mean(embeddings, 0, correction=0)
    return mean, deviation + 0.1 * deviation.mean() + 1e-12


def ridge_regression(
    features: Tensor, targets: Tensor, penalty: Tensor | float, weights: Tensor | None = None
) -> Tensor:
    """Coefficients (D, ...) from features (N, D) to targets (N, ...). `weights` (N,) sum to 1, and default to equal."""
    weighted = features.T / len(features) if weights is None else features.T * weights
    gram = weighted @ features
    gram.diagonal().add_(penalty)
    return torch.linalg.solve(gram, weighted @ targets)


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """How far the true class's logit is above the best other one. (..., N, K) and (N,) to (..., N)."""
    index = labels.expand(logits.shape[:-1]).unsqueeze(-1)
    return logits.gather(-1, index).squeeze(-1) - logits.scatter(-1, index, -torch.inf).amax(-1)
