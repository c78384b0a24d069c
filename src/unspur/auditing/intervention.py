"""Without groups: whether predictions follow something outside the object."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from unspur.auditing import Verdict
from unspur.auditing.anchor import ObjectCheck, check_object
from unspur.auditing.regions import SPOT, grown, strongest, whole
from unspur.auditing.sampling import to_swap
from unspur.auditing.swaps import Sample, Swap, Swapper
from unspur.dac.attribution import attention, fine_maps, smoothed
from unspur.dac.decomposers import Decomposer, Own
from unspur.dac.foreground import Foreground
from unspur.dac.readings import LooksAt
from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.errors import InputError
from unspur.evaluation.inference import detect
from unspur.linear import margins

LEAST_EFFECT = 0.1
MOST_UNSEEN_EFFECT = 0.15
SLIGHT_EFFECT = 0.05
LEAST_IMAGES = 40
_LOOKED_AT = 0.3
_PROMINENT = 1.5
_LEAST_FOR_FOCUS = 4 * SPOT  # of a smaller object, one spot is a fair part and may well decide
_BATCH, _TEACHING = 16, 64

Anchor = Literal["masks", "foreground", "attention"]
Basis = Literal[
    "outside",
    "told",
    "object",
    "no anchor",
    "wrong object",
    "no edge",
    "unclear",
    "small focus",
    "colour",
    "firm errors",
]
# A guessed mask misses ears and wheels, which would pass for a background that tells the class.
_MARGINS: dict[Anchor, float] = {"masks": 0.02, "foreground": 0.08, "attention": 0.08}


@dataclass(frozen=True)
class Looks:
    """Where the model's attention falls, on average."""

    peak: tuple[float, float] | None
    """The highest point of the mean map, down and across, each from 0 to 1. None if it hardly stands out."""
    on_object: float | None = None
    object_area: float | None = None


@dataclass(frozen=True)
class Intervention:
    basis: Basis
    anchor: Anchor | None
    """What marked the object."""
    looks: Looks
    swaps: list[Swap]
    """The one that the basis rests on comes first."""
    check: ObjectCheck | None = None

    @property
    def verdict(self) -> Verdict:
        if self.basis in ("outside", "told"):
            return "shortcut"
        return "none found" if self.basis == "object" else "cannot tell"

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "basis": self.basis,
            "anchor": self.anchor,
            "looks": asdict(self.looks),
            "swaps": [swap.to_dict() for swap in self.swaps],
            "object_check": asdict(self.check) if self.check else None,
        }


def intervene(
    engine: Engine,
    split: Split,
    logits: Tensor,
    looks_at: LooksAt | None,
    generator: torch.Generator,
    foreground: bool = True,
) -> Intervention | None:
    """None if the model gets too few images right, of too few classes, to swap parts between.

    Without `foreground`, DINOv2 is not asked to mark the object.
    """
    margin = margins(logits, split.labels)
    masked = torch.tensor([mask is not None for mask in split.masks])
    for eligible in ((margin > 0) & masked, margin > 0):
        rows = to_swap(split.labels, eligible, generator)
        if len(rows) >= LEAST_IMAGES and len(split.labels[rows].unique()) > 1:
            trial = _Trial(engine, split, rows, margin, generator)
            return trial.run(bool(masked[rows].all()), looks_at, foreground)
    return None


def sways(swap: Swap) -> bool:
    """A small region must also beat a random one. For the background, that would take in much of the object."""
    beats_random = swap.region == "background" or swap.beyond_random is None or swap.beyond_random[0] > 0
    return swap.interval[0] > LEAST_EFFECT and beats_random


def is_idle(swap: Swap) -> bool:
    low, high = swap.interval
    return low < SLIGHT_EFFECT and max(high, swap.class_low) < MOST_UNSEEN_EFFECT


class _Trial:
    def __init__(self, engine: Engine, split: Split, rows: Tensor, margin: Tensor, generator: torch.Generator) -> None:
        self._engine, self._split, self._rows = engine, split, rows
        self._errs_firmly = detect({"model": margin}, len(split.classes)).found

        def look(number: int, batch: Tensor) -> tuple[Tensor, Tensor]:
            return batch.cpu(), engine.maps(fine_maps, batch)

        images, maps = zip(*engine.each(split.sources, rows.split(_BATCH), look, "Attribution"), strict=True)
        heat = attention(smoothed(torch.cat(maps)), engine.classifier.preprocessing.size)
        names = [str(split.sources[row]) for row in rows]
        self._sample = Sample(names, torch.cat(images), split.labels[rows], margin[rows], heat)
        self._swapper = Swapper(engine, self._sample, generator)
        self._finder: Foreground | None = None

    def run(self, has_masks: bool, looks_at: LooksAt | None, foreground: bool) -> Intervention:
        """Try each way to mark the object, the surest first. The user's word settles only what those leave open."""
        heat, found = self._sample.heat, None
        if has_masks:
            return self._test("masks", self._marked(Own(self._split.masks, self._engine.classifier.preprocessing)))
        if foreground and (finder := self._fetch_finder()):
            found = self._test("foreground", whole(self._marked(finder)))
        if looks_at == "object" and (found is None or found.basis == "wrong object"):
            return self._test("attention", strongest(heat, _LOOKED_AT))
        if found and (found.verdict == "shortcut" or looks_at != "shortcut"):
            return found
        focus = self._swapper.within("focus", strongest(heat, _LOOKED_AT))
        told = looks_at == "shortcut" and sways(focus)
        if found:
            return replace(found, basis="told", swaps=[focus, *found.swaps]) if told else found
        return Intervention("told" if told else "no anchor", None, self._looks(None), [focus])

    def _test(self, anchor: Anchor, objects: Tensor) -> Intervention:
        sample, swapper, wide = self._sample, self._swapper, grown(objects, _MARGINS[anchor])
        swaps = [swapper.around(wide)]
        if not sways(swaps[0]):
            # The margin round the object often covers a stamp beside it.
            rim = grown(objects, min(_MARGINS.values()))
            swaps.append(swapper.within("mark", strongest(sample.heat * ~rim, SPOT)))

        def ruling(basis: Basis, swap: Swap, check: ObjectCheck | None = None) -> Intervention:
            others = [each for each in swaps if each is not swap]
            return Intervention(basis, anchor, self._looks(objects), [swap, *others], check)

        if sways(swaps[-1]):
            if anchor == "masks" or self._finder is None:
                return ruling("outside" if anchor == "masks" else "no anchor", swaps[-1])
            check = check_object(self._finder, sample.images, sample.labels, objects, ~wide, self._engine)
            basis: Basis = "wrong object" if not check.tells_class else "outside" if check.stands_apart else "no edge"
            return ruling(basis, swaps[-1], check)
        # Unless a random region does more, the background may be idle only because the mask leaves none.
        spares_object = swaps[0].beyond_random is not None and swaps[0].beyond_random[1] < 0
        if not (spares_object and all(map(is_idle, swaps))):
            return ruling("unclear", max(swaps, key=lambda swap: swap.effect))
        if self._errs_firmly:
            return ruling("firm errors", swaps[0])
        # What remains is a shortcut inside the mask, or one with no place. Either may as well be the class itself.
        swaps.append(swapper.colour())
        if not is_idle(swaps[-1]):
            return ruling("colour", swaps[-1])
        if objects.float().mean() > _LEAST_FOR_FOCUS:
            swaps.append(swapper.within("focus", strongest(sample.heat, SPOT)))
            if sways(swaps[-1]):
                return ruling("small focus", swaps[-1])
        return ruling("object", swaps[0])

    def _fetch_finder(self) -> Foreground | None:
        try:
            self._finder = Foreground(self._engine, self._sample.images[:_TEACHING])
        except InputError as error:
            self._engine.tracker.note(f"{error}, so nothing independent of the model marks the object.")
        return self._finder

    def _marked(self, decomposer: Decomposer) -> Tensor:
        engine, images = self._engine, self._sample.images

        def mark(rows: Tensor) -> Tensor:
            return decomposer.masks(self._rows[rows], images[rows].to(engine.device)).cpu()

        return torch.cat(engine.across(mark, torch.arange(len(images)).split(_BATCH), "Finding the object"))

    def _looks(self, objects: Tensor | None) -> Looks:
        heat = self._sample.heat
        height, width = heat.shape[2:]
        down, across = divmod(int(heat.mean(0).argmax()), width)
        stands_out = heat.mean(0).max() > _PROMINENT * heat.mean()
        peak = ((down + 0.5) / height, (across + 0.5) / width) if stands_out else None
        if objects is None:
            return Looks(peak)
        return Looks(peak, float((heat * objects).sum() / heat.sum().clamp_min(1e-12)), float(objects.float().mean()))
