"""A dozen minority images cannot tell how much a repair gains, but can tell whether it reads more than the shortcut."""

from scipy.special import bdtrc
from torch import Tensor

from unspur.evaluation.contest import keeps_accuracy
from unspur.evaluation.validation import Validation

_MIN_KEPT = 0.5  # a model that cheats owes much of its lead to the shortcut


def minority_p_value(validation: Validation, challenger: Tensor, holder: Tensor) -> float:
    """How often the challenger's logits (N, K) would get this many minority images right if their labels were wrong.

    It would then hit them only by erring, as often as it errs on the majority. The value is 1 unless it gains on the
    minority and keeps half of the holder's lead over chance.
    """
    minority, everything = validation.minority, validation.views[0]
    new, old = (validation.smoothed_hits(logits, everything)[minority].sum() for logits in (challenger, holder))
    if new < old or not keeps_accuracy(validation, challenger, holder, everything, _MIN_KEPT):
        return 1.0
    hits = challenger.argmax(1) == validation.labels
    by_error = (int((~hits & ~minority).sum()) + 1) / (int((~minority).sum()) + 2) / (challenger.shape[1] - 1)
    return float(bdtrc(int(hits[minority].sum()) - 1, int(minority.sum()), by_error))
