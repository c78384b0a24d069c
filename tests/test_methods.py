"""Each baseline's formulas, on cases that are worked out by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import LogisticRegression

from unspur.data.rows import Row, Split
from unspur.engine.crops import random_crop
from unspur.engine.devices import seeded
from unspur.engine.runner import Engine
from unspur.evaluation.best import Best
from unspur.evaluation.validation import Validation
from unspur.methods import afr, cnc, dfr, evals, group_dro, jtt, lisa, masktune, resample
from unspur.methods.lasso import fit_lasso
from unspur.methods.network import Training, fit_network, plain_lesson
from unspur.models import files
from unspur.models.heads import Head
from unspur.tracker import Tracker

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _seeded():
    with seeded(0, CPU):
        yield


def split_of(sizes):
    rows = [Row(None, label, group) for (label, group), size in sizes.items() for _ in range(size)]
    return Split.of(rows, tuple(sorted({label for label, _ in sizes})))


@pytest.fixture
def four_images(rows, start):
    """An engine whose head is zero, and images with the labels 0, 0, 0 and 1."""
    classifier = files.load(start).classifier.with_new_classes(("a", "b"))
    classifier = classifier.with_head(Head(*map(torch.zeros_like, classifier.head)))
    train = Split.of([Row(row["path"], label) for row, label in zip(rows, "aaab", strict=False)], ("a", "b"))
    return Engine(classifier, CPU, Tracker()), train


def test_erm_from_a_zero_head(four_images):
    engine, train = four_images
    settings = Training(epochs=1, learning_rate=1, weight_decay=0, optimiser="sgd", schedule="constant")
    lesson = plain_lesson(engine, train, settings)
    images = engine.images(train.sources, torch.arange(len(train)))
    assert float(lesson.loss(images, torch.arange(4))) == pytest.approx(math.log(2))
    assert fit_network(engine, train, settings, lesson, "").head.bias.tolist() == pytest.approx([0.25, -0.25])


def test_passes_override_epochs_and_checks_are_evenly_spread(four_images):
    engine, train = four_images
    settings = Training(epochs=50, passes=3, batch_size=2, augment=True)
    checkpoints, lesson = [], plain_lesson(engine, train, settings)
    fit_network(engine, train, settings, lesson, "", 3, lambda *checkpoint: checkpoints.append(checkpoint))
    assert [passes for passes, _ in checkpoints] == [1, 2, 3]
    assert len({classifier.fingerprint() for _, classifier in checkpoints}) == 3


@given(st.integers(8, 200), st.integers(8, 200), st.sampled_from([0.75, 1]), st.integers(0, 99))
def test_a_random_crop_stays_inside_the_picture(width, height, narrowest, seed):
    crop = random_crop(Image.new("L", (width, height), 200), (24, 16), narrowest, np.random.default_rng(seed))
    assert (crop.size, crop.getextrema()) == ((16, 24), (200, 200))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_batched_lasso_agrees_with_scikit_learn(classes):
    labels = torch.arange(120) % classes
    features = torch.randn(120, 12) + torch.eye(12)[labels]
    members, strengths = torch.rand(2, 120) < 0.7, torch.tensor([1, 0.1])
    logits = fit_lasso(features, labels, members, strengths, classes, 150)(features)
    for ours, used, strength in zip(logits, members, strengths.tolist(), strict=True):
        theirs = LogisticRegression(C=strength, l1_ratio=1, solver="saga", tol=1e-7, max_iter=5000, random_state=0)
        expected = theirs.fit(features[used].numpy(), labels[used].numpy()).predict_proba(features.numpy())
        assert ours.softmax(1).numpy() == pytest.approx(expected, abs=0.005)


def test_dfr_draws_the_smallest_cells_count_from_each():
    cells = torch.arange(4).repeat_interleave(torch.tensor([5, 3, 2, 4]))
    validation = Validation(torch.zeros(14, 1), cells // 2, cells, cells)
    drawn = dfr.balanced_draws(validation, torch.stack([cells >= 0, cells != 2]), torch.Generator().manual_seed(0))
    assert [cells[each].bincount().tolist() for each in drawn] == [[2, 2, 2, 2], [3, 3, 0, 3]]


def test_a_head_on_standardised_features_is_exported_for_raw_ones():
    weight, bias = Head(torch.tensor([[2.0]]), torch.tensor([1.0])).unscaled(torch.tensor([3.0]), torch.tensor([4.0]))
    assert (weight.item(), bias.item()) == (0.5, -0.5)


@pytest.mark.parametrize(("count", "expected"), [(1, [0, 3]), (2, [0, 1, 2, 3]), (9, [0, 1, 2, 3])])
def test_evals_takes_both_ends_of_the_losses(count, expected):
    losses = torch.tensor([0.1, 0.9, 0.3, 2.0, 0.5, 7.0])
    chosen = evals.loss_extremes(losses, torch.zeros(6, dtype=torch.long), (losses < 7)[None], count)
    assert chosen[0].nonzero()[:, 0].tolist() == expected


def test_group_dro_moves_the_weights_before_it_takes_the_loss():
    robust = group_dro.RobustLoss(torch.tensor([5, 5]), 1, 0)
    loss = robust(torch.tensor([0, 0.5, 1.5]) * math.log(3), torch.tensor([0, 1, 1]))
    assert robust.log_weights.exp().tolist() == pytest.approx([0.25, 0.75])
    assert float(loss) == pytest.approx(0.824, abs=1e-3)


def test_group_dro_favours_a_small_group():
    robust = group_dro.RobustLoss(torch.tensor([1, 4]), 1, 2 * math.log(3))
    robust(torch.ones(2), torch.tensor([0, 1]))
    assert robust.log_weights.exp().tolist() == pytest.approx([0.75, 0.25])


def test_balanced_sampling_draws_every_group_equally():
    train = split_of({("a", "x"): 3600, ("a", "y"): 200, ("b", "y"): 200})
    drawn = torch.cat(resample.balanced_lesson(None, train, Training()).epoch())
    assert ((2 * train.labels + train.groups)[drawn].bincount() / 4000).tolist() == pytest.approx(
        [1 / 3, 1 / 3, 0, 1 / 3], abs=0.03
    )


def test_mixup():
    images, targets = lisa.mixup(torch.tensor([0.0, 4]).view(2, 1, 1, 1), torch.eye(2), torch.tensor([0.25]))
    assert (images.item(), targets.tolist()) == (3, [[0.25, 0.75]])
    assert lisa.mixup(torch.zeros(2, 1, 1, 1), torch.eye(2)[[1, 1]], torch.tensor([0.25]))[1].tolist() == [[0, 1]]


def test_cutmix_swaps_a_box_both_ways():
    pair = torch.tensor([0.0, 1]).view(2, 1, 1, 1).repeat(1, 1, 4, 4)
    images, targets = lisa.cutmix(pair, torch.eye(2), 0.75, [0.5, 0.5])
    assert images.sum((1, 2, 3)).tolist() == [4, 12]
    assert images[0, 0, 1:3, 1:3].all()
    assert targets.tolist() == [[0.75, 0.25], [0.25, 0.75]]


@pytest.mark.parametrize("same_label", [0, 1])
def test_lisa_pairs_agree_in_one_of_label_and_group(same_label):
    train = split_of({(label, group): 50 if label == group else 9 for label in "abc" for group in "abc"})
    batches = list(lisa.pairs(train, lisa.LisaSettings(batch_size=4, same_label=same_label)))
    assert len(batches) == 3
    first, second = torch.cat([batch.view(2, -1) for batch in batches], 1)
    assert (train.labels[first] == train.labels[second]).unique().tolist() == [bool(same_label)]
    assert (train.groups[first] == train.groups[second]).unique().tolist() == [not same_label]


def test_lisa_mixes_within_classes_where_no_group_spans_two():
    train = split_of({("cat", "sofa"): 8, ("cat", "bed"): 8, ("dog", "bench"): 8, ("dog", "bike"): 8})
    (batch,) = lisa.pairs(train, lisa.LisaSettings(same_label=0))
    assert torch.equal(*train.labels[batch].chunk(2))


def test_masktune_hides_what_stands_out_among_the_positive_values():
    attribution = torch.tensor([1.0] * 9 + [11] + [0, -3] * 3).view(4, 4)
    assert masktune.most_salient(attribution, (4, 4), 2).flatten().nonzero().tolist() == [[9]]
    assert masktune.most_salient(attribution, (4, 4), 2.9).sum() == 1  # the threshold is 2 + 3 deviations
    assert not masktune.most_salient(attribution, (4, 4), 3.1).any()
    assert not masktune.most_salient(torch.ones(4, 4), (8, 8), 2).any()


def test_jtt_repeats_the_mistakes():
    wrong = torch.tensor([False, True, False, True, False])
    assert jtt.with_repeats(wrong, 3).bincount().tolist() == [1, 3, 1, 3, 1]
    assert jtt.with_repeats(wrong, 1).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("temperature", [0.001, 0.1, 5])
def test_cnc_loss_of_identical_embeddings(temperature):
    loss = cnc.contrastive_loss(torch.ones(3), torch.ones(2, 3), torch.ones(2, 3), temperature)
    assert float(loss) == pytest.approx(math.log(4), abs=1e-3)


def test_cnc_draws_its_four_kinds_of_image():
    labels = torch.arange(300) % 3
    guesses = torch.where(torch.arange(300) < 60, (labels + 1) % 3, labels)
    sampler = cnc.Sampler(labels, guesses, cnc.CncSettings(positives=3, negatives=99, anchor_share=0.25))
    batches = list(sampler.epoch())
    assert sampler.sizes == [3, 3, 20, 20]
    assert [int(labels[batch[0]]) for batch in batches] == [0, 1, 2] * 20
    for batch in batches:
        own, after, before = (int(labels[batch[0]] + step) % 3 for step in (0, 1, 2))
        kinds = [{(int(labels[row]), int(guesses[row])) for row in part} for part in batch.split(sampler.sizes)]
        assert kinds == [{(own, own)}, {(own, after)}, {(before, own)}, {(after, after)}]
        assert len(batch.unique()) == len(batch)


def test_afr_weights():
    weights = afr.image_weights(torch.tensor([0.5, 1, 0.5]), torch.tensor([0, 0, 1]), torch.tensor([math.log(4), 0]))
    assert weights.flatten().tolist() == pytest.approx([2 / 7, 1 / 7, 4 / 7, 1 / 4, 1 / 4, 1 / 2])


def test_the_best_checkpoint_is_scored_without_the_fold_that_it_chose_by():
    labels, folds = torch.zeros(10, dtype=torch.long), torch.arange(10) // 2
    hits = torch.tensor([[1, 1, 1, 0, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0, 1, 0, 0, 0]]).float()
    best = Best(Validation(torch.zeros(10, 1), labels, labels, folds))
    assert best.offer(torch.stack([hits, 1 - hits], 2), ["lucky", "other"]) == pytest.approx([0.3, 0.2])
    assert best.choice == "lucky"
    assert (best.cross_validated.argmax(1) == 0).tolist() == [False, False, True] + [False] * 7
