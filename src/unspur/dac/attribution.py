"""XGrad-CAM (Fu et al., 2020) for the predicted class."""

import torch
from torch import Tensor

from unspur.models.classifier import Classifier


def xgrad_cam(activations: Tensor, gradients: Tensor) -> Tensor:
    """(B, C, h, w) twice, to maps (B, h, w).

    There is no final ReLU: masks rank pixels, and it would tie all those below zero. Gradients are weighted by the
    activations' size, which changes nothing after a ReLU and keeps the divisor from cancelling in other networks.
    """
    size = activations.abs()
    weights = (size * gradients).sum((2, 3)) / size.sum((2, 3)).clamp_min(1e-12)
    return (activations * weights[:, :, None, None]).sum(1)


@torch.enable_grad()
def last_block_maps(classifier: Classifier, feature_map: Tensor) -> Tensor:
    """The poster's maps. Only the pooling and the head are differentiated, so they cost almost nothing."""
    leaf = feature_map.detach().requires_grad_()
    return _explain(classifier.head(classifier.pool(leaf.clone())), leaf)


@torch.enable_grad()
def fine_maps(classifier: Classifier, images: Tensor) -> Tensor:
    """Maps from an earlier stage, with cells of about 8 pixels. They need a backward pass through the later ones."""
    with classifier.tap_fine_map() as tapped:
        logits = classifier.head(classifier.embed(images))
    return _explain(logits, tapped[-1])


def _explain(logits: Tensor, activations: Tensor) -> Tensor:
    # Softmax ignores whatever is added to every logit, so the explanation must too.
    evidence = logits.max(1).values - logits.mean(1)
    (gradients,) = torch.autograd.grad(evidence.sum(), activations)
    return xgrad_cam(activations.detach(), gradients)
