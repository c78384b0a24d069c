"""Learning from a teacher: unlabelled photos, labels for some of them, and another backbone."""

import csv
import json
import pickle
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from conftest import CLASSES, COLOURS, draw, weights_of, write_table
from PIL import Image

import unspur
from unspur import InputError
from unspur.data.history import History
from unspur.data.images import digest_of
from unspur.models import files
from unspur.models.encoders import Encoder
from unspur.models.encoders.registry import ENCODERS
from unspur.models.encoders.siglip import siglip
from unspur.runs.recipe import Inputs
from unspur.runs.setting_up import set_up
from unspur.tracker import Tracker

QUICK = {"foreground": False, "fine": False, "low_precision": False, "alphas": (1, 8), "shares": 0.8, "epochs": 6}


@pytest.fixture(scope="module")
def biased(rows, tmp_path_factory):
    """No groups, and in training and validation the colour always gives the class away."""
    val = [row for index, row in enumerate(rows[360:540]) if index // 3 % 3 == 0]
    kept = [row | {"group": ""} for row in rows[:360] + val]
    return write_table(tmp_path_factory.mktemp("biased") / "labels.csv", kept)


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """Photos in any colour, whose names start with their class."""
    folder, random = tmp_path_factory.mktemp("field"), np.random.default_rng(5)
    for index in range(270):
        draw(index % 3, list(COLOURS)[index // 3 % 3], random).save(folder / f"{CLASSES[index % 3]}-{index}.png")
    return folder


@pytest.fixture(scope="module", autouse=True)
def teacher(pretrained):
    """The backbone that knows stripes from colours stands in for SigLIP, and its own head for the class names."""

    def load():
        known = files.load(pretrained).classifier
        names = known.head.weight.view(3, 3, -1).mean(0)
        return Encoder("SigLIP", known, lambda classes: names)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ENCODERS, "siglip", load)
        yield load


@pytest.fixture(scope="module")
def taught(biased, start, field, tmp_path_factory):
    return unspur.repair(biased, start, tmp_path_factory.mktemp("taught"), unlabelled=field, settings=QUICK)


def asked(result):
    with (result.out / "to_label.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def class_of(path):
    return Path(path).name.partition("-")[0]


def accuracy(table, model):
    return unspur.evaluate(table, model).scores.plain


def test_the_users_own_head_learns_from_unlabelled_photos(taught, table, start):
    assert taught.selection["winners"][0] == "student"
    assert weights_of(taught.out / "model", head=False) == weights_of(start, head=False)
    assert accuracy(table, taught.out) > accuracy(table, start) + 0.3
    assert "SigLIP's labels for the unlabelled photos" in taught.labels_used["fitting"]
    assert "old and new disagree" in (taught.out / "report.html").read_text("utf-8")
    assert pickle.loads(pickle.dumps(taught)).disagreement.count == taught.disagreement.count


def test_the_photos_to_label_are_disagreements_that_no_model_has_met(taught, start):
    paths = [row["path"] for row in asked(taught)]
    old, new = (unspur.predict(paths, model).labels for model in (start, taught.out))
    assert len(paths) == taught.disagreement.count > 10
    assert all(first != second for first, second in zip(old, new, strict=True))
    met = files.load(taught.out).classifier.history.met
    digests = [digest_of(Path(path)) for path in paths]
    assert met.isdisjoint(digests)
    assert len(files.load(taught.out).classifier.history.fitted - files.load(start).classifier.history.fitted) > 200


def test_the_printed_command_turns_unverified_into_a_measured_gain(taught, table, start, command, tmp_path):
    assert taught.advice == "unverified"
    filled = [row | {"label": class_of(row["path"]).upper()} for row in asked(taught)]
    labels = write_table(tmp_path / "filled.csv", filled, ("path", "label"))
    words = shlex.split(taught.next_command)[1:]
    assert words[words.index("--labels") + 1] == str(taught.out / "to_label.csv")
    status, out, errors = command(*words, "--labels", labels, "--out", tmp_path / "out")
    assert status == 0, errors
    record = json.loads((tmp_path / "out/results.json").read_bytes())
    gain, true = record["disagreement"]["gain"], accuracy(table, taught.out) - accuracy(table, start)
    assert weights_of(tmp_path / "out/model") == weights_of(taught.out / "model")
    assert (record["advice"], record["next_command"]) == ("ship", None)
    assert 0 < gain["low"] < true < gain["high"]
    assert "Accuracy on photos like the unlabelled ones rose" in out


def test_labels_that_are_no_random_sample_measure_nothing(taught, tmp_path):
    filled = [row | {"label": class_of(row["path"])} for row in asked(taught)[3::3]]
    result = unspur.rerun(
        taught.out, tmp_path / "out", labels=write_table(tmp_path / "t.csv", filled, ("path", "label"))
    )
    assert (result.advice, result.disagreement.gain) == ("unverified", None)
    assert [row["label"] for row in asked(result)[3::3]] == [row["label"] for row in filled]


def test_photos_of_a_scored_id_or_on_the_models_record_are_not_held_out(rows, taught, field, tmp_path):
    columns, photos = ("path", "label", "split", "patient"), sorted(field.iterdir())
    table = write_table(
        tmp_path / "t.csv", [row | {"patient": row["split"]} for row in rows[:360] + rows[540:]], columns
    )
    table.write_text(table.read_text().replace(",test,", ",val,"))
    listed = [{"path": path, "patient": "test" if at < 30 else at} for at, path in enumerate(photos)]
    unlabelled = write_table(tmp_path / "u.csv", listed, ("path", "patient"))
    inputs = Inputs(data=table, model=taught.out, columns={"id": "patient"}, unlabelled=unlabelled)
    bench = set_up(inputs, ["auto"], torch.device("cpu"), Tracker(), insist=True, sets_start=False)
    assert {*bench.unlabelled.fitted.values(), *bench.unlabelled.held_out.values()} == set(photos[30:])
    assert bench.unlabelled.held_out
    assert bench.start.history.met.isdisjoint(bench.unlabelled.held_out)


def test_the_quickstart_takes_class_folders_to_a_better_model(
    rows, table, pretrained, field, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(field, "field")
    files.save(replace(files.load(pretrained).classifier, history=History(complete=True)), Path("public"))
    for row in rows[:360]:
        Path("photos", row["label"]).mkdir(parents=True, exist_ok=True)
        shutil.copy(row["path"], Path("photos", row["label"]))
    page = (Path(__file__).parent.parent / "docs/quickstart.md").read_text("utf-8")
    for line in "".join(re.findall("```bash\n(.*?)```", page, re.DOTALL)).splitlines():
        if "--labels" in line:
            filled = [row | {"label": class_of(row["path"])} for row in asked(SimpleNamespace(out=Path("repaired")))]
            write_table(Path("repaired/to_label.csv"), filled, ("path", "label"))
        tiny = "public --epochs 3 --learning-rate 0.002"
        status, out, errors = command(*shlex.split(line.replace("resnet18.tv_in1k", tiny))[1:])
        assert status == 0, errors
    assert "more than noise explains" in out
    assert accuracy(table, "measured") > accuracy(table, "start") + 0.2


def test_labels_that_side_with_the_old_model_advise_against_shipping(taught):
    found = replace(taught.disagreement, labelled=12, fixed=1, broken=10)
    assert replace(taught, disagreement=found).advice == "do not ship"


def test_a_record_reruns_and_other_photos_are_refused(taught, field, tmp_path):
    assert weights_of(unspur.rerun(taught.out, tmp_path / "again").out / "model") == weights_of(taught.out / "model")
    with pytest.raises(InputError, match="unlabelled photos has changed"):
        unspur.rerun(taught.out, tmp_path / "other", unlabelled=sorted(field.iterdir())[:100])


def test_copies_of_scored_images_are_left_out(rows, biased, start, field, tmp_path, taught):
    val = [row["path"] for index, row in enumerate(rows[360:540]) if index // 3 % 3 == 0]
    shutil.copytree(field, tmp_path / "field")
    shutil.copy(val[0], tmp_path / "field/same.png")
    Image.open(val[1]).save(tmp_path / "field/saved-again.jpg", quality=80)
    Image.open(val[2]).resize((64, 96)).save(tmp_path / "field/larger.png")
    result = unspur.repair(biased, start, tmp_path / "out", unlabelled=tmp_path / "field", settings=QUICK)
    assert any(note.startswith("Left out 3 unlabelled photos") for note in result.notes)
    assert weights_of(result.out / "model") == weights_of(taught.out / "model")


def test_fine_tuning_learns_from_the_photos_without_groups(biased, table, start, field, tmp_path):
    settings = QUICK | {"fine_tune_epochs": 4}
    result = unspur.compare(
        biased, start, tmp_path, methods=["fine-tune", "balanced"], seeds=1, unlabelled=field, settings=settings
    )
    model = result.any_run.folder / "model"
    assert weights_of(model, head=False) != weights_of(start, head=False)
    assert accuracy(table, model) > 0.9
    assert unspur.rerun(result.rows[1].runs[0].folder, tmp_path / "again").disagreement is None


def test_a_teacher_that_is_worse_than_the_model_is_not_used(biased, start, field, tmp_path, teacher, monkeypatch):
    def blind():
        classifier = teacher().classifier.copy()
        classifier.network.conv1[0].weight.zero_()
        return Encoder("Blind", classifier)

    monkeypatch.setattr("unspur.methods.teacher.ENCODERS", {"siglip": blind})
    result = unspur.repair(biased, start, tmp_path, unlabelled=field, settings=QUICK)
    assert (result.outcome, result.selection["kept_because"]) == ("original kept", "no teacher")
    assert any("Blind is not used as a teacher" in note for note in result.notes)
    assert result.next_command


def test_without_a_network_the_run_goes_on_and_says_so(biased, start, field, tmp_path, monkeypatch):
    monkeypatch.setattr("unspur.methods.teacher.ENCODERS", {"siglip": siglip})
    result = unspur.repair(biased, start, tmp_path, unlabelled=field, settings=QUICK)
    assert "SigLIP cannot be fetched, so the repair goes on without it as a teacher." in result.notes
    assert weights_of(result.out / "model") == weights_of(start)


def test_a_backbone_takes_the_networks_place_and_loads_without_unspur(biased, table, rows, start, tmp_path):
    result = unspur.repair(biased, start, tmp_path, backbone="siglip", settings=QUICK)
    assert accuracy(table, result.out) > accuracy(table, start) + 0.3
    assert weights_of(result.out / "model", head=False) != weights_of(start, head=False)
    assert result.costs[1].parameters == sum(each.numel() for each in result.model.parameters())
    assert "not a drop-in" in (result.out / "model/README.md").read_text("utf-8")
    model = timm.create_model(f"local-dir:{result.out / 'model'}", pretrained=True).eval()
    batch = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(Image.open(rows[1]["path"]))[None]
    (logits,) = onnxruntime.InferenceSession(result.out / "model.onnx").run(None, {"images": batch.numpy()})
    torch.testing.assert_close(model(batch), torch.from_numpy(logits), atol=1e-3, rtol=1e-3)


def test_any_model_can_be_the_backbone_and_groups_repair_its_head(table, start, pretrained, tmp_path):
    result = unspur.repair(table, start, tmp_path, backbone=pretrained)
    assert (result.advice, result.selection["teacher"]["names_weight"]) == ("ship", 0)
    assert result.after == unspur.evaluate(table, result.out).scores


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "x.csv"}, "give those photos again"),
        ({"unlabelled": "absent"}, "absent does not exist"),
        ({"unlabelled": "absent", "method": "dac"}, "Only auto and fine-tune"),
        ({"backbone": "siglip", "fine_tune": True}, "leave out --method and --fine-tune"),
        ({"backbone": "no-such-encoder"}, "neither a folder"),
    ],
)
def test_options_that_cannot_work_are_refused(biased, start, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        unspur.repair(biased, start, tmp_path, **options)


def test_the_labelled_images_are_no_unlabelled_photos(biased, start, tmp_path):
    with pytest.raises(InputError, match="0 new photos, as 420 are copies"):
        unspur.repair(biased, start, tmp_path, unlabelled=biased)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([""], "is empty"), (["sideways"], "write one of across, checked, down"), (["down", "across"], "two classes")],
)
def test_a_faulty_table_of_labels_is_refused(biased, start, field, tmp_path, labels, message):
    filled = [{"path": field / "across-0.png", "label": label} for label in labels]
    table = write_table(tmp_path / "t.csv", filled, ("path", "label"))
    with pytest.raises(InputError, match=message):
        unspur.repair(biased, start, tmp_path / "out", unlabelled=field, labels=table)
