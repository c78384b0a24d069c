"""A tiny set with a planted shortcut, and a model that falls for it.

The class is the direction of the stripes in the lower half. The shortcut is the colour of the upper half.
"""

import csv
import os
import sys

import numpy as np
import pytest
import timm
import torch
from hypothesis import settings
from PIL import Image

import unspur
from unspur import cli, downloads
from unspur.models import files
from unspur.models.encoders import dinov2, siglip
from unspur.models.preprocessing import Preprocessing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # tiny networks gain more from a process for each core than from threads
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

CLASSES = ("across", "checked", "down")
COLOURS = {"red": (220, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 220)}


def draw(label, colour, random):
    y, x = np.mgrid[:24, :32] + random.integers(8, size=(2, 1, 1))
    pattern = [y // 4, y // 4 + x // 4, x // 4][label] % 2
    pixels = np.empty((48, 32, 3))
    pixels[:24] = COLOURS[colour]
    pixels[24:] = 100 + 50 * pattern[..., None]
    return Image.fromarray((pixels + random.normal(0, 20, pixels.shape)).clip(0, 255).astype(np.uint8))


def write_table(path, rows, columns=("path", "label", "group", "split")):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def tiny_network(classes=3):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return timm.create_model("test_resnet", num_classes=classes, output_stride=8, zero_init_last=False)


def unavailable(name, *arguments):
    raise downloads.UnavailableError(f"{name} cannot be fetched")


def weights_of(folder, head=True):
    return files.load(folder).classifier.fingerprint(head)


@pytest.fixture(scope="session", autouse=True)
def no_download():
    """An untrained, tiny transformer stands in for DINOv2, and SigLIP is not to be had."""
    create = timm.create_model

    def stand_in(name, **options):
        if "_dinov2." in name:
            torch.manual_seed(0)
            options |= {"pretrained": False, "depth": 1, "embed_dim": 24, "img_size": 28}
        elif options.get("pretrained") and not name.startswith("local-dir:"):
            raise OSError("the tests have no network")
        return create(name, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", stand_in)
        patch.setattr(downloads, "_answers", lambda: True)
        patch.setattr(dinov2, "fetch_files", lambda *arguments: [None])
        patch.setattr(dinov2, "PREPROCESSING", Preprocessing((3, 28, 28)))
        patch.setattr(siglip, "fetch_files", unavailable)
        yield


@pytest.fixture(scope="session")
def rows(tmp_path_factory):
    folder, random, made = tmp_path_factory.mktemp("images"), np.random.default_rng(0), []
    for split, count in {"train": 360, "val": 180, "test": 180}.items():
        for index in range(count):
            label = index % 3
            shift = index // 3 % 3 if split != "train" else 0
            colour, path = list(COLOURS)[(label + shift) % 3], folder / f"{split}{index}.png"
            draw(label, colour, random).save(path)
            made.append({"path": path, "label": CLASSES[label], "group": colour, "split": split})
    return made


@pytest.fixture(scope="session")
def table(rows, tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("table") / "labels.csv", rows)


@pytest.fixture(scope="session")
def skewed(rows, tmp_path_factory):
    """The same rows, with a few training images of every rare group."""
    folder, random, rare = tmp_path_factory.mktemp("rare"), np.random.default_rng(2), []
    for index in range(36):
        label = index % 3
        colour, path = list(COLOURS)[(label + 1 + index // 3 % 2) % 3], folder / f"{index}.png"
        draw(label, colour, random).save(path)
        rare.append({"path": path, "label": CLASSES[label], "group": colour, "split": "train"})
    return rows + rare


@pytest.fixture(scope="session")
def skewed_table(skewed, tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("skewed") / "labels.csv", skewed)


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """A backbone that knows stripes and colours apart, as a hub model knows birds and seas."""
    out, random = tmp_path_factory.mktemp("pretrained"), np.random.default_rng(1)
    images = [(draw(index % 3, list(COLOURS)[index // 3 % 3], random), index % 9) for index in range(450)]
    unspur.train(
        {"train": images, "val": images[:1]}, tiny_network(9), out, epochs=5, learning_rate=0.005, device="cpu"
    )
    return out / "model"


@pytest.fixture(scope="session")
def start(table, pretrained, tmp_path_factory):
    """The starting model's folder."""
    out = tmp_path_factory.mktemp("start")
    unspur.train(table, pretrained, out, epochs=2, learning_rate=0.002, device="cpu")
    return out / "model"


@pytest.fixture(scope="session")
def repaired(table, start, tmp_path_factory):
    return unspur.repair(table, start, tmp_path_factory.mktemp("repaired"))


@pytest.fixture(scope="session")
def looks_at(repaired):
    """The reading of the starting model's masks that validation groups chose."""
    return repaired.selection["dac"]["best"]["looks_at"]


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command in this process, and return its exit status, standard output and standard error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["unspur", *map(str, arguments)])
        for name in ("handlers", "propagate", "level"):
            monkeypatch.setattr(unspur.tracker.log, name, getattr(unspur.tracker.log, name))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run
