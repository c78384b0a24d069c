"""The bank against the poster's loss, written plainly: one image at a time, through the whole network."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from kneed import KneeLocator

from unspur.dac.attribution import last_block_maps
from unspur.dac.bank import build_bank
from unspur.dac.decomposers import PerImage
from unspur.dac.pairs import draw_blocks, low_loss_tiers
from unspur.data.layouts import read_data
from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.evaluation.groups import evenly_weighted
from unspur.methods.dac.loss import dac_terms
from unspur.methods.heads import Term, fit_heads, losses
from unspur.models import files
from unspur.models.heads import Head
from unspur.tracker import Tracker

CPU = torch.device("cpu")
SHARES = (0.4, 0.8)


def plain_mask(network, image, label):
    """CAM for the predicted class, cut at the knee of the loss curve."""
    feature_map, weight = network.forward_features(image[None])[0], network.fc.weight
    class_weight = weight[network(image[None]).argmax()] - weight.mean(0)
    cam = (class_weight[:, None, None] * feature_map).sum(0)
    saliency = F.interpolate(
        ((cam - cam.min()) / (cam.max() - cam.min()))[None, None], image.shape[1:], mode="bilinear"
    )[0]
    ranked = saliency.flatten().sort().values
    shares = [0.3, 0.4, 0.5, 0.6, 0.7, 0.8]
    masks = [(saliency >= ranked[int(share * len(ranked))] - 1e-5).float() for share in shares]
    curve = [float(F.cross_entropy(network((image * mask)[None]).double(), label[None])) for mask in masks]
    knee = KneeLocator(range(6), curve, S=1, curve="convex", direction="increasing", online=True).knee
    return masks[-1 if knee is None else knee]


def balanced_mean(values, labels):
    return torch.stack([torch.stack(values)[labels == label].mean() for label in labels.unique()]).mean()


@pytest.mark.parametrize("third_term", [False, True])
def test_the_banks_loss_and_gradient_are_the_posters(table, start, third_term):
    classifier = files.load(start, image_size=32).classifier
    network, engine = classifier.network, Engine(classifier, CPU, Tracker())
    uneven = [row for index, row in enumerate(read_data(table).rows[:45]) if index < 15 or index % 3]
    train = Split.of(uneven, classifier.names)
    labels, generator = train.labels, torch.Generator().manual_seed(0)

    real = engine.explained(train.sources, "", last_block_maps)
    tiers = low_loss_tiers(real.logits, labels, SHARES, 100)
    blocks = draw_blocks(tiers, labels, 8, 2, generator)
    readings = ["object", "shortcut"]
    per_image = PerImage(lambda rows, images: real.maps[rows], labels, network)
    bank = build_bank(engine, engine.embed, train, blocks, {per_image: readings}, third_term)
    grid = list(itertools.product([0.5, 10.0], range(len(SHARES))))
    weight = (0.1 * torch.randn(2, len(grid), *classifier.head.weight.shape, generator=generator)).requires_grad_()
    bias = torch.randn(2, len(grid), 3, generator=generator).requires_grad_()
    fast = losses(Head(weight, bias), dac_terms(real.embeddings, labels, bank, grid))
    fast.sum().backward()

    images = engine.images(train.sources, torch.arange(len(train)))
    masks = per_image.masks(torch.arange(len(labels)), images).float()
    plain_masks = torch.stack([plain_mask(network, *pair) for pair in zip(images, labels, strict=True)])
    assert (masks != plain_masks).flatten(1).any(1).sum() <= 1  # a pixel may fall on a threshold, within rounding
    margins = [
        logits[label] - max(logit for other, logit in enumerate(logits) if other != label)
        for logits, label in zip(network(images).tolist(), labels.tolist(), strict=True)
    ]
    for (variant, reading), (setting, (alpha, tier)) in itertools.product(enumerate(readings), enumerate(grid)):
        model = classifier.with_head(Head(weight[variant, setting].detach(), bias[variant, setting].detach())).network
        model.fc.requires_grad_(True)
        low = set()
        for label in range(3):
            members = sorted((labels == label).nonzero()[:, 0].tolist(), key=lambda row: -margins[row])
            low.update(members[: math.ceil(SHARES[tier] * len(members))])

        def loss_on(image, row, model=model):
            return F.cross_entropy(model(image[None]), labels[row][None])

        composed, alone, owners = [], [], []
        for block in blocks:
            b = images[block.rows].mean((0, 2, 3)).view(3, 1, 1)
            for partners in block.rows[block.partners].tolist():
                for row, partner in zip(block.rows.tolist(), partners, strict=False):
                    if row in low:
                        assert partner in low
                        x, x2, m, m2 = images[row], images[partner], masks[row], masks[partner]
                        if reading == "shortcut":
                            m, m2 = 1 - m, 1 - m2
                        composed.append(loss_on(m * x + (1 - m) * (1 - m2) * x2 + (1 - m) * m2 * b, row))
                        alone.append(loss_on(m * x + (1 - m) * b, row))
                        owners.append(row)
        assert set(owners) == low
        slow = balanced_mean([loss_on(image, row) for row, image in enumerate(images)], labels)
        slow = slow + alpha * balanced_mean(composed, labels[owners])
        if third_term:
            slow = slow + alpha * balanced_mean(alone, labels[owners])
        slow.backward()

        torch.testing.assert_close(fast[variant, setting], slow, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(weight.grad[variant, setting], model.fc.weight.grad, rtol=1e-3, atol=1e-4)
        torch.testing.assert_close(bias.grad[variant, setting], model.fc.bias.grad, rtol=1e-3, atol=1e-4)


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=40))
def test_each_present_class_gets_the_same_weight(entries):
    labels, members = (torch.tensor(column) for column in zip(*entries, strict=True))
    weights, present = evenly_weighted(labels, members), labels[members].unique()
    assert (weights[~members] == 0).all()
    for label in present:
        assert float(weights[labels == label].sum()) == pytest.approx(1 / len(present))


def test_a_head_is_the_same_alone_or_in_a_grid():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(90) % 3
    embeddings = torch.randn(2, 90, 8, generator=generator) + 4 * F.one_hot(labels, 8)
    weights = torch.rand(2, 3, 90, generator=generator)
    real = Term(embeddings[:1], labels, torch.ones(1, 1, 90))

    def fit(term):
        *_, last = fit_heads([real, term], 3, 3, CPU, torch.Generator().manual_seed(1))
        return last

    grid, alone = fit(Term(embeddings, labels, weights)), fit(Term(embeddings[1:], labels, weights[1:, 2:]))
    torch.testing.assert_close(grid.weight[1, 2], alone.weight[0, 0], rtol=1e-3, atol=1e-5)
    assert (alone(embeddings[1]).argmax(-1) == labels).float().mean() > 0.95
