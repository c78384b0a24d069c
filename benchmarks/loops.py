"""Time `train`, `predict` and `evaluate` beside the plain loops of plain.py. Each is a whole process.

    python benchmarks/loops.py DATA --model TIMM_NAME [--epochs N] [--seeds N]    # trains first
    python benchmarks/loops.py DATA --model TIMM_FOLDER

Training has the same optimiser, rate, batches and epochs, and ends by scoring the test split. Scoring takes all of
DATA's images, copies apart.
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path

from timing import Timed, hardware, timed

from unspur.data.layouts import read_data
from unspur.data.rows import Data, Row
from unspur.data.table import write_table
from unspur.models.files import load


def plainly(scratch: Path, model: Path, /, **job: object) -> Timed:
    classifier = load(model).classifier
    usual = {"model": f"local-dir:{model}", "classes": classifier.outputs}
    listed = {
        name: [(str(row.source), classifier.names.index(row.label)) for row in rows]
        for name, rows in job.items()
        if isinstance(rows, list)
    }
    job = usual | {"preprocessing": classifier.preprocessing.config()} | job | listed
    (scratch / "job.json").write_text(json.dumps(job))
    return timed(Path(__file__).with_name("plain.py"), scratch / "job.json")


def line(title: str, ours: Timed, plain: Timed, remark: str = "") -> None:
    ratio = plain.seconds / ours.seconds
    print(
        f"{title:<9}{ours.seconds:7.1f} s against {plain.seconds:7.1f} s: {ratio:.2f} times as fast. {remark}",
        flush=True,
    )


def time_training(path: str, data: Data, name: str, epochs: int, seed: int, scratch: Path) -> Path:
    out = scratch / f"seed{seed}"
    ours = timed("-m", "unspur", "train", path, "--model", name, "--out", out, "--epochs", epochs, "--seed", seed)
    record, model = json.loads((out / "results.json").read_bytes()), out / "model"
    rate, test = record["settings"]["learning_rate"], data.part("test")
    job = {"model": name, "train": data.part("train"), "predict": test, "epochs": epochs, "learning_rate": rate}
    plain = plainly(scratch, model, seed=seed, **job)
    names = [record["data"]["classes"][index] for index in json.loads(plain.output)]
    accuracy = sum(said == row.label for said, row in zip(names, test, strict=True)) / len(test)
    line("train", ours, plain, f"Accuracy {record['after']['averages']['plain']:.1%} against {accuracy:.1%}.")
    return model


def time_scoring(rows: list[Row], model: Path, scratch: Path) -> None:
    table = write_table(scratch, ((str(Path(row.source).resolve()), row.label, "", "test") for row in rows))
    plain, classes = plainly(scratch, model, predict=rows), load(model).classifier.names
    # Without its record of the images that it has met, `evaluate` scores them all.
    unrecorded = scratch / "unrecorded"
    unrecorded.mkdir()
    for file in model.iterdir():
        if file.name != "unspur.json":
            (unrecorded / file.name).symlink_to(file.resolve())
    ours = timed("-m", "unspur", "predict", table, "--model", model)
    said = [row["prediction"] for row in csv.DictReader(ours.output.splitlines())]
    changed = sum(name != classes[index] for name, index in zip(said, json.loads(plain.output), strict=True))
    line("predict", ours, plain, f"{changed} of {len(rows)} predictions differ.")
    line("evaluate", timed("-m", "unspur", "evaluate", table, "--model", unrecorded), plain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--model", required=True)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    data, model = read_data(options.data), Path(options.model)
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(0 if model.is_dir() else options.seeds):
            model = time_training(options.data, data, options.model, options.epochs, seed, Path(scratch))
        time_scoring(data.rows, model, Path(scratch))


if __name__ == "__main__":
    main()
