import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kneed import KneeLocator

from unspur.dac.attribution import xgrad_cam
from unspur.dac.augment import recomposed
from unspur.dac.compose import compose
from unspur.dac.decomposers import Consensus
from unspur.dac.masking import SHARES, is_usable, knees, masks_by_share, valleys
from unspur.dac.pairs import UNUSED, draw_blocks, low_loss_tiers

seeds = st.integers(0, 10_000).map(lambda seed: torch.Generator().manual_seed(seed))


@given(seeds, st.booleans(), st.integers(3, 9))
def test_knees_are_those_of_the_kneed_library(generator, rising, points):
    curves = torch.rand(20, points, generator=generator, dtype=torch.float64) ** 4
    curves = curves.cumsum(1) if rising else curves
    for curve, ours in zip(curves, knees(curves), strict=True):
        theirs = KneeLocator(
            range(points), curve.numpy(), S=1, curve="convex", direction="increasing", online=True
        ).knee
        assert ours == (points - 1 if theirs is None else theirs)


def test_the_knee_is_the_last_share_before_the_climb_or_else_the_largest():
    assert knees(torch.tensor([[0, 0, 0, 2, 4, 6], [1, 1, 1, 1, 1, 1.0]])).tolist() == [2, 5]


@given(seeds, st.integers(32, 200), st.integers(32, 200), st.floats(-5, 5))
def test_masks_hide_their_share_and_nest_whatever_the_maps_sign(generator, height, width, offset):
    masks = masks_by_share(torch.rand(3, 7, 7, generator=generator) + offset, (height, width), SHARES)
    hidden = 1 - masks.float().mean((2, 3, 4))
    assert (hidden - torch.tensor(SHARES)[:, None]).abs().max() < 0.04
    assert (masks[1:] <= masks[:-1]).all()


def test_masks_keep_the_salient_side():
    mask = masks_by_share(torch.tensor([[[-1.0], [-3.0]]]), (64, 32), [0.5])[0, 0, 0]
    assert mask[:32].all()
    assert not mask[32:].any()


@pytest.mark.parametrize("value", [0.0, 0.37])
def test_a_flat_map_gives_no_usable_mask(value):
    assert not is_usable(masks_by_share(torch.full((1, 5, 5), value), (50, 50), SHARES)[:, 0]).any()


def test_a_consensus_mask_takes_the_strongest_region_up_to_halfway_to_the_next():
    mean_map = torch.zeros(8, 4)
    mean_map[1:3, 1:3], mean_map[6, 1:3] = 1, 0.8
    mask = Consensus.cut(mean_map, (64, 32), 0.7).mask
    assert mask[:32].all()
    assert not mask[42:].any()


def test_xgrad_cam_by_hand():
    activations = torch.tensor([[[[1.0, 3.0]], [[2.0, 0.0]], [[0.0, 0.0]]]])
    gradients = torch.tensor([[[[4.0, 0.0]], [[-1.0, 9.0]], [[5.0, 5.0]]]])
    # The channels' weights are 4 / 4, -2 / 2 and 0.
    assert xgrad_cam(activations, gradients).tolist() == [[[-1.0, 3.0]]]


def test_the_composite_by_hand():
    def row(*values):
        return torch.tensor(values).view(1, 1, 1, -1)

    made = compose(
        row(1, 2, 3, 4), row(True, True, False, False), row(5, 6, 7, 8), row(True, False, True, False), row(0)
    )
    assert made.flatten().tolist() == [1, 2, 0, 8]


def test_images_rank_within_their_class_even_where_losses_tie_at_zero():
    margin = torch.tensor([40.0, 60, 50, 30, 1, -2, 3, 2])
    labels = torch.tensor([0, 0, 0, 0, 1, 1, 1, 1])
    logits = torch.zeros(8, 2).scatter(1, labels[:, None], margin[:, None])
    assert low_loss_tiers(logits, labels, (0.25, 0.5), 99).tolist() == [UNUSED, 0, 1, UNUSED, UNUSED, UNUSED, 0, 1]
    assert low_loss_tiers(logits, labels, None, 99).tolist() == [0, 0, 0, 0, 0, UNUSED, 0, 0]


@given(seeds, st.lists(st.integers(1, 60), min_size=2, max_size=5), st.integers(1, 20), st.integers(4, 60))
def test_every_low_loss_image_gets_partners_of_another_class_and_no_higher_tier(generator, sizes, block_size, most):
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    tiers = low_loss_tiers(torch.randn(len(labels), len(sizes), generator=generator), labels, (0.25, 0.5, 0.75), most)
    assert labels[tiers != UNUSED].bincount().tolist() == [min(math.ceil(0.75 * size), most) for size in sizes]
    composed = []
    for block in draw_blocks(tiers, labels, block_size, 2, generator):
        owners, partners = block.rows[: len(block)], block.rows[block.partners]
        assert (labels[partners] != labels[owners]).all()
        assert ((tiers[partners] != UNUSED) & (tiers[partners] <= tiers[owners])).all()
        composed += owners.tolist()
    assert sorted(composed) == (tiers != UNUSED).nonzero()[:, 0].tolist()


@given(seeds)
def test_the_valley_parts_a_map_with_the_least_variance_within_the_parts(generator):
    values = torch.rand(12, generator=generator, dtype=torch.double)

    def spread(high):
        return sum(float((part - part.mean()).square().sum()) for part in (values[high], values[~high]))

    best = min(spread(values > cut) for cut in values.sort().values[:-1])
    assert spread(values > valleys(values.view(1, 3, 4)).item()) == pytest.approx(best)


def test_recomposing_keeps_each_core_and_shows_no_other():
    cores = torch.eye(5, dtype=torch.bool).view(5, 1, 1, 5)
    numbers = torch.arange(1.0, 6).view(5, 1, 1, 1)
    made = recomposed(torch.where(cores, numbers, -numbers), cores)
    assert torch.equal(made > 0, cores)
    assert torch.equal(made[cores], numbers.flatten())
    assert (made != -numbers).all()
