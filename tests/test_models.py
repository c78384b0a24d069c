import pickle

import onnxruntime
import pytest
import timm
import torch
from conftest import CLASSES, tiny_network
from safetensors.torch import load_file, save_file

import unspur
from unspur import InputError
from unspur.dac.attribution import fine_maps, last_block_maps
from unspur.models import files
from unspur.models.classifier import Head
from unspur.models.export import save_onnx, trace_backbone


@pytest.mark.parametrize(
    "architecture",
    [
        "resnet10t",
        "test_convnext",
        "test_efficientnet",
        "mobilenetv3_small_050",
        "resnetv2_18",
        "densenet121",
        "regnetx_002",
    ],
)
def test_each_family_gives_maps_and_takes_a_new_head(architecture, tmp_path):
    torch.manual_seed(0)
    classifier = files.load(timm.create_model(architecture, num_classes=3), image_size=(96, 64)).classifier
    classifier.check_repairable()
    images = torch.randn(3, 3, 96, 64)
    coarse, fine = last_block_maps(classifier, classifier.feature_map(images)), fine_maps(classifier, images)
    assert (coarse.shape, fine.shape) == ((3, 3, 2), (3, 12, 8))
    assert fine.std() > 0

    head = Head(torch.randn_like(classifier.head.weight), torch.randn(3))
    files.save(classifier.with_head(head), tmp_path)
    reloaded = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    torch.testing.assert_close(reloaded(images), head(classifier.embed(images)), rtol=1e-4, atol=1e-4)


def test_onnx_takes_any_batch_size_and_holds_no_local_paths(tmp_path):
    classifier = files.load(timm.create_model("test_convnext", num_classes=3), image_size=64).classifier
    save_onnx(classifier, trace_backbone(classifier), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for images in (torch.randn(1, 3, 64, 64), torch.randn(5, 3, 64, 64)):
        (logits,) = session.run(["logits"], {"images": images.numpy()})
        torch.testing.assert_close(torch.from_numpy(logits), classifier.network(images), rtol=1e-3, atol=1e-4)
    assert timm.__path__[0].encode() not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("architecture", "cause"), [("test_vit", "not a CNN"), ("deit_tiny_distilled_patch16_224", "one linear layer")]
)
def test_models_that_cannot_be_repaired_are_named(architecture, cause):
    with pytest.raises(InputError, match=f"{architecture} .*{cause}"):
        files.load(timm.create_model(architecture, num_classes=3)).classifier.check_repairable()


@pytest.fixture(scope="module")
def bare(table, tmp_path_factory):
    """Weights trained at the images' own size, and the folder that describes them."""
    out = tmp_path_factory.mktemp("bare")
    torch.manual_seed(0)
    unspur.train(table, timm.create_model("test_resnet"), out, epochs=4, learning_rate=0.002)
    return load_file(out / "model" / "model.safetensors"), out / "model"


@pytest.mark.parametrize("nested", [False, True])
def test_a_checkpoint_scores_like_its_folder(table, bare, nested, tmp_path):
    weights, folder = bare
    path = tmp_path / ("w.pt" if nested else "w.safetensors")
    if nested:
        torch.save({"epoch": 3, "state_dict": {f"module.{key}": value for key, value in weights.items()}}, path)
    else:
        save_file(weights, path)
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


def test_a_checkpoint_never_runs_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "w.pt").write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(InputError, match="not a plain state dict"):
        files.load("test_resnet", tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()
