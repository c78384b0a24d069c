"""Decides whether the low-precision backbone may build the bank."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.dac.compose import compose, mean_colour
from unspur.dac.masking import SHARES, masks_by_share
from unspur.data.images import Source
from unspur.engine.fast import Embed
from unspur.engine.runner import Engine
from unspur.models.classifier import Head

_LEAST_COSINE = 0.95
_MOST_CHANGED = 0.15
_MOST_SHIFT = 0.03
_PROBE_SIZE = 512


def calibration_images(images: Tensor, maps: Tensor) -> Tensor:
    """From shuffled real images, a mix of what the backbone will see: composites both ways, and masked images."""
    masks = masks_by_share(maps.to(images.device), (images.shape[2], images.shape[3]), SHARES)
    positions = torch.arange(len(images), device=images.device)
    cores = masks[positions % len(SHARES), positions] ^ (positions % 2 == 1).view(-1, 1, 1, 1)
    mix = compose(images, cores, images.roll(1, 0), cores.roll(1, 0), mean_colour(images))
    mix[::4] = images[::4] * cores[::4]
    return mix


@dataclass(frozen=True)
class Probe:
    """The same validation images, embedded in both precisions."""

    rows: Tensor
    exact: Tensor
    fast: Tensor

    @classmethod
    def take(
        cls, engine: Engine, embed: Embed, sources: Sequence[Source], exact: Tensor, generator: torch.Generator
    ) -> "Probe":
        rows = torch.randperm(len(sources), generator=generator)[:_PROBE_SIZE]
        fast = torch.cat([embed(images).cpu() for images in engine.stream(sources, rows.split(engine.batch_size))])
        return cls(rows, exact[rows], fast)

    @property
    def cosine(self) -> float:
        return float(F.cosine_similarity(self.exact, self.fast).mean())

    def passes(self, head: Head, labels: Tensor, cells: Tensor) -> bool:
        """Whether the head decides alike in both precisions, in every cell of the validation split.

        Features can be close while a head leans on their small differences, so the cosine alone is not enough.
        """
        if not self.cosine >= _LEAST_COSINE:
            return False
        labels, cells = labels[self.rows], cells[self.rows]
        exact, fast = head(self.exact).argmax(1), head(self.fast).argmax(1)
        gained = (fast == labels).int() - (exact == labels).int()
        for cell in cells.unique():
            inside = cells == cell
            count, changed = int(inside.sum()), int((exact != fast)[inside].sum())
            # Images on the boundary flip either way. Only many flips, or flips one way, are a fault.
            if changed > 3 + _MOST_CHANGED * count or abs(gained[inside].sum()) > max(
                _MOST_SHIFT * count, 3 * changed**0.5
            ):
                return False
        return True
