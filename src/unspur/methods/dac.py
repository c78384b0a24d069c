"""Decompose-and-Compose (Hosseini Noohdani et al., CVPR 2024), with every setting searched on one bank.

docs/method.md lists where this departs from the paper and from its code.
"""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unspur.dac.attribution import last_block_maps
from unspur.dac.bank import Bank, LooksAt, Variant, build_bank
from unspur.dac.decomposers import Consensus, Decomposer, PerImage, consensus_map
from unspur.dac.loss import dac_terms, shortcut_terms
from unspur.dac.pairs import UNUSED, draw_blocks, low_loss_tiers
from unspur.dac.precision import Probe, calibration_images
from unspur.engine.fast import Embed, fast_backbone
from unspur.engine.runner import Features
from unspur.errors import InputError
from unspur.evaluation.groups import cells, has_groups, infer_cells
from unspur.evaluation.scores import margins
from unspur.evaluation.selection import MOST_AVERAGED, Choice, Selector
from unspur.methods.heads import fit_heads
from unspur.methods.task import Fit, Task
from unspur.models.classifier import Head

_CONSENSUS_SAMPLE = 256
_CALIBRATION_SAMPLE = 64
_BLOCK_SIZE = 64
_LEAST_PER_CLASS = 50


@dataclass(frozen=True)
class DacSettings:
    alphas: tuple[float, ...] = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
    """Weights of the composites' loss."""
    shares: tuple[float, ...] = (0.2, 0.4, 0.6, 0.8)
    """Values of q, the share of each class with the lowest loss that is composed. DaC-C has no q."""
    epochs: int = 10
    consensus_shares: tuple[float, ...] = (0.6, 0.8)
    """Shares of the image that the consensus masks hide. Empty leaves the poster's masks alone."""
    partners: int = 1
    """Composites per image."""
    core_alone: bool = False
    """Add the official code's third term: alpha times the loss on each core over a plain fill."""
    most_images: int = 3000
    """How many images are composed at most, shared equally among the classes but at least 50 for each."""
    low_precision: bool = True
    """Embed masked images and composites in int8 or bf16, if that passes its check."""

    def __post_init__(self) -> None:
        rules = {
            "alphas": ("one or more positive numbers", self.alphas and min(self.alphas) > 0),
            "shares": ("one or more numbers above 0, up to 1", self.shares and all(0 < q <= 1 for q in self.shares)),
            "consensus_shares": ("between 0 and 1", all(0 < share < 1 for share in self.consensus_shares)),
        } | {name: ("at least 1", getattr(self, name) >= 1) for name in ("epochs", "partners", "most_images")}
        for name, (rule, holds) in rules.items():
            if not holds:
                raise InputError(f"DacSettings.{name} must be {rule}, not {getattr(self, name)!r}.")


class Candidate(NamedTuple):
    variant: Variant
    alpha: float
    q: float | None
    epoch: int


def dac(task: Task, settings: DacSettings, looks_at: LooksAt | None) -> Fit:
    return _Search(task, settings, looks_at, sorted(set(settings.shares))).run()


def dac_c(task: Task, settings: DacSettings, looks_at: LooksAt | None) -> Fit:
    """Composes every correctly classified image, in place of a low-loss share."""
    return _Search(task, settings, looks_at, None).run()


class _Search:
    def __init__(
        self, task: Task, settings: DacSettings, looks_at: LooksAt | None, shares: Sequence[float] | None
    ) -> None:
        self.task, self.settings, self.shares = task, settings, shares
        self.engine, self.tracker, self.labels = task.engine, task.engine.tracker, task.train.labels
        self.readings: list[LooksAt] = [looks_at] if looks_at else ["object", "shortcut"]
        with self.tracker.stage("features"):
            self.real: Features = self.engine.features(task.train.sources, "Training images", last_block_maps)
        self.tiers = self._select_low_loss()
        self.blocks = draw_blocks(
            self.tiers, self.labels, min(_BLOCK_SIZE, 8 * self.engine.batch_size), settings.partners, task.generator
        )
        with self.tracker.stage("masks"):
            self.decomposers = self._decomposers()

    def run(self) -> Fit:
        """Search in low precision if both the starting head and the chosen one pass its check, else in full."""
        val = self.task.val
        precision: dict[str, Any] = {"used": "fp32"}
        if self.settings.low_precision:
            with self.tracker.stage("quantise"):
                rows = self._sample(min(_CALIBRATION_SAMPLE, 4 * self.engine.batch_size))
                (images,) = self.engine.stream(self.task.train.sources, [rows])
                fast = fast_backbone(self.engine, self.task.graph, calibration_images(images, self.real.maps[rows]))
                probe = Probe.take(
                    self.engine, fast.embed, val.sources, self.task.val_features.embeddings, self.task.generator
                )
            precision |= {"tried": fast.precision, "cosine": probe.cosine}
            if probe.passes(self.engine.classifier.head, val.labels, cells(val)):
                fit = self._search(fast.embed, precision | {"used": fast.precision})
                if probe.passes(fit.head, val.labels, cells(val)):
                    return fit
            self.tracker.note(
                f"{fast.precision} changes this model's predictions too much, so the slower fp32 is used."
            )
        return self._search(self.engine.embed, precision)

    def _select_low_loss(self) -> Tensor:
        most_per_class = max(self.settings.most_images // len(self.task.train.classes), _LEAST_PER_CLASS)
        tiers = low_loss_tiers(self.real.logits, self.labels, self.shares, most_per_class)
        if len(self.labels[tiers != UNUSED].unique()) < 2:
            raise InputError("DaC-C needs correctly classified images of two classes; train the model further first.")
        return tiers

    def _decomposers(self) -> list[Decomposer]:
        decomposers: list[Decomposer] = [PerImage(self.real.maps, self.labels)]
        if self.settings.consensus_shares:
            batches = self._sample(_CONSENSUS_SAMPLE).split(self.engine.batch_size)
            mean_map = consensus_map(self.engine.classifier, self.engine.stream(self.task.train.sources, batches))
            decomposers += [Consensus(mean_map, share) for share in self.settings.consensus_shares]
        return decomposers

    def _sample(self, count: int) -> Tensor:
        rows = (self.tiers != UNUSED).nonzero()[:, 0]
        return rows[torch.randperm(len(rows), generator=self.task.generator)[:count]]

    def _search(self, embed: Embed, precision: dict[str, Any]) -> Fit:
        with self.tracker.stage("bank"):
            bank = build_bank(
                self.engine,
                embed,
                self.task.train,
                self.blocks,
                self.decomposers,
                self.readings,
                self.settings.core_alone,
            )
        if not bank.usable.any():
            raise InputError(
                "Every attribution map is flat, so nothing can be masked; train the model, or enlarge its input."
            )
        with self.tracker.stage("heads"):
            choice, tried = self._choose(bank)
        return Fit(choice.head, choice.cross_validated, self._record(bank, choice, tried) | {"precision": precision})

    def _choose(self, bank: Bank) -> tuple[Choice[Candidate], int]:
        val, epochs = self.task.val, self.settings.epochs
        embeddings, classes = self.task.val_features.embeddings, len(val.classes)
        working = bank.usable.any(1)
        if has_groups(val):
            val_cells = cells(val)
        else:
            terms = shortcut_terms(self.real.embeddings, self.labels, bank)
            for detectors in fit_heads(terms, classes, epochs, self.engine.device, self.task.generator):
                detected = detectors(embeddings)[working, 0]
            val_cells = infer_cells(margins(detected, val.labels), val.labels)

        selector = Selector[Candidate](embeddings, val.labels, val_cells, self.task.generator)
        grid = list(itertools.product(self.settings.alphas, range(len(self.shares or [None]))))
        terms = dac_terms(self.real.embeddings, self.labels, bank, self.tiers, grid)
        fitting = fit_heads(terms, classes, epochs, self.engine.device, self.task.generator)
        for epoch in self.tracker.track(range(1, epochs + 1), "Fitting heads", epochs):
            heads = next(fitting)
            for index in working.nonzero()[:, 0].tolist():
                variant = bank.variants[index]
                keys = [
                    Candidate(variant, alpha, self.shares[tier] if self.shares else None, epoch) for alpha, tier in grid
                ]
                selector.offer(keys, Head(heads.weight[index], heads.bias[index]))
        return selector.choose(), int(working.sum()) * len(grid) * epochs

    def _record(self, bank: Bank, choice: Choice[Candidate], tried: int) -> dict[str, Any]:
        groups = "validation groups" if has_groups(self.task.val) else "inferred groups"
        averaged = [
            asdict(key.variant) | {"alpha": key.alpha, "q": key.q, "epoch": key.epoch, "score": score}
            for key, score in choice.averaged
        ]
        dropped = (~bank.usable & bank.composed).sum(1).tolist()
        return {
            "rule": f"mean of up to {MOST_AVERAGED} heads within a standard error of the best worst-group accuracy on {groups}",
            "candidates": tried,
            "best": averaged[0],
            "averaged": averaged,
            "composites": int(bank.composed.sum()),
            "dropped_composites": {
                variant.decomposer: count for variant, count in zip(bank.variants, dropped, strict=True)
            },
        }
