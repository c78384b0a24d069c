"""`auto`: fit every last-layer method on the same features, and ship the best only if it beats the original."""

from dataclasses import replace
from typing import Any

from unspur.evaluation.contest import LEAST_CONFIDENCE, blend, confidence, keeps_accuracy
from unspur.evaluation.inference import detect
from unspur.evaluation.selection import stack
from unspur.evaluation.validation import OUTER, Validation
from unspur.linear import margins
from unspur.methods import ORIGINAL
from unspur.methods.balanced import BalancedSettings, balanced
from unspur.methods.dac.fitting import DacFit, FlatMapsError, dac
from unspur.methods.dac.groups import dac_with_groups
from unspur.methods.dfr import DfrSettings, dfr
from unspur.methods.evals import EvalsSettings, evals
from unspur.methods.ridge import ridge
from unspur.methods.task import TRAINING, Fit, Task
from unspur.models.heads import Head

RULE = (
    "the mean of the methods within half a standard error of the best cross-validated, smoothed worst-group accuracy, "
    f"if it beats the original's in {LEAST_CONFIDENCE:.0%} of paired resamples and keeps the group-balanced average"
)


def auto(task: Task) -> Fit:
    try:
        composed = dac(task)
    except FlatMapsError:
        if not task.grouped:
            raise
        task.engine.tracker.note("Every attribution map is flat, so DaC is left out.")
        return _contest(task, task.validation, {})
    if composed.basis in ("groups", "inferred groups"):
        with task.engine.tracker.stage("other methods"):
            fits = {"dac": composed, "dac+groups": dac_with_groups(task, composed)}
        return replace(_contest(task, composed.validation, fits), masks=composed.masks, rarity=composed.rarity)
    return _without_evidence(task, composed)


def _contest(task: Task, validation: Validation, fits: dict[str, Fit]) -> Fit:
    with task.engine.tracker.stage("other methods"):
        fits = fits | {
            "dfr": dfr(task.passed_on(DfrSettings(), validation)),
            "ridge": ridge(task.passed_on(None, validation)),
            "evals": evals(task.passed_on(EvalsSettings(), validation)),
            "balanced": balanced(task.passed_on(BalancedSettings(), validation)),
        }
        original = _original(task)
        holder = original(validation.embeddings)
        on_validation_alone = [not fit.fitted_on & TRAINING for fit in fits.values()]
        blended = blend(validation, [fit.heads for fit in fits.values()], on_validation_alone, holder)
        sure = confidence(validation, blended.logits, holder, task.generator)
    wins = sure >= LEAST_CONFIDENCE
    (weight, bias), (old_weight, old_bias) = blended.heads, original
    heads = Head(weight.where(wins[:, None, None], old_weight), bias.where(wins[:, None], old_bias))

    contenders = {name: fit.heads for name, fit in fits.items()} | {ORIGINAL: original}
    record: dict[str, Any] = {
        "confidence": float(sure[0]),
        "cross_validated": {
            name: validation.summary(validation.cross_validated(each)) for name, each in contenders.items()
        },
    }
    for fit in fits.values():
        record |= fit.record
    winners = blended.named(fits) if wins[0] else []
    return Fit(
        heads=heads,
        validation=validation,
        winners=winners or [ORIGINAL],
        rule=RULE,
        record=record,
        fitted_on=frozenset().union(*(fits[name].fitted_on for name in winners)),
    )


def _without_evidence(task: Task, composed: DacFit) -> Fit:
    """No cells can compare the methods. DaC stands only on the user's word about the core, and a sign of a shortcut.

    A wrong word gives a head that reads the shortcut, and so errs firmly, or one that reads nothing.
    """
    validation, logits = composed.validation, composed.heads(task.val_features.embeddings)[0]
    if (
        composed.basis == "no rare images"
        and (task.looks_at or composed.best[0].decomposer == "own")
        and not detect({"dac": margins(logits, validation.labels)}, task.classes).found
        and keeps_accuracy(validation, logits, task.val_features.logits, validation.views[0])
    ):
        rule = "DaC, since what lies outside the core gives the class away in nearly every validation image"
        return replace(composed, rule=rule)
    rule = "the original, since validation showed no rare images by which to check a repair"
    return replace(composed, heads=_original(task), winners=[ORIGINAL], rule=rule, fitted_on=frozenset())


def _original(task: Task) -> Head:
    return stack([task.engine.classifier.head] * OUTER)
