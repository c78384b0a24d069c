"""Fits every last-layer method on the same features, and ships the best only if the evidence bears it out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from unspur.auditing.intervention import Intervention
from unspur.evaluation.contest import LEAST_CONFIDENCE, blend, confidence, keeps_accuracy
from unspur.evaluation.inference import detect
from unspur.evaluation.minority import minority_p_value
from unspur.evaluation.selection import stack
from unspur.evaluation.validation import OUTER, Validation
from unspur.linear import margins
from unspur.methods import ORIGINAL, KeptBecause
from unspur.methods.balanced import BalancedSettings, balanced
from unspur.methods.dac.correction import dac_with_detector
from unspur.methods.dac.detection import MIN_MINORITY, Shortcut
from unspur.methods.dac.fitting import DacFit, FlatMapsError, dac
from unspur.methods.dac.groups import dac_with_groups
from unspur.methods.dfr import DfrSettings, dfr
from unspur.methods.evals import EvalsSettings, evals
from unspur.methods.ridge import ridge
from unspur.methods.swaps import swap_test
from unspur.methods.task import TRAINING, Fit, Task
from unspur.models.heads import Head

RULE = (
    "the mean of the methods within half a standard error of the best cross-validated, smoothed worst-group accuracy, "
    f"if it beats the original's in {LEAST_CONFIDENCE:.0%} of paired resamples and keeps the group-balanced average"
)
_RULE_FOR_FEW = (
    "the repair, since the shortcut is proved by {}, and the few minority images of validation do not speak against it"
)
ENOUGH_MINORITY = 50  # to fit a head on validation, or to compare methods on it
_LEVEL_ALONE, _LEVEL_WITH_SWAPS = 0.01, 0.1


def last_layer(task: Task) -> Fit:
    try:
        composed = dac(task)
    except FlatMapsError:
        if not task.grouped:
            raise
        task.engine.tracker.note("Every attribution map is flat, so DaC is left out.")
        return _contest(task, task.validation, _others(task, task.validation), lambda: None)
    if composed.basis not in ("groups", "inferred groups"):
        return _without_groups(task, composed)
    validation, shortcut = composed.validation, composed.shortcut
    fits: dict[str, Fit] = {}
    with task.engine.tracker.stage("other methods"):
        if task.grouped or validation.minority.sum() >= ENOUGH_MINORITY:
            fits = {"dac": composed, "dac+groups": dac_with_groups(task, composed)} | _others(task, validation)
        if shortcut:
            fits["dac+detector"] = dac_with_detector(task, composed, shortcut)
    if shortcut:
        fit = _contest(task, validation, fits, lambda: shortcut.swaps, shortcut.is_clear)
        fit = fit if fit.keeps_original else replace(fit, train_cells=shortcut.train_cells)
    else:
        fit = _contest(task, validation, fits, lambda: swap_test(task))
    return replace(fit, masks=composed.masks, rarity=composed.rarity, record=composed.record | fit.record)


def unchanged(task: Task) -> Fit:
    return Fit(heads=_original(task), validation=task.validation, winners=[ORIGINAL], rule="the original")


def _others(task: Task, validation: Validation) -> dict[str, Fit]:
    with task.engine.tracker.stage("other methods"):
        return {
            "dfr": dfr(task.passed_on(DfrSettings(), validation)),
            "ridge": ridge(task.passed_on(None, validation)),
            "evals": evals(task.passed_on(EvalsSettings(), validation)),
            "balanced": balanced(task.passed_on(BalancedSettings(), validation)),
        }


def _contest(
    task: Task,
    validation: Validation,
    fits: dict[str, Fit],
    run_swaps: Callable[[], Intervention | None],
    is_clear: bool = False,
) -> Fit:
    """`is_clear` says that the minority images of training prove a shortcut."""
    with task.engine.tracker.stage("other methods"):
        original = _original(task)
        holder = original(validation.embeddings)
        on_validation_alone = [not fit.fitted_on & TRAINING for fit in fits.values()]
        blended = blend(validation, [fit.heads for fit in fits.values()], on_validation_alone, holder)
        sure = confidence(validation, blended.logits, holder, task.generator)
    contenders = {name: fit.heads for name, fit in fits.items()} | {ORIGINAL: original}
    record: dict[str, Any] = {
        "confidence": float(sure[0]),
        "minority_images": int(validation.minority.sum()),
        "cross_validated": {
            name: validation.summary(validation.cross_validated(each)) for name, each in contenders.items()
        },
    }
    for fit in fits.values():
        record |= fit.record

    wins, rule = sure >= LEAST_CONFIDENCE, RULE
    few = record["minority_images"] < ENOUGH_MINORITY and (validation.inferred or record["minority_images"] > 0)
    if few and not wins.all():
        proof, swaps = _proof(validation, blended.logits[0], holder[0], run_swaps, is_clear)
        record |= _swap_record(swaps)
        if proof:
            wins, rule = torch.ones_like(wins), RULE if wins[0] else _RULE_FOR_FEW.format(proof)
    (weight, bias), (old_weight, old_bias) = blended.heads, original
    winners = blended.named(fits) if wins[0] else []
    because: KeptBecause = "too few minority images" if few else "no gain"
    return Fit(
        heads=Head(weight.where(wins[:, None, None], old_weight), bias.where(wins[:, None], old_bias)),
        validation=validation,
        winners=winners or [ORIGINAL],
        rule=rule,
        record=record,
        fitted_on=frozenset().union(*(fits[name].fitted_on for name in winners)),
        kept_because=None if winners else because,
    )


def _proof(
    validation: Validation, logits: Tensor, holder: Tensor, run_swaps: Callable[[], Intervention | None], is_clear: bool
) -> tuple[str | None, Intervention | None]:
    """What vouches for a repair that validation is too small to prove, if anything. And the swaps, if they were run."""
    p_value = minority_p_value(validation, logits, holder)
    if is_clear and p_value <= _LEVEL_ALONE:
        return "the minority images of training", None
    swaps = run_swaps()
    untestable = is_clear and validation.minority.sum() < MIN_MINORITY
    holds = p_value <= _LEVEL_WITH_SWAPS or (
        untestable and keeps_accuracy(validation, logits, holder, validation.views[0])
    )
    return "swapping parts of images" if holds and swaps and swaps.verdict == "shortcut" else None, swaps


def _without_groups(task: Task, composed: DacFit) -> Fit:
    """No cells can compare the methods. DaC stands only on the user's word about the core, and a sign of a shortcut.

    A wrong word gives a head that reads the shortcut, and so errs firmly, or one that reads nothing.
    """
    assert composed.shortcut
    validation, logits = composed.validation, composed.heads(task.val_features.embeddings)[0]
    if (
        composed.basis == "no rare images"
        and (task.looks_at or task.settings.masks or composed.best[0].decomposer == "own")
        and not detect({"dac": margins(logits, validation.labels)}, task.classes).found
        and keeps_accuracy(validation, logits, task.val_features.logits, validation.views[0])
    ):
        rule = "DaC, since what lies outside the core gives the class away in nearly every validation image"
        return replace(composed, rule=rule)
    return replace(
        composed,
        heads=_original(task),
        winners=[ORIGINAL],
        rule="the original, since no images were found by which to check a repair",
        record=composed.record | _swap_record(composed.shortcut.swaps),
        fitted_on=frozenset(),
        kept_because=_reason(composed.shortcut),
    )


def _reason(shortcut: Shortcut) -> KeptBecause:
    return "no minority images" if shortcut.sways_model else "no shortcut found"


def _swap_record(swaps: Intervention | None) -> dict[str, Any]:
    return {"intervention": swaps.to_dict()} if swaps else {}


def _original(task: Task) -> Head:
    return stack([task.engine.classifier.head] * OUTER)
