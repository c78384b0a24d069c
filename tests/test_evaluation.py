from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unspur.data.rows import NO_GROUP, Row, Split
from unspur.evaluation.groups import has_groups, infer_cells
from unspur.evaluation.scores import score
from unspur.evaluation.selection import FOLDS, Selector, stratified_folds
from unspur.models.classifier import Head


def split_of(sizes):
    rows = [Row(Path(), label, group) for (label, group), size in sizes.items() for _ in range(size)]
    return Split.of(rows, ("a", "b"))


def test_the_three_averages():
    names = [("a", "land"), ("a", "water"), ("b", "land"), ("b", "water")]
    test = split_of(dict(zip(names, [200, 200, 100, 100], strict=True)))
    train = split_of(dict(zip(names, [70, 5, 5, 20], strict=True)))
    right = torch.cat([torch.arange(size) < hits for size, hits in [(200, 198), (200, 160), (100, 60), (100, 95)]])
    scores = score(test, torch.where(right, test.labels, 1 - test.labels), train)
    assert [group.accuracy for group in scores.groups] == [0.99, 0.8, 0.6, 0.95]
    assert (scores.worst.label, scores.worst.group, scores.worst.count) == ("b", "land", 100)
    assert scores.plain == pytest.approx(513 / 600)
    assert scores.group_balanced == pytest.approx(0.835)
    assert scores.train_weighted == pytest.approx(0.7 * 0.99 + 0.05 * 0.8 + 0.05 * 0.6 + 0.2 * 0.95)


def test_a_blank_is_not_a_group_and_an_empty_group_is_missing():
    split = split_of({("a", "x"): 2, ("a", "y"): 2, ("b", "x"): 2, ("b", None): 4})
    scores = score(split, torch.tensor([0, 0, 0, 0, 1, 1, 0, 0, 0, 0]), split_of({("a", "x"): 1, ("b", "y"): 1}))
    assert (scores.worst.accuracy, scores.plain, scores.ungrouped) == (1, 0.6, 4)
    assert scores.missing == [("b", "y")]
    assert scores.train_weighted is None


def test_a_class_without_any_group_still_counts():
    scores = score(split_of({("a", "x"): 1, ("a", "y"): 1, ("b", None): 2}), torch.zeros(4, dtype=torch.long))
    assert (scores.worst.label, scores.worst.group, scores.worst.accuracy) == ("b", None, 0)


def test_groups_that_only_repeat_the_classes_are_no_groups():
    assert not has_groups(split_of({("a", "x"): 3, ("b", "y"): 3, ("b", None): 1}))
    assert has_groups(split_of({("a", "x"): 3, ("a", "y"): 1, ("b", "y"): 3}))


def test_inferred_cells_follow_the_detector_that_contradicts_firmly():
    torn, firm = [5, -0.1, 0.2, 5, -0.2, 0.1], [5, 5, -5, 5, 5, -4]
    assert infer_cells(torch.tensor([torn, firm]), torch.tensor([0, 0, 0, 1, 1, 1])).tolist() == [0, 0, 1, 2, 2, 3]


@given(st.lists(st.integers(-1, 4), min_size=1, max_size=80))
def test_folds_share_each_cell_evenly(cells):
    cells = torch.tensor(cells)
    folds = stratified_folds(cells, torch.Generator().manual_seed(0))
    for cell in cells.unique():
        sizes = folds[cells == cell].bincount(minlength=FOLDS)
        assert sizes.max() - sizes.min() <= 1


def heads_along(*directions):
    weight = torch.tensor(directions, dtype=torch.float)
    return Head(torch.stack([-weight, weight], 1), torch.zeros(len(weight), 2))


def test_near_best_heads_are_averaged_and_the_shortcut_loses_despite_its_accuracy():
    labels, rare = torch.arange(200) % 2, torch.arange(200) < 20
    core = (2.0 * labels - 1) * torch.where(torch.arange(200) % 20 < 3, -1, 1)
    embeddings = torch.stack([core, (2.0 * labels - 1) * torch.where(rare, -1, 1)], 1)
    cells = torch.where(torch.arange(200) < 180, 2 * labels + rare, NO_GROUP)
    selector = Selector(embeddings, labels, cells, torch.Generator().manual_seed(0))
    selector.offer(["shortcut", "core"], heads_along([0, 1], [1, 0]))
    selector.offer(["mostly core"], heads_along([3, 0.25]))
    choice = selector.choose()
    assert {key for key, _ in choice.averaged} == {"core", "mostly core"}
    assert choice.head.weight[1, 0] / choice.head.weight[1, 1] == pytest.approx(2 / 0.125)


def test_cross_validation_removes_the_luck_of_choosing():
    generator = torch.Generator().manual_seed(0)
    chosen, honest = [], []
    for _ in range(10):
        labels, noise = torch.arange(40) % 2, torch.randn(40, 50, generator=generator)
        selector = Selector(noise, labels, labels, generator)
        for batch in range(4):
            selector.offer(
                [(batch, i) for i in range(200)], heads_along(*torch.randn(200, 50, generator=generator).tolist())
            )
        choice = selector.choose()
        chosen.append((choice.head(noise).argmax(1) == labels).float().mean())
        honest.append((choice.cross_validated == labels).float().mean())
    assert torch.stack(chosen).mean() > 0.7
    assert torch.stack(honest).mean() == pytest.approx(0.5, abs=0.08)
