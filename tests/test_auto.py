"""The default method end to end, with all, few or no group labels."""

import csv
import shlex
import shutil

import numpy as np
import pytest
import torch
from conftest import COLOURS, draw, unavailable, write_table
from PIL import Image
from safetensors.torch import load_file

import unspur
from unspur import DacSettings, InputError
from unspur.auditing.anchor import ObjectCheck
from unspur.models.encoders import dinov2

COLUMNS = ("path", "label", "group", "split", "mask")


class LowerHalf:
    """Stands in for DINOv2's masks, and is tight by the margin that the swaps add."""

    name = "foreground"

    def __init__(self, engine, sample): ...

    def masks(self, rows, images):
        return (torch.arange(48) >= 27).view(1, 1, 48, 1).expand(len(images), 1, 48, 32)


def same_weights(one, other):
    first, second = (load_file(folder / "model.safetensors") for folder in (one, other))
    return all(torch.equal(value, second[key]) for key, value in first.items())


@pytest.fixture(scope="module")
def skewed(rows):
    """A fifth of validation is of the rare groups, and only the test split says which."""
    val = [row for index, row in enumerate(rows[360:540]) if index // 3 % 3 == 0 or index < 24]
    return [row | {"group": ""} for row in rows[:360] + val] + rows[540:]


@pytest.fixture(scope="module")
def lower_half(tmp_path_factory):
    path = tmp_path_factory.mktemp("mask") / "lower.png"
    Image.fromarray((np.mgrid[:96, :64][0] >= 48).astype(np.uint8)).save(path)
    return path


def test_every_method_is_compared_with_the_original(repaired):
    compared = repaired.selection["cross_validated"]
    assert list(compared) == ["dac", "dac+groups", "dfr", "ridge", "evals", "balanced", "original"]
    assert compared["original"]["worst_group"] == pytest.approx(repaired.validation.before.worst.accuracy)
    assert not {"balanced", "original"} & set(repaired.selection["winners"])
    assert repaired.labels_used["selection"] == "validation classes and groups"


def test_costly_masks_are_skipped_when_cheap_ones_are_good(repaired):
    assert not {"fine", "foreground"} & repaired.selection["dac"]["decomposers"].keys()


@pytest.mark.parametrize("method", ["dfr", "evals"])
def test_a_named_method_returns_its_own_head(table, start, tmp_path, method):
    result = unspur.repair(table, start, tmp_path, method=method)
    assert result.selection["winners"] == [method]
    assert result.after.group_balanced > result.before.group_balanced + 0.2


@pytest.mark.parametrize("grouped", [True, False])
def test_a_model_without_a_shortcut_is_kept(rows, pretrained, tmp_path, grouped):
    fair = [row | {"split": "train"} for row in rows[540:]] + [
        row | {"group": row["group"] * grouped} for row in rows[360:540]
    ]
    table = write_table(tmp_path / "t.csv", fair)
    start = unspur.train(table, pretrained, tmp_path / "start", epochs=10, learning_rate=0.002, device="cpu")
    result = unspur.repair(table, start.out, tmp_path / "out")
    assert result.outcome == "original kept"
    assert same_weights(start.out / "model", result.out / "model")


def test_without_groups_they_are_inferred_and_the_user_gets_ways_to_check(skewed, table, start, looks_at, tmp_path):
    for row in skewed[:-180]:
        (tmp_path / "data" / row["split"] / row["label"]).mkdir(parents=True, exist_ok=True)
        shutil.copy(row["path"], tmp_path / "data" / row["split"] / row["label"])
    result = unspur.repair(tmp_path / "data", start, tmp_path / "out", looks_at=looks_at)
    assert (result.outcome, result.selection["dac"]["basis"]) == ("unverified", "inferred groups")
    assert unspur.evaluate(table, result.out).scores.worst.accuracy > 0.7
    assert Image.open(result.out / "readings.png").height > 400

    truth = {row["path"].name: row["group"] for row in csv_rows(table)}
    wanted = csv_rows(result.out / "to_tag.csv")
    usual = dict(zip(("across", "checked", "down"), COLOURS, strict=True))
    assert sum(truth[row["path"].name] != usual[row["label"]] for row in wanted[:15]) >= 13
    tags = write_table(tmp_path / "tags.csv", [row | {"group": truth[row["path"].name]} for row in wanted[:40]])
    with pytest.raises(InputError, match="is empty"):
        unspur.repair(tmp_path / "data", start, tmp_path / "again", groups=result.out / "to_tag.csv")
    again = unspur.repair(tmp_path / "data", start, tmp_path / "again", groups=tags)
    assert "the groups of 40 images" in again.labels_used["selection"]
    assert unspur.evaluate(table, again.out).scores.worst.accuracy > 0.7
    assert not (again.out / "to_tag.csv").exists()


def test_a_few_minority_images_in_validation_do_not_stop_a_repair(rows, lower_half, start, tmp_path):
    random, minority = np.random.default_rng(3), []
    for index in range(18):
        draw(index % 3, list(COLOURS)[(index + 1 + index // 3 % 2) % 3], random).save(tmp_path / f"{index}.png")
        minority.append(rows[index] | {"path": tmp_path / f"{index}.png"})
    val = [row for index, row in enumerate(rows[360:540]) if index // 3 % 3 == 0 or index < 6]
    untagged = [row | {"group": "", "mask": lower_half} for row in rows[:360] + minority + val]
    result = unspur.repair(write_table(tmp_path / "t.csv", untagged + rows[540:], COLUMNS), start, tmp_path / "out")
    assert (result.selection["minority_images"], result.selection["winners"]) == (3, ["dac+detector"])
    assert result.selection["confidence"] < 0.85
    assert result.after.worst.accuracy > 0.7


def test_a_declined_repair_says_why_and_what_to_run(rows, start, command, tmp_path):
    val = [row for index, row in enumerate(rows[360:540]) if index // 3 % 3 == 0]
    table = write_table(tmp_path / "t.csv", [row | {"group": ""} for row in rows[:360] + val])
    status, out, _ = command("repair", table, "--model", start, "--out", tmp_path / "out", "--set", "foreground=false")
    assert status == 0
    assert "does not clear the model" in out
    assert "Validation may share training's bias" in out
    assert f"unspur repair {table} --model {start} --set foreground=False --unlabelled PHOTOS --out" in out
    assert "--unlabelled PHOTOS" in (tmp_path / "out/report.html").read_text("utf-8")


def test_where_only_swaps_show_the_shortcut_the_printed_command_repairs(
    rows, table, start, command, tmp_path, monkeypatch
):
    for module in ("auditing.intervention", "methods.dac.banks"):
        monkeypatch.setattr(f"unspur.{module}.Foreground", LowerHalf)
    monkeypatch.setattr("unspur.auditing.intervention.check_object", lambda *arguments: ObjectCheck(lead=1, echo=0))
    val = [row for index, row in enumerate(rows[360:540]) if index // 3 % 3 == 0]
    data = write_table(tmp_path / "t.csv", [row | {"group": ""} for row in rows[:360] + val])
    result = unspur.repair(data, start, tmp_path / "out")
    assert result.selection["kept_because"] == "no minority images"
    assert command(*shlex.split(result.next_command)[1:])[0] == 0
    assert unspur.evaluate(table, tmp_path / "out-dac").scores.worst.accuracy > 0.7


def test_own_masks_get_a_score_and_can_be_forced(rows, start, lower_half, tmp_path):
    table = write_table(tmp_path / "t.csv", [row | {"mask": lower_half} for row in rows], COLUMNS)
    result = unspur.repair(table, start, tmp_path / "out", method="dac", settings={"masks": "own"})
    assert list(result.selection["dac"]["decomposers"]) == ["own"]
    assert result.selection["dac"]["decomposers"]["own"]["score"] > 0.6
    assert "With your masks, DaC&#39;s best head scored" in (result.out / "report.html").read_text("utf-8")
    with pytest.raises(InputError, match="masks=own needs"):
        unspur.repair(write_table(tmp_path / "u.csv", rows), start, tmp_path / "none", settings={"masks": "own"})


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row | {"path": path.parent / row["path"]} for row in csv.DictReader(file)]


def test_a_wrong_reading_leaves_the_original(skewed, start, looks_at, tmp_path):
    (wrong,) = {"object", "shortcut"} - {looks_at}
    settings = DacSettings(fine=False, foreground=False)
    result = unspur.repair(
        write_table(tmp_path / "t.csv", skewed), start, tmp_path / "out", looks_at=wrong, settings=settings
    )
    assert result.outcome == "original kept"


def test_own_masks_say_where_the_object_is(command, skewed, start, lower_half, tmp_path):
    masked = [row | {"mask": lower_half if index < 120 else ""} for index, row in enumerate(skewed)]
    status, out, _ = command(
        "repair", write_table(tmp_path / "t.csv", masked, COLUMNS), "--model", start, "--out", tmp_path / "out"
    )
    assert status == 0
    assert "assumed to be the core, and to be what your masks mark" in out
    assert unspur.evaluate(tmp_path / "t.csv", tmp_path / "out").scores.worst.accuracy > 0.7


def test_own_masks_repair_a_shortcut_that_validation_never_contradicts(rows, start, lower_half, tmp_path):
    val = [row | {"group": ""} for index, row in enumerate(rows[360:540]) if index // 3 % 3 == 0]
    table = write_table(
        tmp_path / "t.csv", [row | {"mask": lower_half} for row in rows[:360]] + val + rows[540:], COLUMNS
    )
    result = unspur.repair(table, start, tmp_path / "out")
    assert result.selection["dac"]["basis"] == "no rare images"
    assert result.labels_used["fitting"] == "training classes and masks"
    assert result.after.worst.accuracy > 0.7


def test_a_mask_of_another_shape_is_refused(rows, start, tmp_path):
    Image.new("L", (48, 32)).save(tmp_path / "turned.png")
    table = write_table(tmp_path / "t.csv", [rows[0] | {"mask": "turned.png"}, *rows[1:]], COLUMNS)
    with pytest.raises(InputError, match=r"shape: .*turned\.png"):
        unspur.repair(table, start, tmp_path / "out")


def test_without_dino_the_repair_goes_on(skewed, start, tmp_path, monkeypatch):
    monkeypatch.setattr(dinov2, "fetch_files", unavailable)
    result = unspur.repair(write_table(tmp_path / "t.csv", skewed), start, tmp_path / "out")
    assert any("DINOv2 cannot be fetched" in note for note in result.notes)
    assert result.after.worst.accuracy >= result.before.worst.accuracy


def test_a_fine_tuned_backbone_is_what_gets_saved_and_scored(rows, start, lower_half, tmp_path):
    table = write_table(tmp_path / "t.csv", [row | {"mask": lower_half} for row in rows], COLUMNS)
    result = unspur.repair(table, start, tmp_path / "out", fine_tune=True, settings=DacSettings(fine_tune_epochs=20))
    before, after = (load_file(folder / "model.safetensors") for folder in (start, result.out / "model"))
    assert (result.selection["fine_tuning"]["kept"], result.selection["fine_tuning"]["masks"]) == (True, "own")
    assert not torch.equal(before["conv1.0.weight"], after["conv1.0.weight"])
    assert result.after.worst.accuracy > 0.9
    assert result.after == unspur.evaluate(table, result.out).scores
    assert result.before == unspur.evaluate(table, start).scores
    assert (result.out / "model.onnx").exists()


def test_fine_tuning_that_does_not_gain_leaves_the_backbone(table, start, tmp_path, monkeypatch):
    monkeypatch.setattr("unspur.methods.fine_tune_objective._RATE_FACTOR", 3000)
    result = unspur.repair(table, start, tmp_path, fine_tune=True, settings=DacSettings(fine_tune_epochs=1))
    before, after = (load_file(folder / "model.safetensors") for folder in (start, result.out / "model"))
    assert not result.selection["fine_tuning"]["kept"]
    assert {key for key in before if not torch.equal(before[key], after[key])} == {"fc.weight", "fc.bias"}


@pytest.mark.parametrize("fault", ["empty", "one class"])
def test_masks_that_cannot_be_used_vouch_for_nothing(rows, start, lower_half, tmp_path, fault):
    Image.new("L", (32, 48)).save(tmp_path / "black.png")
    mask = {"empty": lambda row: "black.png", "one class": lambda row: lower_half if row["label"] == "down" else ""}
    val = [row | {"group": ""} for index, row in enumerate(rows[360:540]) if index // 3 % 3 == 0]
    table = write_table(tmp_path / "t.csv", [row | {"mask": mask[fault](row)} for row in rows[:360]] + val, COLUMNS)
    result = unspur.repair(table, start, tmp_path / "out", settings=DacSettings(foreground=False))
    assert result.outcome == "original kept"
    assert any("masks are not used" in note for note in result.notes)
