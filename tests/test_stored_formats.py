"""What each release saved still opens. The samples under stored/ were written by it, and are never made again."""

from pathlib import Path

import pytest
import timm
from PIL import Image
from torch import nn

import unspur
from unspur.models import files
from unspur.runs.results import read_results

FORMAT_1 = Path(__file__).parent / "stored" / "format-1"
PICTURES = [Image.new("RGB", (32, 48), colour) for colour in ("red", "grey")]


def test_a_timm_folder_of_format_1():
    folder = FORMAT_1 / "timm" / "model"
    predictions, history = unspur.predict(PICTURES, folder), files.load(folder).classifier.history
    assert predictions.classes == ("across", "checked", "down")
    assert predictions.probabilities[:, 0].tolist() == pytest.approx([0.11883, 0.00039], abs=1e-4)
    assert (len(history.fitted), len(history.selected), history.complete) == (90, 72, True)
    assert timm.create_model(f"local-dir:{folder}", pretrained=True).num_classes == 3


def test_a_modules_folder_of_format_1():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    predictions = unspur.predict(PICTURES, nn.Sequential(*layers), checkpoint=FORMAT_1 / "module" / "model")
    assert predictions.probabilities[:, 0].tolist() == pytest.approx([0.88969, 0.39382], abs=1e-4)


def test_results_of_format_1_open_and_none_of_their_keys_has_gone(repaired, start):
    def keys(record, depth=3):
        nested = {
            (key, *rest)
            for key, value in record.items()
            if isinstance(value, dict) and depth
            for rest in keys(value, depth - 1)
        }
        return nested | {(key,) for key in record}

    for old, new in ((FORMAT_1 / "timm", repaired.out), (FORMAT_1 / "module", start.parent)):
        assert read_results(old)["format_version"] == 1
        assert keys(read_results(old)) - keys(read_results(new)) == set()


def test_a_record_without_a_recipe_or_from_a_later_release_says_so(tmp_path):
    with pytest.raises(unspur.InputError, match="no recipe"):
        unspur.rerun(FORMAT_1 / "timm", tmp_path / "out")
    (tmp_path / "results.json").write_text('{"format_version": 99}')
    with pytest.raises(unspur.InputError, match="newer unspur"):
        unspur.rerun(tmp_path, tmp_path / "out")
