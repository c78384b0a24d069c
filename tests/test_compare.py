"""The contract that every method keeps, and `compare` and `rerun` over them."""

import csv
import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torchvision
from conftest import weights_of, write_table

import unspur
from unspur import InputError
from unspur.api import comparing
from unspur.api.standings import MethodRow, Run
from unspur.methods import mistakes
from unspur.methods.presets import PRESETS
from unspur.methods.registry import METHODS, Method
from unspur.methods.settings import Settings
from unspur.models import files
from unspur.models.pretrained import pretrained_for
from unspur.runs.recipe import plan
from unspur.tracker import Tracker

QUICK = {
    "passes": 3,
    "learning_rate": 0.002,
    "checks": 3,
    "first_epochs": 0.5,
    "erm.checks": 1,
    "masktune": {"passes": 1, "checks": 1},
    "upweight": 6,
    "adjustment": 0,
    "mix": "mixup",
    "alphas": (1, 8),
    "shares": 0.8,
    "low_precision": False,
    "foreground": False,
    "head_steps": 100,
}


@pytest.fixture(scope="module")
def data(skewed_table):
    return skewed_table


@pytest.fixture(scope="module")
def compared(data, start, pretrained, tmp_path_factory):
    state = torch.get_rng_state()
    result = unspur.compare(data, start, tmp_path_factory.mktemp("all"), seeds=1, settings=QUICK, pretrained=pretrained)
    assert torch.equal(state, torch.get_rng_state())
    return result


def run_of(compared, method):
    ((run,),) = (row.runs for row in compared.rows if row.method == method)
    return run


def without(rows, groups, folder):
    return write_table(folder / "t.csv", [row | {"group": ""} if row["split"] in groups else row for row in rows])


@pytest.mark.parametrize("method", METHODS)
def test_a_method_hands_back_the_model_that_it_reports(compared, data, start, method):
    run, declared = run_of(compared, method), METHODS[method]
    assert unspur.evaluate(data, run.folder / "model").scores.to_dict() == run.record["after"]
    assert (weights_of(run.folder / "model", head=False) != weights_of(start, head=False)) == declared.trains_network
    used = run.record["labels_used"]["groups"]
    assert ("training" in used) == (declared.train_groups != "unused")
    assert ("validation" in used) == (declared.val_groups != "unused")
    assert run.measure("plain") > 0.4
    if declared.val_groups != "unused" and method != "balanced":
        assert run.measure("group_balanced") > run.measure("group_balanced", "before") + 0.1


@pytest.mark.parametrize("method", METHODS)
def test_a_row_is_made_again_without_the_test_rows_or_undeclared_groups(
    compared, skewed, start, pretrained, tmp_path, method
):
    run, declared = run_of(compared, method), METHODS[method]
    hidden = [
        split for split, use in (("train", declared.train_groups), ("val", declared.val_groups)) if use == "unused"
    ]
    fewer = without([row for row in skewed if row["split"] != "test"], hidden, tmp_path)
    own = plan([method], None, None)[method]
    settings = {name: value for name, value in run.record["recipe"]["job"]["settings"].items() if value != own[name]}
    settings = {name: value for name, value in settings.items() if name != "shares" or method != "dac-c"}
    options = {"methods": [method], "seeds": 1, "pretrained": pretrained if declared.restarts else None}
    again = unspur.compare(fewer, start, tmp_path / "out", settings=settings, **options)
    assert weights_of(run_of(again, method).folder / "model") == weights_of(run.folder / "model")


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("method", METHODS)
def test_a_method_is_refused_at_once_without_the_groups_that_it_needs(skewed, tmp_path, method, split):
    needed = getattr(METHODS[method], f"{split}_groups") == "needed"
    with pytest.raises(InputError, match=f"{method} needs .*group" if needed else "neither a folder"):
        unspur.repair(without(skewed, [split], tmp_path), "no-such-model", tmp_path / "out", method=method)


def test_a_record_alone_reruns_its_row(compared, tmp_path, command, monkeypatch):
    run = run_of(compared, "jtt")
    shutil.copy(run.folder / "results.json", tmp_path / "row.json")
    monkeypatch.chdir(tmp_path)
    assert command("rerun", "row.json", "--out", "again")[0] == 0
    assert weights_of("again/model") == weights_of(run.folder / "model")
    assert (tmp_path / "again/model.onnx").exists()


def test_a_rerun_on_other_data_or_weights_is_refused(compared, table, skewed, start, repaired, tmp_path):
    record, reordered = run_of(compared, "dfr").folder, write_table(tmp_path / "t.csv", skewed[::-1])
    tmp_path /= "out"
    with pytest.raises(InputError, match="order of the rows"):
        unspur.rerun(record, tmp_path, data=reordered)
    with pytest.raises(InputError, match="pretrained model has changed"):
        unspur.rerun(run_of(compared, "lisa").folder, tmp_path, pretrained=start)
    with pytest.raises(InputError, match="data has changed"):
        unspur.rerun(record, tmp_path, data=table)
    with pytest.raises(InputError, match="model has changed"):
        unspur.rerun(record, tmp_path, model=repaired.out / "model")


def test_the_tables_agree(compared):
    with (compared.out / "table.csv").open(encoding="utf-8") as file:
        lines = {line["method"]: line for line in csv.DictReader(file)}
    assert list(lines) == list(METHODS)
    worst = run_of(compared, "dfr").record["after"]["worst_group"]["accuracy"]
    assert float(lines["dfr"]["worst"]) == worst
    assert f"| DFR | validation, to fit | {100 * worst:.1f} |" in (compared.out / "table.md").read_text("utf-8")
    assert f"DFR & validation, to fit & {100 * worst:.1f} &" in (compared.out / "table.tex").read_text("utf-8")
    assert (compared.out / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_comparison_resumes_and_never_reuses_a_run_that_differs(data, skewed, start, tmp_path, monkeypatch):
    ran, apply_method = [], comparing.apply_method

    def watched(task, job):
        ran.append((job.method, job.seed))
        if len(ran) == 3:
            raise KeyboardInterrupt
        return apply_method(task, job)

    monkeypatch.setattr(comparing, "apply_method", watched)
    out, options = tmp_path / "out", {"methods": ["evals", "balanced"], "seeds": 2}
    with pytest.raises(KeyboardInterrupt):
        unspur.compare(data, start, out, **options)
    row = unspur.compare(data, start, out, **options).rows[0]
    assert ran[3:] == [("balanced", 0), ("balanced", 1)]
    first, second = (run.measure("plain") for run in row.runs)
    assert row.spread("plain") == pytest.approx(((first + second) / 2, abs(first - second) / 2**0.5))

    unspur.compare(data, start, out, settings={"counts": 5}, **options)
    assert ran[5:] == [("evals", 0), ("evals", 1)]
    unspur.compare(write_table(tmp_path / "fewer.csv", skewed[1:]), start, out, methods=["evals"], seeds=1)
    assert ran[7:] == [("evals", 0)]
    assert all(run.folder.exists() for run in row.runs)


def test_a_folder_of_other_files_is_not_resumed_in(data, start, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "table.csv").write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        unspur.compare(data, start, tmp_path)


def test_a_hub_model_is_trained_once_and_is_erms_first_run(data, pretrained, tmp_path, monkeypatch, command):
    open_model = files.open_model

    def from_the_hub(model, *rest):
        opened, origin, history = open_model(pretrained if model == "public" else model, *rest)
        return opened, "hub" if model == "public" else origin, history

    monkeypatch.setattr(files, "open_model", from_the_hub)
    arguments = ["--methods", "erm,dfr", "--seeds", 2, "--network-seeds", 1, "--set", "passes=1"]
    status, printed, _ = command("compare", data, "--model", "public", "--out", tmp_path / "out", *arguments)
    assert (status, "Starting model" in printed) == (0, False)
    erm, dfr = json.loads((tmp_path / "out/results.json").read_bytes())["rows"]
    assert (erm["seeds"], dfr["seeds"]) == (1, 2)
    unspur.rerun(tmp_path / "out" / dfr["runs"][1], tmp_path / "again")
    assert weights_of(tmp_path / "again/model") == weights_of(tmp_path / "out" / dfr["runs"][1] / "model")
    assert weights_of(tmp_path / "again/starting_model") == weights_of(tmp_path / "out" / erm["runs"][0] / "model")


def test_jtt_says_why_it_cannot_run_and_the_others_go_on(data, start, tmp_path, monkeypatch):
    monkeypatch.setattr(mistakes, "first_predictions", lambda task, settings: task.train.labels)
    monkeypatch.setitem(METHODS, "greedy", Method("Greedy", Mock(side_effect=torch.OutOfMemoryError), Settings))
    result = unspur.compare(data, start, tmp_path, methods=["jtt", "greedy", "dfr"], seeds=1)
    assert "OutOfMemoryError" in result.rows[1].failure
    assert "gets them all right" in result.rows[0].failure
    assert [len(row.runs) for row in result.rows] == [0, 0, 1]
    assert "| JTT |  | failed |" in (tmp_path / "table.md").read_text("utf-8")
    assert any("begin with this model's own backbone" in note for note in result.notes)


def test_a_method_that_gains_with_every_seed_leads_one_that_does_not(compared):
    def row(method, *runs):
        records = ({"advice": advice, "after": {"worst_group": {"accuracy": worst}}} for advice, worst in runs)
        return MethodRow(method, [Run(None, record) for record in records])

    rows = [row("jtt", ("ship", 0.99), ("do not ship", 0.8)), row("dfr", ("ship", 0.85)), row("cnc")]
    assert replace(compared, rows=rows).leader.method == "dfr"


def test_pretrained_weights_fit_under_a_replaced_head():
    stock, own = (torchvision.models.mnasnet0_5(num_classes=classes) for classes in (5, 2))
    own.classifier = torch.nn.Linear(1280, 2)
    restarted = pretrained_for(files.load(own, image_size=32).classifier, stock, Tracker())
    assert torch.equal(restarted.network.layers[0].weight, stock.layers[0].weight)
    assert torch.equal(restarted.head.weight, own.classifier.weight)


def test_lists_are_searched_and_a_preset_gives_way_to_the_user():
    planned = plan(["jtt", "dac"], {"jtt.upweight": ["2", "3"], "epochs": "7", "alphas": "4"}, "waterbirds")
    assert [planned["jtt"][name] for name in ("upweight", "epochs", "learning_rate")] == [[2, 3], 7, 1e-5]
    assert [planned["dac"][name] for name in ("alphas", "epochs", "shares")] == [(4,), 7, (0.6,)]
    assert planned["erm"]["epochs"] == 100
    assert plan(["dac"], unspur.DacSettings(alphas=np.arange(1, 3)), "waterbirds")["dac"]["epochs"] == 12


@pytest.mark.parametrize("preset", PRESETS)
def test_a_presets_settings_are_valid_and_replace_the_default_search(preset):
    planned = plan(list(METHODS), None, preset)
    assert PRESETS[preset].settings.keys() <= planned.keys()
    for method, values in PRESETS[preset].settings.items():
        assert METHODS[method].settings.trials(planned[method]) == [METHODS[method].settings(**values)]


def test_a_preset_sets_the_saved_models_preprocessing(data, pretrained, tmp_path):
    unspur.train(data, pretrained, tmp_path, preset="dominoes", settings={"passes": 0.2})
    assert files.load(tmp_path / "model").classifier.preprocessing == PRESETS["dominoes"].preprocessing


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "jtt", "--set", "alphas=1"], "alphas is not used by jtt"),
        (["--method", "dac-c", "--set", "shares=0.5"], "shares is not used by dac-c"),
        (["--set", "fine_tune_epochs=2"], "not used by auto"),
        (["--method", "jtt", "--set", "upweight=0"], "upweight should be greater than or equal to 1, not '0'"),
        (["--method", "lisa", "--set", "mix=blend"], "'mixup' or 'cutmix'"),
        (["--method", "dfr", "--set", "draws=1,2"], "one value of draws"),
        (["--set", "lisa.alpha=1"], "not among the methods"),
        (["--set", "erm.epochs=1"], "this one is trained"),
        (["--set", "epochs"], "a name and a value"),
        (["--preset", "birds"], "no preset 'birds'"),
        (["--pretrained", "resnet18"], "train from the start"),
        (["--method", "dfr", "--mask-column", "mask"], "leave out --mask-column"),
    ],
)
def test_an_option_that_would_be_ignored_or_is_wrong_is_an_error(data, start, tmp_path, command, options, message):
    status, _, errors = command("repair", data, "--model", start, "--out", tmp_path, *options)
    assert status == 1
    assert message in errors
