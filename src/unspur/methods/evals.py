"""EVaLS (Ghaznavi et al., 2024): a head fitted on each class's highest-loss and lowest-loss validation images."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unspur.evaluation.groups import evenly_weighted
from unspur.evaluation.selection import stack
from unspur.evaluation.validation import stratified_folds
from unspur.linear import margins
from unspur.methods.heads import Term
from unspur.methods.settings import Count, Settings, Several
from unspur.methods.task import Fit, Task
from unspur.models.heads import Head


@dataclass(frozen=True)
class EvalsSettings(Settings):
    counts: Several[Count] = (5, 10, 20, 40, 64)
    """Values of k, the images taken from each end of a class's losses."""
    epochs: Count = 8
    use_groups: bool = True
    """Choose by validation's groups where it has them, which is EVaLS-GL. Off, they are always inferred."""


def evals(task: Task[EvalsSettings]) -> Fit:
    """Half of each view fits, and the other half's cells choose k and the epoch.

    The shared fitter's fading L2 penalty stands in for the paper's optional L1 one.
    """
    settings, validation = (
        task.settings,
        (task if task.settings.use_groups else replace(task, grouped=False)).validation,
    )
    views, labels = validation.views, validation.labels
    half = stratified_folds(validation.cells, 2, task.generator) == 0
    losses = -margins(task.val_features.logits, labels)
    members = torch.stack([loss_extremes(losses, labels, views & half, count) for count in settings.counts], 1)
    term = Term(validation.embeddings[None], labels, evenly_weighted(labels, members).flatten(0, 1)[None])
    epochs = task.fit_heads([term], settings.epochs, task.train_features.embeddings)
    # (epochs, 1, views x counts) to (views, epochs x counts)
    tried = Head(
        *(part[:, 0].unflatten(1, (len(views), -1)).movedim(0, 1).flatten(1, 2) for part in stack(list(epochs)))
    )
    best = validation.best_of(tried, views & ~half)
    epoch, count = divmod(int(best[0]), len(settings.counts))
    heads = Head(*(part[torch.arange(len(views)), best] for part in tried))
    rule = "the k and the epoch with the best worst-group accuracy on a half of validation"
    return Fit(
        heads=heads,
        validation=validation,
        rule=rule,
        record={"evals": {"k": settings.counts[count], "epoch": epoch + 1}},
        fitted_on=frozenset({"validation classes"}),
        selected_by="classes" if validation.inferred else "groups",
    )


def loss_extremes(losses: Tensor, labels: Tensor, pools: Tensor, count: int) -> Tensor:
    """From each class in each pool (S, N), the `count` highest and lowest losses, or its two halves if it is small."""
    chosen = torch.zeros_like(pools)
    order = losses.argsort(stable=True)
    for label in labels.unique():
        rows = order[labels[order] == label]
        rank = pools[:, rows].cumsum(1)
        size = rank[:, -1:]
        kept = (size // 2).clamp_max(count)
        chosen[:, rows] = (rank <= kept) | (rank > size - kept)
    return chosen & pools
