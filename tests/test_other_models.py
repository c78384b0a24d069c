"""Models that are not timm CNNs, through the public functions, and back out without unspur."""

import json
import sys

import onnxruntime
import pytest
import timm
import torch
import transformers
from conftest import CLASSES, write_table
from PIL import Image
from safetensors.torch import load_file
from zoo import ENCODER, RESNET, SIZE, ZOO, LeNet, OneLogit, hugging_face, plain

import unspur
from unspur import DacSettings, InputError
from unspur.models import files

QUICK = DacSettings(alphas=(1, 8), shares=(0.8,), epochs=2, most_images=60)
BRIEF = {"epochs": 2, "learning_rate": 0.005}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def few(rows, tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("few") / "t.csv", rows[:90] + rows[360:405] + rows[540:585])


def test_a_one_logit_module_comes_back_as_one_and_remembers_itself(rows, tmp_path):
    table = write_table(tmp_path / "t.csv", [row for row in rows if row["label"] != "checked"])
    start = unspur.train(table, OneLogit(), tmp_path / "start", mean=0.4, std=[0.2, 0.3, 0.4], **BRIEF)
    result = unspur.repair(table, start.model, tmp_path / "out", settings=QUICK)
    assert type(result.model) is OneLogit
    assert not torch.equal(result.model.out.weight, start.model.out.weight)

    paths = [row["path"] for row in rows[540:549]]
    predictions = unspur.predict(paths, result.model)
    assert predictions.classes == ("across", "down")
    again = unspur.predict(paths, OneLogit(), checkpoint=result.out / "model")
    assert torch.equal(again.probabilities, predictions.probabilities)
    assert unspur.evaluate(table, result.model).scores == result.after

    alone = OneLogit().eval()
    alone.load_state_dict(load_file(result.out / "model" / "model.safetensors"))
    config = json.loads((result.out / "model" / "config.json").read_text())
    assert config["preprocessing"]["std"] == [0.2, 0.3, 0.4]
    images = torch.stack([timm.data.create_transform(**config["preprocessing"])(Image.open(path)) for path in paths])
    (logit,) = onnxruntime.InferenceSession(result.out / "model.onnx").run(None, {"images": images.numpy()})
    assert logit.shape == (9, 1)
    for second_class in (alone(images), torch.from_numpy(logit[:, 0]).sigmoid()):
        torch.testing.assert_close(second_class, predictions.probabilities[:, 1], rtol=1e-3, atol=1e-4)

    assert files.load(start.model).classifier.history.complete
    start.model.out.bias += 1
    assert not files.load(start.model).classifier.history.complete


def test_a_head_without_a_bias_is_repaired_without_gaining_one(few, tmp_path):
    start = unspur.train(few, plain(bias=False), tmp_path / "start", **BRIEF)
    result = unspur.repair(few, start.model, tmp_path / "out", settings=QUICK)
    plain(bias=False).load_state_dict(load_file(result.out / "model" / "model.safetensors"))
    assert (result.out / "model.onnx").exists()
    assert any("folded" in note for note in result.notes)


def test_a_module_of_one_size_and_channel_is_given_what_it_takes(rows, tmp_path):
    data = [(Image.open(row["path"]).resize(SIZE[::-1]), row["label"]) for row in rows[:30]]
    result = unspur.train(data, LeNet(), tmp_path, epochs=1)
    assert result.settings["preprocessing"]["input_size"] == (1, *SIZE)


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0.5, 0.5)])
def test_an_unstated_normalisation_is_found_or_asked_for(table, mean, std, tmp_path):
    trained = unspur.train(table, plain(), tmp_path, mean=mean, std=std, epochs=4, learning_rate=0.005)
    bare = plain()
    bare.load_state_dict(trained.model.state_dict())
    result = unspur.evaluate(table, bare, image_size=(48, 32))
    assert result.scores == trained.scores
    assert f"--mean {mean},{mean},{mean} --std {std},{std},{std}" in result.notes[0]
    with pytest.raises(InputError, match="--mean and --std"):
        unspur.predict(table, bare, image_size=(48, 32))


@pytest.mark.parametrize(
    "options",
    [["--mean", "0.5"], ["--mean", "a", "--std", "1"], ["--mean", "0,0", "--std", "1"], ["--mean=0", "--std=0"]],
)
def test_bad_statistics_are_refused(command, rows, start, options):
    status, _, err = command("predict", rows[0]["path"], "--model", start, *options)
    assert status == 1
    assert "--mean" in err


def test_a_vit_is_trained_at_the_images_size_and_repaired(few, tmp_path):
    start = unspur.train(few, timm.create_model("test_vit"), tmp_path / "start", **BRIEF)
    result = unspur.repair(few, start.out, tmp_path / "out", settings=QUICK)
    assert result.selection["precision"]["tried"] != "int8"
    alone = timm.create_model(f"local-dir:{result.out / 'model'}", pretrained=True)
    assert alone(torch.zeros(1, 3, 48, 32)).shape == (1, 3)
    assert (result.out / "model.onnx").exists()


def test_a_torchvision_folder_opens_by_itself(few, tmp_path):
    network = ZOO["torchvision"][0]()
    result = unspur.train(few, network, tmp_path, epochs=1)
    network.load_state_dict(load_file(tmp_path / "model" / "model.safetensors"))
    assert unspur.evaluate(few, tmp_path).scores == result.scores


def assert_transformers_agrees(folder, paths):
    ours = unspur.predict(paths, folder)
    theirs = transformers.pipeline("image-classification", str(folder), device="cpu")(list(map(str, paths)))
    assert ours.labels == [each[0]["label"] for each in theirs]
    assert ours.confidences == pytest.approx([each[0]["score"] for each in theirs], abs=1e-5)


@pytest.mark.parametrize("family", ["ResNet", "ViT"])
def test_a_transformers_folder_goes_in_and_comes_out(family, rows, few, tmp_path):
    if family == "ViT":
        network = hugging_face(family, num_labels=5, image_size=32, patch_size=8, **ENCODER)
        processor = transformers.ViTImageProcessor(size=32)
    else:
        network = hugging_face(family, num_labels=5, **RESNET)
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 33}, image_std=[0.2, 0.3, 0.4])
    network.save_pretrained(tmp_path / "given")
    processor.save_pretrained(tmp_path / "given")
    resized = {"image_size": (48, 32)} if family == "ResNet" else {"mean": 0.3, "std": 0.2}
    start = unspur.train(few, tmp_path / "given", tmp_path / "start", **resized, **BRIEF)
    result = unspur.repair(few, start.model, tmp_path / "out", settings=QUICK)
    assert type(result.model) is type(network)
    assert tuple(result.model.config.id2label.values()) == CLASSES
    assert (result.out / "model.onnx").exists()
    assert_transformers_agrees(result.out / "model", [row["path"] for row in rows[540:552]])

    given = files.load(tmp_path / "given").classifier
    picture = Image.open(rows[0]["path"])
    ours = given.preprocessing.normalise(given.preprocessing.pixels(picture)[None])
    torch.testing.assert_close(ours, processor(picture, return_tensors="pt")["pixel_values"])
    mask = Image.new("L", picture.size)
    mask.paste(1, (0, 24, 32, 48))
    assert given.preprocessing.mask(mask).float().mean(2)[0, [0, 14, 18, -1]].tolist() == [0, 0, 1, 1]


def test_repeated_names_and_one_logit_survive_transformers_format(tmp_path):
    twins = hugging_face("ResNet", id2label={0: "crane", 1: "crane", 2: "wren"}, **RESNET)
    assert files.load(twins, image_size=32).classifier.classes == ("crane (0)", "crane (1)", "wren")
    single = files.load(hugging_face("ResNet", num_labels=1, **RESNET), classes=["no", "yes"], image_size=32)
    files.save(single.classifier, tmp_path)
    reloaded = files.load(tmp_path).classifier
    assert (reloaded.classes, reloaded.network.config.id2label) == (("no", "yes"), {0: "yes"})


def test_a_missing_transformers_is_named(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"unspur\[transformers\]"):
        files.load(tmp_path)


def test_a_model_for_several_labels_at_once_is_refused():
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], problem_type="multi_label_classification")
    with pytest.raises(InputError, match="several labels at once"):
        files.load(transformers.ResNetForImageClassification(config))
