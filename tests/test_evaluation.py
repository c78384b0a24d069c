from pathlib import Path

import pytest
import torch

from unspur.data.rows import Row, Split
from unspur.evaluation.groups import groups_can_choose, has_groups
from unspur.evaluation.scores import score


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


def test_a_few_tags_neither_choose_nor_stand_for_their_class():
    split = split_of({("a", "x"): 1, ("a", None): 9, ("b", None): 10})
    scores = score(split, (torch.arange(20) > 0).long())
    assert (scores.worst.label, scores.worst.count, scores.worst.accuracy) == ("a", 10, 0.1)
    assert not groups_can_choose(split_of({("a", "x"): 50, ("a", "y"): 2, ("b", "y"): 50, ("b", "x"): 2}), split)
    assert groups_can_choose(split_of({("a", "x"): 50, ("a", "y"): 5, ("b", "y"): 50}), split)


def test_one_group_can_choose_only_if_training_never_shows_it():
    val = split_of({("a", "shelf"): 9, ("b", "shelf"): 9})
    assert groups_can_choose(val, split_of({("a", "sofa"): 9, ("b", "bike"): 9}))
    assert not groups_can_choose(val, split_of({("a", "shelf"): 9, ("b", "bike"): 9}))
    assert not groups_can_choose(val, split_of({("a", None): 9, ("b", None): 9}))
