"""Foreground masks, which owe nothing to the starting model and so always mark the core."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.dac.decomposers import Predict
from unspur.dac.masking import above_valley, valleys
from unspur.engine.mixed import mixed_precision
from unspur.engine.runner import Engine
from unspur.models.foreground import Dino

_RIDGE = 0.01
_TIGHTNESS = 0.5


class Foreground:
    """DINOv2's attention is patchy, so it only teaches a linear probe on the patches, which draws the masks."""

    name = "foreground"

    def __init__(self, engine: Engine, sample: Iterable[Tensor]) -> None:
        self._dino, self._engine = Dino(engine.device), engine
        self._latest: tuple[Tensor, tuple[Tensor, Tensor]] | None = None
        features, attention = (torch.cat(parts) for parts in zip(*map(self._patches, sample), strict=True))
        attended = (attention > valleys(attention)).flatten().float()
        centred = features.flatten(0, 2) - features.mean((0, 1, 2))
        covariance = centred.T @ centred / len(centred) + _RIDGE * torch.eye(centred.shape[1], device=engine.device)
        self._probe = torch.linalg.solve(covariance, centred.T @ attended / len(centred))

    def masks(self, rows: Tensor, images: Tensor, predict: Predict) -> Tensor:
        # Cut tightly, since a rim of the old background would carry the shortcut along with the object.
        return above_valley(self._patches(images)[0] @ self._probe, (images.shape[2], images.shape[3]), _TIGHTNESS)

    def describe(self, images: Tensor, cores: Tensor) -> Tensor:
        """DINOv2's features (B, D) of the images' cores: their patches' mean, weighted by attention."""
        features, attention = self._patches(images)
        weights = F.adaptive_avg_pool2d(cores.float(), (features.shape[1], features.shape[2]))[:, 0] * attention.exp()
        return F.normalize((features * weights[..., None]).sum((1, 2)))

    def _patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self._latest is None or self._latest[0] is not images:  # a batch is often masked and then described
            self._latest = images, self._run(images)
        return self._latest[1]

    def _run(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with mixed_precision(images.device):
            return self._dino.patches(self._engine.classifier.preprocessing.unnormalise(images))
