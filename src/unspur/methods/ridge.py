"""DFR's idea with an L2 penalty and weights in place of draws, which wastes no image of a small validation split."""

from unspur.evaluation.selection import stack
from unspur.evaluation.validation import Validation
from unspur.methods.heads import Term, fit_heads
from unspur.methods.task import Fit, Task
from unspur.models.classifier import Head

_EPOCHS = 12


def ridge(task: Task, validation: Validation) -> Fit:
    terms = [Term(validation.embeddings[None], validation.labels, validation.balancing(validation.views)[None])]
    reference = task.train_features.embeddings
    epochs = stack(list(fit_heads(terms, task.classes, _EPOCHS, task.engine.device, task.generator, reference)))
    heads = Head(*(part[_EPOCHS // 3 :, 0].mean(0) for part in epochs))
    return Fit(heads, validation, ["ridge"], "the mean over the later epochs", {})
