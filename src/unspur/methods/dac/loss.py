"""DaC's loss, L_CE + alpha L_comb, as weighted terms over cached embeddings: one row of weights per setting."""

from collections.abc import Sequence

import torch
from torch import Tensor

from unspur.dac.bank import Bank
from unspur.evaluation.groups import evenly_weighted
from unspur.methods.heads import Term


def dac_terms(embeddings: Tensor, labels: Tensor, bank: Bank, grid: Sequence[tuple[float, int]]) -> list[Term]:
    """`grid` lists each setting's alpha and last tier. Every mean is taken within classes, then across them."""
    bank_labels = labels[bank.rows]
    alphas, last_tiers = (torch.tensor(values)[:, None] for values in zip(*grid, strict=True))
    members = bank.usable[:, None, :] & (bank.tiers <= last_tiers)
    means = evenly_weighted(bank_labels, members & bank.composed) + evenly_weighted(
        bank_labels, members & ~bank.composed
    )
    real = evenly_weighted(labels, torch.ones(1, 1, len(labels), dtype=torch.bool))
    return [Term(embeddings[None], labels, real), Term(bank.embeddings, bank_labels, alphas * means)]


def shortcut_terms(embeddings: Tensor, labels: Tensor, bank: Bank) -> list[Term]:
    """The opposite task, one head per variant: name the class that the part outside the core came from."""
    members = (bank.usable & bank.composed)[:, None, :]
    return [
        Term(embeddings[bank.rows][None], labels[bank.rows], evenly_weighted(labels[bank.rows], members)),
        Term(bank.embeddings, labels[bank.partners], evenly_weighted(labels[bank.partners], members)),
    ]
