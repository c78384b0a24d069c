"""The audit's test by swaps, as evidence for a repair."""

import torch

from unspur.auditing.intervention import Intervention, intervene
from unspur.auditing.sampling import MAX_SWAPPED
from unspur.methods.task import Task


def swap_test(task: Task) -> Intervention | None:
    """On validation. Training images fill a small one up, and supply the user's masks."""
    if task.engine.classifier.anatomy.taps is None:
        return None
    generator = torch.Generator().manual_seed(task.seed)
    order = torch.randperm(len(task.train), generator=generator)
    masked = torch.tensor([mask is not None for mask in task.train.masks])[order]
    rows = order[masked][:MAX_SWAPPED] if masked.any() else order[: max(MAX_SWAPPED - len(task.val), 0)]
    split = task.val.joined(task.train.subset(rows))
    logits = torch.cat([task.val_features.logits, task.train_features.logits[rows]])
    with task.engine.tracker.stage("intervention"):
        return intervene(task.engine, split, logits, task.looks_at, generator, task.settings.foreground)
