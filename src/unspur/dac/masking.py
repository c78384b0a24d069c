"""Adaptive masking: hide ever more of the least salient pixels, and stop where the loss starts to climb."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

SHARES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_QUANTILE_GRID = 32
_TIE = 1e-5  # rounding would otherwise speckle the flat border of an upsampled map


def masks_by_share(maps: Tensor, size: tuple[int, int], shares: Sequence[float]) -> Tensor:
    """Maps (B, h, w) to bool (shares, B, 1, H, W): what remains when each share of the pixels is hidden.

    Pixels that tie with the threshold remain, so a flat map hides nothing.
    """
    maps = maps - maps.amin((1, 2), keepdim=True)
    maps = maps / maps.amax((1, 2), keepdim=True).clamp_min(1e-12)
    saliency = F.interpolate(maps.unsqueeze(1), size, mode="bilinear")
    # The upsampled map is smooth, so a coarse grid of its pixels gives the quantiles for a fraction of the sorting.
    grid = (min(size[0], _QUANTILE_GRID), min(size[1], _QUANTILE_GRID))
    sample = F.interpolate(saliency, grid, mode="nearest-exact").flatten(1).sort(1).values
    thresholds = sample[:, [int(share * sample.shape[1]) for share in shares]]
    return saliency >= thresholds.T[:, :, None, None, None] - _TIE


def valleys(maps: Tensor) -> Tensor:
    """Otsu's threshold (B, 1, 1) for each map (B, h, w): the cut that best parts its values into low and high."""
    values = maps.flatten(1).sort(1).values
    sums, count = values.cumsum(1), values.shape[1]
    low = torch.arange(1, count, device=maps.device)
    gap = sums[:, :-1] / low - (sums[:, -1:] - sums[:, :-1]) / (count - low)
    last_low = (low * (count - low) * gap.square()).argmax(1, keepdim=True)
    return ((values.gather(1, last_low) + values.gather(1, last_low + 1)) / 2)[:, :, None]


def above_valley(maps: Tensor, size: tuple[int, int], tightness: float = 0.0) -> Tensor:
    """Maps (B, h, w) to masks (B, 1, H, W), cut at the valley or part of the way up to the high values' mean."""
    heights = maps - valleys(maps)
    high = heights.relu().sum((1, 2), keepdim=True) / (heights > 0).sum((1, 2), keepdim=True).clamp_min(1)
    return F.interpolate((heights - tightness * high).unsqueeze(1), size, mode="bilinear") > 0


def loss_curves(images: Tensor, labels: Tensor, masks: Tensor, predict: Callable[[Tensor], Tensor]) -> Tensor:
    """Each image's loss (B, shares) under each of its masks, in float64, where confident losses do not tie at 0."""
    losses = [F.cross_entropy(predict(images * mask).double(), labels, reduction="none") for mask in masks]
    return torch.stack(losses, 1)


def knees(curves: Tensor) -> Tensor:
    """The index of each curve's knee, or the last index if it has none. (B, n) to (B,).

    This is Kneedle (Satopaa et al., 2011) for a convex, increasing curve at even steps, with S = 1, online, over a
    whole batch at once.
    """
    points = curves.shape[1]
    low, high = curves.amin(1, keepdim=True), curves.amax(1, keepdim=True)
    # Kneedle turns the curve about, so that the knee is a peak in its height above the diagonal.
    steps = torch.linspace(0, 1, points, dtype=curves.dtype, device=curves.device)
    height = (1 - (curves - low) / (high - low)).flip(1) - steps
    left, right = height[:, [0, *range(points - 1)]], height[:, [*range(1, points), -1]]
    peaks, troughs = (height >= left) & (height >= right), (height <= left) & (height <= right)

    peak = knee = torch.zeros(len(curves), dtype=torch.long, device=curves.device)
    watching = torch.zeros_like(peaks[:, 0])
    for index in range(points - 1):
        peak = torch.where(peaks[:, index], index, peak)
        watching = (watching | peaks[:, index]) & ~troughs[:, index]
        dropped = height[:, index + 1] < height.gather(1, peak[:, None])[:, 0] - 1 / (points - 1)
        knee = torch.where(watching & dropped, peak, knee)
    return points - 1 - knee


def is_usable(masks: Tensor) -> Tensor:
    """Which of the masks (B, 1, H, W) are neither empty nor full."""
    flat = masks.flatten(1)
    return flat.any(1) & ~flat.all(1)
