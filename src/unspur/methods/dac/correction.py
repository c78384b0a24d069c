"""DaC together with its detector: a head from which the shortcut that still leaks in is subtracted.

Reweighting the minority images of training falls short, since the network has partly learned them by heart. They do
show the direction in which the shortcut lies, and that leaves one number to find, for which a dozen images suffice.
"""

from dataclasses import replace

import torch
from torch import Tensor

from unspur.evaluation.groups import evenly_weighted
from unspur.evaluation.selection import at_unit_margin, levelled
from unspur.evaluation.validation import Validation
from unspur.methods.dac.detection import MIN_MINORITY, Shortcut
from unspur.methods.dac.fitting import DacFit
from unspur.methods.heads import Term
from unspur.methods.task import Fit, Task
from unspur.models.heads import Head

_EPOCHS = 4  # the L2 penalty is still strong, so that no few images decide a direction
_STEPS = 11
_TOLERANCE = 0.02


def dac_with_detector(task: Task, dac: DacFit, shortcut: Shortcut) -> Fit:
    validation = dac.validation

    def with_groups_balanced(targets: Tensor) -> Head:
        term = Term(task.train_features.embeddings[None], targets, evenly_weighted(shortcut.train_cells)[None, None])
        *_, heads = task.fit_heads([term], _EPOCHS)
        return at_unit_margin(heads.at((0, 0)), validation)

    heads = at_unit_margin(dac.heads, validation).plus(with_groups_balanced(task.train.labels))
    detector = at_unit_margin(shortcut.detector, validation).plus(with_groups_balanced(shortcut.train_attributes))
    weights = [
        detector_weight(heads.at(view), detector, validation, shortcut.val_minority, counted)
        for view, counted in enumerate(validation.views)
    ]
    corrected = heads.plus(detector.scaled(-torch.tensor(weights)))
    return Fit(
        # With the shortcut gone, a class's majority images stand for its minority too, and there are enough of them.
        heads=levelled(replace(validation, cells=validation.labels), corrected),
        validation=validation,
        rule="DaC's head and a group-balanced one, less as much of the shortcut's detector as validation asks for",
        record={"dac+detector": {"detector_weight": weights[0]}},
    )


def detector_weight(head: Head, detector: Head, validation: Validation, minority: Tensor, counted: Tensor) -> float:
    """How much of the detector to subtract, so that the true class leads by as much on the minority as on the rest.

    Wrong labels pass for minority images and ask for too much, so it stops where the groups' mean starts to fall.
    """
    minority, majority = minority & counted, ~minority & counted
    logits, pointed = head(validation.embeddings), detector(validation.embeddings)

    def gap(scores: Tensor) -> Tensor:
        lead = scores.gather(1, validation.labels[:, None])[:, 0] - scores.mean(1)
        return lead[majority].mean() - lead[minority].mean()

    count = int(minority.sum())
    if not (count and majority.any() and gap(pointed) > 0):
        return 0.0
    weights = torch.linspace(0, 1, _STEPS) * gap(logits) / gap(pointed) * count / (count + MIN_MINORITY)
    hits = validation.smoothed_hits(logits - weights[:, None, None] * pointed, counted)
    # A class has one majority group, and a minority group for each other class.
    means = hits[:, minority].mean(1).lerp(hits[:, majority].mean(1), 1 / logits.shape[1])
    return float(weights[(means >= means.max() - _TOLERANCE).nonzero().max()])
