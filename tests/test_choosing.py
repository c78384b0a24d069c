"""Selection, inferred groups and the contest, on made-up embeddings whose truth is known."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unspur.evaluation.contest import LEAST_CONFIDENCE, blend, confidence
from unspur.evaluation.inference import complete_groups, detect, environments, firmness
from unspur.evaluation.selection import Selector, levelled, stack
from unspur.evaluation.validation import FOLDS, OUTER, Validation, stratified_folds
from unspur.models.heads import Head


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def validation_of(embeddings, labels, cells):
    return Validation(embeddings, labels, cells, stratified_folds(cells, FOLDS, torch.Generator().manual_seed(0)))


def heads_along(*directions):
    weight = torch.tensor(directions, dtype=torch.float)
    return Head(torch.stack([-weight, weight], 1), torch.zeros(len(weight), 2))


def core_and_shortcut(generator, count=800, rare_every=2):
    """The first feature is a noisy core, and the second a clean shortcut."""
    labels, rare = torch.arange(count) % 2, torch.arange(count) // 2 % rare_every == 0
    sign, noise = 2.0 * labels - 1, torch.randn(count, 2, generator=generator)
    embeddings = torch.stack([1.3 * sign + noise[:, 0], sign * torch.where(rare, -1, 1) + 0.1 * noise[:, 1]], 1)
    return validation_of(embeddings, labels, 2 * labels + rare)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=80))
def test_folds_share_each_cell_evenly(cells):
    cells = torch.tensor(cells)
    folds = stratified_folds(cells, FOLDS, torch.Generator().manual_seed(0))
    for cell in cells.unique():
        sizes = folds[cells == cell].bincount(minlength=FOLDS)
        assert sizes.max() - sizes.min() <= 1


def test_a_held_out_score_comes_from_a_head_that_saw_neither_the_image_nor_the_outer_fold(generator):
    validation = core_and_shortcut(generator, 40)
    views = validation.views
    numbered = Head(torch.zeros(len(views), 2, 2), torch.arange(len(views)).float()[:, None].expand(-1, 2))
    used = validation.held_out(numbered)[..., 0].long()
    for outer in range(OUTER):
        for image in range(40):
            assert torch.equal(views[used[outer, image]], views[outer] & (validation.folds != validation.folds[image]))
    assert torch.equal(validation.cross_validated(numbered), validation.held_out(numbered)[0])


def test_near_best_heads_are_averaged_and_the_shortcut_loses_despite_its_accuracy(generator):
    selector = Selector(core_and_shortcut(generator, rare_every=20))
    selector.offer(["shortcut", "core"], heads_along([0, 1], [1, 0]))
    selector.offer(["mostly core"], heads_along([3, 0.1]))
    choice = selector.choose()
    assert set(choice.averaged[0]) == {"core", "mostly core"}
    assert choice.heads.weight[0, 1].tolist() == pytest.approx([2, 0.05])


def test_cross_validation_removes_the_luck_of_choosing(generator):
    chosen, honest = [], []
    for _ in range(10):
        labels, noise = torch.arange(40) % 2, torch.randn(40, 50, generator=generator)
        validation = validation_of(noise, labels, labels)
        selector = Selector(validation)
        selector.offer(range(800), heads_along(*torch.randn(800, 50, generator=generator).tolist()))
        heads = selector.choose().heads
        chosen.append((heads(noise)[0].argmax(1) == labels).float().mean())
        honest.append((validation.cross_validated(heads).argmax(1) == labels).float().mean())
    assert torch.stack(chosen).mean() > 0.7
    assert torch.stack(honest).mean() == pytest.approx(0.5, abs=0.08)


def test_levelling_undoes_a_bias_towards_one_class(generator):
    validation = core_and_shortcut(generator, 4000)
    tilted = Head(heads_along(*[[1, 0]] * 16).weight, torch.tensor([0, 0.6]).expand(16, 2))
    bias = levelled(validation, tilted).bias[0]
    assert abs(bias[1] - bias[0]) < 0.2


def test_the_blend_leaves_out_a_loser_and_weighs_winners_alike_whatever_their_scale(generator):
    validation = core_and_shortcut(generator)
    methods = [heads_along(*[direction] * 16) for direction in ([0.25, 0.005], [0, 1], [4, -0.08])]
    blended = blend(validation, methods, [False] * 3, torch.zeros(OUTER, 800, 2))
    assert blended.winners[:, 0].tolist() == [True, False, True]
    assert abs(blended.heads.weight[0, 1, 1] / blended.heads.weight[0, 1, 0]) < 0.005


def test_only_a_real_gain_unseats_the_holder(generator):
    validation = core_and_shortcut(generator)
    core, leaning = (stack([each] * OUTER)(validation.embeddings)[:, 0] for each in map(heads_along, ([1, 0], [1, 1])))
    assert (confidence(validation, core, leaning, generator) > LEAST_CONFIDENCE).all()
    assert (confidence(validation, leaning, core, generator) == 0).all()
    assert (confidence(validation, core, core, generator) < 0.6).all()


def test_a_cell_of_one_image_is_no_proof(generator):
    labels, cells = torch.arange(201) % 2, torch.cat([torch.arange(200) % 2, torch.tensor([2])])
    right = 5.0 * torch.eye(2)[labels].expand(OUTER, -1, -1)
    wrong_once = torch.cat([right[:, :200], right[:, 200:].flip(2)], 1)
    assert confidence(validation_of(right[0], labels, cells), right, wrong_once, generator)[0] < 0.9


@pytest.mark.parametrize("noise", [1, 3, 30])
def test_damage_does_not_pass_for_a_repair_of_wrong_labels(generator, noise):
    truth, flipped = torch.arange(240) % 2, torch.arange(240) < 6
    validation = replace(
        validation_of(torch.zeros(240, 1), truth ^ flipped, 2 * (truth ^ flipped) + flipped), inferred=True
    )
    sound = 3.0 * torch.eye(2)[truth].expand(OUTER, -1, -1)
    damaged = (sound + noise * torch.randn(240, 2, generator=generator) for _ in range(20))
    assert all(confidence(validation, each, sound, generator)[0] < LEAST_CONFIDENCE for each in damaged)


def test_a_shortcut_errs_firmly_and_a_core_or_a_coin_does_not(generator):
    validation = core_and_shortcut(generator, rare_every=10)
    core, shortcut = (validation.embeddings * (2.0 * validation.labels[:, None] - 1)).T
    coin = torch.randn(800, generator=generator).sign()
    assert firmness(shortcut, 2) > 0.5
    assert abs(firmness(core, 2)) < 0.1
    assert not detect({"core": core, "coin": coin}, 2).found
    detection = detect({"core": core, "shortcut": shortcut, "coin": coin, "never wrong": shortcut.abs()}, 2)
    assert list(detection.weights) == ["shortcut"]
    assert detection.unanimous == ["never wrong"]


def test_with_two_classes_the_environments_are_right_and_wrong():
    logits, labels = torch.tensor([[90.0, -90], [1, 2], [0, 3], [3, 0]]), torch.tensor([0, 0, 1, 1])
    assert environments(logits, labels).tolist() == [0, 1, 2, 3]


def test_a_few_tags_give_the_groups_of_the_rest_and_stay_as_written(generator):
    validation = core_and_shortcut(generator, rare_every=10)
    truth = (validation.embeddings[:, 1] > 0).long()
    tags = torch.where(torch.arange(800) < 60, truth, -1)
    tags[2] = 1 - tags[2]
    completed = complete_groups(validation.embeddings, validation.labels, tags)
    assert torch.equal(completed[:60], tags[:60])
    assert torch.equal(completed[60:], truth[60:])
