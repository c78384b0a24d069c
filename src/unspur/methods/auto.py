"""`auto`: fit every last-layer method on the same features, and ship the best only if it beats the original."""

from dataclasses import replace
from typing import Any

from unspur.evaluation.contest import LEAST_CONFIDENCE, blend, confidence, keeps_accuracy
from unspur.evaluation.inference import detect
from unspur.evaluation.scores import margins
from unspur.evaluation.selection import stack
from unspur.evaluation.validation import OUTER, Validation
from unspur.methods.balanced import balanced
from unspur.methods.dac import DacFit, FlatMapsError, dac
from unspur.methods.dac_groups import dac_with_groups
from unspur.methods.dfr import dfr
from unspur.methods.evals import evals
from unspur.methods.ridge import ridge
from unspur.methods.task import ORIGINAL, Fit, Task
from unspur.models.classifier import Head

ON_VALIDATION = ("dfr", "ridge", "evals")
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
        fits = fits | {method.__name__: method(task, validation) for method in (dfr, ridge, evals, balanced)}
        original = _original(task)
        holder = original(validation.embeddings)
        blended = blend(
            validation, [fit.heads for fit in fits.values()], [name in ON_VALIDATION for name in fits], holder
        )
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
    return Fit(heads, validation, blended.named(fits) if wins[0] else [ORIGINAL], RULE, record)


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
    return replace(composed, heads=_original(task), winners=[ORIGINAL], rule=rule)


def _original(task: Task) -> Head:
    return stack([task.engine.classifier.head] * OUTER)
