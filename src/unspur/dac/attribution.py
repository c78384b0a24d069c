"""Maps of where a model finds the evidence for the class that it predicts."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unspur.models.classifier import Classifier
from unspur.models.taps import Tap

_LEAST_CELLS, _MOST_CELLS = 9, 64


def xgrad_cam(activations: Tensor, gradients: Tensor) -> Tensor:
    """XGrad-CAM (Fu et al., 2020): (B, C, h, w) twice, to maps (B, h, w).

    There is no final ReLU: masks rank pixels, and it would tie all those below zero. Gradients are weighted by the
    activations' size, which changes nothing after a ReLU and keeps the divisor from cancelling in other networks.
    """
    size = activations.abs()
    weights = (size * gradients).sum((2, 3)) / size.sum((2, 3)).clamp_min(1e-12)
    return (activations * weights[:, :, None, None]).sum(1)


def token_likeness(activations: Tensor, gradients: Tensor) -> Tensor:
    """How like each token is to those that the prediction is most sensitive to. Shapes are as in `xgrad_cam`.

    Ahead of attention, a gradient's direction says little: layer norm makes it orthogonal to its token, and XGrad-CAM
    can be at chance. Its size marks the tokens that are read, and likeness fills in the rest of their object.
    """
    tokens = F.normalize(activations - activations.mean(1, keepdim=True), dim=1)
    tokens = F.normalize(tokens - tokens.mean((2, 3), keepdim=True), dim=1)
    prototype = (tokens * gradients.norm(dim=1, keepdim=True)).sum((2, 3), keepdim=True)
    return (tokens * prototype).sum(1)


def last_block_maps(classifier: Classifier, images: Tensor) -> Tensor:
    """The poster's maps, (B, h, w). In a CNN only the pooling and the head are differentiated, which costs nothing."""
    return _explain(classifier, images, classifier.taps.last)


def fine_maps(classifier: Classifier, images: Tensor) -> Tensor:
    """Maps from an earlier stage, with cells of about 8 pixels. They need a backward pass through the later ones."""
    return _explain(classifier, images, classifier.taps.fine)


def smoothed(maps: Tensor) -> Tensor:
    """The evidence for the prediction in maps (B, h, w), averaged over each cell's neighbours."""
    return F.avg_pool2d(maps.relu(), 3, 1, 1, count_include_pad=False)


def attention(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Maps (B, h, w) as (B, 1, H, W), from 0 at no evidence to 1 at the most."""
    evidence = maps.relu()[:, None]
    return F.interpolate(evidence / evidence.amax((2, 3), keepdim=True).clamp_min(1e-12), size, mode="bilinear")


def is_coarse(classifier: Classifier) -> bool:
    """Whether the last block has too few cells to divide an image."""
    return math.prod(classifier.taps.last.grid) < _LEAST_CELLS


def readable_maps(classifier: Classifier, images: Tensor) -> Tensor:
    """The last block's maps, or the fine ones where those are too coarse."""
    return (fine_maps if is_coarse(classifier) else last_block_maps)(classifier, images)


@torch.enable_grad()
def _explain(classifier: Classifier, images: Tensor, tap: Tap) -> Tensor:
    logits, leaf = classifier.tapped(images, tap)
    # Softmax ignores whatever is added to every logit, so the explanation must too.
    evidence = logits.max(1).values - logits.mean(1)
    (gradient,) = torch.autograd.grad(evidence.sum(), leaf)
    activations, gradients = tap.as_map(leaf.detach()).float(), tap.as_map(gradient).float()
    if tap.module is None:  # a network without spatial layers shares no weights across positions
        maps = (activations * gradients).abs().sum(1)
    else:
        maps = (token_likeness if tap.attended else xgrad_cam)(activations, gradients)
    # A map is kept for every training image, so it must stay small.
    return F.avg_pool2d(maps, math.ceil(max(tap.grid) / _MOST_CELLS), ceil_mode=True)
