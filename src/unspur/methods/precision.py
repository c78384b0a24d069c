"""Decides whether the low-precision backbone may stand in for the exact one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.engine.fast import fast_backbone
from unspur.engine.runtime import Embed
from unspur.methods.task import Fit, Task
from unspur.models.heads import Head

_LEAST_COSINE = 0.95
_MOST_CHANGED = 0.15
_MOST_SHIFT = 0.03
_PROBE_SIZE = 512

AnyFit = TypeVar("AnyFit", bound=Fit)


def in_low_precision(fit_with: Callable[[Embed], AnyFit], task: Task, calibration: Tensor) -> AnyFit:
    """Fit on the fast backbone if the starting head, and then the fitted one, pass its check. Else use fp32."""
    engine, val = task.engine, task.val
    with engine.tracker.stage("quantise"):
        fast = fast_backbone(engine, task.graph, calibration)
    if fast.precision == "fp32":
        return fit_with(engine.embed)
    with engine.tracker.stage("quantise"):
        rows = torch.randperm(len(val), generator=task.generator)[:_PROBE_SIZE]
        low = engine.over(val.sources_of(rows), fast.embed)
        probe = Probe(
            task.val_features.embeddings[rows],
            low,
            val.labels[rows],
            task.validation.cells[rows] if task.grouped else val.labels[rows],
        )
    fit = fit_with(fast.embed) if probe.passes(engine.classifier.head) else None
    used = fast.precision
    if fit is None or not probe.passes(Head(fit.heads.weight[0], fit.heads.bias[0])):
        engine.tracker.note(f"{used} changes this model's predictions too much, so the slower fp32 is used.")
        fit, used = fit_with(engine.embed), "fp32"
    precision = {"used": used, "tried": fast.precision, "cosine": probe.cosine}
    return replace(fit, record=fit.record | {"precision": precision})


@dataclass(frozen=True)
class Probe:
    """The same validation images, embedded in both precisions."""

    exact: Tensor
    fast: Tensor
    labels: Tensor
    cells: Tensor

    @property
    def cosine(self) -> float:
        return float(F.cosine_similarity(self.exact, self.fast).mean().nan_to_num())

    def passes(self, head: Head) -> bool:
        """Whether the head decides alike in both precisions, in every cell of the validation split.

        Features can be close while a head leans on their small differences, so the cosine alone is not enough.
        """
        if self.cosine < _LEAST_COSINE:
            return False
        exact, fast = head(self.exact).argmax(1), head(self.fast).argmax(1)
        gained = (fast == self.labels).int() - (exact == self.labels).int()
        for cell in self.cells.unique():
            inside = self.cells == cell
            count, changed = int(inside.sum()), int((exact != fast)[inside].sum())
            # Images on the boundary flip either way. Only many flips, or flips one way, are a fault.
            shift, most_shift = abs(int(gained[inside].sum())), max(_MOST_SHIFT * count, 3 * changed**0.5)
            if changed > 3 + _MOST_CHANGED * count or shift > most_shift:
                return False
        return True
