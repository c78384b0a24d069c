"""The maths by which a repair without groups is corrected, checked and measured."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_images

from unspur.dac.augment import cropped
from unspur.data.copies import are_copies, thumbnails
from unspur.data.images import Item
from unspur.data.sample import evenly_sampled
from unspur.evaluation.disagreement import gain_from_disagreements
from unspur.evaluation.minority import minority_p_value
from unspur.evaluation.selection import stack
from unspur.evaluation.validation import OUTER, Validation
from unspur.methods.dac.correction import detector_weight
from unspur.methods.teacher import with_names
from unspur.models.heads import Head
from unspur.tracker import Tracker

CORE, SHORTCUT = (Head(torch.stack([-axis, axis]), torch.zeros(2)) for axis in torch.eye(2))


def skewed(count, minority, seed=0, wrong_labels=False):
    """The first feature shows the class through noise, and the second the shortcut."""
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(count) % 2
    is_minority, sign = torch.arange(count) < minority, 2.0 * labels - 1
    against = sign * (1 - 2 * is_minority.float())
    means = torch.stack([against if wrong_labels else sign, against], 1)
    features = means + torch.randn(count, 2, generator=generator) * torch.tensor([0.7, 0.05])
    return Validation(features, labels, 2 * labels + is_minority, torch.arange(count) % 5, True)


@given(st.floats(0.2, 3), st.integers(0, 100))
def test_the_detectors_weight_is_the_heads_reliance_on_it(reliance, seed):
    validation = skewed(4000, 1000, seed)
    head = CORE.plus(SHORTCUT.scaled(reliance))
    weight = detector_weight(head, SHORTCUT, validation, validation.minority, validation.views[0])
    assert weight == pytest.approx(reliance, abs=0.08)


def test_without_minority_images_nothing_is_subtracted():
    validation = skewed(100, 0)
    assert detector_weight(CORE.plus(SHORTCUT), SHORTCUT, validation, validation.minority, validation.views[0]) == 0


@pytest.mark.parametrize("wrong_labels", [False, True])
def test_a_dozen_minority_images_tell_a_repair_from_damage_that_fits_wrong_labels(wrong_labels):
    passed = 0
    for seed in range(100):
        validation = skewed(250, 12, seed, wrong_labels)
        passed += minority_p_value(validation, CORE(validation.embeddings), SHORTCUT(validation.embeddings)) <= 0.1
    assert passed <= 12 if wrong_labels else passed == 100


def test_class_names_count_as_far_as_validation_bears_them_out():
    validation, heads = skewed(400, 200), stack([CORE] * OUTER)
    assert with_names(heads, CORE, validation)[1] == pytest.approx(0.5)
    assert with_names(heads, SHORTCUT, validation)[1] < 0.01
    assert with_names(heads, CORE.scaled(-1.0), validation)[1] == 0


@pytest.mark.parametrize(("share", "fixed", "broken"), [(0.4, 0.7, 0.1), (0.1, 0.4, 0.4), (0.3, 0.1, 0.9)])
def test_the_gain_from_a_sample_of_disagreements_is_unbiased_and_its_interval_covers(share, fixed, broken):
    random, true, gains = np.random.default_rng(0), share * (fixed - broken), []
    for _ in range(200):
        count = random.binomial(300, share)
        outcomes = random.multinomial(min(count, 25), [fixed, broken, max(1 - fixed - broken, 0)])
        gains.append(gain_from_disagreements(300, count, outcomes.sum(), *outcomes[:2]))
    assert np.mean([gain.value for gain in gains]) == pytest.approx(true, abs=0.015)
    assert 0.9 <= np.mean([gain.low <= true <= gain.high for gain in gains]) <= 0.99


@given(st.lists(st.integers(0, 5), min_size=1, max_size=300), st.integers(1, 300))
def test_an_even_sample_cuts_only_the_largest_parts(parts, most):
    parts = torch.tensor(parts)
    rows = evenly_sampled(parts, range(len(parts)), most, 1)
    kept, sizes = parts[rows].bincount(minlength=6), parts.bincount(minlength=6)
    assert torch.equal(kept, sizes.clamp_max(kept.max()))
    assert len(rows) <= max(most, len(parts.unique()))
    assert len(rows) == len(parts) or sizes.clamp_max(kept.max() + 1).sum() > most


@given(st.integers(0, 1000))
def test_a_crop_stays_inside_its_image(seed):
    ramp = torch.linspace(0, 1, 32).expand(4, 1, 32, 32)
    crops = cropped(ramp, torch.rand(4, 4, generator=torch.Generator().manual_seed(seed)), flips=False)
    assert (crops.diff(dim=3) > 0).all()
    assert torch.allclose(cropped(ramp, F.pad(torch.ones(1, 4), (0, 0, 0, 3)), flips=True), ramp.flip(3), atol=1e-5)


def test_a_copy_is_found_however_it_was_saved_and_a_neighbouring_view_is_not():
    def saved(image):
        image.save(content := io.BytesIO(), "JPEG", quality=50)
        return Image.open(content)

    photos = [Image.fromarray(photo) for photo in load_sample_images().images]
    views = [photo.crop((left, 0, left + 400, 400)) for photo in photos for left in (0, 120)]
    others = [photo.crop((left + 20, 0, left + 420, 400)) for photo in photos for left in (0, 120)]
    copies = [*map(saved, views), *(view.resize((150, 110)) for view in views)]

    def looks(images):
        return thumbnails([Item(images, index) for index in range(len(images))], Tracker())

    others[0] = views[0].copy()
    others[0].paste("red", (200, 200, 225, 225))  # a fixed camera's next frame
    assert are_copies(looks(copies + others), looks(views)).tolist() == [True] * 8 + [False] * 4
