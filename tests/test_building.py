import hashlib
import pickle
import struct
from collections import Counter
from urllib.error import URLError

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from unspur import InputError
from unspur.api.building import dominoes
from unspur.data.images import decode
from unspur.data.layouts import read_data

SIZES = {"train": 50, "test": 8}


def noise(shape, classes, split):
    """Images whose first value is their class."""
    labels = np.repeat(classes, SIZES[split]).astype(np.uint8)
    images = np.random.default_rng(SIZES[split]).integers(256, size=(len(labels), *shape), dtype=np.uint8)
    images.reshape(len(labels), -1)[:, 0] = labels
    return images, labels


@pytest.fixture
def raw(tmp_path, monkeypatch):
    """Both sets as torchvision leaves them, with its checksums changed to those of these files."""
    mnist, cifar = tmp_path / "hub/datasets/MNIST/raw", tmp_path / "hub/datasets/cifar-10-batches-py"
    mnist.mkdir(parents=True)
    cifar.mkdir()

    def batch(name, content):
        (cifar / name).write_bytes(pickle.dumps(content))
        return hashlib.md5((cifar / name).read_bytes()).hexdigest()

    for split, prefix in {"train": "train", "test": "t10k"}.items():
        images, labels = noise((28, 28), [0, 1, 7], split)
        (mnist / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, *images.shape) + images.tobytes())
        (mnist / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, len(labels)) + labels.tobytes())
        images, labels = noise((3072,), [0, 1, 9], split)
        checksum = batch(split, {"data": images, "labels": labels.tolist()})
        monkeypatch.setattr(datasets.CIFAR10, f"{split}_list", [[split, checksum]])
    monkeypatch.setitem(datasets.CIFAR10.meta, "md5", batch("batches.meta", {"label_names": []}))
    return mnist, cifar


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    for module in (datasets.mnist, datasets.cifar):
        monkeypatch.setattr(module, "download_and_extract_archive", refuse)


def check(folder):
    """Each half shows what its row says, and none is used twice. Returns the size of each group."""
    rows, halves = read_data(folder).rows, set()
    for row in rows:
        pixels = np.asarray(decode(row.source))
        assert (pixels.shape, pixels[:2].max()) == ((64, 32, 3), 0)
        assert pixels[2, 2, 0] == ["zero", "one"].index(row.group)
        assert pixels[32, 0, 0] == {"automobile": 1, "truck": 9}[row.label]
        halves |= {pixels[:32].tobytes(), pixels[32:].tobytes()}
    assert len(halves) == 2 * len(rows)
    return Counter((row.split, row.label, row.group) for row in rows)


def test_torchvisions_files_give_the_chosen_correlation_in_training_alone(raw, tmp_path):
    sizes = check(dominoes(tmp_path / "out", correlation=0.75, mnist=raw[0], cifar=raw[1]))
    for label, usual, rare in (("automobile", "zero", "one"), ("truck", "one", "zero")):
        assert [sizes[split, label, usual] for split in ("train", "val", "test")] == [30, 5, 4]
        assert [sizes[split, label, rare] for split in ("train", "val", "test")] == [10, 5, 4]


def test_the_seed_decides_the_set_that_comes_from_torchvisions_cache(raw, tmp_path):
    first, again, other = (
        (dominoes(tmp_path / name, seed=seed) / "images/00000.png").read_bytes()
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert first == again != other


def test_class_folders_serve_without_splits_and_with_copies(tmp_path):
    for name, shape, classes in (("mnist", (28, 28), {0: "0", 1: "1"}), ("cifar", (32, 32, 3), {1: "1", 9: "Truck"})):
        for index, (image, label) in enumerate(zip(*noise(shape, list(classes), "train"), strict=True)):
            (folder := tmp_path / name / classes[label]).mkdir(parents=True, exist_ok=True)
            for copy in "ab":
                Image.fromarray(image).save(folder / f"{index}{copy}.png")
    assert check(dominoes(tmp_path / "out", mnist=tmp_path / "mnist", cifar=tmp_path / "cifar")).total() == 100


def test_a_failed_download_is_one_sentence_and_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match=r"^MNIST could not be downloaded [^\n]* as --mnist\.$"):
        dominoes(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_what_cannot_make_the_set_is_refused(raw, tmp_path):
    with pytest.raises(InputError, match="from 0 to 1"):
        dominoes(tmp_path / "out", correlation=90)
    with pytest.raises(InputError, match="1 or automobile, 9 or truck; give --cifar"):
        dominoes(tmp_path / "out", cifar=raw[0])
    (raw[1] / "test").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"CIFAR-10 in .* is incomplete or damaged"):
        dominoes(tmp_path / "out", cifar=raw[1])
