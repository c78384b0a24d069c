"""The short cuts for large sets and large photos, and that each leaves the answer as it was."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_image

import unspur
from unspur.data import sample
from unspur.data.images import decode
from unspur.data.layouts import read_images
from unspur.data.rows import Row, Split
from unspur.engine import fast, loading, runner
from unspur.engine.runner import Engine
from unspur.methods.dac import banks
from unspur.models import files
from unspur.models.classifier import Classifier
from unspur.models.export import trace_backbone
from unspur.models.preprocessing import Preprocessing
from unspur.runs import bench
from unspur.tracker import Tracker

CPU = torch.device("cpu")


@given(st.lists(st.integers(1, 60), min_size=2, max_size=5))
def test_the_sample_cuts_only_the_largest_classes_and_keeps_masked_images(sizes):
    rows = [
        Row(f"{label}-{index}", str(label), digest=f"f{index * 37 % 61}", mask="mask" if index < 2 else None)
        for label, size in enumerate(sizes)
        for index in range(size)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sample, "_LEAST_PER_CLASS", 12)
        kept = sample.sample_of(Split.of(rows, tuple(map(str, range(len(sizes))))), 50)
    limit = max([12, *(limit for limit in range(61) if sum(min(size, limit) for size in sizes) <= 50)])
    assert kept.labels.bincount().tolist() == [min(size, limit) for size in sizes]
    assert {row.source for row in rows if row.mask} <= set(kept.sources)
    assert [source.partition("-")[0] for source in kept.sources] == list(map(str, kept.labels.tolist()))


@pytest.mark.parametrize("consensus", [(), (0.6,)])
def test_a_repair_on_a_sample_still_masks_every_image(table, start, tmp_path, monkeypatch, consensus):
    monkeypatch.setattr(bench, "MOST_IMAGES", 180)
    monkeypatch.setattr(sample, "_LEAST_PER_CLASS", 10)
    settings = {"consensus_shares": consensus, "fine": False, "foreground": False, "most_images": 180}
    result = unspur.repair(table, start, tmp_path, method="dac", settings=settings)
    assert any("a sample of 180" in note for note in result.notes)
    assert result.data["counts"]["train"] == 360
    assert len(result.masks()) > 300
    assert 0 < len(result.composites()) <= 180
    if consensus:  # the last block's own maps cannot part this set's halves
        assert result.after.worst.accuracy > 0.7


def test_the_race_drops_the_wrong_reading_and_keeps_the_accuracy(
    table, start, repaired, looks_at, tmp_path, monkeypatch
):
    monkeypatch.setattr(banks, "TRIAL_SIZE", 100)
    raced = unspur.repair(table, start, tmp_path, method="dac", settings={"foreground": False})
    record = raced.selection["dac"]
    assert record["best"]["looks_at"] == looks_at
    assert any(each["looks_at"] != looks_at for each in record["dropped_early"])
    composites = repaired.selection["dac"]["decomposers"]["per-image"]["composites"]
    assert record["decomposers"][record["best"]["decomposer"]]["composites"] == composites
    assert raced.after.worst.accuracy > 0.8


@pytest.mark.parametrize(
    ("size", "orientation", "side"), [((2000, 1400), 1, 175), ((2004, 1400), 6, 350), ((2001, 1400), 1, 1400)]
)
def test_a_large_jpeg_is_decoded_small_and_once_to_nearly_the_same_pixels(tmp_path, size, orientation, side):
    exif, path = Image.Exif(), tmp_path / "photo.jpg"
    exif[0x0112] = orientation
    Image.fromarray(load_sample_image("china.jpg")).resize(size).save(path, exif=exif)
    preprocessing, thumbnails = Preprocessing((3, 64, 64), crop_pct=0.875, crop_mode="center"), {}
    assert min(loading.picture_for(path, preprocessing).size) == side
    pixels = loading.model_pixels(path, preprocessing, thumbnails)
    assert np.abs(pixels.numpy().astype(int) - preprocessing.pixels(decode(path)).numpy()).mean() < 1
    path.unlink()
    assert loading.model_pixels(path, preprocessing, thumbnails) is pixels


def test_a_long_pass_goes_through_onnx_runtime_unless_that_disagrees(table, start, repaired, pretrained, monkeypatch):
    classifier, sources = files.load(start).classifier, read_images(table)[:64]
    expected = Engine(classifier, CPU, Tracker()).logits(sources, None)
    misled = Engine(classifier, CPU, Tracker())
    misled.use_graph(lambda: trace_backbone(files.load(pretrained).classifier))
    assert torch.equal(misled.logits(sources, None), expected)

    monkeypatch.setattr(runner, "_WORK_WORTH_TRACING", 0)
    engine = Engine(classifier, CPU, Tracker())
    engine.logits(sources[:1], None)
    monkeypatch.setattr(Engine, "run", lambda *_: pytest.fail("PyTorch ran it."))
    torch.testing.assert_close(engine.logits(sources, None), expected, atol=1e-4, rtol=1e-4)


def test_bf16_is_refused_where_its_rounding_would_drown_the_features(table, start, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    classifier, sources = files.load(start).classifier, read_images(table)[:32]
    assert fast.bf16_shift(Engine(classifier, CPU, Tracker()), sources, Classifier.embed).abs().max() > 0
    classifier.network.layer4[-1].bn2.bias += 1000
    assert fast.bf16_shift(Engine(classifier, CPU, Tracker()), sources, Classifier.embed) is None
