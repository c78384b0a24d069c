"""Decompose-and-Compose (Hosseini Noohdani et al., CVPR 2024), with every setting searched on one bank.

docs/method.md lists where this departs from the paper and from its code.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from unspur.dac.bank import Bank, Variant
from unspur.dac.compose import calibration_images
from unspur.dac.decomposers import OUTLINES
from unspur.engine.runtime import Embed
from unspur.errors import InputError, listing
from unspur.evaluation.selection import RULE
from unspur.methods.dac.banks import Banks
from unspur.methods.dac.choice import choose, variant_to_train_on
from unspur.methods.dac.detection import MIN_MINORITY, Shortcut, find_shortcut
from unspur.methods.dac.race import Race
from unspur.methods.dac.search import Candidate, Grid
from unspur.methods.precision import in_low_precision
from unspur.methods.task import Fit, Task

Basis = Literal["groups", "inferred groups", "no rare images", "no shortcut found"]


class FlatMapsError(InputError):
    """No decomposer could divide any image."""


@dataclass(frozen=True, kw_only=True)
class DacFit(Fit):
    basis: Basis
    """What validation had to choose by. With the last two, heads were averaged and not chosen."""
    banks: list[Bank]
    grid: Grid
    best: list[Candidate]
    """For each view."""
    shortcut: Shortcut | None
    """What the detectors made of it, if validation has no groups."""


def dac(task: Task) -> DacFit:
    return _decompose_and_compose(task, sorted(set(task.settings.shares)))


def dac_c(task: Task) -> DacFit:
    """Composes every correctly classified image, in place of a low-loss share."""
    return _decompose_and_compose(task, None)


def _decompose_and_compose(task: Task, shares: Sequence[float] | None) -> DacFit:
    source, grid = Banks(task, shares), Grid(task, shares or [None])
    if not task.settings.low_precision:
        return _search(task, source, grid, task.engine.embed)
    images = task.engine.images(task.train.sources, source.sample)
    calibration = calibration_images(images, task.train_features.maps[source.sample])
    return in_low_precision(lambda embed: _search(task, source, grid, embed), task, calibration)


def _search(task: Task, source: Banks, grid: Grid, embed: Embed) -> DacFit:
    validation, shortcut, race = task.validation, None, Race(grid)
    rounds = (make(embed, race) for make in (source.cheap, source.costly))
    # Masks that lose with a head may still be the best to train a network on.
    races = task.settings.race and not task.fine_tunes
    if races and task.grouped:
        race.start(validation)
    with task.engine.tracker.stage("heads"):
        banks = next(rounds)
        if not any(bank.working for bank in banks):
            banks += next(rounds)
        if not any(bank.working for bank in banks):
            if forced := task.settings.masks:
                raise InputError(f"No {listing(forced)} masks divide the images; leave out the setting masks.")
            raise FlatMapsError("Every attribution map is flat, so nothing can be masked; train the model first.")
        basis: Basis = "groups"
        scores: dict[Variant, float] = {}
        chooses = task.grouped
        if not task.grouped:
            shortcut = find_shortcut(grid, banks, rounds)
            basis, validation = _basis(shortcut), replace(validation, cells=validation.labels)
            if shortcut.found:
                validation = replace(validation, cells=2 * validation.labels + shortcut.val_minority)
                chooses = int(shortcut.val_minority.sum()) >= MIN_MINORITY
            if races and chooses:
                race.start(validation, banks)
        if chooses:
            choice, scores = choose(grid, validation, banks, rounds)
            rule = f"{RULE}, on {'validation groups' if task.grouped else basis}"
        else:
            assert shortcut
            working = [bank.variants[index] for bank in banks for index in bank.working]
            trusted = [variant for variant in working if variant.decomposer == "own"]
            likely = list(shortcut.detection.weights) if shortcut.found else shortcut.detection.unanimous
            choice = grid.without_choosing(banks, trusted or likely or working)
            rule = "the mean of the heads with larger alphas and later epochs, as nothing could choose among them"

    best = [keys[0] for keys in choice.averaged]
    shown = best[0].variant
    if task.fine_tunes:
        shown = variant_to_train_on(task, scores or {key.variant: 0.0 for key in choice.averaged[0]} | _outlines(banks))
    (pairs,) = (bank.pairs(shown, grid.shares.index(best[0].q)) for bank in banks if shown in bank.variants)
    record = {
        "basis": basis,
        "anchor": source.anchor.name if source.anchor else None,
        "firmness": shortcut.detection.firmness if shortcut else None,
        "best": best[0]._asdict(),
        "averaged": [key._asdict() for key in choice.averaged[0]],
        "dropped_early": [variant._asdict() | {"score": score} for variant, score in race.dropped.items()],
        "decomposers": {
            variant.decomposer: {
                "composites": int(bank.composed.sum()),
                "dropped": int((bank.composed & ~usable).sum()),
                "fooled": _fooled(task, bank, variant),
                "score": max((scores[each] for each in scores if each.decomposer == variant.decomposer), default=None),
            }
            for bank in banks
            for variant, usable in zip(bank.variants, bank.usable, strict=True)
        },
    }
    return DacFit(
        heads=choice.heads,
        validation=validation,
        winners=["dac" if source.shares else "dac-c"],
        rule=rule,
        record={"dac": record, "precision": {"used": "fp32"}},
        masks=source.masks(shown, pairs, embed),
        rarity=-shortcut.val_margins if shortcut and shortcut.found else None,
        basis=basis,
        banks=banks,
        grid=grid,
        best=best,
        shortcut=shortcut,
    )


def _fooled(task: Task, bank: Bank, variant: Variant) -> float:
    """The share of the composites that the starting model gives their partner's class."""
    index = bank.variants.index(variant)
    follows = task.engine.classifier.head(bank.embeddings[index]).argmax(1) == task.train.labels[bank.partners]
    return float(follows[bank.usable[index] & bank.composed].float().mean().nan_to_num())


def _basis(shortcut: Shortcut) -> Basis:
    if shortcut.found:
        return "inferred groups"
    return "no rare images" if shortcut.detection.unanimous else "no shortcut found"


def _outlines(banks: Sequence[Bank]) -> dict[Variant, float]:
    """They owe nothing to the model, so a network can train on them where nothing has scored any masks."""
    working = (bank.variants[index] for bank in banks for index in bank.working)
    return {variant: 0.0 for variant in working if variant.decomposer in OUTLINES}
