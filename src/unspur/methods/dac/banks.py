"""Which masks DaC composes with, and when: the cheap decomposers first, and the costly ones only if asked."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from unspur.dac.attribution import is_coarse
from unspur.dac.bank import Bank, Readings, Variant, build_bank
from unspur.dac.decomposers import Consensus, Decomposer, Fine, Own, PerImage, Predict, consensus_map
from unspur.dac.foreground import Foreground
from unspur.dac.pairs import UNUSED, Block, draw_blocks, low_loss_tiers
from unspur.dac.readings import LooksAt, Masks
from unspur.engine.runtime import Embed
from unspur.errors import InputError
from unspur.methods.dac.race import TRIAL_SIZE, Race
from unspur.methods.task import Task

_CONSENSUS_SAMPLE = 256
_KNEE_SAMPLE = 128
_BLOCK_PIXELS, _LEAST_BLOCK, _LARGEST_BLOCK = 64 * 160 * 160, 16, 64
_LEAST_PER_CLASS = 50
_COSTLY_THINNING = 6
_COSTLY_PARTNERS = 2
_SAME_MASK = 0.97


class Banks:
    def __init__(self, task: Task, shares: Sequence[float] | None) -> None:
        """`shares` are the values of q. Without them, every correctly classified image is composed."""
        if "own" in task.settings.masks and not any(task.train.masks):
            raise InputError("The setting masks=own needs masks of training images; give them in a mask column.")
        self.shares = shares
        self._task, self._engine = task, task.engine
        self._block_size = min(
            max(_BLOCK_PIXELS // math.prod(task.engine.classifier.preprocessing.size), _LEAST_BLOCK), _LARGEST_BLOCK
        )
        self._used: dict[str, Decomposer] = {}
        self._built = 0
        self._coarse = is_coarse(task.engine.classifier)
        self._everything = torch.ones(len(task.train), dtype=torch.bool)
        self._tiers = self._low_loss(self._everything)
        if self._classes_among(self._tiers) < 2:
            raise InputError("DaC-C needs correctly classified images of two classes; train the model further first.")
        self._shuffled = self._shuffle(self._tiers)
        self.sample = self._shuffled[: self._block_size]

    def cheap(self, embed: Embed, race: Race) -> list[Bank]:
        """The user's own masks, the consensus ones, and the poster's unless the last block has too few cells."""
        own = self._own if self._allows("own") else None
        banks = self._build(embed, race, self._own_tiers, {own: ["object"]}, 1) if own else []
        if banks and not banks[0].working:
            self._engine.tracker.note("The masks are not used, as they are all empty or full.")
            self._own = None
        with self._engine.tracker.stage("masks"):
            decomposers: list[Decomposer] = [*([] if self._coarse else self._per_image(embed)), *self._consensus()]
            readings = {each: self._readings(each) for each in decomposers}
        return banks + self._build(embed, race, self._tiers, readings, 1)

    def costly(self, embed: Embed, race: Race) -> list[Bank]:
        """The remaining masks, on fewer images with more partners each."""
        with self._engine.tracker.stage("masks"):
            decomposers: list[Decomposer] = [*self._per_image(embed)] if self._coarse else []
            if self._task.settings.fine and self._allows("fine"):
                decomposers.append(Fine(self._engine, self._task.mixed))
            readings = {each: self._readings(each) for each in decomposers}
            if self._allows("foreground") and self._foreground:
                readings[self._foreground] = ["object"]
        tiers = self._low_loss(self._everything, _COSTLY_THINNING)
        return self._build(embed, race, tiers, readings, _COSTLY_PARTNERS)

    def masks(self, variant: Variant, pairs: Tensor, embed: Embed) -> Masks:
        decomposer = self._used[variant.decomposer]
        sample = (
            self._shuffle(self._own_tiers) if self._own in (decomposer, self.anchor) and self._own else self._shuffled
        )
        attributions = [each for each in self._used.values() if isinstance(each, PerImage | Consensus)]
        foreground = self._foreground if self._task.fine_tunes else None
        anchor = self.anchor if self.anchor is not decomposer else None
        predict = self._predictor(embed)
        return Masks(decomposer, variant.looks_at, predict, sample, pairs, attributions, foreground, anchor)

    @cached_property
    def anchor(self) -> Decomposer | None:
        """What is known to mark the object, where neither groups nor the user say what the model looks at."""
        return None if self._task.grouped or self._task.looks_at else self._own or self._foreground

    def _allows(self, kind: str) -> bool:
        return kind in (self._task.settings.masks or [kind])

    def _predictor(self, embed: Embed) -> Predict:
        head = self._engine.classifier.head
        return lambda masked: head(embed(masked))

    def _per_image(self, embed: Embed) -> list[PerImage]:
        if not self._allows("per-image"):
            return []
        train, maps = self._task.train, self._task.train_features.maps
        paper = PerImage(lambda rows, images: maps[rows], train.labels, self._predictor(embed))
        if self._task.settings.own_knees:
            return [paper]
        return paper.at_usual_knees(self._engine, train.sources, self._shuffled[:_KNEE_SAMPLE])

    def _readings(self, decomposer: Decomposer) -> Sequence[LooksAt]:
        """Both where groups can choose. Else the user's, or the one whose core holds most of the object."""
        if self._task.looks_at:
            return [self._task.looks_at]
        if self._task.grouped:
            return ["object", "shortcut"]
        if self.anchor is None:
            return ["object"]
        rows, images, objects = self._anchored
        looked_at = decomposer.masks(rows, images)
        return ["object" if 2 * (looked_at & objects).sum() >= objects.sum() else "shortcut"]

    @cached_property
    def _anchored(self) -> tuple[Tensor, Tensor, Tensor]:
        assert self.anchor
        rows = self._shuffle(self._own_tiers)[: self._block_size] if self._own else self.sample
        images = self._engine.images(self._task.train.sources, rows)
        return rows, images, self.anchor.masks(rows, images)

    @cached_property
    def _own_tiers(self) -> Tensor:
        masked = torch.tensor([path is not None for path in self._task.train.masks])
        return self._low_loss(masked)

    @cached_property
    def _own(self) -> Own | None:
        if not any(self._task.train.masks):
            return None
        if self._classes_among(self._own_tiers) < self._task.classes:
            self._engine.tracker.note("The masks are not used, as composing needs masked images of every class.")
            return None
        return Own(self._task.train.masks, self._engine.classifier.preprocessing)

    @cached_property
    def _foreground(self) -> Foreground | None:
        if not self._task.settings.foreground:
            return None
        try:
            return Foreground(self._engine, self._engine.images(self._task.train.sources, self.sample))
        except InputError as error:
            self._engine.tracker.note(f"{error}, so the repair goes on without foreground masks.")
            return None

    def _consensus(self) -> list[Consensus]:
        engine, shares = self._engine, self._task.settings.consensus_shares
        if not (shares and self._allows("consensus")):
            return []
        sample = self._task.train.sources_of(self._shuffled[:_CONSENSUS_SAMPLE])
        mean_map = consensus_map(engine, sample, self._task.mixed)
        distinct: list[Consensus] = []
        for cut in (Consensus.cut(mean_map, engine.classifier.preprocessing.size, share) for share in shares):
            if all((cut.mask & each.mask).sum() < _SAME_MASK * (cut.mask | each.mask).sum() for each in distinct):
                distinct.append(cut)
        return distinct

    def _build(self, embed: Embed, race: Race, tiers: Tensor, readings: Readings, more_partners: int) -> list[Bank]:
        """The bank of the variants that survive a trial on some of its blocks, or none. The user's masks always do."""
        if not readings:
            return []
        task = self._task
        self._used |= {each.name: each for each in readings}
        partners = more_partners * task.settings.partners
        blocks = draw_blocks(tiers, task.train.labels, self._block_size, partners, task.generator)
        step = round(partners * sum(map(len, blocks)) / TRIAL_SIZE)
        if step < 2 or len(blocks) < 2 or not race.is_on or self._own in readings:
            return [self._bank(embed, blocks, readings)]
        trial = self._bank(embed, blocks[::step], readings)
        kept = race.survivors(trial)
        if not kept:
            return []
        left = {each: [one for one in readings[each] if Variant(each.name, one) in kept] for each in readings}
        del blocks[::step]
        rest = self._bank(embed, blocks, {each: ones for each, ones in left.items() if ones})
        return [Bank.joined([trial.only(kept), rest])]

    def _bank(self, embed: Embed, blocks: Sequence[Block], readings: Readings) -> Bank:
        task = self._task

        def build() -> dict[str, Any]:
            bank = build_bank(self._engine, embed, task.train, blocks, readings, task.settings.core_alone)
            return vars(bank) | {"variants": list(map(tuple, bank.variants))}

        self._built += 1
        made_with = [(each.name, getattr(each, "share", None), list(readings[each])) for each in readings]
        with self._engine.tracker.stage("bank"):
            kept = self._engine.tracker.journal.kept(("bank", self._built, made_with), build)
        return Bank(**kept | {"variants": [Variant(*each) for each in kept["variants"]]})

    def _low_loss(self, eligible: Tensor, thinning: int = 1) -> Tensor:
        logits, labels = self._task.train_features.logits, self._task.train.labels
        most_per_class = max(self._task.settings.most_images // thinning // self._task.classes, _LEAST_PER_CLASS)
        tiers = torch.full_like(labels, UNUSED)
        tiers[eligible] = low_loss_tiers(logits[eligible], labels[eligible], self.shares, most_per_class)
        return tiers

    def _classes_among(self, tiers: Tensor) -> int:
        return len(self._task.train.labels[tiers != UNUSED].unique())

    def _shuffle(self, tiers: Tensor) -> Tensor:
        rows = (tiers != UNUSED).nonzero()[:, 0]
        return rows[torch.randperm(len(rows), generator=self._task.generator)]
