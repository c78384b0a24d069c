"""The bank: the embeddings of every composite, made once and shared by every setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from unspur.dac.compose import compose, mean_colour
from unspur.dac.decomposers import Decomposer, Predict
from unspur.dac.foreground import Foreground
from unspur.dac.masking import is_usable
from unspur.dac.pairs import Block
from unspur.data.rows import Split
from unspur.engine.fast import Embed
from unspur.engine.runner import Engine
from unspur.errors import InputError

LooksAt = Literal["object", "shortcut"]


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


@dataclass(frozen=True)
class Masks:
    """The variant that a repair chose, able to mask further training images."""

    decomposer: Decomposer
    looks_at: LooksAt
    predict: Predict
    examples: Tensor
    """Some of the training rows that it composed, shuffled."""
    pairs: Tensor
    """(M, 2): the rows that gave each composite its core and the rest."""
    attributions: Sequence[Decomposer]
    """The decomposers that mark where the model looks, to which `looks_at` applies."""
    teacher: Foreground | None
    """DINOv2, if the whole network is to be trained."""

    def cores(self, rows: Tensor, images: Tensor) -> Tensor:
        return as_core(self.decomposer.masks(rows, images, self.predict), self.looks_at)


def check_reading(looks_at: str | None) -> None:
    if looks_at not in (None, *get_args(LooksAt)):
        raise InputError(f"--looks-at must be object or shortcut, not {looks_at!r}.")


def as_core(masks: Tensor, reading: LooksAt) -> Tensor:
    return masks if reading == "object" else ~masks


def build_bank(
    engine: Engine,
    embed: Embed,
    train: Split,
    blocks: Sequence[Block],
    readings: Mapping[Decomposer, Sequence[LooksAt]],
    core_alone: bool,
) -> Bank:
    """`core_alone` adds, for each image, an entry that shows its core over the fill and nothing else."""
    head, tracker = engine.classifier.head, engine.tracker
    batches = engine.stream(train.sources, [block.rows for block in blocks])
    embeddings, usable, rows, partner_rows, tiers = [], [], [], [], []
    for block in tracker.track(blocks, "Masking and composing", sum(map(len, blocks))):
        images = next(batches)
        with tracker.stage("masks"):
            masks = {each: each.masks(block.rows, images, lambda masked: head(embed(masked))) for each in readings}
        cores = [as_core(masks[each], reading) for each in readings for reading in readings[each]]
        sound = torch.stack([is_usable(core).cpu() for core in cores])
        fill, own = mean_colour(images), slice(len(block))
        draws = [(partners, False) for partners in block.partners] + [(torch.arange(len(block)), True)] * core_alone
        for partners, alone in draws:
            others = fill if alone else images[partners]
            made = [embed(compose(images[own], core[own], others, core[partners], fill)).cpu() for core in cores]
            embeddings.append(torch.stack(made))
            usable.append(sound[:, own] & sound[:, partners])
            rows.append(block.rows[own])
            partner_rows.append(block.rows[partners])
            tiers.append(torch.full((len(block),), block.tier))
    variants = [Variant(each.name, reading) for each in readings for reading in readings[each]]
    return Bank(variants, torch.cat(embeddings, 1), torch.cat(usable, 1), *map(torch.cat, (rows, partner_rows, tiers)))
