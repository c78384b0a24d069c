"""Ways to divide an image in two. Validation chooses among them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from unspur.dac.attribution import fine_maps, smoothed
from unspur.dac.masking import SHARES, above_valley, knees, loss_curves, masks_by_share
from unspur.data.masks import read_mask
from unspur.engine.runner import full_precision
from unspur.models.classifier import Classifier
from unspur.models.preprocessing import Preprocessing

Predict = Callable[[Tensor], Tensor]

_LEAST_RIVAL = 0.03
_FINE_BATCH = 16


class Decomposer(Protocol):
    @property
    def name(self) -> str: ...

    def masks(self, rows: Tensor, images: Tensor, predict: Predict) -> Tensor:
        """Bool (B, 1, H, W), true on the part found, for these training rows and their normalised images."""
        ...


@dataclass(frozen=True, eq=False)
class PerImage:
    """The poster's masks: each image's own last-block map, cut at the knee of its own loss curve."""

    maps: Tensor
    labels: Tensor
    name: str = "per-image"

    def masks(self, rows: Tensor, images: Tensor, predict: Predict) -> Tensor:
        candidates = masks_by_share(self.maps[rows].to(images.device), (images.shape[2], images.shape[3]), SHARES)
        curves = loss_curves(images, self.labels[rows].to(images.device), candidates, predict)
        return candidates[knees(curves), torch.arange(len(rows), device=images.device)]


@dataclass(frozen=True, eq=False)
class Fine:
    """Each image's own map at stride 8, cut between its low and high values. It can find a small, moving mark."""

    classifier: Classifier
    name: str = "fine"

    def masks(self, rows: Tensor, images: Tensor, predict: Predict) -> Tensor:
        with full_precision():
            maps = torch.cat([fine_maps(self.classifier, batch) for batch in images.split(_FINE_BATCH)])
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

    def masks(self, rows: Tensor, images: Tensor, predict: Predict) -> Tensor:
        return self.mask.to(images.device).expand(len(rows), 1, -1, -1)


@dataclass(frozen=True, eq=False)
class Own:
    """The user's masks, which mark the core."""

    paths: Sequence[Path | None]
    preprocessing: Preprocessing
    name: str = "own"

    def masks(self, rows: Tensor, images: Tensor, predict: Predict) -> Tensor:
        blank = torch.zeros(1, *self.preprocessing.size, dtype=torch.bool)
        paths = [self.paths[row] for row in rows.tolist()]
        masks = [self.preprocessing.mask(read_mask(path)) if path else blank for path in paths]
        return torch.stack(masks).to(images.device)


def consensus_map(classifier: Classifier, batches: Iterable[Tensor]) -> Tensor:
    """The mean (h, w) of the images' evidence for their prediction, each map scaled to a peak of 1."""
    with full_precision():
        maps = torch.cat([fine_maps(classifier, images) for images in batches]).relu()
    return (maps / maps.amax((1, 2), keepdim=True).clamp_min(1e-12)).mean(0).cpu()
