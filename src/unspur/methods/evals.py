"""EVaLS (Ghaznavi et al., 2024): a head fitted on each class's highest-loss and lowest-loss validation images."""

import torch
from torch import Tensor

from unspur.evaluation.scores import margins
from unspur.evaluation.selection import stack
from unspur.evaluation.validation import Validation, stratified_folds
from unspur.methods.heads import Term, class_balanced, fit_heads
from unspur.methods.task import Fit, Task
from unspur.models.classifier import Head

_COUNTS = (5, 10, 20, 40, 64)
_EPOCHS = 8


def evals(task: Task, validation: Validation) -> Fit:
    """Half of each view fits, and the other half's cells choose k and the epoch. With true groups it is EVaLS-GL.

    The shared fitter's fading L2 penalty stands in for the paper's optional L1 one.
    """
    views, labels = validation.views, validation.labels
    half = stratified_folds(validation.cells, 2, task.generator) == 0
    losses = -margins(task.val_features.logits, labels)
    members = torch.stack([loss_extremes(losses, labels, views & half, count) for count in _COUNTS], 1)
    term = Term(validation.embeddings[None], labels, class_balanced(labels, members).flatten(0, 1)[None])
    epochs = fit_heads(
        [term], task.classes, _EPOCHS, task.engine.device, task.generator, task.train_features.embeddings
    )
    # (epochs, 1, views x counts) to (views, epochs x counts)
    tried = Head(
        *(part[:, 0].unflatten(1, (len(views), -1)).movedim(0, 1).flatten(1, 2) for part in stack(list(epochs)))
    )
    best = validation.best_of(tried, views & ~half)
    epoch, count = divmod(int(best[0]), len(_COUNTS))
    heads = Head(*(part[torch.arange(len(views)), best] for part in tried))
    rule = "the k and the epoch with the best worst-group accuracy on a half of validation"
    return Fit(heads, validation, ["evals"], rule, {"evals": {"k": _COUNTS[count], "epoch": epoch + 1}})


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
