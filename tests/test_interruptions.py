"""A run that is stopped loses little, harms nothing, and ends with the model that it would have ended with."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from conftest import weights_of, write_table

import unspur
from unspur import InputError, journal
from unspur.engine import loading
from unspur.models import files
from unspur.models.preprocessing import Preprocessing
from unspur.runs import output

TRAINING = {"passes": 3, "learning_rate": 0.002, "checks": 3, "augment": True}
DAC = {"alphas": (1, 8), "shares": 0.8, "epochs": 4, "low_precision": False, "foreground": False}


@pytest.fixture
def images(monkeypatch):
    """Counts the images that are streamed, and stops the run as Ctrl-C would once there are more than `limit`."""
    counter, normalise = SimpleNamespace(seen=0, limit=float("inf")), Preprocessing.normalise

    def counted(preprocessing, batch):
        counter.seen += len(batch)
        if counter.seen > counter.limit:
            counter.seen, counter.limit = 0, float("inf")
            raise KeyboardInterrupt
        return normalise(preprocessing, batch)

    monkeypatch.setattr(Preprocessing, "normalise", counted)
    monkeypatch.setattr(journal, "_WORK_PER_SAVING", 0)
    return counter


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("dac", DAC),
        ("group-dro", TRAINING | {"adjustment": (0, 3), "step_size": 1, "optimiser": "sgd"}),
        ("jtt", TRAINING | {"first_epochs": 0.3, "upweight": 3}),
    ],
)
def test_a_stopped_method_goes_on_to_the_same_model(
    skewed_table, start, pretrained, tmp_path, images, monkeypatch, method, settings
):
    def run(name):
        restart = None if method == "dac" else pretrained
        result = unspur.compare(
            skewed_table, start, tmp_path / name, methods=[method], seeds=1, settings=settings, pretrained=restart
        )
        return result.any_run

    whole = run("whole")
    work, images.seen, images.limit = images.seen, 0, 0.9 * images.seen
    with pytest.raises(KeyboardInterrupt):
        run("stopped")
    monkeypatch.setattr(loading, "decoders", lambda: 1)
    images.seen = 0  # other threads finished their batches after the stop
    resumed = run("stopped")
    assert images.seen < 0.7 * work
    assert weights_of(resumed.folder / "model") == weights_of(whole.folder / "model")
    assert resumed.record["selection"] == whole.record["selection"]
    assert sorted(path.name for path in resumed.folder.iterdir()) == ["model", "model.unspur.json", "results.json"]


def test_a_killed_training_goes_on_from_its_last_epoch(table, pretrained, tmp_path, images):
    out, options = tmp_path / "out", {"epochs": 12, "learning_rate": 0.002, "device": "cpu"}
    script = f"import unspur; unspur.train({str(table)!r}, {str(pretrained)!r}, {str(out)!r}, **{options})"
    threads = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen([sys.executable, "-c", script], env=threads) as process:
        while process.poll() is None and not list(out.glob(".unspur-journals/*/*.pt")):
            time.sleep(0.01)
        process.kill()
    assert (process.returncode, visible(out)) == (-signal.SIGKILL, [])
    unspur.train(table, pretrained, out, **options)
    resumed, images.seen = images.seen, 0
    unspur.train(table, pretrained, tmp_path / "whole", **options)
    assert resumed <= images.seen - 360
    assert weights_of(out / "model") == weights_of(tmp_path / "whole/model")


@pytest.mark.parametrize("changed", ["nothing", "image", "weights"])
def test_changed_images_or_weights_are_never_served_from_the_journal(rows, start, repaired, tmp_path, images, changed):
    own = shutil.copy(rows[0]["path"], tmp_path / "own.png")
    table, model = write_table(tmp_path / "t.csv", [rows[0] | {"path": own}, *rows[1:540]]), tmp_path / "model"
    shutil.copytree(start, model)
    with patch.object(files, "save", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        unspur.compare(table, model, tmp_path / "out", methods=["balanced"], seeds=1)
    images.seen = 0
    if changed == "image":
        shutil.copy(rows[3]["path"], own)
    elif changed == "weights":
        shutil.copy(repaired.out / "model/model.safetensors", model)
    unspur.compare(table, model, tmp_path / "out", methods=["balanced"], seeds=1)
    assert (images.seen >= 540) == (changed != "nothing")


def test_a_full_disk_is_named_and_the_repair_then_goes_on(table, start, tmp_path, images):
    def half_saved(classifier, folder):
        folder.mkdir()
        (folder / "config.json").write_text("{")
        raise OSError(errno.ENOSPC, "No space left on device")

    no_room = patch.object(shutil, "disk_usage", return_value=SimpleNamespace(free=0))
    with patch.object(files, "save", half_saved), no_room, pytest.raises(InputError, match="is full"):
        unspur.repair(table, start, tmp_path, method="dfr")
    assert list(tmp_path.rglob("config.json")) == []
    images.seen = 0
    assert unspur.repair(table, start, tmp_path, method="dfr").outcome == "improved"
    assert images.seen < 360
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "model",
        "model.onnx",
        "model.unspur.json",
        "report.html",
        "results.json",
    ]


def test_a_damaged_journal_entry_is_worked_out_again(tmp_path):
    assert journal.Journal(tmp_path).kept("key", lambda: 1) == 1
    assert journal.Journal(tmp_path).kept("key", lambda: 2) == 1
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:50])
    assert journal.Journal(tmp_path).kept("key", lambda: 3) == 3


def test_results_that_were_being_handed_over_are_completed(tmp_path, monkeypatch):
    def once(path, target):
        monkeypatch.undo()
        path.replace(target)
        raise KeyboardInterrupt

    def run():
        with output.staged(tmp_path) as staging:
            (staging / "model").mkdir()
            (staging / "results.json").write_text("whole")
            monkeypatch.setattr(Path, "replace", once)

    with pytest.raises(KeyboardInterrupt):
        run()
    assert visible(tmp_path) == ["model"]
    with pytest.raises(InputError, match="already holds"), output.staged(tmp_path):
        pass
    assert (tmp_path / "results.json").read_text() == "whole"
