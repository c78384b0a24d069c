"""Scores a saved repair against the starting model, image by image."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.evaluation.gain import paired_gain
from unspur.evaluation.scores import score, scored_cells
from unspur.methods.balanced import balanced
from unspur.methods.task import Repair, Task
from unspur.runs.bench import Bench
from unspur.runs.recipe import Job
from unspur.runs.results import Comparison
from unspur.tracker import Tracker


class Answers(NamedTuple):
    """Predicted classes for held-out images."""

    split: Split
    name: str
    before: Tensor
    after: Tensor
    control: Tensor | None

    def compared(self, train: Split) -> Comparison:
        was, now = self.before == self.split.labels, self.after == self.split.labels
        return Comparison(
            before=score(self.split, self.before, train),
            after=score(self.split, self.after, train),
            scored_on=self.name,
            gain=paired_gain(was, now, scored_cells(self.split)),
            average_gain=paired_gain(was, now, torch.zeros_like(self.before)),
            control=None if self.control is None else score(self.split, self.control, train),
        )


def answers(
    bench: Bench, task: Task[Any], job: Job, made: Repair, delivered: Engine, *, with_control: bool
) -> list[Answers]:
    """On validation, and then on the test split if there is one."""
    tracker, val, test, control = task.engine.tracker, bench.splits.val, bench.splits.test, None
    if with_control:
        own = bench.task(Job("balanced", {}, task.seed), Tracker())
        own = replace(
            own, engine=task.engine, train=bench.sample(job).without_groups(), low_precision=task.low_precision
        )
        control = balanced(own).applied(own)
    own_rows = slice(len(val))  # any further ones are training images that stood in for a missing class
    before, after = task.val_features.logits[own_rows].argmax(1), made.held_out[own_rows].argmax(1)
    found = [
        Answers(
            val,
            "validation, nested cross-validated",
            before,
            after,
            control.held_out[own_rows].argmax(1) if control else None,
        )
    ]
    if test:
        # Where only the head changed, one pass through the backbone serves the old head and the reloaded one.
        old = bench.shared.get("test", lambda: task.engine.features(test.sources, "Test images"), tracker).embeddings
        new = old if made.same_backbone else delivered.features(test.sources, "Test images, after").embeddings
        before, after = bench.start.head(old).argmax(1), delivered.classifier.head(new).argmax(1)
        found.append(Answers(test, "test", before, after, control.classifier.head(old).argmax(1) if control else None))
    return found
