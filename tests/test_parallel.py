"""Threads, and two processes under torchrun, give what one of each gives."""

import json
import os
import subprocess
import sys
import threading

import pytest
import torch
from conftest import weights_of, write_table
from safetensors.torch import load_file
from torch import nn

import unspur
from unspur.data.layouts import read_images
from unspur.engine.runner import Engine
from unspur.models import files
from unspur.parallel.threads import side_by_side
from unspur.tracker import Tracker

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
SCRIPT = """
import sys, unspur
from unspur.engine import devices, runner
from unspur.models.preprocessing import Preprocessing

unspur.join_processes()
table, skewed, start, pretrained, out = sys.argv[1:]
devices.has_bf16 = lambda device: False  # its rounding would hide a small error in the gradients
runner._LARGEST_BATCH = 30
decoded, pixels = [], Preprocessing.pixels
Preprocessing.pixels = lambda *arguments: decoded.append(1) or pixels(*arguments)

settings = {"optimiser": "sgd", "passes": 0.5, "learning_rate": 0.02, "batch_size": 31, "checks": 1}
unspur.train(table, pretrained, f"{out}/train", settings=settings | {"augment": True})
unspur.repair(table, start, f"{out}/repair", settings={"foreground": False})
settings["mix"] = "mixup"
unspur.compare(skewed, start, f"{out}/compare", methods=["lisa"], seeds=1, pretrained=pretrained, settings=settings)
print("decoded", len(decoded), flush=True)
"""


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=ONE_THREAD, capture_output=True, text=True, timeout=300)


@pytest.fixture
def two_cores():
    cores = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(cores)


def test_two_processes_share_the_work_and_match_one(table, skewed_table, start, pretrained, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    decoded = {}
    for name, launcher in {"one": [], "two": TORCHRUN}.items():
        run = python(*launcher, tmp_path / "job.py", table, skewed_table, start, pretrained, tmp_path / name)
        assert run.returncode == 0, run.stderr
        decoded[name] = [int(word) for word in run.stdout.replace("decoded", " ").split()]
    assert len(decoded["two"]) == 2
    assert max(decoded["two"]) < 0.7 * decoded["one"][0]

    one, two = tmp_path / "one", tmp_path / "two"
    assert weights_of(two / "repair/model") == weights_of(one / "repair/model")
    records = [json.loads((folder / "repair/results.json").read_bytes()) for folder in (one, two)]
    assert records[0]["after"] == records[1]["after"]
    before = load_file(pretrained / "model.safetensors")
    for pattern in ("train/model/model.safetensors", "compare/runs/*/model/model.safetensors"):
        alone, shared = (load_file(*folder.glob(pattern)) for folder in (one, two))
        assert not torch.allclose(alone["conv1.0.weight"], before["conv1.0.weight"], atol=1e-3)
        torch.testing.assert_close(shared, alone, atol=1e-4, rtol=1e-3)


def test_under_torchrun_one_process_prints_and_an_error_stops_both(rows, start, tmp_path):
    table = write_table(tmp_path / "t.csv", rows[:40])
    run = python(*TORCHRUN, "-m", "unspur", "predict", table, "--model", start)
    assert [line.split(",")[1] for line in run.stdout.splitlines()[1:]] == unspur.predict(table, start).labels

    run = python(*TORCHRUN, "-m", "unspur", "train", table, "--model", start, "--out", tmp_path)
    assert run.returncode
    assert "already holds t.csv" in run.stderr


def test_batches_side_by_side_keep_their_order_and_the_callers_threads(two_cores):
    both = threading.Barrier(2, timeout=30)
    seen = list(side_by_side(lambda item: (both.wait(), item, torch.get_num_threads())[1:], range(20)))
    assert seen == [(item, 1) for item in range(20)]
    later = []
    thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert later == [2] == [torch.get_num_threads()]


def test_a_module_that_keeps_state_is_safe_in_threads(table, two_cores):
    meet = threading.Barrier(2, timeout=30)

    class Stateful(nn.Module):
        waits = False

        def __init__(self):
            super().__init__()
            self.convolution, self.head = nn.Conv2d(3, 8, 3), nn.Linear(8, 3)

        def forward(self, images):
            self.latest = self.convolution(images).relu()
            if self.waits:
                meet.wait()
            return self.head(self.latest.mean((2, 3)))

    engine = Engine(files.load(Stateful(), image_size=(48, 32)).classifier, torch.device("cpu"), Tracker())
    engine.batch_size, sources = 8, read_images(table)[:32]
    expected = engine.classifier.logits(engine.images(sources, torch.arange(32)))
    Stateful.waits = True
    torch.testing.assert_close(engine.logits(sources, None), expected)
