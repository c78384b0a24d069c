"""The bank: the embeddings of every composite, made once and shared by every setting."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from unspur.dac.compose import compose, mean_colour
from unspur.dac.decomposers import Decomposer
from unspur.dac.masking import is_usable
from unspur.dac.pairs import Block
from unspur.dac.readings import LooksAt, as_core
from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.engine.runtime import Embed

Readings = Mapping[Decomposer, Sequence[LooksAt]]


class Variant(NamedTuple):
    """A decomposer and a reading of its masks. Looking at the object is the poster's `causalflag` set to true."""

    decomposer: str
    looks_at: LooksAt
    """Always "object" for masks that mark the core, which are never inverted."""


@dataclass(frozen=True)
class Bank:
    """M entries, each made in V variants."""

    variants: list[Variant]
    embeddings: Tensor
    """(V, M, D)"""
    usable: Tensor
    """(V, M): false where the image's mask, or its partner's, was empty or full."""
    rows: Tensor
    """(M,): the training row that gave the core, and so the label."""
    partners: Tensor
    """(M,): the training row that gave the rest, or the row itself where the rest is the plain fill."""
    tiers: Tensor
    """(M,): the index of the smallest share q that holds the entry."""

    @classmethod
    def joined(cls, banks: Sequence["Bank"]) -> "Bank":
        """The entries of banks that have the same variants."""
        embeddings, usable = (
            torch.cat([getattr(bank, name) for bank in banks], 1) for name in ("embeddings", "usable")
        )
        entries = (torch.cat([getattr(bank, name) for bank in banks]) for name in ("rows", "partners", "tiers"))
        return cls(banks[0].variants, embeddings, usable, *entries)

    def only(self, variants: Collection[Variant]) -> "Bank":
        kept = [index for index, variant in enumerate(self.variants) if variant in variants]
        names = [self.variants[index] for index in kept]
        return replace(self, variants=names, embeddings=self.embeddings[kept], usable=self.usable[kept])

    def thinned(self, step: int) -> "Bank":
        entries = (each[::step] for each in (self.rows, self.partners, self.tiers))
        return Bank(self.variants, self.embeddings[:, ::step], self.usable[:, ::step], *entries)

    @property
    def composed(self) -> Tensor:
        return self.rows != self.partners

    def pairs(self, variant: Variant, tier: int) -> Tensor:
        """The rows and partners (M, 2) of the variant's composites, up to a tier."""
        made = self.usable[self.variants.index(variant)] & self.composed & (self.tiers <= tier)
        return torch.stack([self.rows, self.partners], 1)[made]

    @property
    def working(self) -> list[int]:
        """The variants that have any usable entry."""
        return self.usable.any(1).nonzero()[:, 0].tolist()


def build_bank(
    engine: Engine,
    embed: Embed,
    train: Split,
    blocks: Sequence[Block],
    readings: Readings,
    core_alone: bool,
) -> Bank:
    """`core_alone` adds, for each image, an entry that shows its core over the fill and nothing else."""
    variants = [Variant(each.name, reading) for each in readings for reading in readings[each]]

    def build(number: int, images: Tensor) -> Bank:
        block = blocks[number]
        masks = {each: each.masks(block.rows, images) for each in readings}
        cores = [as_core(masks[each], reading) for each in readings for reading in readings[each]]
        sound = torch.stack([is_usable(core).cpu() for core in cores])
        fill, own = mean_colour(images), slice(len(block))
        draws = [(partners, False) for partners in block.partners]
        if core_alone:
            draws.append((torch.arange(len(block)), True))
        parts = []
        for partners, alone in draws:
            others = fill if alone else images[partners]
            made = [embed(compose(images[own], core[own], others, core[partners], fill)).cpu() for core in cores]
            usable, tiers = sound[:, own] & sound[:, partners], torch.full((len(block),), block.tier)
            parts.append(Bank(variants, torch.stack(made), usable, block.rows[own], block.rows[partners], tiers))
        return Bank.joined(parts)

    return Bank.joined(engine.each(train.sources, [block.rows for block in blocks], build, "Masking and composing"))
