"""What a page shows of the images that were scored: where a model looked, and which answers changed."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from unspur.auditing.swaps import Example
from unspur.dac.attribution import attention, readable_maps
from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.report.pictures import Picture, spotlit, veiled

_LOOKED, _SHOWN = 4, 8


@dataclass(frozen=True)
class Changes:
    looked: list[tuple[Picture, Picture, Picture]]
    """An image, and where the model looked before and after."""
    fixed: list[Picture]
    broken: list[Picture]
    fixed_count: int
    broken_count: int


def changes(split: Split, before: Tensor, after: Tensor, old: Engine, new: Engine) -> Changes:
    """`before` and `after` are predicted classes. Examples are taken at even steps, and never for how they look."""
    was, now = before == split.labels, after == split.labels
    fixed, broken = (now & ~was).nonzero()[:, 0], (was & ~now).nonzero()[:, 0]

    def picture(row: Tensor, said: str = "") -> Picture:
        source, group = split.sources[row], split.group_of(int(row))
        truth = split.classes[split.labels[row]] + (f" / {group}" if group else "")
        return Picture.of(old.pixels(source), f"{truth}{said}\n{source.name if isinstance(source, Path) else source}")

    rows = at_even_steps(fixed if len(fixed) >= _LOOKED else torch.arange(len(split)), _LOOKED)
    lit = [spotlit(engine.load(split.sources, rows), _attention(engine, split, rows)) for engine in (old, new)]
    return Changes(
        looked=[
            (
                picture(row),
                Picture.of(first, f"Before: says {split.classes[before[row]]}"),
                Picture.of(second, f"After: says {split.classes[after[row]]}"),
            )
            for row, first, second in zip(rows, *lit, strict=True)
        ],
        fixed=[picture(row, f"\nwas called {split.classes[before[row]]}") for row in at_even_steps(fixed, _SHOWN)],
        broken=[picture(row, f"\nnow called {split.classes[after[row]]}") for row in at_even_steps(broken, _SHOWN)],
        fixed_count=len(fixed),
        broken_count=len(broken),
    )


def swap_strip(example: Example) -> list[Picture]:
    """An audit's example."""
    return [
        Picture.of(example.image, f"Says {example.before}\n{Path(example.source).name}"),
        Picture.of(spotlit(example.image, example.attention), "Where it looks"),
        Picture.of(veiled(example.image, ~example.region), "The part swapped"),
        Picture.of(example.swapped, f"{'Still' if example.after == example.before else 'Now'} says {example.after}"),
    ]


def _attention(engine: Engine, split: Split, rows: Tensor) -> Tensor:
    maps = engine.maps(readable_maps, engine.images(split.sources, rows))
    return attention(maps, engine.classifier.preprocessing.size)


def at_even_steps(rows: Tensor, count: int) -> Tensor:
    return rows[torch.linspace(0, len(rows) - 1, min(count, len(rows))).long()]
