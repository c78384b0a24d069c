from dataclasses import replace
from pathlib import Path

import pytest
import timm
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import unspur
from unspur import InputError
from unspur.data.history import History
from unspur.data.images import inspect
from unspur.data.layouts import read_data
from unspur.data.overlap import kept_apart
from unspur.data.rows import Data, Row
from unspur.data.splits import divide
from unspur.data.survey import survey
from unspur.evaluation.scores import score
from unspur.tracker import Tracker

CLASSES = ("a", "b")


def numbered(numbers, split="train", kind="f"):
    return [Row(Path(f"{n}.png"), CLASSES[n % 2], "xy"[n % 10 < 2], split, f"{kind}{n}") for n in numbers]


def split(rows, history, tracker=None):
    return divide(Data(rows, CLASSES), CLASSES, history, tracker or Tracker(), selects=True)


def test_repair_finds_the_images_that_train_held_out():
    rows = numbered([*range(100), *range(50)])
    first = split(rows, History(complete=True))
    assert len(set(first.val.digests)) == 20
    assert len(set(zip(first.val.labels.tolist(), first.val.groups.tolist(), strict=True))) == 4
    assert not set(first.val.digests) & set(first.train.digests)
    assert split(rows, History(complete=True).including(first.train.digests)).val.digests == first.val.digests


@pytest.mark.parametrize(
    "history",
    [
        History(),
        History(frozenset({"f0"}), complete=False),
        History(frozenset({"p0"}), complete=True),
        History(frozenset(f"f{n}" for n in range(20)), complete=True),
    ],
    ids=["no record", "trained elsewhere first", "recorded as pixels", "saw them all"],
)
def test_validation_is_never_taken_from_images_that_the_model_may_have_seen(history):
    with pytest.raises(InputError, match="images that it has not seen"):
        split(numbered(range(20)), history)


def test_repeated_images_are_kept_out_of_the_scores():
    tracker = Tracker()
    rows = numbered(range(4)) + numbered(range(3, 8), "val") + numbered([0, 6, 8, 9, 10], "test")
    splits = split(rows, History(frozenset({"f4"}), frozenset({"f8"})), tracker)
    assert (splits.val.digests, splits.test.digests) == (["f5", "f6", "f7"], ["f9", "f10"])
    assert [note[:15] for note in tracker.notes] == ["Left out 2 of 5", "Left out 3 of 5"]


def test_training_says_that_it_holds_nothing_out_from_an_unknown_model():
    tracker = Tracker()
    assert not divide(Data(numbered(range(20)), CLASSES), CLASSES, History(), tracker, selects=False).val
    assert "none is held out" in tracker.notes[0]


@pytest.mark.parametrize(
    ("history", "words"),
    [(History(selected=frozenset({"f4"})), "1 of 4 validation"), (History(frozenset({"p4"})), "cannot be compared")],
)
def test_validation_that_may_flatter_the_model_is_noted(history, words):
    tracker = Tracker()
    split(numbered(range(4)) + numbered(range(4, 8), "val"), history, tracker)
    (note,) = tracker.notes
    assert words in note


def test_evaluate_says_when_it_cannot_tell_what_the_model_has_seen(rows, start):
    images = [(Image.open(row["path"]), row["label"]) for row in rows[:9]]
    notes = unspur.evaluate(images, timm.create_model(f"local-dir:{start}", pretrained=True)).notes
    assert "no full record" in notes[0]
    assert "cannot be compared" in unspur.evaluate({"test": images}, start).notes[0]


def test_a_version_1_record_opens_and_still_recognises_its_image(tmp_path):
    (tmp_path / "dot.pgm").write_bytes(b"P5 1 1 255 a")
    (tmp_path / "unspur.json").write_text(
        '{"format_version": 1, "complete": true, "fitted": ["fff7b1615a1f6df235b6a"], "selected": ["p2"]}'
    )
    assert History.load(tmp_path) == History(frozenset({inspect(tmp_path / "dot.pgm")[0]}), frozenset({"p2"}), True)


def test_a_newer_record_is_refused(tmp_path):
    (tmp_path / "unspur.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="newer unspur"):
        History.load(tmp_path)


def with_ids(rows, ids):
    return [replace(row, id=name) for row, name in zip(rows, ids, strict=True)]


def test_an_id_in_an_earlier_split_is_kept_out_of_the_scores():
    tracker = Tracker()
    rows = numbered(range(2)) + numbered(range(2, 6), "val") + numbered(range(6, 10), "test")
    splits = split(with_ids(rows, ["p", None, "p", "q", None, "r", "p", "q", "s", None]), History(), tracker)
    assert (splits.val.ids, splits.test.digests) == (["q", None, "r"], ["f8", "f9"])
    assert [note.split(": ")[1] for note in tracker.notes] == ["p.", "p, q."]


@given(st.lists(st.tuples(st.integers(0, 79), st.none() | st.sampled_from("abcdefghijklmnop")), max_size=60))
def test_a_held_out_split_shares_no_image_and_no_id_with_training(pairs):
    rows = with_ids(numbered([n for n, _ in pairs]), [name for _, name in pairs]) + numbered(range(80, 90))
    made = divide(Data(rows, CLASSES), CLASSES, History(complete=True), Tracker(), selects=False)
    assert len(made.train) + len(made.val) == len(rows)
    assert set(made.train.digests).isdisjoint(made.val.digests)
    assert set(made.train.ids) & set(made.val.ids) <= {None}
    assert set(made.train.labels.tolist()) == {0, 1}


def test_repair_finds_the_ids_that_train_held_out_and_takes_none_that_it_saw():
    rows = with_ids(numbered(range(200)), [str(n // 4) for n in range(200)])
    first = split(rows, History(complete=True))
    assert len(first.val) == 40
    history = History(complete=True).including(first.train.digests)
    assert split(rows, history).val.digests == first.val.digests
    assert first.val.ids[0] not in split(rows, history.including(first.val.digests[:1])).val.ids


def test_one_split_is_kept_apart_from_earlier_ones_that_were_not_surveyed(tmp_path):
    for name, shade in {"seen": "a", "copy": "a", "related": "b", "new": "c"}.items():
        (tmp_path / f"{name}.pgm").write_text(f"P5 1 1 255 {shade}")
    (tmp_path / "t.csv").write_text(
        "path,label,split,who\nseen.pgm,a,train,1\ngone.pgm,a,val,2\n"
        "copy.pgm,a,test,3\nrelated.pgm,a,test,2\nnew.pgm,a,test,4\n"
    )
    data, tracker = read_data(tmp_path, {"id": "who"}), Tracker()
    test = survey(replace(data, rows=data.part("test")), tracker).rows
    assert [row.id for row in kept_apart(test, data, set(), "test", tracker)] == ["4"]
    assert kept_apart(test[:2], data, set(), "test", tracker) == test[:2]
    assert "overstate" in tracker.notes[-1]


def test_a_class_that_validation_lacks_keeps_its_place_and_is_reported_as_missing():
    classes, tracker = ("a", "b", "c"), Tracker()
    parts = {"train": "abc", "val": "ac"}
    data = Data.of([Row(Path(), label, None, part, f"f{part}{label}") for part in parts for label in parts[part]])
    splits = divide(data, classes, History(), tracker, selects=True)
    val = splits.val
    assert (val.labels.tolist(), splits.choosing.labels.tolist()) == ([0, 2], [0, 2, 1])
    assert "no unseen image of 'b'" in tracker.notes[0]
    scores = score(val, val.labels)
    assert (scores.missing, scores.worst.accuracy) == ([("b", None)], 1)
    with pytest.raises(InputError, match="No validation image of 'b', 'c'"):
        divide(Data.of(data.rows[:4]), classes, History(), tracker, selects=True)
