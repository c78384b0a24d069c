"""Picks the low-loss images, and gives each a partner of another class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unspur.linear import margins

UNUSED = -1


@dataclass(frozen=True)
class Block:
    """Images that are loaded, masked and composed together, so that each is decoded once."""

    rows: Tensor
    """Training rows (R,). The first B are composed; any others are lent as partners."""
    partners: Tensor
    """(P, B) positions in `rows`: P partners for each composed image."""
    tier: int

    def __len__(self) -> int:
        return self.partners.shape[1]


def low_loss_tiers(logits: Tensor, labels: Tensor, shares: Sequence[float] | None, most_per_class: int) -> Tensor:
    """For each image, the index of the smallest share q of its class that holds it, or UNUSED.

    Images are ranked by logit margin, as float32 losses tie at 0. Without shares (DaC-C), every correctly
    classified image is in tier 0. A large class is thinned at even steps, so that each tier keeps its proportion.
    """
    margin = margins(logits, labels)
    tiers = torch.full_like(labels, UNUSED)
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0]
        ranked = members[margin[members].argsort(descending=True, stable=True)]
        if shares is None:
            ends = [int((margin[members] > 0).sum())]
        else:
            ends = [math.ceil(round(share * len(members), 6)) for share in shares]
        kept = min(ends[-1], most_per_class)
        ranks = torch.arange(kept) * ends[-1] // max(kept, 1)
        tiers[ranked[ranks]] = torch.bucketize(ranks, torch.tensor(ends), right=True)
    return tiers


def draw_blocks(tiers: Tensor, labels: Tensor, size: int, partners: int, generator: torch.Generator) -> list[Block]:
    """Partners come from an image's own tier or a lower one, so the bank for a share holds those of all smaller."""
    blocks = []
    for tier in range(int(tiers.max()) + 1):
        members = (tiers == tier).nonzero()[:, 0]
        if not len(members):
            continue
        shuffled = members[torch.randperm(len(members), generator=generator)]
        for owners in shuffled.tensor_split(math.ceil(len(members) / size)):
            rows = owners
            if len(labels[owners].unique()) == 1:
                lenders = ((tiers != UNUSED) & (tiers <= tier) & (labels != labels[owners[0]])).nonzero()[:, 0]
                rows = torch.cat([owners, lenders[torch.randperm(len(lenders), generator=generator)[: len(owners)]]])
            allowed = (labels[owners, None] != labels[rows]).float()
            drawn = torch.multinomial(allowed, partners, replacement=True, generator=generator)
            blocks.append(Block(rows, drawn.T, tier))
    return blocks
