"""Ways to divide an image in two. Validation chooses among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from unspur.dac.attribution import fine_maps, smoothed
from unspur.dac.masking import SHARES, above_valley, knees, loss_curves, masks_by_share
from unspur.data.images import Source
from unspur.data.masks import read_mask
from unspur.engine.runner import Engine
from unspur.models.preprocessing import Preprocessing

Predict = Callable[[Tensor], Tensor]

OUTLINES = ("own", "foreground")
"""The decomposers that mark the object itself, whatever the model looks at."""
_LEAST_RIVAL = 0.03
_SMALL_BATCH = 16


class Decomposer(Protocol):
    @property
    def name(self) -> str: ...

    def masks(self, rows: Tensor, images: Tensor) -> Tensor:
        """Bool (B, 1, H, W), true on the part found, for these training rows and their normalised images."""
        ...


@dataclass(frozen=True, eq=False)
class PerImage:
    """The poster's masks: each image's own last-block map, cut by the knee of a loss curve."""

    maps: Callable[[Tensor, Tensor], Tensor]
    """From rows and their images."""
    labels: Tensor
    predict: Predict
    share: float | None = None
    """What is hidden of every image. Without it each has its own knee, which takes six more passes over it."""
    name: str = "per-image"

    def masks(self, rows: Tensor, images: Tensor) -> Tensor:
        if self.share is not None:
            return self._cut(rows, images, [self.share])[0]
        candidates = self._cut(rows, images, SHARES)
        return candidates[self._knees(rows, images, candidates), torch.arange(len(rows), device=images.device)]

    def at_usual_knees(self, engine: Engine, sources: Sequence[Source], rows: Tensor) -> list["PerImage"]:
        """Cut at the upper quartile of these rows' knees, and at the lower one if that differs.

        A core must not take in a rim of the shortcut. So the object is best masked tightly, and a shortcut widely.
        """
        batches = rows.split(_SMALL_BATCH)

        def find(number: int, images: Tensor) -> Tensor:
            return self._knees(batches[number], images, self._cut(batches[number], images, SHARES)).cpu()

        found = torch.cat(engine.each(sources, batches, find)).sort().values
        tight, wide = (SHARES[found[quarter * len(found) // 4]] for quarter in (3, 1))
        cuts = [replace(self, share=tight), replace(self, share=wide, name="per-image-wide")]
        return cuts[:1] if wide == tight else cuts

    def _cut(self, rows: Tensor, images: Tensor, shares: Sequence[float]) -> Tensor:
        return masks_by_share(self.maps(rows, images).to(images.device), (images.shape[2], images.shape[3]), shares)

    def _knees(self, rows: Tensor, images: Tensor, candidates: Tensor) -> Tensor:
        return knees(loss_curves(images, self.labels[rows].to(images.device), candidates, self.predict))


@dataclass(frozen=True, eq=False)
class Fine:
    """Each image's own map at stride 8, cut between its low and high values. It can find a small, moving mark."""

    engine: Engine
    mixed: bool
    name: str = "fine"

    def masks(self, rows: Tensor, images: Tensor) -> Tensor:
        maps = self.engine.maps(fine_maps, images, self.mixed).to(images.device)
        return above_valley(smoothed(maps), (images.shape[2], images.shape[3]))


@dataclass(frozen=True, eq=False)
class Consensus:
    """One mask for all images, from the mean of many fine maps.

    It finds a part that keeps its place, such as a stamp, even where the last block's map has too few cells to.
    The mean loss curve has no clear knee, so each share hidden is a decomposer of its own.
    """

    mask: Tensor
    name: str

    @classmethod
    def cut(cls, mean_map: Tensor, size: tuple[int, int], share: float) -> "Consensus":
        """Hide a share of the map, and keep the connected region that stands out most.

        A model that uses both the object and the shortcut lights up both, and a mask is of use only if it parts them.
        Maps also light up just the middle of a thing, so where there are other regions the mask grows halfway to them.
        """
        remaining = masks_by_share(mean_map[None], size, [share])[0, 0, 0]
        regions = torch.from_numpy(ndimage.label(remaining.numpy())[0])
        evidence = F.interpolate(mean_map[None, None], size, mode="bilinear")[0, 0][remaining]
        prominence = regions[remaining].bincount((evidence - evidence.min()).square() + 1e-12)
        mask = regions == prominence.argmax()
        # Specks are left out, or they would each claim the area around them.
        areas = regions.flatten().bincount()
        rivals = remaining & ~mask & (areas[regions] >= _LEAST_RIVAL * remaining.numel())
        if rivals.any():
            to_mask, to_rivals = (ndimage.distance_transform_edt(~each.numpy()) for each in (mask, rivals))
            mask = torch.from_numpy(to_mask < to_rivals)
        return cls(mask, f"consensus-{share:g}")

    def masks(self, rows: Tensor, images: Tensor) -> Tensor:
        return self.mask.to(images.device).expand(len(rows), 1, -1, -1)


@dataclass(frozen=True, eq=False)
class Own:
    """The user's masks, which mark the core."""

    paths: Sequence[Path | None]
    preprocessing: Preprocessing
    name: str = "own"

    def masks(self, rows: Tensor, images: Tensor) -> Tensor:
        blank = torch.zeros(1, *self.preprocessing.size, dtype=torch.bool)
        paths = [self.paths[row] for row in rows.tolist()]
        masks = [self.preprocessing.mask(read_mask(path)) if path else blank for path in paths]
        return torch.stack(masks).to(images.device)


def consensus_map(engine: Engine, sources: Sequence[Source], mixed: bool) -> Tensor:
    """The mean (h, w) of the images' evidence for their prediction, each map scaled to a peak of 1."""
    maps = engine.over(sources, lambda images: engine.maps(fine_maps, images, mixed)).relu()
    return (maps / maps.amax((1, 2), keepdim=True).clamp_min(1e-12)).mean(0)
