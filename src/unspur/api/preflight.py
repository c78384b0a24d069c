"""What `repair` checks before its long work: the options, the groups, and the starting model on validation."""

from typing import get_args

from unspur.api.matching import check_class_order
from unspur.dac.bank import LooksAt
from unspur.data.rows import Data, Split
from unspur.data.splits import Splits
from unspur.engine.runner import Engine, Features
from unspur.errors import InputError, listing
from unspur.evaluation.groups import LEAST_RARE, groups_can_choose
from unspur.evaluation.scores import score
from unspur.methods.dac_settings import DacSettings
from unspur.methods.registry import METHODS, Method
from unspur.tracker import Tracker, log

_LEAST_TO_FIT_ON = 8


def pick_method(name: str, looks_at: LooksAt | None, fine_tune: bool, settings: DacSettings | None) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}; choose one of {listing(METHODS)}.")
    if looks_at not in (None, *get_args(LooksAt)):
        raise InputError(f"--looks-at must be object or shortcut, not {looks_at!r}.")
    if not METHODS[name].composes and (looks_at or settings):
        raise InputError(f"{name} makes no composites, so leave out {'--looks-at' if looks_at else 'the settings'}.")
    if fine_tune and name != "auto":
        raise InputError(f"--fine-tune goes with --method auto, as {name} changes the last layer alone.")
    return METHODS[name]


def check_groups(val: Split, method: str, tracker: Tracker) -> None:
    if not METHODS[method].composes and val.labels.bincount().min() < _LEAST_TO_FIT_ON:
        raise InputError(f"{method} fits on validation, which needs {_LEAST_TO_FIT_ON} images or more of each class.")
    if groups_can_choose(val):
        return
    if METHODS[method].needs_groups:
        raise InputError(
            f"{method} needs validation groups, with {LEAST_RARE} images or more of the rarer ones; "
            "tag some, or use auto."
        )
    if val.group_names:
        tracker.note("Validation has too few images of the rarer groups to choose by, so groups are inferred.")


def first_look(engine: Engine, data: Data, splits: Splits) -> Features:
    """The starting model on validation, reported at once so that a wrong class order or preprocessing shows."""
    with engine.tracker.stage("features"):
        features = engine.features(splits.val.sources, "Validation images")
    predictions, labels = features.logits.argmax(1), splits.val.labels
    scores = score(splits.val, predictions)
    log.info(
        "The starting model gets %.1f%% of the validation images right, and %.1f%% in its worst %s.",
        100 * scores.plain,
        100 * scores.worst.accuracy,
        "group" if scores.grouped else "class",
    )
    if (labels.bincount((predictions == labels).float()) < 0.6 * labels.bincount()).any():
        with engine.tracker.stage("checks"):
            check_class_order(engine.classifier, data.part("train"), engine.device, engine.tracker)
    return features
