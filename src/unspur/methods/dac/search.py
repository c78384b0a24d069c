"""Fits a head for every DaC setting on each bank."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from unspur.dac.bank import Bank, Variant
from unspur.dac.readings import LooksAt
from unspur.evaluation.selection import Choice, stack
from unspur.methods.dac.loss import dac_terms, shortcut_terms
from unspur.methods.task import Task
from unspur.models.heads import Head


class Candidate(NamedTuple):
    decomposer: str
    looks_at: LooksAt
    alpha: float
    q: float | None
    epoch: int

    @property
    def variant(self) -> Variant:
        return Variant(self.decomposer, self.looks_at)


@dataclass(frozen=True)
class Grid:
    task: Task
    shares: Sequence[float | None]
    """The q of each tier. DaC-C has one tier, and no q."""

    def heads(self, banks: Sequence[Bank], step: int = 1) -> Iterator[tuple[list[Candidate], Head]]:
        """Every candidate, in stacks of one variant and one epoch. A `step` skips alphas, from the largest down."""
        task, tracker, epochs = self.task, self.task.engine.tracker, self.task.settings.epochs
        settings = list(itertools.product(sorted(task.settings.alphas)[::-step][::-1], range(len(self.shares))))
        for bank in filter(lambda bank: bank.working, banks):
            terms = dac_terms(task.train_features.embeddings, task.train.labels, bank, settings)
            fitting = task.fit_heads(terms, epochs)
            for epoch in tracker.track(range(1, epochs + 1), "Fitting heads", epochs):
                heads = next(fitting)
                for index in bank.working:
                    keys = [Candidate(*bank.variants[index], alpha, self.shares[q], epoch) for alpha, q in settings]
                    yield keys, Head(heads.weight[index], heads.bias[index])

    def without_choosing(self, banks: Sequence[Bank], variants: Collection[Variant]) -> Choice[Candidate]:
        """The mean of the variants' heads with the larger alphas and the later epochs, the same in every view."""
        alphas, epochs = sorted(self.task.settings.alphas), self.task.settings.epochs
        keys: list[Candidate] = []
        means = []
        for stacked_keys, heads in self.heads(banks):
            if stacked_keys[0].variant in variants and stacked_keys[0].epoch > epochs // 3:
                strong = torch.tensor([key.alpha >= alphas[len(alphas) // 2] for key in stacked_keys])
                keys += itertools.compress(stacked_keys, strong)
                means.append(Head(heads.weight[strong].mean(0), heads.bias[strong].mean(0)))
        views = len(self.task.validation.views)
        return Choice(stack([Head(*(part.mean(0) for part in stack(means)))] * views), [keys] * views)

    def detectors(self, banks: Sequence[Bank]) -> dict[Variant, Head]:
        """For each variant, a head that names the class to which whatever lies outside the core points."""
        task = self.task
        found: dict[Variant, Head] = {}
        for bank in filter(lambda bank: bank.working, banks):
            terms = shortcut_terms(task.train_features.embeddings, task.train.labels, bank)
            *_, heads = task.fit_heads(terms, task.settings.epochs)
            for index in bank.working:
                # A detector would firmly contradict every image of a class that it was never shown.
                if len(task.train.labels[bank.rows[bank.usable[index]]].unique()) == task.classes:
                    found[bank.variants[index]] = Head(heads.weight[index, 0], heads.bias[index, 0])
        return found
