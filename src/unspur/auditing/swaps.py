"""Gives each image a region of another image, and counts the predictions that change."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from unspur.auditing import LEVEL
from unspur.auditing.regions import scattered
from unspur.dac.compose import compose, mean_colour
from unspur.engine.runner import Engine
from unspur.evaluation.intervals import corrected, paired_interval

Region = Literal["background", "mark", "focus", "colour"]
Edit = Callable[[Tensor, Tensor], Tensor]
"""From positions in the sample and their donors' positions, to the changed images."""

_EXAMPLES = 5
_LARGEST_BATCH = 64
_LEVEL = corrected(LEVEL, 2)  # the background and the mark each get a chance to show a shortcut


@dataclass(frozen=True)
class Example:
    source: str
    before: str
    """The prediction for the image, which is also its label."""
    after: str
    image: Tensor
    """uint8 (C, H, W), as is `swapped`."""
    attention: Tensor
    """(1, H, W), from 0 to 1."""
    region: Tensor
    """Bool (1, H, W): where the image was changed."""
    swapped: Tensor


@dataclass(frozen=True)
class Swap:
    """Of `count` images that the model got right, how many it got wrong once a region was swapped."""

    region: Region
    area: float
    count: int
    changed: int
    """With the region from an image of another class."""
    same_class: int
    """With the region from an image of the same class, which leaves the same seams and holes."""
    random: int | None
    """With a random region of that size from the image of another class. None for the colour, which has no place."""
    interval: tuple[float, float]
    """Of the effect: the share changed, less the share that the same class changed."""
    beyond_random: tuple[float, float] | None
    """The same against the random region."""
    class_low: float
    """The highest of the lower bounds on each class's own effect."""
    turned: list[Example] = field(default_factory=list, repr=False)
    """A few of the images that the other class's region changed, and the same class's did not."""
    held: list[Example] = field(default_factory=list, repr=False)
    """A few of those whose prediction stayed."""

    @property
    def effect(self) -> float:
        return (self.changed - self.same_class) / self.count

    def to_dict(self) -> dict[str, Any]:
        names = ("region", "area", "count", "changed", "same_class", "random", "effect")
        return {name: getattr(self, name) for name in names} | {"interval": list(self.interval)}


@dataclass(frozen=True)
class Sample:
    """Images that the model gets right, of two classes or more, held on the CPU."""

    sources: list[str]
    images: Tensor
    labels: Tensor
    margins: Tensor
    heat: Tensor
    """(N, 1, H, W): where the model looks."""


class Swapper:
    def __init__(self, engine: Engine, sample: Sample, generator: torch.Generator) -> None:
        self._engine, self._sample, self._generator = engine, sample, generator
        self._fill = mean_colour(sample.images)
        self._own, self._other = draw_donors(sample.labels, sample.margins, generator)

    def around(self, objects: Tensor) -> Swap:
        """Keep each image's object, over the donor with its own object painted out."""
        images = self._sample.images

        def keeping(kept: Tensor) -> Edit:
            return lambda rows, donors: compose(images[rows], kept[rows], images[donors], kept[donors], self._fill)

        return self._count("background", ~objects, keeping(objects), keeping(scattered(objects, self._generator)))

    def within(self, region: Region, parts: Tensor) -> Swap:
        """Paint out each image's part, and lay the donor's over it, so that a mark is carried wherever it sits."""
        images = self._sample.images

        def moving(moved: Tensor) -> Edit:
            return lambda rows, donors: compose(images[donors], moved[donors], images[rows], moved[rows], self._fill)

        touched = parts | parts[self._other]
        return self._count(region, touched, moving(parts), moving(scattered(parts, self._generator)))

    def colour(self) -> Swap:
        """Give each image the donor's colour cast: each channel's mean and spread, at the image's own brightness."""
        images = self._sample.images
        spread, mean = torch.std_mean(images, (2, 3), keepdim=True)
        spread = spread + 0.01
        brightness, contrast = mean.mean(1, keepdim=True), spread.mean(1, keepdim=True)

        def tinted(rows: Tensor, donors: Tensor) -> Tensor:
            plain = (images[rows] - mean[rows]) / spread[rows] * contrast[rows]
            return plain * (spread / contrast)[donors] + (mean - brightness)[donors] + brightness[rows]

        return self._count("colour", torch.ones_like(images[:, :1], dtype=torch.bool), tinted, None)

    def _count(self, region: Region, touched: Tensor, edit: Edit, at_random: Edit | None) -> Swap:
        labels = self._sample.labels
        predictions = self._predict(edit, self._other)
        changed, control = predictions != labels, self._predict(edit, self._own) != labels
        level = corrected(LEVEL, len(labels.unique()))
        lows = [_beyond(changed[labels == label], control[labels == label], level)[0] for label in labels.unique()]
        by_chance = self._predict(at_random, self._other) != labels if at_random else None
        examples = {
            turned: [
                self._example(row, touched[row], edit(row[None], self._other[row, None])[0], int(predictions[row]))
                for row in rows.nonzero()[:_EXAMPLES, 0]
            ]
            for turned, rows in {True: changed & ~control, False: ~changed}.items()
        }
        return Swap(
            region=region,
            area=float(touched.float().mean()),
            count=len(labels),
            changed=int(changed.sum()),
            same_class=int(control.sum()),
            random=None if by_chance is None else int(by_chance.sum()),
            interval=_beyond(changed, control, _LEVEL),
            beyond_random=None if by_chance is None else _beyond(changed, by_chance, _LEVEL),
            class_low=max(lows),
            turned=examples[True],
            held=examples[False],
        )

    def _predict(self, edit: Edit, donors: Tensor) -> Tensor:
        engine, head = self._engine, self._engine.classifier.head
        batches = torch.arange(len(donors)).split(min(engine.batch_size, _LARGEST_BATCH))
        embeddings = engine.across(
            lambda rows: engine.embed(edit(rows, donors[rows]).to(engine.device)).cpu(), batches, "Swapping"
        )
        return head(torch.cat(embeddings)).argmax(1)

    def _example(self, row: Tensor, touched: Tensor, swapped: Tensor, prediction: int) -> Example:
        sample, classifier = self._sample, self._engine.classifier
        pixels = classifier.preprocessing.unnormalise(torch.stack([sample.images[row], swapped]))
        image, changed = (255 * pixels).round().clamp(0, 255).byte()
        return Example(
            source=sample.sources[row],
            before=classifier.names[sample.labels[row]],
            after=classifier.names[prediction],
            image=image,
            attention=sample.heat[row].clone(),
            region=touched.clone(),
            swapped=changed,
        )


def draw_donors(labels: Tensor, margins: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """For each image, another of its own class and one of another class. Every class needs three images or more.

    Donors come from the half of each class that the model is surest of, which has the shortcut if there is one.
    """
    alike = labels[:, None] == labels
    surer = (alike & (margins > margins[:, None])).sum(1)
    sure = 2 * surer < alike.sum(1)
    own, other = (
        torch.multinomial((allowed & sure).float(), 1, generator=generator)[:, 0]
        for allowed in (alike & ~torch.eye(len(labels), dtype=torch.bool), ~alike)
    )
    return own, other


def _beyond(changed: Tensor, control: Tensor, level: float) -> tuple[float, float]:
    return paired_interval(int((changed & ~control).sum()), int((control & ~changed).sum()), len(changed), level)
