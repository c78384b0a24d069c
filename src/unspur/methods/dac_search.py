"""Fits a head for every DaC setting on one bank, and lets validation choose."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from unspur.dac.bank import Bank, LooksAt
from unspur.evaluation.groups import cells, has_groups, infer_cells
from unspur.evaluation.scores import margins
from unspur.evaluation.selection import RULE, Selector
from unspur.methods.dac_loss import dac_terms, shortcut_terms
from unspur.methods.heads import fit_heads
from unspur.methods.task import Fit, Task
from unspur.models.classifier import Head


@dataclass(frozen=True)
class Grid:
    alphas: Sequence[float]
    shares: Sequence[float] | None
    """The q of each tier. None for DaC-C, which has one tier."""
    epochs: int


class Candidate(NamedTuple):
    decomposer: str
    looks_at: LooksAt
    alpha: float
    q: float | None
    epoch: int


def search(task: Task, embeddings: Tensor, bank: Bank, tiers: Tensor, grid: Grid) -> Fit:
    """`embeddings` and `tiers` are those of the real training images."""
    val = task.val
    shares: Sequence[float | None] = (None,) if grid.shares is None else grid.shares
    val_cells = cells(val) if has_groups(val) else _inferred_cells(task, embeddings, bank, grid.epochs)
    selector = Selector[Candidate](task.val_features.embeddings, val.labels, val_cells, task.generator)

    settings = list(itertools.product(grid.alphas, range(len(shares))))
    terms = dac_terms(embeddings, task.train.labels, bank, tiers, settings)
    fitting = fit_heads(terms, len(val.classes), grid.epochs, task.engine.device, task.generator)
    for epoch in task.engine.tracker.track(range(1, grid.epochs + 1), "Fitting heads", grid.epochs):
        heads = next(fitting)
        for index in bank.working:
            keys = [Candidate(*bank.variants[index], alpha, shares[tier], epoch) for alpha, tier in settings]
            selector.offer(keys, Head(heads.weight[index], heads.bias[index]))

    choice = selector.choose()
    averaged = [key._asdict() | {"score": score} for key, score in choice.averaged]
    dropped = (bank.composed & ~bank.usable).sum(1).tolist()
    record = {
        "rule": f"{RULE}, on {'validation' if has_groups(val) else 'inferred'} groups",
        "candidates": len(bank.working) * len(settings) * grid.epochs,
        "best": averaged[0],
        "averaged": averaged,
        "composites": int(bank.composed.sum()),
        "dropped_composites": {each.decomposer: count for each, count in zip(bank.variants, dropped, strict=True)},
        "precision": {"used": "fp32"},
    }
    return Fit(choice.head, choice.cross_validated, record)


def _inferred_cells(task: Task, embeddings: Tensor, bank: Bank, epochs: int) -> Tensor:
    """Validation is likely as skewed as training, so choosing by worst class would reward the shortcut."""
    terms = shortcut_terms(embeddings, task.train.labels, bank)
    *_, detectors = fit_heads(terms, len(task.val.classes), epochs, task.engine.device, task.generator)
    logits = detectors(task.val_features.embeddings)[bank.working, 0]
    return infer_cells(margins(logits, task.val.labels), task.val.labels)
