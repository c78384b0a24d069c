"""Scores the unseen images by each attribute, and then swaps their parts."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from unspur.auditing.findings import Findings
from unspur.auditing.gaps import judge_attributes
from unspur.auditing.intervention import intervene
from unspur.auditing.sampling import subset, to_score
from unspur.dac.readings import LooksAt
from unspur.data.rows import Row, Split
from unspur.engine.runner import Engine
from unspur.errors import InputError
from unspur.evaluation.scores import Scores, score

Tags = Callable[[Row], str | None]


def examine(
    engine: Engine,
    rows: list[Row],
    train: list[Row],
    attributes: Mapping[str, Tags],
    looks_at: LooksAt | None,
    generator: torch.Generator,
) -> Findings:
    classes, tracker = engine.classifier.names, engine.tracker

    def tagged(some: list[Row], tags: Tags) -> Split:
        return Split.of([replace(row, group=tags(row)) for row in some], classes)

    # Each attribute is scored on a sample of its own, which is random within each of its groups.
    order = torch.randperm(len(rows), generator=generator)
    samples = {name: to_score(tagged(rows, tags), order) for name, tags in attributes.items()}
    scored = torch.stack([*samples.values()]).any(0) if samples else to_score(tagged(rows, _untagged), order)
    if not scored.all():
        tracker.note(f"{int(scored.sum())} of {len(rows)} unseen images are scored, as the larger groups are sampled.")
    split = tagged(subset(rows, scored), _untagged)
    with tracker.stage("scoring"):
        logits = engine.logits(split.sources, "Scoring")
    if not logits.isfinite().all():
        raise InputError("The model's outputs are not all finite numbers; check its weights, --mean and --std.")

    def by_group(tags: Tags, sample: Tensor) -> Scores:
        return score(tagged(subset(rows, sample), tags), logits[sample[scored]].argmax(1), tagged(train, tags))

    gaps = judge_attributes({name: by_group(tags, samples[name]) for name, tags in attributes.items()})
    findings = Findings(by_group(_untagged, scored), gaps)
    if engine.classifier.anatomy.taps is None:
        tracker.note("No gradient leads from the model's last layer back to the image, so no parts are swapped.")
        return findings
    with tracker.stage("intervention"):
        return replace(findings, intervention=intervene(engine, split, logits, looks_at, generator))


def _untagged(row: Row) -> None:
    return None
