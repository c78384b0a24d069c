import argparse
import os
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from conftest import CLASSES, tiny_network, write_table
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import unspur
from unspur import InputError
from unspur.data.layouts import read_data
from unspur.data.rows import Split
from unspur.models import files
from unspur.models.export import trace_backbone
from unspur.models.heads import Head
from unspur.models.preprocessing import Preprocessing
from unspur.runs.delivery import deliver
from unspur.tracker import Tracker


@pytest.fixture(scope="module")
def bare(table, tmp_path_factory):
    """Weights trained at the images' own size, and the folder that describes them."""
    out = tmp_path_factory.mktemp("bare")
    torch.manual_seed(0)
    unspur.train(table, timm.create_model("test_resnet"), out, epochs=4, learning_rate=0.002)
    return load_file(out / "model" / "model.safetensors"), out / "model"


def test_a_checkpoint_scores_like_its_folder(table, bare, tmp_path):
    weights, folder = bare
    save_file(weights, path := tmp_path / "w.safetensors")
    result = unspur.evaluate(table, "test_resnet", checkpoint=path)
    assert result.scores == unspur.evaluate(table, folder).scores
    assert "48x32" in result.notes[0]


def test_bare_weights_on_small_unlabelled_images_ask_for_the_size(rows, bare):
    options = {"model": "test_resnet", "checkpoint": bare[1] / "model.safetensors"}
    with pytest.raises(InputError, match="--image-size 48x32"):
        unspur.predict(rows[0]["path"], **options)
    named = unspur.predict(rows[0]["path"], **options, image_size=(48, 32), classes=CLASSES)
    assert named.labels == [rows[0]["label"]]


def test_a_wrong_class_order_stops_the_repair_and_gives_the_right_one(table, bare, tmp_path):
    weights = bare[0] | {key: bare[0][key][[2, 0, 1]] for key in ("fc.weight", "fc.bias")}
    save_file(weights, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match="--classes down,across,checked"):
        unspur.repair(table, "test_resnet", tmp_path / "out", checkpoint=tmp_path / "w.safetensors")


def test_classes_match_by_name_in_the_models_order(table, start, tmp_path):
    classifier = files.load(start).classifier
    flipped = classifier.with_head(Head(*(tensor.flip(0) for tensor in classifier.head)))
    files.save(files.load(flipped.network, classes=CLASSES[::-1]).classifier, tmp_path)
    ours, theirs = (unspur.evaluate(table, model).scores.groups for model in (start, tmp_path))
    assert set(ours) == set(theirs)
    assert theirs[0].label == CLASSES[-1]


def test_a_checkpoint_of_another_architecture_is_refused(tmp_path):
    save_file(tiny_network().state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(InputError, match="does not hold the weights of a resnet18"):
        files.load("resnet18", tmp_path / "w.safetensors")


def doubled(weights):
    return {key: 2 * value for key, value in weights.items()}


def test_a_checkpoint_of_two_networks_is_refused(tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    torch.save(prefixed("teacher.", weights) | prefixed("student.", doubled(weights)), tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"several networks that fit, under 'teacher\.', 'student\.'"):
        files.load("test_resnet", tmp_path / "w.pt")


def test_saved_files_follow_the_umask(tmp_path):
    usual = os.umask(0o022)
    try:
        files.save(files.load(tiny_network()).classifier, tmp_path)
    finally:
        os.umask(usual)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o644}


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights: weights,
        lambda weights: {"epoch": 3, "state_dict": prefixed("module.", weights)},
        lambda weights: {"model": prefixed("_orig_mod.module.", weights), "args": argparse.Namespace(data=Path("x"))},
        lambda weights: {"state_dict": prefixed("net._orig_mod.", weights) | {"loss.weight": torch.ones(3)}},
        lambda weights: {"state_dict": doubled(weights), "state_dict_ema": weights},
        lambda weights: {
            "model": doubled(weights),
            "model_ema": prefixed("module.", weights) | {"n_averaged": torch.ones(1)},
        },
        lambda weights: prefixed("net.", weights) | prefixed("alias.", weights),
    ],
    ids=[
        "plain",
        "parallel",
        "compiled, with arguments",
        "lightning",
        "timm's EMA",
        "torch's EMA",
        "one network twice",
    ],
)
def test_checkpoints_load_as_people_save_them(wrap, bare, tmp_path):
    torch.save(wrap(bare[0]), tmp_path / "w.pt")
    torch.testing.assert_close(files.load("test_resnet", tmp_path / "w.pt").classifier.network.state_dict(), bare[0])


@pytest.mark.parametrize("zipped", [False, True])
def test_a_checkpoint_never_runs_code(zipped, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(Payload(), tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="not a plain state dict"):
        files.load("test_resnet", tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["efficientnet_b0", "torchvision:efficientnet_b0"])
def test_a_torchvision_checkpoint_finds_its_library(name, tmp_path):
    network = torchvision.models.efficientnet_b0(num_classes=3)
    torch.save(network.state_dict(), tmp_path / "w.pt")
    classifier = files.load(name, tmp_path / "w.pt", image_size=32).classifier
    assert type(classifier.network) is type(network)
    assert torch.equal(classifier.head.weight, network.classifier[1].weight)


def test_a_torchvision_name_brings_its_weights_classes_and_preprocessing(rows, monkeypatch):
    state = torchvision.models.mobilenet_v2().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: state)
    classifier, picture = files.load("torchvision:mobilenet_v2").classifier, Image.open(rows[0]["path"])
    assert torch.equal(classifier.head.weight, state["classifier.1.weight"])
    assert classifier.names[1] == "goldfish"
    ours = classifier.preprocessing.normalise(classifier.preprocessing.pixels(picture))
    torch.testing.assert_close(ours, torchvision.models.MobileNet_V2_Weights.DEFAULT.transforms()(picture))


def test_a_vits_checkpoint_loads_at_the_size_it_was_trained_at(tmp_path):
    save_file(timm.create_model("test_vit", img_size=(48, 32)).state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(InputError, match="--image-size"):
        files.load("test_vit", tmp_path / "w.safetensors")
    preprocessing = files.load("test_vit", tmp_path / "w.safetensors", image_size=(48, 32)).classifier.preprocessing
    assert (preprocessing.size, preprocessing.crop_mode) == ((48, 32), "squash")


def test_a_changed_timm_model_is_delivered_as_it_is(table, tmp_path):
    network = tiny_network()
    network.maxpool = nn.Identity()
    result = unspur.train(table, network, tmp_path, epochs=1)
    assert isinstance(result.model.maxpool, nn.Identity)
    assert (tmp_path / "model.onnx").exists()
    assert unspur.evaluate(table, network, checkpoint=tmp_path).scores == result.scores
    with pytest.raises(InputError, match="pass the module as the model"):
        unspur.evaluate(table, tmp_path)


def test_a_change_that_shows_only_after_training_makes_a_model_custom():
    network = timm.create_model("test_resnet", zero_init_last=True)
    assert files.load(network).classifier.library == "timm"
    network.layer1[0].act1 = nn.Tanh()
    assert files.load(network).classifier.library == "custom"


def test_delivery_compares_the_folder_with_the_model_in_memory(table, start, tmp_path):
    classifier = files.load(start).classifier
    classifier.network.maxpool = nn.AvgPool2d(2)
    sample, tracker = Split.of(read_data(table).rows[:8], CLASSES), Tracker()
    reloaded, _ = deliver(classifier, trace_backbone(classifier), sample, tmp_path, torch.device("cpu"), tracker)
    assert isinstance(reloaded.network.maxpool, nn.AvgPool2d)
    assert (tmp_path / "model.onnx").exists()
    assert "custom module" in tracker.notes[0]


@pytest.mark.parametrize("logits", [1, 3])
def test_a_replaced_head_still_saves_in_timms_format(logits, tmp_path):
    network = tiny_network(10)
    network.fc = nn.Linear(network.num_features, logits)
    names = CLASSES[: max(logits, 2)]
    files.save(files.load(network, classes=names).classifier, tmp_path)
    assert torch.equal(timm.create_model(f"local-dir:{tmp_path}", pretrained=True).fc.weight, network.fc.weight)
    assert files.load(tmp_path).classifier.classes == names


def test_a_backbone_without_a_head_neither_predicts_nor_is_scored(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(timm, "create_model", lambda name, create=timm.create_model, **_: create(name, num_classes=0))
    table = write_table(tmp_path / "t.csv", [row for row in rows[:30] if row["label"] != "down"])
    for function in (unspur.predict, unspur.evaluate):
        with pytest.raises(InputError, match="without a classification head"):
            function(table, "test_resnet")


def test_only_a_public_or_untrained_backbone_counts_as_new_to_the_images(bare, tmp_path, monkeypatch):
    def vouches(*source):
        return files.load(*source).with_new_classes(("a", "b")).history.complete

    assert vouches(tiny_network())
    assert not vouches("test_resnet", bare[1] / "model.safetensors")
    trained = timm.create_model(f"local-dir:{bare[1]}", pretrained=True)
    assert not vouches(trained)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: trained)
    assert vouches("test_resnet")


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_a_mask_is_resized_and_cropped_like_its_picture(crop_mode):
    mask = Image.new("L", (200, 100))
    mask.paste(1, (50, 30, 110, 60))
    preprocessing = Preprocessing((3, 48, 48), crop_pct=0.8, crop_mode=crop_mode)
    kept = preprocessing.mask(mask)
    white = preprocessing.pixels(mask.point(lambda value: 255 * value).convert("RGB"))[:1] > 127
    assert (kept.dtype, kept.shape) == (torch.bool, (1, 48, 48))
    assert (kept & white).sum() > 0.85 * (kept | white).sum()
