"""Foreground masks, which owe nothing to the starting model and so always mark the core."""

import threading

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.dac.masking import above_valley, valleys
from unspur.engine.devices import mixed_precision
from unspur.engine.runner import Engine
from unspur.linear import ridge_regression
from unspur.models.foreground import Dino
from unspur.parallel import processes

_BATCH = 16
_RIDGE = 0.01
_TIGHTNESS = 0.5


class Foreground:
    """DINOv2's attention is patchy, so it only teaches a linear probe on the patches, which draws the masks."""

    name = "foreground"

    def __init__(self, engine: Engine, sample: Tensor) -> None:
        """`sample` holds the normalised images that the probe learns from."""
        self._dino, self._engine = processes.together(lambda: Dino(engine.device)), engine
        self._latest = threading.local()
        seen = engine.across(
            lambda images: [each.cpu() for each in self._run(images.to(engine.device))], sample.split(_BATCH)
        )
        features, attention = (torch.cat(parts).to(engine.device) for parts in zip(*seen, strict=True))
        attended = (attention > valleys(attention)).flatten().float()
        centred = features.flatten(0, 2) - features.mean((0, 1, 2))
        self._probe = ridge_regression(centred, attended, _RIDGE)

    def masks(self, rows: Tensor, images: Tensor) -> Tensor:
        # Cut tightly, since a rim of the old background would carry the shortcut along with the object.
        return above_valley(self._patches(images)[0] @ self._probe, (images.shape[2], images.shape[3]), _TIGHTNESS)

    def describe(self, images: Tensor, cores: Tensor) -> Tensor:
        """DINOv2's features (B, D) of the images' cores: their patches' mean, weighted by attention."""
        features, attention = self._patches(images)
        weights = F.adaptive_avg_pool2d(cores.float(), (features.shape[1], features.shape[2]))[:, 0] * attention.exp()
        return F.normalize((features * weights[..., None]).sum((1, 2)))

    def _patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if getattr(self._latest, "images", None) is not images:  # a batch is often masked and then described
            self._latest.images, self._latest.patches = images, self._run(images)
        return self._latest.patches

    def _run(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with mixed_precision(images.device):
            return self._dino.patches(self._engine.classifier.preprocessing.unnormalise(images))
