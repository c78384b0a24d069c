import csv
import json
import shutil
import subprocess
import sys

import pytest
from conftest import write_table


def test_train_takes_its_options(command, rows, start, tmp_path):
    renamed = [{"file": row["path"], "kind": row["label"]} for row in rows[:60]]
    table = write_table(tmp_path / "t.csv", renamed, ("file", "kind"))
    options = ["--epochs", 1, "--image-size", "40x32", "--path-column", "file", "--label-column", "kind", "--seed", 3]
    assert command("train", table, "--model", start, "--out", tmp_path / "out", *options)[0] == 0
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert (results["seed"], results["settings"]["epochs"]) == (3, 1)
    assert results["settings"]["preprocessing"]["input_size"] == [3, 40, 32]


def test_evaluate_prints_json_alone(command, table, repaired):
    status, out, _ = command("evaluate", table, "--model", repaired.out / "model", "--json")
    assert status == 0
    assert json.loads(out)["groups"] == repaired.after.to_dict()["groups"]
    assert json.loads(out)["groups"][0].keys() == {"label", "group", "count", "accuracy"}


def test_names_stay_text_in_csv_and_on_the_terminal(command, rows, start, tmp_path, monkeypatch):
    names = {"across": "=1+1", "checked": "[bold]x\x1b[31m", "down": "-1"}
    monkeypatch.chdir(tmp_path)
    shutil.copy(rows[0]["path"], "@a.png")
    options = ["--model", start, "--classes", ",".join(names.values())]
    printed = list(csv.reader(command("predict", "@a.png", rows[2]["path"], *options)[1].splitlines()))
    assert [line[:2] for line in printed] == [
        ["path", "prediction"],
        ["./@a.png", "'=1+1"],
        [str(rows[2]["path"]), "-1"],
    ]
    table = write_table(tmp_path / "t.csv", [row | {"label": names[row["label"]]} for row in rows])
    assert r"[bold]x\x1b[31m" in command("evaluate", table, *options)[1]


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda rows: [*rows, rows[0] | {"path": "gone.png"}], [], "gone.png (no such file)"),
        (lambda rows: rows, ["--group-column", "site"], "no column 'site'"),
        (lambda rows: rows[::3], [], "only the class 'across'"),
        (lambda rows: [row | {"label": row["label"][0]} for row in rows], [], "are not the data's"),
        (lambda rows: [row for row in rows if row["label"] != "down"], [], "no images of 'down'"),
        (lambda rows: [row | {"group": ""} for row in rows], ["--method", "dfr"], "dfr needs validation groups"),
        (lambda rows: rows, ["--method", "evals", "--looks-at", "object"], "leave out --looks-at"),
        (lambda rows: rows, ["--groups", "gone.csv"], "gone.csv does not exist"),
        (lambda rows: rows, ["--mask-column", "outline"], "no column 'outline'"),
        (lambda rows: rows[:360], [], "images that it has not seen"),
        (lambda rows: rows, ["--model", "resnet-nine"], "neither a folder"),
        (lambda rows: rows, ["--model", "resnet18", "--checkpoint", "gone.pt"], "gone.pt does not exist"),
        (lambda rows: rows, ["--method", "magic"], "dac-c, dac"),
        (lambda rows: rows, ["--image-size", "big"], "--image-size"),
        (lambda rows: rows, ["--device", "cuda:99"], "not available"),
    ],
)
def test_bad_input_gets_one_sentence_before_any_pass(command, rows, start, tmp_path, change, options, cause):
    table = write_table(tmp_path / "t.csv", change(rows))
    status, out, err = command("repair", table, "--model", start, "--out", tmp_path / "out", *options)
    (message,) = [line for line in err.splitlines() if not line.startswith(("Checking images", "Note: Image files"))]
    assert (status, out) == (1, "")
    assert message.startswith("Error: ")
    assert cause in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["train", "repair"])
def test_a_model_is_never_written_over(command, table, start, name):
    before = {path: path.read_bytes() for path in start.parent.rglob("*") if path.is_file()}
    status, _, err = command(name, table, "--model", start, "--out", start.parent)
    assert status == 1
    assert "already holds model" in err
    assert {path: path.read_bytes() for path in start.parent.rglob("*") if path.is_file()} == before


def test_help_does_not_load_torch():
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "unspur", "--help"], capture_output=True, text=True)
    assert run.returncode == 0
    assert "repair" in run.stdout
    assert "torch" not in run.stderr
