"""The poster's figures for a repair that composed: examples, loss curves, attention, and the groups it made."""

from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor

from unspur.dac.attribution import attention, fine_maps, is_coarse
from unspur.dac.compose import compose, mean_colour
from unspur.dac.decomposers import Own
from unspur.dac.masking import SHARES, is_usable, knees, loss_curves, masks_by_share
from unspur.dac.readings import Masks
from unspur.data.rows import Split
from unspur.engine.runner import Engine, Features
from unspur.evaluation.groups import fully_tagged
from unspur.linear import margins
from unspur.report.exhibits import at_even_steps
from unspur.report.pictures import Picture, veiled

_EXAMPLES = 3
QUANTILES = 5
_MOST_MASKS = 500


@dataclass(frozen=True)
class Workings:
    decomposer: str
    examples: list[list[Picture]]
    """An image, its core, its partner, that one's core, and the composite."""
    curves: list[list[float]]
    """Each example's loss at each of `shares` hidden."""
    knees: list[int]
    attention: list[list[float]] | None
    """On the object and on the rest, for each quantile of the loss from the lowest. It takes true masks."""
    counts: list[tuple[str, str, int, int]] | None
    """A label, a group, its training images, and its composites. It takes training groups."""
    shares: tuple[float, ...] = SHARES


def workings(engine: Engine, train: Split, whole: Split, features: Features, masks: Masks) -> Workings | None:
    """`train` holds the images that the repair looked at, which may be a sample of the `whole` split."""
    if not len(masks.pairs):
        return None
    preprocessing = engine.classifier.preprocessing
    pairs = at_even_steps(masks.pairs, _EXAMPLES)
    rows, own = pairs.T.flatten(), slice(len(pairs))
    pixels = engine.load(train.sources, rows)
    images = preprocessing.normalise(pixels.to(engine.device))
    (cores, other_cores), (firsts, others) = masks.cores(rows, images).cpu().chunk(2), pixels.chunk(2)
    made = compose(firsts, cores, others, other_cores, mean_colour(pixels.float()).byte())
    strips = firsts, veiled(firsts, cores), others, veiled(others, other_cores), made
    examples = []
    for (first, second), *shown in zip(train.labels[pairs].tolist(), *strips, strict=True):
        name, other = train.classes[first], train.classes[second]
        captions = f"Image: {name}", "Its core", f"Partner: {other}", "Its core", f"Composite: {name}"
        examples.append(list(map(Picture.of, shown, captions)))

    candidates = masks_by_share(features.maps[rows[own]].to(engine.device), preprocessing.size, SHARES)
    curves = loss_curves(images[own], train.labels[rows[own]].to(engine.device), candidates, masks.predict)
    return Workings(
        decomposer=masks.decomposer.name,
        examples=examples,
        curves=curves.tolist(),
        knees=knees(curves).tolist(),
        attention=attention_by_loss(engine, train, features),
        counts=_counts(train, whole, masks.pairs) if fully_tagged(whole) else None,
    )


def attention_by_loss(engine: Engine, train: Split, features: Features) -> list[list[float]] | None:
    """The mean attention of a pixel inside and outside the true masks, by the loss's quantile within the class."""
    preprocessing, coarse = engine.classifier.preprocessing, is_coarse(engine.classifier)
    masked = torch.tensor([row for row, path in enumerate(train.masks) if path], dtype=torch.long)
    margin, ranks = margins(features.logits, train.labels), torch.empty(len(train))
    for label in train.labels.unique():
        members = train.labels == label
        ranks[members] = margin[members].argsort(descending=True, stable=True).argsort() / members.sum()
    inside, outside, quantiles = list[float](), list[float](), list[int]()
    for rows in masked[:: max(len(masked) // _MOST_MASKS, 1)].split(32) if len(masked) else ():
        objects = Own(train.masks, preprocessing).masks(rows, features.maps)
        maps = engine.maps(fine_maps, engine.images(train.sources, rows)) if coarse else features.maps[rows]
        heat, usable = attention(maps, preprocessing.size), is_usable(objects)
        for means, part in ((inside, objects), (outside, ~objects)):
            means += ((heat * part).sum((1, 2, 3)) / part.sum((1, 2, 3)))[usable].tolist()
        quantiles += (QUANTILES * ranks[rows][usable]).long().tolist()
    if len(set(quantiles)) < QUANTILES:
        return None
    bins = torch.tensor(quantiles)
    return [(bins.bincount(torch.tensor(means)) / bins.bincount()).tolist() for means in (inside, outside)]


def _counts(train: Split, whole: Split, pairs: Tensor) -> list[tuple[str, str, int, int]]:
    """A composite has its core's label and its partner's group, if the masks part the two."""
    real = Counter(zip(whole.labels.tolist(), whole.groups.tolist(), strict=True))
    made = Counter(zip(train.labels[pairs[:, 0]].tolist(), train.groups[pairs[:, 1]].tolist(), strict=True))
    return [(train.classes[key[0]], train.group_names[key[1]], real[key], made[key]) for key in sorted(real | made)]
