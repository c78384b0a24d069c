"""report.html in a real browser, the model card, notebooks, and names that must stay text."""

import csv
import io
import os
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import CLASSES, write_table
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image
from playwright.sync_api import sync_playwright
from torch.utils.data import DataLoader

import unspur
from unspur.data.rows import Row, Split
from unspur.engine.runner import Engine, Features
from unspur.evaluation.gain import Gain, paired_gain
from unspur.evaluation.scores import score
from unspur.models import files
from unspur.report.escapes import for_markdown
from unspur.report.pages import fragment
from unspur.report.workings import attention_by_loss
from unspur.tracker import Tracker

NAMES = ("<script>alert(1)</script>", "=1+1", "a_b & 50%")
QUICK = {"alphas": (1, 8), "shares": 0.8, "epochs": 4, "low_precision": False, "foreground": False}


@pytest.fixture(scope="module")
def browse():
    """Opens a page, checks that it is whole, quiet and no wider than the window, and returns its text."""
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs Chromium, on the path or named by CHROMIUM")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:

        def visit(path, width=375):
            events, page = [], browser.new_page(viewport={"width": width, "height": 800}, offline=True)
            for kind in ("console", "pageerror", "dialog", "request"):
                page.on(kind, lambda event: events.append(getattr(event, "url", event)))
            page.goto(path.as_uri())
            assert [event for event in events if not str(event).startswith("data:")] == [path.as_uri()]
            assert page.evaluate("document.scripts.length") == 0
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert path.stat().st_size < 10e6
            return page.inner_text("body")

        yield visit


@pytest.fixture(scope="module")
def odd(rows, tmp_path_factory):
    """The planted set with odd names for its classes, groups and files, and true masks."""
    folder, renamed = tmp_path_factory.mktemp("odd"), dict(zip(CLASSES, NAMES, strict=True))
    Image.fromarray(np.arange(48).repeat(32).reshape(48, 32) >= 24).save(folder / "mask.png")
    made = [
        row
        | {"path": shutil.copy(row["path"], folder / f"<img src=x onerror=alert(1)> {index}.png").name}
        | {"label": renamed[row["label"]], "group": f"<b>{row['group']}", "mask": "mask.png"}
        for index, row in enumerate(rows)
    ]
    return write_table(folder / "labels.csv", made, ("path", "label", "group", "split", "mask"))


@pytest.fixture(scope="module")
def result(odd, start, tmp_path_factory):
    return unspur.repair(odd, start, tmp_path_factory.mktemp("out"), classes=NAMES, settings=QUICK)


@pytest.mark.parametrize("width", [375, 1200])
def test_a_repairs_page_has_every_part_and_keeps_names_as_text(browse, result, width):
    text = browse(result.out / "report.html", width)
    assert text.startswith(f"The worst group rose from {result.before.worst.accuracy:.1%} to")
    for name in (*NAMES, "<b>red", "<img src=x onerror=alert(1)>"):
        assert name in text
    for part in ("Control", "95% interval", "Where the model looked", "Broken:", "Composite:", "Before composing"):
        assert part in text
    for part in ("How much can be hidden", "Attention on the object", "chosen", "unspur rerun results.json"):
        assert part in text


def test_a_comparisons_page_and_tables_keep_names_as_text(browse, odd, start, tmp_path, command):
    options = ["--classes", ",".join(NAMES), "--methods", "dfr,balanced", "--seeds", 2]
    _, printed, _ = command("compare", odd, "--model", start, "--out", tmp_path, *options)
    text = browse(tmp_path / "report.html")
    assert text.startswith("DFR does best in the worst group")
    rendered = MarkdownIt().enable("table").render((tmp_path / "table.md").read_text("utf-8"))
    assert ", ".join(NAMES) in printed
    assert ", ".join(NAMES) in text
    assert "&lt;script&gt;alert(1)&lt;/script&gt;, =1+1, a_b &amp; 50%" in rendered
    latex = r"\textless{}script\textgreater{}alert(1)\textless{}/script\textgreater{}, =1+1, a\_b \& 50\%"
    assert latex in (tmp_path / "table.tex").read_text("utf-8")


def test_an_audits_page_keeps_names_as_text_and_its_verdict_can_fail_a_build(browse, odd, start, tmp_path, command):
    arguments = ["audit", odd, "--model", start, "--classes", ",".join(NAMES), "--attributes", "group", "--out"]
    status, printed, _ = command(*arguments, tmp_path / "gate", "--fail-on", "shortcut")
    text = browse(tmp_path / "gate/report.html")
    assert (status, text.startswith("Shortcut: ")) == (3, True)
    for part in (*NAMES, "Where it looks", "at risk", "unspur repair"):
        assert part in text
    assert "unspur repair" in printed


@pytest.mark.parametrize(("gate", "expected"), [([], 0), (["--fail-on", "shortcut"], 0), (["--fail-on", "doubt"], 3)])
def test_an_audit_that_cannot_tell_fails_only_the_strict_gate(browse, rows, start, tmp_path, command, gate, expected):
    seen = write_table(tmp_path / "t.csv", rows[:60])
    assert command("audit", seen, "--model", start, "--out", tmp_path / "out", *gate)[0] == expected
    assert browse(tmp_path / "out/report.html").startswith("Cannot tell")


def test_predictions_keep_names_as_text(result, odd, command):
    _, printed, _ = command("predict", odd, "--model", result.out / "model")
    assert {line["prediction"] for line in csv.DictReader(io.StringIO(printed))} == {NAMES[0], "'=1+1", NAMES[2]}


def test_the_model_card(result):
    card = MarkdownIt().enable("table").render((result.out / "model/README.md").read_text("utf-8"))
    assert [heading for heading in ("Data", "Method", "Scores", "Limits") if f"<h2>{heading}</h2>" not in card] == []
    assert f">{result.after.worst.accuracy:.1%}</td>" in card
    assert "<td>a_b &amp; 50% / &lt;b&gt;red</td>" in card
    assert "<script" not in card


@given(st.text("ab <>&*_[]()`\\|!#$~;", min_size=1))
def test_any_name_is_text_in_markdown(name):
    (line,) = MarkdownIt().enable("strikethrough").parseInline(for_markdown(name))
    assert {token.type for token in line.children} <= {"text"}
    assert "".join(token.content for token in line.children) == " ".join(name.split())


def test_a_gain_within_noise_is_not_shipped(result):
    lucky = replace(result, test=replace(result.test, gain=Gain(0.02, -0.03, 0.07)))
    assert (result.advice, lucky.outcome, lucky.advice) == ("ship", "improved", "do not ship")
    assert "<h1>Do not ship" in fragment("repair", lucky)


def test_a_model_at_chance_is_never_a_success(result, rows):
    test = Split.of([Row(None, row["label"], row["group"]) for row in rows if row["split"] == "test"], CLASSES)
    guessing = score(test, torch.arange(len(test)) // 9 % 3)
    broken = replace(result, test=replace(result.test, after=guessing, gain=Gain(0.3, 0.2, 0.4)))
    assert (broken.outcome, broken.advice) == ("not improved", "do not ship")
    assert score(test, torch.zeros(len(test))).at_chance
    assert not result.after.at_chance


def test_without_groups_the_page_says_unverified_unless_test_accuracy_rose(browse, rows, start, tmp_path):
    for name, some, opening in (("val", rows[:540], "Unverified"), ("test", rows, "Accuracy on the test images rose")):
        table = write_table(tmp_path / "t.csv", some, ("path", "label", "split"))
        unspur.repair(table, start, tmp_path / name, method="evals")
        assert browse(tmp_path / name / "report.html").startswith(opening)


def test_the_paired_interval_covers_the_true_gain_and_uses_the_pairing():
    generator, cells, covered = torch.Generator().manual_seed(0), torch.arange(400) % 4, 0
    for _ in range(200):
        luck = torch.rand(400, generator=generator)
        gain = paired_gain(
            luck < torch.tensor([0.5, 0.9, 0.9, 0.9])[cells], luck < torch.tensor([0.6, 0.9, 0.9, 0.9])[cells], cells
        )
        covered += gain.low <= 0.1 <= gain.high
        assert gain.high - gain.low < 0.2  # unpaired, it would be 0.27
    assert 180 <= covered < 200


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 3)), min_size=1, max_size=30))
def test_no_change_is_never_a_gain(images):
    hits, cells = map(torch.tensor, zip(*images, strict=True))
    gain = paired_gain(hits, hits, cells)
    assert gain == Gain(0, 0, 0)


def test_three_fixed_images_prove_nothing():
    assert paired_gain(torch.tensor([0, 0, 1]) > 0, torch.ones(3) > 0, torch.zeros(3, dtype=torch.long)).low < 0.05


def test_attention_is_binned_by_loss(odd, start):
    engine = Engine(files.load(start).classifier, torch.device("cpu"), Tracker())
    train = Split.of([Row(None, "a", mask=odd.parent / "mask.png")] * 10, ("a", "b"))
    logits = torch.stack([torch.arange(10.0).flip(0), torch.zeros(10)], 1)
    maps = torch.tensor([[[0.0], [2]]] * 4 + [[[2.0], [1]]] * 6).repeat_interleave(24, 1)
    on_object, on_rest = attention_by_loss(engine, train, Features(logits, logits, maps))
    assert (on_object, on_rest) == ([1, 1, 0.5, 0.5, 0.5], [0, 0, 1, 1, 1])


def test_results_show_in_a_notebook_and_convert_to_frames(result, odd):
    assert "data:image/jpeg" in result._repr_html_()
    assert result.to_frame()["after"].min() == result.after.worst.accuracy
    assert list(result.to_frame()) == ["label", "group", "count", "before", "after", "control"]
    for other in (unspur.evaluate(odd, result.out / "model"), unspur.predict(odd, result.out / "model")):
        assert "&lt;script&gt;" in other._repr_html_()
        assert set(NAMES) <= set(other.to_frame().to_numpy().flatten())
    assert pickle.loads(pickle.dumps(result)).after == result.after


def test_masks_and_composites_serve_a_training_loop(result):
    masks, composites = result.masks(), pickle.loads(pickle.dumps(result.composites()))
    assert len(composites) == sum(made for *_, made in result.workings.counts) > 100
    position = {row: index for index, row in enumerate(masks.rows)}
    (image, core, label), (partner, other_core, other_label) = (masks[position[row]] for row in composites.pairs[0])
    made, made_label = composites[0]
    assert made_label == label != other_label
    assert np.array_equal(np.asarray(made)[core], np.asarray(image)[core])
    assert np.array_equal(np.asarray(made)[~core & ~other_core], np.asarray(partner)[~core & ~other_core])
    assert 0 < core.sum() < core.numel()
    assert sum(map(len, DataLoader(composites, 64, collate_fn=list))) == len(composites)
