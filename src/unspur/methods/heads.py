"""Fits a whole grid of linear heads at once, on cached embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unspur.linear import standardising
from unspur.models.heads import Head

_STEPS_PER_EPOCH = 32
_LEARNING_RATE = 1e-3
_L2_TIMES_CLASSES = 4.0
_L2_DECAY = 0.5


@dataclass(frozen=True)
class Term:
    """A weighted sum of cross-entropies, for a grid of V x S heads. A dimension of size 1 is shared."""

    embeddings: Tensor
    """(V, M, D)"""
    labels: Tensor
    """(M,)"""
    weights: Tensor
    """(V, S, M)"""

    def part(self, indices: Tensor, device: torch.device) -> "Term":
        parts = self.embeddings[:, indices], self.labels[indices], self.weights[:, :, indices]
        return Term(*(tensor.to(device) for tensor in parts))


def losses(heads: Head, terms: Sequence[Term]) -> Tensor:
    """The loss (V, S) of each head in a grid whose weights are (V, S, K, D)."""
    variants, settings, classes, _ = heads.weight.shape
    total = heads.bias.new_zeros(variants, settings)
    for term in terms:
        logits = (heads.weight.flatten(1, 2) @ term.embeddings.squeeze(0).mT).unflatten(1, (settings, classes))
        log_probabilities = (logits + heads.bias.unsqueeze(3)).log_softmax(2)
        own = log_probabilities.gather(2, term.labels.expand(variants, settings, 1, -1)).squeeze(2)
        total = total - (term.weights * own).sum(2)
    return total


def fit_heads(
    terms: Sequence[Term],
    classes: int,
    epochs: int,
    device: torch.device,
    generator: torch.Generator,
    reference: Tensor | None = None,
) -> Iterator[Head]:
    """Yield the grid of heads after each epoch. Adam treats each weight alone, so no head affects another.

    Heads start from zero and are fitted on features standardised by `reference` (N, D) or else the first term, so
    that one learning rate suits every backbone. An epoch has a fixed number of steps for the same reason: the batch
    grows with the data. The L2 penalty starts strong and fades, so choosing an epoch also chooses the penalty.
    """
    reference = terms[0].embeddings.flatten(0, 1) if reference is None else reference
    mean, scale = (each.to(device) for each in standardising(reference))
    mass = torch.stack(torch.broadcast_tensors(*(term.weights.sum(2) for term in terms))).sum(0).to(device)
    weight = torch.zeros(*mass.shape, classes, len(mean), device=device, requires_grad=True)
    bias = torch.zeros(*mass.shape, classes, device=device, requires_grad=True)

    optimiser = torch.optim.Adam([weight, bias], _LEARNING_RATE, fused=True)
    for epoch in range(epochs):
        optimiser.param_groups[0]["weight_decay"] = _L2_TIMES_CLASSES / classes * _L2_DECAY**epoch
        orders = [torch.randperm(len(term.labels), generator=generator) for term in terms]
        for batches in zip(*(order.tensor_split(_STEPS_PER_EPOCH) for order in orders), strict=True):
            parts = [term.part(batch, device) for term, batch in zip(terms, batches, strict=True)]
            optimiser.zero_grad()
            with torch.enable_grad():
                heads = Head(weight, bias).unscaled(mean, scale)
                # Scaled to a mean over the batch, so that the L2 penalty has the same strength at every alpha.
                (losses(heads, parts) * _STEPS_PER_EPOCH / mass.clamp_min(1e-12)).sum().backward()
            optimiser.step()
        yield Head(*(tensor.detach().cpu() for tensor in Head(weight, bias).unscaled(mean, scale)))
