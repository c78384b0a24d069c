"""The audit: its intervals, its rules for groups, its swaps, and the whole function.

The models here are written by hand, so that what each relies on is known. They read conftest's images, whose class is
the stripes in the lower half and whose shortcut is the colour of the upper half.
"""

import json
import shlex

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import CLASSES, COLOURS, draw, unavailable, write_table
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from unspur.api.auditing import audit
from unspur.auditing import intervention
from unspur.auditing.anchor import echo, lead
from unspur.auditing.gaps import judge_attributes
from unspur.auditing.regions import grown, scattered, whole
from unspur.auditing.sampling import to_score, unseen_rows
from unspur.auditing.swaps import draw_donors
from unspur.cli.terminal import show_audit
from unspur.data.history import History
from unspur.data.rows import Data, Row, Split
from unspur.errors import InputError
from unspur.evaluation.intervals import gap_interval, paired_interval, wilson
from unspur.evaluation.scores import score
from unspur.models.encoders import dinov2
from unspur.tracker import Tracker

tallies = st.integers(1, 500).flatmap(lambda count: st.tuples(st.integers(0, count), st.just(count)))
OPTIONS = {"classes": CLASSES, "image_size": (48, 32), "mean": 0.5, "std": 0.5, "device": "cpu"}
COLUMNS = ("path", "label", "group", "split")
BLIND = ("path", "label", "split")


def stripes(images):
    """Maps (B, 3, H, W) of the evidence for across, checked and down."""
    grey = images.mean(1, keepdim=True)
    down, across = (grey - grey.roll(4, axis) for axis in (2, 3))
    sums = [down + down.roll(4, 3), down - down.roll(4, 3), across + across.roll(4, 2)]
    return F.avg_pool2d(torch.cat(sums, 1).square(), 4)


def colours(images):
    return F.avg_pool2d(images - images.mean(1, keepdim=True), 4).relu()


class Reader(torch.nn.Module):
    """Adds up the stripes' vote in the lower half and the colour's vote, each with a weight."""

    def __init__(self, of_stripes, of_colour):
        super().__init__()
        self.maps = torch.nn.Identity()
        self.head = torch.nn.Linear(6, 3)
        self.head.weight.data = torch.cat([of_stripes * torch.eye(3), of_colour * torch.eye(3)], 1)
        self.head.bias.data.zero_()

    def forward(self, images):
        lower = F.pad(stripes(images[:, :, 24:]), (0, 0, 6, 0))
        return self.head(self.maps(torch.cat([lower, colours(images)], 1)).mean((2, 3)))


SOUND, SWAYED = Reader(10, 0), Reader(1, 10)


def finding(object_is):
    """A stand-in for DINOv2, which marks these rows of every image, and sees both stripes and colours."""

    class Finder:
        def __init__(self, engine, sample):
            pass

        def masks(self, rows, images):
            masks = torch.zeros_like(images[:, :1], dtype=torch.bool)
            masks[:, :, object_is] = True
            return masks

        def describe(self, images, cores):
            return F.normalize(torch.cat([stripes(images), colours(images)], 1).mean((2, 3)))

    return Finder


@pytest.fixture(autouse=True)
def lower_half_is_the_object(monkeypatch):
    monkeypatch.setattr(intervention, "Foreground", finding(slice(28, None)))


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(dinov2, "fetch_files", unavailable)


@pytest.fixture
def run(tmp_path):
    def audited(rows, model, header=COLUMNS, **options):
        table = write_table(tmp_path / "my labels.csv", rows, header)
        return audit(table, model, tmp_path / f"out{len(list(tmp_path.iterdir()))}", **OPTIONS | options)

    return audited


@pytest.fixture
def skewed(rows):
    """The held-out images all agree with the shortcut, as the training images do."""
    return [row for row in rows if CLASSES.index(row["label"]) == list(COLOURS).index(row["group"])]


def scores_of(cells):
    """From {(label, group): (hits, count)}, for the classes a and b."""
    rows = [Row(None, label, group) for (label, group), (_, count) in cells.items() for _ in range(count)]
    right = torch.tensor([index < hits for hits, count in cells.values() for index in range(count)])
    split = Split.of(rows, ("a", "b"))
    return score(split, torch.where(right, split.labels, 1 - split.labels))


def two_by_two(*tallies):
    return scores_of(dict(zip([("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")], tallies, strict=True)))


@given(tallies, st.floats(0.5, 0.999))
def test_wilson_is_scipys(tally, level):
    expected = stats.binomtest(*tally).proportion_ci(level, "wilson")
    assert wilson(*tally, level) == pytest.approx(tuple(expected), abs=1e-9)


def test_the_gap_is_newcombes_worked_example():
    assert gap_interval((56, 70), (48, 80)) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert wilson(0, 0) == (0, 1)


@given(tallies, tallies)
def test_a_gap_lies_in_its_interval_which_turns_about_with_it(first, second):
    low, high = gap_interval(first, second)
    assert -1 <= low <= first[0] / first[1] - second[0] / second[1] <= high <= 1
    assert gap_interval(second, first) == pytest.approx((-high, -low))


@pytest.mark.parametrize(("up", "down", "count"), [(0.3, 0.05, 40), (0.02, 0.02, 256), (0.1, 0.0, 100)])
def test_the_paired_interval_covers_the_true_change(up, down, count):
    draws = np.random.default_rng(0).multinomial(count, [up, down, 1 - up - down], 2000)
    intervals = [paired_interval(gained, lost, count) for gained, lost, _ in draws]
    assert np.mean([low <= up - down <= high for low, high in intervals]) == pytest.approx(0.96, abs=0.035)


@pytest.mark.parametrize(
    ("cells", "verdict", "basis"),
    [
        ([(195, 200), (100, 200), (110, 200), (196, 200)], "shortcut", "gap"),
        ([(390, 400), (8, 20), (9, 20), (392, 400)], "shortcut", "gap"),  # as skewed as training
        ([(199, 200), (120, 200), (198, 200), (198, 200)], "shortcut", "gap"),  # only one class suffers
        ([(196, 200), (194, 200), (122, 200), (126, 200)], "none found", "no gap"),  # a harder class
        ([(190, 200), (130, 200), (188, 200), (135, 200)], "cannot tell", "harder group"),
        ([(490, 500), (455, 500), (480, 500), (485, 500)], "cannot tell", "unclear gap"),
        ([(198, 200), (0, 3), (196, 200), (197, 200)], "cannot tell", "too few"),
        ([(190, 200), (3, 3), (196, 200), (197, 200)], "cannot tell", "too few"),
        ([(8, 8), (8, 8), (8, 8), (8, 8)], "cannot tell", "too few"),
        ([(200, 200), (0, 0), (0, 0), (200, 200)], "cannot tell", "too few"),
    ],
)
def test_the_rule_for_groups(cells, verdict, basis):
    (found,) = judge_attributes({"place": two_by_two(*cells)})
    assert (found.verdict, found.basis) == (verdict, basis)


def test_more_attributes_widen_the_intervals():
    marginal, even = two_by_two((190, 200), (163, 200), (180, 200), (185, 200)), two_by_two(*[(180, 200)] * 4)
    (alone,) = judge_attributes({"first": marginal})
    among, *others = judge_attributes({"first": marginal} | dict.fromkeys("abcdefghij", even))
    assert (alone.verdict, among.verdict) == ("shortcut", "cannot tell")
    assert {each.verdict for each in others} == {"none found"}


def test_chance_seldom_makes_a_shortcut_of_many_idle_attributes():
    random = np.random.default_rng(0)

    def idle():
        return two_by_two(*((int(random.binomial(40, accuracy)), 40) for accuracy in (0.9, 0.9, 0.6, 0.6)))

    audits = [judge_attributes({name: idle() for name in "abcde"}) for _ in range(60)]
    assert sum(any(each.verdict == "shortcut" for each in found) for found in audits) <= 3


@given(st.lists(st.integers(3, 9), min_size=2, max_size=4), st.integers(0, 99))
def test_donors_are_sure_images_of_the_right_class_and_never_the_image_itself(sizes, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    margins = torch.rand(len(labels), generator=generator)
    own, other = draw_donors(labels, margins, generator)
    assert (labels[own] == labels).all()
    assert (labels[other] != labels).all()
    assert (own != torch.arange(len(labels))).all()
    assert all(margins[donor] >= margins[labels == labels[donor]].median() for donor in [*own, *other])


@given(st.integers(0, 99))
def test_a_random_region_has_the_size_of_the_real_one(seed):
    generator = torch.Generator().manual_seed(seed)
    masks = torch.rand(4, 1, 12, 9, generator=generator) > 0.7
    moved = scattered(masks, generator)
    assert moved.sum((1, 2, 3)).tolist() == masks.sum((1, 2, 3)).tolist()
    assert not moved.equal(masks)


def test_a_mask_loses_its_specks_and_holes_and_an_empty_one_stays_empty():
    body = torch.zeros(2, 1, 20, 20, dtype=torch.bool)
    body[0, :, 5:15, 5:15] = True
    patchy = body.clone()
    patchy[0, :, 9, 9], patchy[0, :, :2, :2] = False, True
    assert whole(patchy).equal(body)
    assert grown(body, 0.05).sum((1, 2, 3)).tolist() == [140, 0]


def test_echo_and_lead_part_a_texture_from_two_things_and_from_noise():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(128) % 2

    def showing(axis):
        return F.one_hot(2 * axis + labels, 8) + 0.3 * torch.randn(128, 8, generator=generator)

    assert echo(showing(0), showing(0), labels) == pytest.approx(1, abs=0.15)
    assert echo(showing(0), showing(1), labels) == pytest.approx(0, abs=0.15)
    assert lead(showing(0), labels) > 0.8
    assert lead(showing(0)[:, 2:], labels) < 0.05


def test_sampling_keeps_a_rare_group_whole():
    split = Split.of([Row(None, "a", "rare" if index < 30 else "usual") for index in range(5000)], ("a",))
    kept = to_score(split, torch.randperm(5000, generator=torch.Generator().manual_seed(0)))
    assert (int(kept[:30].sum()), int(kept[30:].sum())) == (30, 800)


def test_only_unseen_images_count_and_each_once():
    def digests(splits, history):
        rows = [Row(None, "a", None, split, f"f{name}") for split, names in splits.items() for name in names]
        return [row.digest[1] for row in unseen_rows(Data(rows, ("a",)), history, Tracker())]

    history = History(frozenset({"f1"}), frozenset({"f2"}), complete=True)
    assert digests({"train": "0", "val": "0123", "test": "34"}, history) == ["3", "4"]
    assert digests({"train": "0123"}, history) == ["0", "3"]
    assert digests({"train": "0123"}, History(frozenset({"f1"}))) == []


def test_groups_show_the_shortcut_and_the_record_says_so(run, rows, tmp_path):
    state, weights = torch.get_rng_state(), SWAYED.head.weight.clone()
    result = run(rows, SWAYED)
    assert torch.get_rng_state().equal(state)
    assert SWAYED.head.weight.equal(weights)
    assert SWAYED.training
    saved = json.loads((result.out / "results.json").read_bytes())
    assert (saved["command"], saved["verdict"], saved["ground"], saved["at_risk"]) == ("audit", "shortcut", "groups", 1)
    assert {"format_version", "settings", "seed", "versions", "data", "labels_used", "seconds", "notes"} <= saved.keys()
    assert [(group["count"], group["accuracy"]) for group in saved["before"]["groups"][:3]] == [
        (40, 0),
        (40, 0),
        (40, 1),
    ]
    assert shlex.split(result.next_command)[:3] == ["unspur", "repair", str(tmp_path / "my labels.csv")]
    assert "--image-size 48x32" in result.next_command
    assert run(rows, SWAYED).findings.intervention.to_dict() == result.findings.intervention.to_dict()


@pytest.mark.parametrize("header", [COLUMNS, BLIND])
def test_relying_on_the_object_is_no_shortcut(run, rows, header):
    result = run(rows, SOUND, header)
    assert (result.verdict, result.at_risk) == ("none found", None)
    assert result.findings.intervention.looks.on_object > 0.7
    assert "bottom" in result.where_it_looks
    assert result.next_command.startswith("unspur evaluate")


@pytest.mark.parametrize("header", [COLUMNS, BLIND])
def test_swaps_find_a_shortcut_that_no_held_out_image_contradicts(run, skewed, header):
    result = run(skewed, SWAYED, header)
    assert (result.verdict, result.findings.ground, result.scores.plain) == ("shortcut", "intervention", 1)
    assert result.at_risk > 0.9
    example = result.examples[0]
    image, swapped, region = (
        each.movedim(0, 2).squeeze().numpy() for each in (example.image, example.swapped, example.region)
    )
    assert example.before != example.after
    assert f"Now says {example.after}" in result._repr_html_()
    assert (image == np.asarray(Image.open(example.source))).all()
    assert (image == swapped)[region == 0].all()
    assert (image != swapped)[region > 0].mean() > 0.9


def test_groups_that_divide_no_class_rule_nothing_out(run, skewed):
    result = run(skewed, SOUND)
    assert result.verdict == "cannot tell"
    assert result.next_command.startswith("unspur audit")


def test_a_wrong_guess_at_the_object_makes_no_shortcut(run, rows, monkeypatch):
    monkeypatch.setattr(intervention, "Foreground", finding(slice(20)))
    result = run(rows, SOUND, BLIND)
    assert (result.verdict, result.findings.intervention.basis) == ("cannot tell", "wrong object")
    assert run(rows, SOUND, BLIND, looks_at="object").findings.intervention.anchor == "attention"


def test_more_of_the_object_outside_its_mask_is_no_shortcut(run, rows, monkeypatch):
    monkeypatch.setattr(intervention, "Foreground", finding(slice(42, None)))
    result = run(rows, SOUND, BLIND)
    assert (result.verdict, result.findings.intervention.basis) == ("cannot tell", "no edge")


def test_offline_it_takes_masks_or_the_users_word(run, skewed, offline, tmp_path):
    result = run(skewed, SWAYED, BLIND)
    assert (result.verdict, result.findings.intervention.basis) == ("cannot tell", "no anchor")
    assert any("DINOv2 cannot be fetched" in note for note in result.notes)
    assert run(skewed, SWAYED, BLIND, looks_at="shortcut").verdict == "shortcut"
    Image.fromarray(np.arange(48).repeat(32).reshape(48, 32) >= 24).save(tmp_path / "mask.png")
    masked = [row | {"mask": "mask.png"} for row in skewed]
    assert [run(masked, model, (*BLIND, "mask")).verdict for model in (SWAYED, SOUND)] == ["shortcut", "none found"]


def test_several_attributes_are_told_apart_and_stay_text(run, rows, capsys):
    name = "[bold]it's\x1b[2J"
    tagged = [row | {"day": index // 9 % 2, name: row["group"]} for index, row in enumerate(rows)]
    result = run(tagged, SWAYED, (*BLIND, "day", name), attributes=["day", name])
    assert [each.verdict == "shortcut" for each in result.findings.attributes] == [False, True]
    words = shlex.split(result.next_command)
    assert words[words.index("--group-column") + 1] == name
    show_audit(result)
    printed = capsys.readouterr().out
    assert result.conclusion in printed
    assert "[bold]" in printed
    assert "\x1b" not in printed


def test_without_unseen_images_or_skill_it_cannot_tell(run, rows, capsys):
    unsplit, constant = run(rows, SWAYED, ("path", "label", "group")), run(rows, Reader(0, 0))
    assert (unsplit.verdict, unsplit.findings.ground, unsplit.scores) == ("cannot tell", "no unseen images", None)
    assert (constant.verdict, constant.findings.ground) == ("cannot tell", "near chance")
    show_audit(unsplit)
    assert "Add images that the model has not seen" in capsys.readouterr().out


def test_datasets_go_through_the_real_foreground(monkeypatch, tmp_path):
    monkeypatch.undo()
    random = np.random.default_rng(0)
    items = [
        (draw(index % 3, list(COLOURS)[index // 3 % 3], random), index % 3, index // 3 % 3) for index in range(189)
    ]
    result = audit({"val": items}, SOUND, tmp_path / "out", **OPTIONS)
    assert (result.verdict, result.findings.intervention.anchor) == ("none found", "foreground")
    assert result.next_command.startswith("unspur evaluate DATA --model MODEL")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributes": ["weather"]}, "no column 'weather'"),
        ({"attributes": ["group"], "columns": {"group": "group"}}, "takes the place of --group-column"),
        ({"looks_at": "sky"}, "must be object or shortcut"),
    ],
)
def test_bad_options_leave_nothing_behind(table, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        audit(table, SOUND, tmp_path / "out", **OPTIONS | options)
    assert not (tmp_path / "out").exists()
