import json
import pickle
import random

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from conftest import CLASSES, write_table
from PIL import Image
from safetensors.torch import load_file

import unspur
from unspur import DacSettings, InputError
from unspur.data.images import digest_of
from unspur.models import files
from unspur.models.heads import Head

QUICK = DacSettings(alphas=(1, 8), shares=(0.8,), epochs=4, most_images=150, low_precision=False)


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_the_shortcut_is_repaired(repaired):
    assert repaired.before.worst.accuracy < 0.5
    assert repaired.after.worst.accuracy > 0.8
    assert repaired.outcome == "improved"
    assert repaired.selection["precision"]["used"] in ("int8", "bf16")
    assert sorted(path.name for path in repaired.out.iterdir()) == [
        "model",
        "model.onnx",
        "model.unspur.json",
        "report.html",
        "results.json",
    ]


def test_what_people_publish_tells_nothing_of_the_images(repaired, rows):
    digest = digest_of(rows[0]["path"])
    published = [pickle.dumps(repaired.model), *(path.read_bytes() for path in (repaired.out / "model").iterdir())]
    assert not any(digest.encode() in content for content in published)
    for model in (repaired.model, repaired.out / "model"):
        assert digest in files.load(model).classifier.history.fitted


def test_only_the_head_changes(start, repaired):
    before, after = weights(start), weights(repaired.out / "model")
    assert {key for key in before if not torch.equal(before[key], after[key])} == {"fc.weight", "fc.bias"}


def test_timm_and_onnx_runtime_alone_give_the_scored_predictions(rows, table, start, repaired):
    model = timm.create_model(f"local-dir:{repaired.out / 'model'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    test = [row for row in rows if row["split"] == "test"]
    images = torch.stack([transform(Image.open(row["path"]).convert("RGB")) for row in test])
    (from_onnx,) = onnxruntime.InferenceSession(repaired.out / "model.onnx").run(None, {"images": images.numpy()})
    names = [model.pretrained_cfg["label_names"][index] for index in model(images).argmax(1)]
    assert names == [CLASSES[index] for index in from_onnx.argmax(1)]
    assert names == unspur.predict([row["path"] for row in test], repaired.out / "model").labels
    for group in repaired.after.groups:
        pairs = zip(names, test, strict=True)
        hits = [
            name == group.label for name, row in pairs if (row["label"], row["group"]) == (group.label, group.group)
        ]
        assert (group.count, group.accuracy) == (len(hits), sum(hits) / len(hits))
    assert unspur.evaluate(table, repaired.out / "model").scores == repaired.after
    assert unspur.evaluate(table, start).scores == repaired.before


def test_results_json_holds_the_evidence(repaired):
    saved = json.loads((repaired.out / "results.json").read_text())
    assert (saved["format_version"], saved["seed"], saved["scored_on"]) == (1, 0, "test")
    assert saved["after"]["worst_group"]["accuracy"] == repaired.after.worst.accuracy
    assert saved["data"]["counts"] == {"train": 360, "val": 180, "test": 180}
    assert saved["versions"]["timm"] == timm.__version__
    assert saved["selection"]["dac"]["best"].keys() == {"decomposer", "looks_at", "alpha", "q", "epoch"}
    assert saved["seconds"].keys() >= {"features", "masks", "bank", "heads", "export"}


def test_test_rows_and_training_groups_have_no_say(rows, start, repaired, tmp_path):
    kept = [row | {"group": ""} if row["split"] == "train" else row for row in rows if row["split"] != "test"]
    table = write_table(tmp_path / "t.csv", kept)
    result = unspur.repair(table, start, tmp_path / "out")
    assert torch.equal(weights(result.out / "model")["fc.weight"], weights(repaired.out / "model")["fc.weight"])
    assert result.reported.scored_on == "validation, nested cross-validated"
    assert "overstate" in unspur.evaluate(table, result.out).notes[0]


def test_dac_c_repairs_without_a_share(table, start, tmp_path):
    result = unspur.repair(table, start, tmp_path, method="dac-c")
    assert result.selection["dac"]["best"]["q"] is None
    assert result.after.worst.accuracy > 0.8


def test_the_wrong_direction_is_obeyed_and_does_not_pass_for_a_success(table, start, looks_at, tmp_path):
    (wrong,) = {"object", "shortcut"} - {looks_at}
    settings = DacSettings(alphas=(8,), consensus_shares=(), fine=False, foreground=False, epochs=2)
    result = unspur.repair(table, start, tmp_path, method="dac", looks_at=wrong, settings=settings)
    assert {each["looks_at"] for each in result.selection["dac"]["averaged"]} == {wrong}
    assert result.outcome == "not improved"


def test_datasets_and_a_module_are_taken_and_left_as_they_were(rows, start, tmp_path):
    data = {"train": [], "val": []}
    for row in rows[:540]:
        data[row["split"]].append((np.asarray(Image.open(row["path"])), CLASSES.index(row["label"]), row["group"]))
    model = timm.create_model(f"local-dir:{start}", pretrained=True).train()
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    result = unspur.repair(data, model, tmp_path, settings=QUICK)
    assert result.outcome == "improved"
    assert result.data["classes"] == list(CLASSES)
    assert model.training
    assert model.fc.weight.requires_grad
    assert all(torch.equal(value, weights(start)[key]) for key, value in model.state_dict().items())
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()
    assert (states[2] == np.random.get_state()[1]).all()


def test_a_hub_model_with_other_classes_is_trained_first_and_validation_is_held_out(rows, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **kw: create(name, **kw | {"pretrained": ":" in name}))
    table = write_table(tmp_path / "t.csv", rows[360:], ("path", "label", "group"))
    result = unspur.repair(table, "test_resnet", tmp_path / "out", settings=QUICK)
    assert result.data["counts"] == {"train": 288, "val": 72, "test": 0}
    assert "first trained" in result.notes[0]
    assert unspur.evaluate(table, result.out / "starting_model").scores.groups == result.before.groups


def test_flat_maps_are_a_clear_error(table, start, tmp_path):
    classifier = files.load(start).classifier
    files.save(classifier.with_head(Head(*map(torch.zeros_like, classifier.head))), tmp_path / "zeroed")
    with pytest.raises(InputError, match="map is flat"):
        unspur.repair(
            table, tmp_path / "zeroed", tmp_path / "out", method="dac", settings=DacSettings(foreground=False)
        )


def test_the_same_seed_trains_the_same_model(table, pretrained, start, tmp_path):
    unspur.train(table, pretrained, tmp_path, epochs=2, learning_rate=0.002, device="cpu")
    again = weights(tmp_path / "model")
    assert all(torch.equal(value, again[key]) for key, value in weights(start).items())
