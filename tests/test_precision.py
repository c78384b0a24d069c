from functools import partial

import onnx
import pytest
import timm
import torch
import torch.nn.functional as F

import unspur
from unspur.data.layouts import read_images
from unspur.engine import fast
from unspur.engine.runner import Engine
from unspur.methods.precision import Probe
from unspur.models import files
from unspur.models.export import trace_backbone
from unspur.models.heads import Head
from unspur.tracker import Tracker

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_low_precision_is_close_to_full_but_not_the_same(table, start, precision):
    classifier = files.load(start).classifier
    engine = Engine(classifier, torch.device("cpu"), Tracker())
    images = engine.images(read_images(table), torch.arange(64))
    if precision == "int8":
        embed = fast.fast_backbone(engine, trace_backbone(classifier), images[:32]).embed
    else:
        embed = partial(engine.embed, mixed=True)
    low, full = embed(images[32:]), engine.embed(images[32:])
    assert low.dtype == torch.float32
    assert F.cosine_similarity(low, full).min() > 0.98
    assert not torch.allclose(low, full, rtol=1e-4)


def test_close_features_fail_the_check_if_one_groups_predictions_shift():
    labels, cells = torch.ones(200, dtype=torch.long), (torch.arange(200) < 40).long()
    exact = torch.stack([torch.full((200,), 100.0), torch.where(cells == 1, 0.1, 5.0)], 1)
    head = Head(torch.tensor([[0.0, 0.0], [0.0, 1.0]]), torch.zeros(2))
    shifted, harmless = (Probe(exact, exact + torch.tensor([0, step]), labels, cells) for step in (-0.2, 0.2))
    assert shifted.cosine > 0.9999
    assert not shifted.passes(head)
    assert harmless.passes(head)


def test_a_bad_low_precision_backbone_is_dropped(table, start, tmp_path, monkeypatch):
    def broken(engine, graph, calibration):
        return fast.Backbone("int8", lambda images: engine.embed(images).flip(1))

    monkeypatch.setattr("unspur.methods.precision.fast_backbone", broken)
    result = unspur.repair(table, start, tmp_path)
    assert result.selection["precision"]["used"] == "fp32"
    assert any("int8" in note for note in result.notes)
    assert result.after.worst.accuracy > 0.8


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16"), (False, "fp32")])
def test_a_transformer_is_kept_out_of_int8(native, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    classifier = files.load(timm.create_model("test_vit", img_size=32)).classifier
    engine = Engine(classifier, torch.device("cpu"), Tracker())
    assert fast.fast_backbone(engine, onnx.ModelProto(), torch.randn(4, 3, 32, 32)).precision == precision
    assert not engine.tracker.notes


def test_a_failure_to_quantise_drops_back_to_fp32(start):
    engine, images = Engine(files.load(start).classifier, torch.device("cpu"), Tracker()), torch.randn(4, 3, 48, 32)
    backbone = fast.fast_backbone(engine, onnx.ModelProto(), images)
    assert backbone.precision == "fp32"
    assert torch.equal(backbone.embed(images), engine.embed(images))
    assert "cannot run in int8" in engine.tracker.notes[0]


@needs_gpu
def test_a_gpu_repairs_in_bf16_and_scores_like_a_cpu(table, start, tmp_path):
    result = unspur.repair(table, start, tmp_path, device="cuda")
    assert result.selection["precision"]["tried"] == "bf16"
    assert result.after.worst.accuracy > 0.8
    assert unspur.evaluate(table, tmp_path, device="cpu").scores.plain == pytest.approx(result.after.plain, abs=0.01)
