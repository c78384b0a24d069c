"""Decompose-and-Compose (Hosseini Noohdani et al., CVPR 2024), with every setting searched on one bank.

docs/method.md lists where this departs from the paper and from its code.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from unspur.dac.bank import Bank, Variant
from unspur.dac.compose import calibration_images
from unspur.engine.runtime import Embed
from unspur.errors import InputError
from unspur.evaluation.selection import RULE
from unspur.methods.dac.banks import Banks
from unspur.methods.dac.choice import choose, find_shortcut, variant_to_train_on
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
    validation, detection, race = task.validation, None, Race(grid)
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
            raise FlatMapsError("Every attribution map is flat, so nothing can be masked; train the model first.")
        basis: Basis = "groups"
        scores: dict[Variant, float] = {}
        if not task.grouped:
            detection = find_shortcut(grid, banks, rounds)
            if detection.found:
                basis, cells = "inferred groups", detection.cells(validation.labels)
            else:
                basis, cells = "no rare images" if detection.unanimous else "no shortcut found", validation.labels
            validation = replace(validation, cells=cells)
            if races and detection.found:
                race.start(validation, banks)
        if detection is None or detection.found:
            choice, scores = choose(grid, validation, banks, rounds)
            rule = f"{RULE}, on {'validation groups' if task.grouped else basis}"
        else:
            working = [bank.variants[index] for bank in banks for index in bank.working]
            trusted = [variant for variant in working if variant.decomposer == "own"]
            choice = grid.without_choosing(banks, trusted or detection.unanimous or working)
            rule = "the mean of the heads with larger alphas and later epochs, as nothing could choose among them"

    best = [keys[0] for keys in choice.averaged]
    shown = variant_to_train_on(task, scores) if task.fine_tunes and scores else best[0].variant
    (pairs,) = (bank.pairs(shown, grid.shares.index(best[0].q)) for bank in banks if shown in bank.variants)
    record = {
        "basis": basis,
        "anchor": source.anchor.name if source.anchor else None,
        "firmness": detection.firmness if detection else None,
        "best": best[0]._asdict(),
        "averaged": [key._asdict() for key in choice.averaged[0]],
        "dropped_early": [variant._asdict() | {"score": score} for variant, score in race.dropped.items()],
        "decomposers": {
            variant.decomposer: {
                "composites": int(bank.composed.sum()),
                "dropped": int((bank.composed & ~usable).sum()),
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
        rarity=-detection.margins if detection and detection.found else None,
        basis=basis,
        banks=banks,
        grid=grid,
        best=best,
    )
