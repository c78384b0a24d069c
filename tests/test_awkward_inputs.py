"""Data and models as people really have them, through the commands and functions."""

import json
import shutil
import socket

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from conftest import CLASSES, write_table
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file

import unspur
from unspur import InputError, downloads
from unspur.downloads import _answers
from unspur.evaluation.validation import stratified_folds
from unspur.models import files
from unspur.models.preprocessing import Preprocessing

DAC = {"alphas": (1, 8), "shares": 0.8, "epochs": 4, "low_precision": False, "foreground": False}


def test_a_class_that_validation_lacks_is_missing_and_is_not_given_up(rows, start, tmp_path):
    kept = [row for row in rows if (row["split"], row["label"]) != ("val", "checked")]
    result = unspur.repair(write_table(tmp_path / "t.csv", kept), start, tmp_path / "out", settings=DAC)
    assert result.validation.after.count == 120
    assert {label for label, _ in result.validation.after.missing} == {"checked"}
    assert {(each.label, each.group): each.accuracy for each in result.after.groups}["checked", "green"] > 0.8
    assert result.after.plain > result.before.plain


@pytest.mark.parametrize("order", [("1", "2", "10"), ("1", "10", "2")])
def test_numbered_classes_are_asked_about_and_never_shifted(rows, table, start, tmp_path, order):
    numbered = write_table(tmp_path / "t.csv", [row | {"label": order[CLASSES.index(row["label"])]} for row in rows])
    module = timm.create_model(f"local-dir:{start}", pretrained=True)
    del module.pretrained_cfg["label_names"]
    with pytest.raises(InputError, match="--classes"):
        unspur.evaluate(numbered, module)
    assert unspur.evaluate(numbered, module, classes=order).scores.plain == unspur.evaluate(table, start).scores.plain


@pytest.mark.parametrize("name", ["train", "audit", "repair", "compare", "evaluate", "predict"])
def test_broken_images_are_named_together_or_skipped_and_listed(rows, start, tmp_path, command, name):
    Image.open(rows[0]["path"]).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-200])
    (tmp_path / "empty.png").touch()
    broken = ["cut.jpg", "empty.png", "gone.png"]
    table = write_table(tmp_path / "t.csv", [*rows, *(rows[-1] | {"path": path} for path in broken)])
    out = ["--out", tmp_path / "out"]
    own = {"train": [*out, "--epochs", 1], "repair": [*out, "--method", "dfr"], "evaluate": ["--json"], "predict": []}
    own["audit"] = out
    arguments = [name, table, "--model", start, *own.get(name, [*out, "--methods", "dfr", "--seeds", 1])]

    status, _, errors = command(*arguments)
    assert status == 1
    assert all(path in errors.splitlines()[-1] for path in broken)
    status, printed, _ = command(*arguments, "--skip-unreadable")
    assert status == 0
    if name == "predict":
        assert len(printed.splitlines()) == 1 + len(rows)
    else:
        record = (
            json.loads(printed) if name == "evaluate" else json.loads((out[1] / "results.json").read_bytes())["data"]
        )
        assert all(path in line for path, line in zip(broken, record["skipped"], strict=True))


def test_a_patient_or_an_image_in_two_splits_is_kept_out_of_the_scores(rows, start, tmp_path):
    listed = [row | {"patient": index} for index, row in enumerate(rows)]
    listed[-1]["patient"], listed[-2]["path"] = 0, shutil.copy(rows[400]["path"], tmp_path / "copy.png")
    table = write_table(tmp_path / "t.csv", listed, ("path", "label", "group", "split", "patient"))
    assert unspur.evaluate(table, start, columns={"id": "patient"}).scores.count == 178
    assert unspur.audit(table, start, tmp_path / "audit", columns={"id": "patient"}).scores.count == 358
    compared = unspur.compare(table, start, tmp_path / "out", methods=["dfr"], seeds=1, columns={"id": "patient"})
    assert compared.any_run.record["after"]["count"] == 178


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30)), min_size=1, max_size=60))
def test_folds_keep_an_id_together(images):
    ids = [str(name) for _, name in images]
    folds = stratified_folds(torch.tensor([cell for cell, _ in images]), 3, torch.Generator().manual_seed(0), ids)
    assert len(folds.unique()) == min(3, len(images))
    assert len(set(zip(ids, folds.tolist(), strict=True))) == len(set(ids)) or len(set(ids)) < 3


def test_the_largest_group_can_be_the_worst_and_a_thin_one_is_flagged(rows, start, tmp_path, command):
    test = [row for row in rows if row["split"] == "test" and row["label"] == "across"]
    easy, hard = [row for row in test if row["group"] == "red"][:3], [row for row in test if row["group"] != "red"]
    table = write_table(tmp_path / "t.csv", [*easy, *(row | {"group": "other"} for row in hard)])
    scores = unspur.evaluate(table, start).scores.to_dict()
    assert (scores["worst_group"]["group"], scores["worst_group"]["count"]) == ("other", 40)
    assert [(each["count"], each["interval"]) for each in scores["thin"]] == [(3, pytest.approx([0.4385, 1], abs=1e-4))]
    assert "across / red (44% to 100%)" in command("evaluate", table, "--model", start)[1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_frozen_model_in_train_mode_is_repaired_and_left_alone(rows, start, tmp_path, dtype):
    Image.new("RGB", (32, 48)).save(tmp_path / "blank.png")
    table = write_table(tmp_path / "t.csv", [*rows, rows[0] | {"path": "blank.png"}])
    model = timm.create_model(f"local-dir:{start}", pretrained=True).to(dtype).train().requires_grad_(False)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    with torch.no_grad():
        result = unspur.repair(table, model, tmp_path / "out", method="dac", settings=DAC)
    assert result.outcome == "improved"
    assert all(tensor.isfinite().all() for tensor in load_file(result.out / "model/model.safetensors").values())
    assert "NaN" not in (result.out / "results.json").read_text()
    assert (model.training, model.fc.weight.dtype, model.fc.weight.requires_grad) == (True, dtype, False)
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())


def test_shuffled_labels_are_never_a_success(rows, start, tmp_path):
    labels = np.random.default_rng(0).permutation([row["label"] for row in rows])
    table = write_table(tmp_path / "t.csv", [row | {"label": label} for row, label in zip(rows, labels, strict=True)])
    result = unspur.repair(table, start, tmp_path / "out", method="dfr")
    assert (result.outcome, result.advice) == ("not improved", "do not ship")
    assert any("near chance" in note for note in result.notes)


def test_pytorch_and_onnx_agree_from_the_raw_files_under_an_unusual_preprocessing(rows, table, start, tmp_path):
    unusual = Preprocessing((3, 32, 32), "bicubic", (0.2, 0.5, 0.7), (0.9, 0.3, 0.1), 0.8, "center")
    files.save(files.load(start).classifier.with_preprocessing(unusual), tmp_path / "start")
    out = unspur.repair(table, tmp_path / "start", tmp_path / "out", method="dfr").out
    model, paths = (
        timm.create_model(f"local-dir:{out}/model", pretrained=True).eval(),
        [row["path"] for row in rows[-40:]],
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batch = torch.stack([transform(Image.open(path)) for path in paths])
    (logits,) = onnxruntime.InferenceSession(out / "model.onnx").run(None, {"images": batch.numpy()})
    expected = unspur.predict(paths, out / "model").probabilities
    assert files.load(out).classifier.preprocessing == unusual
    torch.testing.assert_close(torch.from_numpy(logits).softmax(1), expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(model(batch).softmax(1), expected, atol=1e-3, rtol=0)


def test_without_a_network_a_local_model_works_and_a_hub_name_gets_one_sentence(
    rows, start, tmp_path, monkeypatch, command
):
    with socket.socket() as closed:  # bound and not listening, so it refuses
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(downloads, "_answers", _answers)
        was_offline = constants.HF_HUB_OFFLINE
        assert command("predict", rows[0]["path"], "--model", start)[0] == 0
        status, _, errors = command("predict", rows[0]["path"], "--model", "someone/some-model")
    assert (status, len(errors.splitlines())) == (1, 1)
    assert "hub cannot be reached" in errors
    assert was_offline == constants.HF_HUB_OFFLINE
